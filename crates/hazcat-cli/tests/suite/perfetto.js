// Loads a trace into Perfetto's own parser, and prints one text that a query gives:
// `perfetto.js FOLDER TRACE SQL`. The folder has Perfetto's web build, whose worker this imitates.

const fs = require("fs");
const vm = require("vm");

const [folder, trace, sql] = process.argv.slice(2);
const worker = { WebAssembly, URL, TextDecoder, TextEncoder, console, crypto, performance, setTimeout };
Object.assign(worker, { TypeError, Uint8Array, WorkerGlobalScope: {}, self: worker, location: { href: "file:///" } });
worker.XMLHttpRequest = class {
  open(_, name) {
    this.response = fs.readFileSync(`${folder}/${name}`);
  }
  send() {}
};
vm.runInNewContext(fs.readFileSync(`${folder}/engine_bundle.js`, "utf8"), worker);
// It finishes starting once this script has returned.
setTimeout(ask);

// Its requests are protobuf messages: a method, and a field with its argument.
const number = (n) => (n < 128 ? [n] : [(n & 127) | 128, ...number(n >> 7)]);
const field = (id, bytes) => Buffer.concat([Buffer.from([...number(id * 8 + 2), ...number(bytes.length)]), bytes]);
const request = (method, argument = Buffer.alloc(0)) => field(1, Buffer.concat([Buffer.from([16, method]), argument]));

function ask() {
  const replies = [];
  const port = { postMessage: (reply) => replies.push(Buffer.from(reply)) };
  worker.onmessage({ data: port });
  const query = Buffer.from(`select '<<<' || (${sql}) || '>>>' as answer`);
  for (const data of [request(1, field(101, fs.readFileSync(trace))), request(2), request(3, field(103, field(1, query)))]) {
    port.onmessage({ data });
  }
  const all = Buffer.concat(replies).toString();
  console.log(all.match(/<<<([^']*)>>>/)?.[1] ?? all);
}
