//! The thread that serves one far machine.

use std::{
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
    context::{Context, Key},
    export::Export,
    graph::Graph,
    import::Import,
    inbox::Inbox,
    lane::Outbox,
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
/// The most packets of the bulk lane that wait for the small one.
const PARKED: usize = 256;
/// How many packets it handles before it looks at local endpoints again.
const BATCH: usize = 32;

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
        let lanes = [lane(Lane::Small)?, lane(Lane::Bulk)?];
        // Its own priority has its own queue, so that it never waits behind a lane.
        let hellos = session.declare_publisher(key).priority(Priority::RealTime).express(true);
        Ok(Self {
            import: Import::new(),
            export: Export::default(),
            graph,
            context: Context::new(settings, node, selector, lanes),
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
