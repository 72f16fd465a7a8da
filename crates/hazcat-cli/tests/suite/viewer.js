// A viewer on Foxglove's own libraries: `viewer.js ADDRESS ACTION ARGUMENTS...`. Each action is below.

const { FoxgloveClient } = require("@foxglove/ws-protocol");
const { parse } = require("@foxglove/rosmsg");
const { MessageReader } = require("@foxglove/rosmsg2-serialization");
const WebSocket = require("ws");

const [address, action, ...rest] = process.argv.slice(2);
FoxgloveClient.SUPPORTED_SUBPROTOCOL = "foxglove.sdk.v1";
const ws = new WebSocket(`ws://${address}`, [FoxgloveClient.SUPPORTED_SUBPROTOCOL]);
const client = new FoxgloveClient({ ws });
client.on("error", (error) => {
  throw error;
});

function finish(result) {
  const plain = (_, value) => (ArrayBuffer.isView(value) ? Array.from(value) : value);
  process.stdout.write(JSON.stringify(result, plain), () => process.exit(0));
}

function subscribe(topics, onMessage) {
  const readers = new Map();
  client.on("advertise", (channels) => {
    for (const { id, topic, schema } of channels.filter((it) => topics.includes(it.topic))) {
      readers.set(client.subscribe(id), [topic, new MessageReader(parse(schema, { ros2: true }))]);
    }
  });
  client.on("message", ({ subscriptionId, data }) => {
    const [topic, reader] = readers.get(subscriptionId);
    onMessage(topic, reader.readMessage(data));
  });
}

const actions = {
  // Prints a message of each topic, and the graph.
  show(...topics) {
    const seen = {};
    const note = (key, value) => {
      seen[key] ??= value;
      if (Object.keys(seen).length > topics.length) finish(seen);
    };
    client.on("serverInfo", () => client.subscribeConnectionGraph());
    client.on("connectionGraphUpdate", (it) => it.publishedTopics.length && note("graph", it));
    subscribe(topics, note);
  },

  // Prints the server's warning, once that and the message with this stamp have come.
  until(topic, nanoseconds) {
    let warning, hasCome;
    const check = () => warning && hasCome && finish(warning);
    client.on("status", ({ message }) => check((warning = message)));
    subscribe([topic], (_, { header }) => check((hasCome = header.stamp.nanosec == nanoseconds)));
  },

  // Publishes a Twist, and prints the server's error if there is one.
  publish(topic, encoding) {
    client.on("status", ({ message }) => finish(message));
    client.on("serverInfo", () => {
      const cdr = Buffer.alloc(4 + 48);
      cdr[1] = 1;
      cdr.writeDoubleLE(0.5, 4);
      const json = Buffer.from(JSON.stringify({ linear: { x: 0.5 } }));
      const id = client.advertise({ topic, encoding, schemaName: "geometry_msgs/Twist" });
      client.sendMessage(id, { cdr, json }[encoding]);
    });
  },
};
actions[action](...rest);
