//! One viewer's server, and the topics that it shows.

use std::{
    collections::{BTreeMap, VecDeque},
    net::{Ipv4Addr, TcpStream},
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use foxglove::{
    Context, PartialMetadata, RawChannel, Schema, WebSocketServer, WebSocketServerHandle,
    websocket::{Capability, ConnectionGraph, Status},
};
use hazcat::{Guard, Loan, MessageType, Node, Selector, Subscriber, Survey, Untyped};
use hazcat_cdr::{Catalog, Mapping};

use super::{
    Shared,
    gate::{self, Gate},
    requests::Listener,
};
use crate::topics::{self, Peer};

/// A message is sent only while less than this is queued for the viewer: a large one, and any other.
const BACKLOG: [usize; 2] = [1 << 20, 16 << 20];
const LARGE: usize = 64 << 10;
/// More than those bytes can be, so that the server itself drops nothing.
const QUEUED_MESSAGES: usize = 2 << 20;
/// Enough for a burst, and for a latched topic's history.
const DEPTH: usize = 256;
/// The most publishers of one topic that have a message waiting.
const WAITING: usize = 32;
/// How often it looks whether a viewer that is behind has caught up.
const BEAT: Duration = Duration::from_millis(5);
/// How often the viewer is told of messages that it did not get.
const REPORTS: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq)]
enum Key {
    /// The viewer has changed its subscriptions, or has left.
    Bell,
    Graph,
    Topic(String),
}

struct Topic {
    channel: Arc<RawChannel>,
    mapping: Mapping,
    /// There is one only while the viewer shows the topic.
    subscriber: Option<Subscriber<Untyped>>,
    /// Each publisher's newest message, if the viewer has been too far behind for it.
    waiting: VecDeque<Loan<Untyped>>,
    skipped: u64,
    /// How many lost messages the viewer has been told of.
    told: u64,
    last_sent: Option<Instant>,
}

struct Viewer<'a> {
    node: &'a Node,
    context: Arc<Context>,
    server: &'a WebSocketServerHandle,
    gate: Gate,
    selector: Selector<Key>,
    topics: BTreeMap<String, Topic>,
    cdr: Vec<u8>,
}

/// Serves a connection until it closes.
pub fn serve(mut stream: TcpStream, shared: &Shared) -> Result<()> {
    let request = gate::admit(&mut stream, &shared.args.allow_origin)?;
    let (context, bell, writable) = (Context::new(), Guard::new()?, &shared.args.allow_publish);
    let listener = Arc::new(Listener::new(shared.node.clone(), writable.clone(), bell.clone()));
    let publishing = (!writable.is_empty()).then_some(Capability::ClientPublish);
    // A page would have to guess one of 16 million addresses, and a port.
    let secret = Ipv4Addr::new(127, fastrand::u8(1..255), fastrand::u8(..), fastrand::u8(1..255));
    let server = WebSocketServer::new()
        .name("hazcat")
        .context(&context)
        .bind(secret.to_string(), 0)
        .capabilities([Capability::ConnectionGraph].into_iter().chain(publishing))
        .supported_encodings(["cdr", "json"])
        .message_backlog_size(QUEUED_MESSAGES)
        .listener(listener.clone())
        .start_blocking()?;
    let outcome =
        Gate::open(stream, &request, (secret, server.port()).into(), &bell).and_then(|gate| {
            let (node, selector, (topics, cdr)) = (&shared.node, Selector::new()?, <_>::default());
            Viewer { node, context, server: &server, gate, selector, topics, cdr }
                .run(&bell, &listener)
        });
    server.stop().wait_blocking();
    outcome
}

impl Viewer<'_> {
    fn run(mut self, bell: &Guard, listener: &Listener) -> Result<()> {
        let (mut watcher, mut next_report) = (self.node.watch()?, Instant::now());
        self.selector.add(Key::Bell, bell)?;
        self.selector.add(Key::Graph, watcher.as_fd())?;
        self.advertise(topics::as_ros_nodes(watcher.survey()?))?;
        while !self.gate.is_closed() {
            let is_behind = self.topics.values().any(|it| !it.waiting.is_empty());
            for key in self.selector.wait(Some(if is_behind { BEAT } else { REPORTS }))?.to_vec() {
                match key {
                    Key::Bell => {
                        bell.take();
                        self.follow_subscriptions(listener);
                    }
                    Key::Graph => self.advertise(topics::as_ros_nodes(watcher.survey()?))?,
                    Key::Topic(name) => self.take(&name),
                }
            }
            // The one that has waited longest goes first.
            let waiting = self.topics.values_mut().filter(|it| !it.waiting.is_empty());
            let mut waiting = Vec::from_iter(waiting);
            waiting.sort_by_key(|it| it.last_sent);
            waiting.into_iter().for_each(|it| it.send(&self.gate, &mut self.cdr, self.server));
            if next_report <= Instant::now() && self.gate.backlog() < BACKLOG[1] {
                next_report = Instant::now() + REPORTS;
                self.topics.values_mut().for_each(|topic| topic.report(self.server));
            }
        }
        Ok(())
    }

    /// Gives each topic that has a type a channel, and tells who is on which.
    fn advertise(&mut self, survey: Survey) -> Result<()> {
        let (mut graph, mut old) = (ConnectionGraph::new(), std::mem::take(&mut self.topics));
        let name = |(node, _): &Peer<'_>| format!("/{}", node.name.trim_start_matches('/'));
        for topic in topics::topics(&survey, true) {
            if let Some(service) = topic.service() {
                let servers = Vec::from_iter(topic.peers().filter(|(_, it)| it.is_server()));
                if !servers.is_empty() {
                    graph.set_advertised_service(service, servers.iter().map(name));
                }
                continue;
            } else if topics::is_hidden(topic.name) {
                continue;
            }
            graph.set_published_topic(topic.name, topic.publishers.iter().map(name));
            graph.set_subscribed_topic(topic.name, topic.subscribers.iter().map(name));
            let types = topic.publishers.iter().filter_map(|(_, it)| it.message_type.as_ref());
            let published = types.max_by_key(|it| it.schema().is_some());
            // A topic that is shown stays while its publisher restarts.
            let is_kept = |it: &Topic| {
                let (own, is_shown) = (it.mapping.message_type(), it.subscriber.is_some());
                published.map_or(is_shown, |new| (new, new.schema()) == (own, own.schema()))
            };
            let kept = old.remove(topic.name).filter(is_kept);
            let new = || published.and_then(|it| Topic::new(&self.context, topic.name, it));
            self.topics.extend(kept.or_else(new).map(|it| (topic.name.to_owned(), it)));
        }
        Ok(self.server.publish_connection_graph(graph)?)
    }

    fn follow_subscriptions(&mut self, listener: &Listener) {
        // One that has been left and shown again must get its history again.
        let left = listener.take_unsubscribed();
        for (name, topic) in &mut self.topics {
            if !topic.channel.has_sinks() || left.contains(name) {
                (topic.subscriber, topic.waiting, topic.skipped, topic.told) = <_>::default();
            }
            if topic.channel.has_sinks() && topic.subscriber.is_none() {
                let made = self.node.subscriber(name).depth(DEPTH).build().and_then(|mut input| {
                    self.selector.add(Key::Topic(name.clone()), &mut input).map(|()| input)
                });
                topic.subscriber = made.inspect_err(|error| topic.warn(self.server, error)).ok();
            }
        }
    }

    fn take(&mut self, name: &str) {
        let is_alone = self.topics.iter().all(|(other, it)| other == name || it.waiting.is_empty());
        let Some(topic) = self.topics.get_mut(name) else { return };
        for _ in 0..DEPTH {
            match topic.subscriber.as_mut().map_or(Ok(None), Subscriber::try_recv) {
                Ok(Some(message)) => {
                    let is_large = message.len() >= LARGE;
                    topic.keep(message);
                    // A large one waits for its turn, unless there is nobody to take turns with.
                    if !is_large || is_alone {
                        topic.send(&self.gate, &mut self.cdr, self.server);
                    }
                }
                Ok(None) => return,
                Err(error) => {
                    topic.warn(self.server, error);
                    return std::thread::sleep(BEAT);
                }
            }
        }
    }
}

impl Topic {
    fn new(context: &Arc<Context>, name: &str, message_type: &MessageType) -> Option<Self> {
        let mapping = Mapping::for_recording(message_type);
        let installed =
            || Some(("ros2msg", Catalog::installed().schema(mapping.ros_type()).ok()?.to_string()));
        let (language, text) = mapping.schema().or_else(installed)?;
        let schema = Schema::new(mapping.ros_type(), language, text.into_bytes());
        let channel = context
            .channel_builder(name)
            .message_encoding("cdr")
            .schema(schema)
            .build_raw()
            .ok()?;
        let (subscriber, waiting, skipped, told, last_sent) = <_>::default();
        Some(Self { channel, mapping, subscriber, waiting, skipped, told, last_sent })
    }

    fn keep(&mut self, message: Loan<Untyped>) {
        let publisher = message.header().publisher();
        let older = self.waiting.iter().position(|it| it.header().publisher() == publisher);
        if let Some(dropped) = older.or((self.waiting.len() == WAITING).then_some(0)) {
            self.waiting.remove(dropped);
            self.skipped += 1;
        }
        self.waiting.push_back(message);
    }

    /// Sends a waiting message, unless the viewer is too far behind.
    fn send(&mut self, gate: &Gate, cdr: &mut Vec<u8>, server: &WebSocketServerHandle) {
        let has_room =
            |it: &mut Loan<Untyped>| gate.backlog() < BACKLOG[usize::from(it.len() < LARGE)];
        let Some(message) = self.waiting.pop_front_if(has_room) else { return };
        self.last_sent = Some(Instant::now());
        match self.mapping.serialize(&message, cdr) {
            Ok(()) => {
                gate.expect(cdr.len());
                self.channel.log_with_meta(cdr, PartialMetadata::default());
            }
            Err(error) if self.skipped == 0 => {
                self.skipped += 1;
                self.warn(server, error);
            }
            Err(_) => self.skipped += 1,
        }
    }

    fn report(&mut self, server: &WebSocketServerHandle) {
        let lost = self.skipped + self.subscriber.as_ref().map_or(0, Subscriber::missed);
        if std::mem::replace(&mut self.told, lost) < lost {
            let text = format!("{}: {lost} messages were not shown", self.channel.topic());
            server.publish_status(Status::warning(text).with_id(self.channel.topic()));
        }
    }

    fn warn(&self, server: &WebSocketServerHandle, error: impl std::fmt::Display) {
        let topic = self.channel.topic();
        server.publish_status(
            Status::error(format!("{topic}: {error}")).with_id(format!("{topic} error")),
        );
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        self.channel.close();
    }
}
