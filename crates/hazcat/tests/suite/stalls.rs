//! Messages go on while some other thread of their node is stuck, whatever it is stuck in.

use std::{
    fs, iter,
    os::fd::OwnedFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
        mpsc,
    },
    thread,
    time::Duration,
};

use hazcat::{Error, Host, Node, Publisher, Subscriber, paam::Served};
use rustix::{
    io::Errno,
    net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with},
};
use tracing::{Event, Metadata, span};

use crate::{
    gate::{Gate, Gated, Hooked, accelerator_server, while_stopped},
    harness::{
        Child, Role, TIMEOUT, World, eventually, next, pattern, send, send_number,
        spawn_until_asleep,
    },
    intercept::intercepted_node,
};

const LEN: usize = 100_000;
/// How many messages a [`peer`] can send.
const SEGMENTS: usize = 15;

/// Subscribes to `/stuck`, or sends a message on `/other`, when it is told to. Each message is the
/// first of its publisher, and so is in a new segment.
fn peer(world: &World) -> Role<'_> {
    world.role(|line| {
        let node = world.node("peer");
        let mut outputs = [(); SEGMENTS].map(|()| node.publisher("/other").build().unwrap());
        let (mut unused, mut joined) = (outputs.iter_mut(), Vec::new());
        loop {
            if line.hear() == "join" {
                let subscriber = node.subscriber::<[u8]>("/stuck").link_timeout(Duration::ZERO);
                joined.push(subscriber.build().unwrap());
            } else {
                send(&Host, unused.next().unwrap(), &pattern(0, LEN));
            }
        }
    })
}

/// A topic that has nothing to do with the stall, but for sharing its node.
struct OtherTopic {
    peer: Child,
    input: Subscriber<[u8]>,
}

impl OtherTopic {
    fn new(node: &Node, peer: &Role) -> Self {
        let input = node.subscriber("/other").build().unwrap();
        let peer = peer.spawn();
        eventually("the peer is linked", || input.publisher_count() == SEGMENTS);
        Self { peer, input }
    }

    fn carries_a_message(&mut self) {
        self.peer.line.say("send");
        assert!(*next(&mut self.input) == pattern(0, LEN));
    }

    /// `stall` runs what it is given while a loan from `stuck` cannot finish.
    fn goes_on_beside_a_loan<D: Send + Sync>(
        mut self,
        mut stuck: Publisher<[u8], D>,
        stall: impl FnOnce(&mut dyn FnMut()),
    ) {
        thread::scope(|scope| {
            let mut publisher = Some(&mut stuck);
            stall(&mut || {
                let publisher = publisher.take().unwrap();
                let loan = spawn_until_asleep(scope, || drop(publisher.loan_slice(LEN).unwrap()));
                self.peer.line.say("join");
                self.carries_a_message();
                assert!(!loan.is_finished(), "the message came only after the loan");
            });
        });
        eventually("the subscriber that joined is linked", || stuck.subscriber_count() == 1);
    }
}

#[test]
fn a_pool_that_is_slow_to_grow_holds_up_no_other_topic() {
    let world = World::new();
    let peer = peer(&world);
    let (node, device) = (world.node("node"), Gated::new());
    let stuck = node.publisher("/stuck").domain(&device).build().unwrap();
    OtherTopic::new(&node, &peer).goes_on_beside_a_loan(stuck, |it| device.create.while_shut(it));
}

#[test]
fn a_slow_allocator_holds_up_no_other_topic() {
    let world = World::new();
    let peer = peer(&world);
    let (node, gate) = (world.node("node"), Gate::default());
    let theirs = gate.clone();
    let stuck = node.publisher("/stuck").allocator(Hooked::new(move || theirs.pass()));
    let stuck = stuck.build().unwrap();
    OtherTopic::new(&node, &peer).goes_on_beside_a_loan(stuck, |it| gate.while_shut(it));
}

#[test]
fn a_loan_from_a_stopped_accelerator_server_holds_up_no_other_topic() {
    let world = World::new();
    let (peer, server) = (peer(&world), accelerator_server(&world));
    let (node, server) = (world.node("node"), server.spawn());
    let served = Served::builder(&node).timeout(2 * TIMEOUT).connect().unwrap();
    let stuck = node.publisher("/stuck").domain(&served).build().unwrap();
    OtherTopic::new(&node, &peer).goes_on_beside_a_loan(stuck, |it| while_stopped(&server, it));
}

/// Connects to the world's only node, which is stopped, until it has room for no more.
fn fill_backlog(world: &World) -> Vec<OwnedFd> {
    let mut paths = fs::read_dir(world.directory()).unwrap().map(|entry| entry.unwrap().path());
    let path = paths.find(|path| path.extension().is_some_and(|it| it == "sock")).unwrap();
    let address = SocketAddrUnix::new(path).unwrap();
    Vec::from_iter(iter::from_fn(|| {
        let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
        let socket = socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None).unwrap();
        let outcome = connect(&socket, &address);
        assert!(matches!(outcome, Ok(()) | Err(Errno::AGAIN)), "{outcome:?}");
        outcome.is_ok().then_some(socket)
    }))
}

#[test]
fn a_build_that_waits_for_a_stopped_peer_holds_up_no_other_topic() {
    const MESSAGES: usize = 3;
    let world = World::new();
    let peer = peer(&world);
    let stopped = world.role(|line| {
        let _input = world.node("stopped").subscriber::<u64>("/stuck").build().unwrap();
        line.say("ready");
        line.hear();
    });
    let mut stopped = stopped.spawn();
    stopped.line.expect("ready");
    stopped.stop();
    let _backlog = fill_backlog(&world);

    let node = world.node("node");
    let mut other = OtherTopic::new(&node, &peer);
    // `build` waits only a second, which a busy machine may let pass. So it has several tries.
    let went_on = (0..SEGMENTS / MESSAGES).any(|_| {
        thread::scope(|scope| {
            let build = spawn_until_asleep(scope, || node.publisher::<u64>("/stuck").build());
            (0..MESSAGES).for_each(|_| other.carries_a_message());
            let is_waiting = !build.is_finished();
            assert_eq!(build.join().unwrap().unwrap().subscriber_count(), 0);
            is_waiting
        })
    });
    assert!(went_on, "the messages always came after `build` had returned");
}

/// A halted thread stands for one that a busy thread of higher priority keeps from running.
#[test]
fn messages_go_on_while_the_nodes_thread_is_halted_at_each_system_call() {
    const VISITS: u64 = 4;
    let world = World::new();
    let real_time = world.role(|line| {
        // Each halt comes as a sender, and lasts until that is dropped. `None` ends the test.
        let (halt, halts) = mpsc::channel::<Option<mpsc::Sender<()>>>();
        let (end, is_halting) = (halt.clone(), Arc::new(AtomicBool::new(false)));
        let theirs = is_halting.clone();
        let node = intercepted_node("real_time", move || {
            if theirs.load(SeqCst) {
                let (resume, resumed) = mpsc::channel();
                _ = halt.send(Some(resume));
                _ = resumed.recv();
            }
        });
        let mut output = node.publisher::<u64>("/out").reserve(1 << 20).build().unwrap();
        let mut own = node.subscriber::<u64>("/out").build().unwrap();
        let mut input = node.subscriber::<u64>("/in").build().unwrap();
        send_number(&mut output, 0);
        next(&mut own);

        is_halting.store(true, SeqCst);
        line.say("ready");
        let (mut steps, mut received) = (0, Vec::new());
        thread::scope(|scope| {
            scope.spawn(|| {
                line.expect("end");
                end.send(None).unwrap();
            });
            while let Some(_halt) = halts.recv().unwrap() {
                steps += 1;
                drop(output.loan().unwrap());
                send_number(&mut output, steps);
                assert_eq!(own.try_recv().unwrap().as_deref(), Some(&steps));
                received.extend(input.try_recv().unwrap().map(|number| *number));
            }
        });
        drop(halts);
        received.extend((received.len() as u64..VISITS).map(|_| *next(&mut input)));
        received.sort_unstable();
        assert_eq!(received, Vec::from_iter(0..VISITS));
        assert!(steps > 10 * VISITS, "links cannot be made in only {steps} system calls");
    });
    let visitor = world.role(|line| {
        let node = world.node("visitor");
        let mut input = node.subscriber::<u64>("/out").link_timeout(TIMEOUT).build().unwrap();
        assert_eq!(input.publisher_count(), 1, "the node's thread never got any further");
        input.recv_timeout(Duration::from_millis(1)).unwrap();
        let mut output = node.publisher("/in").build().unwrap();
        send_number(&mut output, line.hear().parse().unwrap());
        // Its answer shows that the halted thread has read all that was sent before.
        let last = node.subscriber::<u64>("/out").link_timeout(TIMEOUT).build().unwrap();
        line.say(last.publisher_count());
        line.expect("leave");
    });

    let mut real_time = real_time.spawn();
    real_time.line.expect("ready");
    for visit in 0..VISITS {
        let mut visitor = visitor.spawn();
        visitor.line.say(visit);
        visitor.line.expect("1");
        if visit % 2 == 0 {
            visitor.kill();
        } else {
            visitor.line.say("leave");
            visitor.finish();
        }
    }
    real_time.line.say("end");
    real_time.finish();
}

/// A logger that waits for a lock, as Python's does for the interpreter's.
struct SlowLogger(Gate);

impl tracing::Subscriber for SlowLogger {
    fn event(&self, _: &Event<'_>) {
        self.0.pass();
    }

    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn the_holder_of_a_loggers_lock_can_use_and_drop_its_endpoints() {
    let world = World::new();
    let logging = world.role(|line| {
        let gate = Gate::default();
        tracing::subscriber::set_global_default(SlowLogger(gate.clone())).unwrap();
        let node = world.node("logging");
        let mut output = node.publisher::<u64>("/t").build().unwrap();
        let mut input = node.subscriber::<u64>("/t").build().unwrap();
        send_number(&mut output, 1);
        next(&mut input);
        gate.while_shut(|| {
            line.say("ready");
            gate.await_arrival();
            send_number(&mut output, 2);
            assert_eq!(*next(&mut input), 2);
            assert_eq!((output.status().messages, input.status().messages), (2, 2));
            drop((output, input, node));
        });
    });
    let mut logging = logging.spawn();
    logging.line.expect("ready");
    let node = world.node("mistaken");
    assert!(matches!(node.subscriber::<f32>("/t").build(), Err(Error::TypeMismatch { .. })));
    logging.finish();
}
