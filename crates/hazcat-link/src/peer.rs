//! The thread that serves one far machine.

use std::{
    collections::HashMap,
    fmt::Display,
    sync::{Arc, mpsc::TryRecvError},
    time::{Duration, Instant},
};

use anyhow::Result;
use hazcat::{Node, Selector};
use zenoh::{
    Session, Wait,
    bytes::ZBytes,
    pubsub::Publisher,
    qos::{CongestionControl, Priority},
};

use crate::{
    export::Export,
    graph::Graph,
    import::Import,
    inbox::Inbox,
    lane::{CONTROL, Job, Outbox},
    network::plain,
    settings::Settings,
    wire::{self, Frame, Lane, Packet},
};

/// How often it says hello: until its stream has begun, and afterwards.
const HELLO: [Duration; 2] = [Duration::from_millis(50), Duration::from_millis(500)];
/// After so long without a packet, the far machine counts as gone, whatever Zenoh says.
const SILENCE: Duration = Duration::from_secs(15);
/// How long it pauses when it cannot take what is waiting.
const PAUSE: Duration = Duration::from_millis(2);
/// The least time between two reports on one name.
const REPORTS: Duration = Duration::from_secs(10);
/// The most names that it reports on in that time.
const REPORTED_NAMES: usize = 64;
/// The most packets of the bulk lane that wait for the small one.
const PARKED: usize = 256;
/// How many packets it handles before it looks at local endpoints again.
const BATCH: usize = 32;

/// What a selector wakes it for.
#[derive(Clone, PartialEq)]
pub(crate) enum Key {
    Inbox,
    Graph,
    Topic(Arc<str>),
    /// The mirror of this far server.
    Server(u64),
    /// The client of this local server.
    Client(u64),
}

/// What both directions use.
pub(crate) struct Context {
    pub(crate) settings: Arc<Settings>,
    pub(crate) node: Node,
    /// The far machine's name.
    pub(crate) machine: String,
    pub(crate) selector: Selector<Key>,
    lanes: [Outbox; 2],
    /// When each name was last reported on.
    reported: HashMap<String, Instant>,
    /// Messages of each topic that were not sent, and have yet to be reported.
    skipped: HashMap<String, u64>,
}

impl Context {
    pub(crate) fn lane(&self, lane: Lane) -> &Outbox {
        &self.lanes[lane as usize]
    }

    pub(crate) fn tell(&self, frame: Frame) {
        self.lane(Lane::Small).push(CONTROL, Job::Frame(frame));
    }

    pub(crate) fn new_node(&self, name: &str, ros_domain: Option<u32>) -> hazcat::Result<Node> {
        let builder =
            Node::builder(name).use_global_settings(false).directory(self.node.directory());
        builder.ros_domain(ros_domain.or(self.node.ros_domain())).build()
    }

    /// Tells the user of a problem with a topic or a service, unless it has just done so. Returns
    /// whether it did.
    fn try_report(&mut self, name: &str, problem: impl Display) -> bool {
        self.reported.retain(|_, when| when.elapsed() < REPORTS);
        let is_due = self.reported.len() < REPORTED_NAMES && !self.reported.contains_key(name);
        if is_due {
            self.reported.insert(name.into(), Instant::now());
            let gap = if name.is_empty() { "" } else { ", " };
            (self.settings.report)(format!("{}{gap}{name}: {problem}", self.machine));
        }
        is_due
    }

    pub(crate) fn report(&mut self, name: &str, problem: impl Display) {
        self.try_report(name, problem);
    }

    pub(crate) fn report_too_large(&mut self, name: &str, len: u64) {
        let cure = "raise --max-size on both machines";
        self.report(name, format_args!("a message of {len} bytes is not sent; {cure}"));
    }

    pub(crate) fn count_skipped(&mut self, topic: &str, count: u64) {
        if count > 0 {
            *self.skipped.entry(topic.into()).or_default() += count;
        }
    }

    fn report_skipped(&mut self) {
        let mut skipped = std::mem::take(&mut self.skipped);
        let cure = "since the network is too slow for all; set a --rate, or send less";
        skipped.retain(|topic, count| {
            !self.try_report(topic, format_args!("{count} messages were skipped, {cure}"))
        });
        self.skipped = skipped;
    }
}

pub(crate) struct Peer {
    import: Import,
    export: Export,
    graph: Graph,
    context: Context,
    inbox: Inbox,
    hellos: Publisher<'static>,
    next_hello: Instant,
    last_heard: Instant,
}

impl Peer {
    /// `key` is that of this link's packets to it.
    pub(crate) fn new(
        (session, key): (&Session, String),
        inbox: Inbox,
        node: Node,
        settings: Arc<Settings>,
    ) -> Result<Self> {
        let (graph, mut selector) = (Graph::new(&node)?, Selector::new()?);
        selector.add(Key::Inbox, &inbox.bell)?;
        selector.add(Key::Graph, graph.descriptor())?;
        let lane = |lane| Outbox::new(session, key.clone(), lane);
        let (lanes, (machine, reported, skipped)) =
            ([lane(Lane::Small)?, lane(Lane::Bulk)?], <_>::default());
        // Its own priority has its own queue, so that it never waits behind a lane.
        let hellos = session.declare_publisher(key).priority(Priority::RealTime).express(true);
        Ok(Self {
            import: Import::new(),
            export: Export::default(),
            graph,
            context: Context { settings, node, machine, selector, lanes, reported, skipped },
            inbox,
            hellos: hellos.congestion_control(CongestionControl::Drop).wait().map_err(plain)?,
            next_hello: Instant::now(),
            last_heard: Instant::now(),
        })
    }

    /// Returns when the far machine has gone.
    pub(crate) fn run(mut self) -> Result<()> {
        self.follow_graph();
        while self.last_heard.elapsed() < SILENCE {
            if self.next_hello <= Instant::now() {
                self.say_hello();
            }
            let released = self.export.release(&mut self.context);
            let until = released.map_or(self.next_hello, |due| due.min(self.next_hello));
            let ready = self.context.selector.wait(Some(until - Instant::now()))?.to_vec();
            let mut is_stuck = false;
            for key in ready {
                match key {
                    Key::Inbox if !self.read_inbox() => return self.leave(),
                    Key::Inbox => {}
                    key => is_stuck |= !self.serve(key),
                }
            }
            if std::mem::take(&mut self.import.mirrors.has_new_wants) {
                self.export.follow(&self.import.mirrors.wants(), &mut self.context);
            }
            self.export.see_off(&mut self.graph, &mut self.context, false);
            if is_stuck {
                std::thread::sleep(PAUSE);
            }
        }
        self.leave()
    }

    fn leave(self) -> Result<()> {
        let Context { settings, machine, .. } = &self.context;
        if !machine.is_empty() {
            (settings.report)(format!("{machine} has left"));
        }
        Ok(())
    }

    /// Returns false if what is waiting could not be taken.
    fn serve(&mut self, key: Key) -> bool {
        match key {
            Key::Inbox => true,
            Key::Graph => self.follow_graph(),
            Key::Topic(name) => self.export.take(&name, &mut self.graph, &mut self.context),
            Key::Client(server) => self.import.inbound.respond(server, &mut self.context),
            Key::Server(id) => {
                // A client may have subscribed just before, to what its call will bring about.
                self.follow_graph();
                let Import { mirrors, outbound, .. } = &mut self.import;
                mirrors
                    .server(id)
                    .is_none_or(|mirror| outbound.forward((id, mirror), &mut self.context))
            }
        }
    }

    fn follow_graph(&mut self) -> bool {
        let looked = self.graph.catch_up();
        if !matches!(looked, Ok(false)) {
            self.export.announce(&mut self.graph, &self.context);
            self.import.inbound.keep(|server| self.export.announced(server).is_some());
        }
        let report = |error| self.context.report("", format_args!("changes are delayed: {error}"));
        looked.map_err(report).is_ok()
    }

    /// Also does what has no event of its own.
    fn say_hello(&mut self) {
        let machine = rustix::system::uname().nodename().to_string_lossy().into();
        let _ = self
            .hellos
            .put(wire::encode(&Packet::Hello { machine, epoch: self.import.epoch }))
            .wait();
        self.next_hello = Instant::now() + HELLO[usize::from(self.import.has_begun)];
        self.import.mirrors.retry(&mut self.context);
        self.import.mirrors.has_new_wants = true;
        self.export.see_off(&mut self.graph, &mut self.context, true);
        self.context.report_skipped();
    }

    /// Returns false if the far machine has gone.
    fn read_inbox(&mut self) -> bool {
        self.inbox.bell.take();
        for _ in 0..BATCH {
            match self.inbox.take() {
                Ok(packet) => {
                    self.receive(&packet);
                    while self.import.awaited.is_none()
                        && let Some(parked) = self.import.parked.pop_front()
                    {
                        self.receive(&parked);
                    }
                }
                Err(error) => return error == TryRecvError::Empty,
            }
        }
        self.inbox.bell.trigger();
        true
    }

    fn receive(&mut self, packet: &ZBytes) {
        // A frame is nearly always within the first of a packet's parts.
        let first = packet.slices().next().unwrap_or_default();
        let parsed = parse(first).or_else(|| parse(&packet.to_bytes()));
        let Some((start, frame, len)) = parsed else {
            self.context
                .report("", "it sends what this link cannot read; see that all run one release");
            if let Ok(Packet::Frame { epoch, lane, number }) =
                postcard::from_bytes(&packet.to_bytes())
            {
                self.accept((epoch, lane, number), false);
            }
            return;
        };
        self.last_heard = Instant::now();
        match (start, frame) {
            (Packet::Hello { machine, epoch }, _) => self.greet(&machine, epoch),
            (Packet::Frame { lane: Lane::Bulk, .. }, _) if self.import.awaited.is_some() => {
                self.import.parked.push_back(packet.clone());
                if self.import.parked.len() > PARKED {
                    self.import = Import::new();
                }
            }
            (Packet::Frame { epoch, lane, number }, Some(frame))
                if self.accept((epoch, lane, number), frame == Frame::Ping) =>
            {
                if matches!(frame, Frame::Message(_))
                    && std::mem::take(&mut self.import.mirrors.has_new_wants)
                {
                    self.export.follow(&self.import.mirrors.wants(), &mut self.context);
                }
                let mut skipped = 0;
                let piece = packet.slices().map(|part| {
                    let skip = part.len().min(len - skipped);
                    skipped += skip;
                    &part[skip..]
                });
                self.import.handle((lane, frame), piece, &self.export, &mut self.context);
            }
            _ => {}
        }
    }

    /// Whether a frame is the next of this epoch. After a loss, it asks for everything again.
    fn accept(&mut self, (epoch, lane, number): (u64, Lane, u64), is_ping: bool) -> bool {
        if epoch != self.import.epoch || self.context.machine.is_empty() {
            return false;
        }
        let is_next = self.import.is_next(lane, number, is_ping);
        if !is_next {
            self.context.report("", "some of what it sent was lost, so its mirrors are made anew");
            self.import = Import::new();
            self.next_hello = self.next_hello.min(Instant::now() + HELLO[0]);
        }
        is_next
    }

    fn greet(&mut self, machine: &str, epoch: u64) {
        if self.context.machine.is_empty() {
            let name = machine.chars().filter(char::is_ascii_graphic).take(64);
            self.context.machine =
                Some(String::from_iter(name)).filter(|it| !it.is_empty()).unwrap_or("?".into());
            (self.context.settings.report)(format!("{} has joined", self.context.machine));
            // Frames are taken only after a hello, and an earlier one may have come too soon.
            self.say_hello();
        }
        let restarts = self.context.lanes.each_ref().map(|lane| lane.start(epoch));
        if restarts.contains(&true) {
            // Requests and responses that were on their way are lost too.
            (self.export, self.import.outbound, self.import.inbound) = <_>::default();
            self.export.announce(&mut self.graph, &self.context);
            self.import.mirrors.has_new_wants = true;
        }
        self.context.lanes.iter().for_each(Outbox::ping);
    }
}

/// The start of a packet, its frame if it has one, and how many bytes those take.
fn parse(bytes: &[u8]) -> Option<(Packet, Option<Frame>, usize)> {
    let (start, rest) = postcard::take_from_bytes(bytes).ok()?;
    let (frame, rest) = match start {
        Packet::Hello { .. } => (None, rest),
        Packet::Frame { .. } => {
            postcard::take_from_bytes(rest).map(|(it, rest)| (Some(it), rest)).ok()?
        }
    };
    Some((start, frame, bytes.len() - rest.len()))
}
