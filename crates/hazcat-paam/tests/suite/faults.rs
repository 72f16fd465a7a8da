//! Deaths, faults and mistakes.

use std::{
    fs,
    os::unix::process::ExitStatusExt,
    sync::{Mutex, mpsc},
    time::Duration,
};

use hazcat::{
    Domain, DomainId,
    conformance::Subject,
    domain::{Fence, HostPages, PoolSpec, Reservation, Segment, Transfer},
    paam::{Accelerator, Operand, Operation, Served, Server},
    sim::Sim,
};
use rustix::process::{Resource, Rlimit, Signal, setrlimit};

use crate::{
    harness::{TIMEOUT, World, eventually, next, pattern, send},
    rig::{self, Client, ONE_THREAD, number, on_every_accelerator, serve},
};

on_every_accelerator!(
    a_fault_fails_every_client_with_its_reason_until_they_reconnect,
    a_killed_server_fails_calls_and_shows_no_unfinished_message,
);

fn a_fault_fails_every_client_with_its_reason_until_they_reconnect<A: Accelerator>(
    open: fn() -> A,
) {
    let world = World::new();
    let server =
        world.role(|line| line.say(serve(&world.node("server"), open()).wait().unwrap_err()));
    let (mut first, node) = (server.spawn(), world.node("test"));
    let [guilty, idle] = [(); 2].map(|()| Client::connect(&node));
    guilty.queue_fault();
    let error = guilty.served.synchronize().unwrap_err().to_string();
    let reason = first.line.hear();
    assert!(reason.contains("faulted") && error.contains(&reason), "{error}");
    first.finish();

    let _second = server.spawn();
    let fresh = Client::connect(&node);
    fresh.stall(Duration::ZERO);
    fresh.served.synchronize().unwrap();
    // It hears of the end only now, when another server has the name.
    let error = idle.try_stall(Duration::ZERO).and_then(|()| idle.served.synchronize());
    assert!(error.unwrap_err().to_string().contains(&reason));
    assert!(guilty.served.chains().unwrap_err().to_string().contains("connect again"));
}

fn a_killed_server_fails_calls_and_shows_no_unfinished_message<A: Accelerator>(open: fn() -> A) {
    let world = World::new();
    let server = world.role(|_| serve(&world.node("server"), open()).wait().unwrap());
    let (server, node) = (server.spawn(), world.node("test"));
    let client = Client::connect(&node);
    let mut out = node.publisher::<[u8]>("/a").domain(&client.served).build().unwrap();
    let mut sink = node.subscriber::<[u8]>("/a").build().unwrap();
    send(&client, &mut out, &pattern(1, 99));
    let (kept, unfinished) = (next(&mut sink), out.loan_slice(99).unwrap());
    client.stall(TIMEOUT);
    out.publish(unfinished).unwrap();
    server.kill();
    let error = out.flush().unwrap_err().to_string();
    assert!(error.contains("stopped or died"), "{error}");
    assert!(client.served.synchronize().is_err() && client.try_stall(Duration::ZERO).is_err());
    eventually("it is counted", || sink.try_recv().unwrap().is_none() && sink.missed() == 1);
    assert_eq!(*kept, pattern(1, 99));
}

#[test]
fn a_dead_clients_running_request_finishes_and_then_its_queue_and_memory_go() {
    let world = World::new();
    let victim = world.role(|line| {
        let node = world.node("victim");
        let served = Served::connect(&node).unwrap();
        let mut out = node.publisher::<[u8]>("/a").domain(&served).build().unwrap();
        let (fill, mut loan) =
            (served.operation("fill").unwrap(), out.loan_slice(77 << 16).unwrap());
        for turn in 0..5u64 {
            // SAFETY: it writes only its loan.
            unsafe { served.launch_builder(&fill).arg(&mut loan).value(&turn).launch(ONE_THREAD) }
                .unwrap();
        }
        line.say("queued");
        line.hear();
    });
    let ((tell, told), (open, gate)) = (mpsc::channel(), mpsc::channel::<()>());
    let gate = Mutex::new(gate);
    let accelerator = rig::sequential().operation("fill", move |operands| {
        tell.send(("began", number(&operands[1]))).unwrap();
        gate.lock().unwrap().recv_timeout(TIMEOUT).unwrap();
        let [Operand::Write(bytes), turn] = operands else { panic!() };
        bytes.fill(1);
        tell.send(("ended", number(turn))).unwrap();
    });
    let node = world.node("server");
    let _server = serve(&node, accelerator);
    let is_mapped = || {
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        maps.lines().filter(|line| line.contains("hazcat-sim")).any(|line| {
            let mut ends = line.split([' ', '-']).map(|it| u64::from_str_radix(it, 16).unwrap());
            ends.next().unwrap().abs_diff(ends.next().unwrap()) == 77 << 16
        })
    };
    let mut victim = victim.spawn();
    victim.line.expect("queued");
    assert_eq!(told.recv_timeout(TIMEOUT), Ok(("began", 0)));
    victim.kill();
    // Its node's thread has seen the death by the time that it has linked a newcomer.
    let survivor = Client::connect(&world.node("survivor"));
    assert!(is_mapped());
    open.send(()).unwrap();
    survivor.stall(Duration::ZERO);
    survivor.served.synchronize().unwrap();
    eventually("its memory is unmapped", || !is_mapped());
    assert_eq!(Vec::from_iter(told.try_iter()), [("ended", 0)]);
}

struct Careless(Sim);

// SAFETY: it is the simulated device, without any memory.
unsafe impl Domain for Careless {
    fn id(&self) -> DomainId {
        self.0.id()
    }
    fn granularity(&self) -> usize {
        self.0.granularity()
    }
    fn reserve(&self, _: PoolSpec) -> hazcat::Result<Box<dyn Reservation>> {
        panic!("on purpose")
    }
    unsafe fn register(&self, _: HostPages<'_>) -> hazcat::Result<Box<dyn Segment>> {
        panic!("on purpose")
    }
    unsafe fn copy(&self, _: Transfer) -> hazcat::Result<Box<dyn Fence>> {
        unreachable!("it has no memory")
    }
    fn fence(&self) -> Box<dyn Fence> {
        panic!("on purpose")
    }
}

impl Accelerator for Careless {
    type Queue = Self;
    fn levels(&self) -> usize {
        1
    }
    fn queue(&self, _: usize) -> hazcat::Result<Self> {
        Ok(Self(self.0.clone()))
    }
    fn load(&self, _: Option<&str>, name: &str) -> hazcat::Result<Operation<Self>> {
        assert_eq!(name, "idle", "on purpose");
        Ok(Operation::new(|_, _| Ok(())))
    }
}

#[test]
fn a_panic_that_leaves_work_without_a_fence_ends_the_servers_process() {
    let world = World::new();
    let server = world.role(|_| {
        setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
        let _ = serve(&world.node("server"), Careless(Sim::new(0).unwrap())).wait();
    });
    let (server, served) = (server.spawn(), Served::connect(&world.node("client")).unwrap());
    // SAFETY: it does nothing.
    unsafe { served.launch_builder(&served.operation("idle").unwrap()).launch(ONE_THREAD) }
        .unwrap();
    assert_eq!(server.wait().signal(), Some(Signal::ABORT.as_raw()));
    assert!(served.synchronize().unwrap_err().to_string().contains("stopped or died"));
}

#[test]
fn an_accelerator_that_panics_fails_that_request_alone() {
    let world = World::new();
    let node = world.node("node");
    let _server = serve(&node, Careless(Sim::new(0).unwrap()));
    let served = Served::connect(&node).unwrap();
    let publisher = node.publisher::<[u8]>("/a").domain(&served).reserve(1).build();
    for error in [publisher.unwrap_err(), served.operation("any").unwrap_err()] {
        assert!(error.to_string().contains("accelerator panicked"), "{error}");
    }
    assert!(Served::connect(&node).unwrap().chains().unwrap().is_empty());
}

#[test]
fn a_refused_launch_withholds_its_message_and_fails_no_other_client() {
    let world = World::new();
    let node = world.node("node");
    let _server = serve(&node, rig::sequential());
    let [client, other] = [(); 2].map(|()| Client::connect(&node));
    let mut out = node.publisher::<[u8]>("/a").domain(&client.served).build().unwrap();
    let mut sink = node.subscriber::<[u8]>("/a").build().unwrap();
    let loan = out.loan_slice(9).unwrap();
    // SAFETY: neither launch is run.
    unsafe {
        let foreign = other.served.launch_builder(&other.copy).arg(&loan).launch(ONE_THREAD);
        assert!(foreign.unwrap_err().to_string().contains("its own `Served`"));
        let many = (0..257).fold(client.served.launch_builder(&client.copy), |it, _| it.arg(&loan));
        many.launch(ONE_THREAD).unwrap();
    }
    out.publish(loan).unwrap();
    assert!(out.flush().unwrap_err().to_string().contains("at most 256 arguments"));
    assert!(client.try_stall(Duration::ZERO).is_err() && client.served.synchronize().is_err());

    for client in [&client, &other] {
        (0..100).for_each(|_| client.stall(Duration::ZERO));
        client.served.synchronize().unwrap();
    }
    send(&client, &mut out, b"again");
    assert_eq!((&*next(&mut sink), sink.missed()), (&b"again"[..], 1));
}

#[test]
fn what_is_not_there_is_named_with_what_is() {
    let world = World::new();
    let node = world.node("node");
    let says = |error: Option<hazcat::Error>, words| {
        let error = error.unwrap().to_string();
        assert!(error.contains(words), "{error}");
    };
    says(Served::builder(&node).timeout(Duration::ZERO).connect().err(), "start `hazcat serve`");
    says(Server::builder(&node).start().err(), "has an accelerator");
    let _server = serve(&node, rig::sequential());
    says(
        Server::builder(&node).accelerator("a", rig::sequential()).start().err(),
        "server already",
    );
    says(Served::builder(&node).accelerator("tpu").connect().err(), r#""tpu", only ["only"]"#);
    says(Served::builder(&node).join("brake").connect().err(), r#""brake" is not admitted"#);
    says(Served::connect(&node).unwrap().operation("gemm").err(), r#"only ["wait", "copy"]"#);
}
