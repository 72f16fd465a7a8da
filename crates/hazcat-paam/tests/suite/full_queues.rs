//! More requests than a client's connection to the server has room for.

use std::{fs, path::Path, sync::mpsc, thread, time::Duration};

use hazcat::{
    LoanMut, Node, Publisher, Subscriber,
    conformance::Subject,
    limits,
    paam::{Accelerator, Served},
};
use rustix::process::Signal;

use crate::{
    harness::{TIMEOUT, World, eventually, next, pattern, send},
    rig::{self, Client, ONE_THREAD, on_every_accelerator, serve},
};

on_every_accelerator!(more_copies_than_calls_all_arrive);

/// A served publisher and a host subscriber. Their memory is mapped, so they need no more set-up
/// requests.
struct Route {
    out: Publisher<[u8], Served>,
    sink: Subscriber<[u8]>,
    written: Option<LoanMut<[u8], Served>>,
    bytes: Vec<u8>,
}

impl Route {
    fn new(node: &Node, client: &Client, number: usize) -> Self {
        let (topic, bytes) = (format!("/route{number}"), pattern(number, 99));
        let mut out = node.publisher(&topic).domain(&client.served).build().unwrap();
        let mut sink = node.subscriber(&topic).build().unwrap();
        send(client, &mut out, b"first");
        assert_eq!(*next(&mut sink), *b"first");
        let mut loan = out.loan_slice(bytes.len()).unwrap();
        client.write(&mut loan, &bytes);
        Self { out, sink, written: Some(loan), bytes }
    }

    /// Waits until the message's download has been asked for.
    fn publish(&mut self) {
        self.out.publish(self.written.take().unwrap()).unwrap();
        eventually("it is to be downloaded", || self.out.status().copies.downloads == 2);
    }

    fn expect_arrival(&mut self) {
        assert_eq!((&*next(&mut self.sink), self.sink.missed()), (&*self.bytes, 0));
    }
}

fn more_copies_than_calls_all_arrive<A: Accelerator>(open: fn() -> A) {
    let world = World::new();
    let server = world.role(|_| serve(&world.node("server"), open()).wait().unwrap());
    let (server, node) = (server.spawn(), world.node("test"));
    let client = Client::connect(&node);
    let mut routes =
        Vec::from_iter((0..limits::CALLS + 8).map(|it| Route::new(&node, &client, it)));
    server.stop();
    routes.iter_mut().for_each(Route::publish);
    // The copies leave room for these.
    (0..32).for_each(|_| client.stall(Duration::ZERO));
    server.signal(Signal::CONT);
    routes.iter_mut().for_each(Route::expect_arrival);
    client.served.synchronize().unwrap();
}

/// Starts `work` on a thread, and waits until that sleeps or has ended.
fn until_it_waits<'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    work: impl FnOnce() + Send + 'scope,
) {
    let (tell, told) = mpsc::channel();
    scope.spawn(move || {
        tell.send(fs::read_link("/proc/thread-self").unwrap()).unwrap();
        work();
    });
    let status = Path::new("/proc").join(told.recv().unwrap()).join("status");
    eventually("it waits", || {
        fs::read_to_string(&status).map_or(true, |status| status.contains("State:\tS"))
    });
}

#[test]
fn frees_that_fill_the_servers_queue_are_kept_and_fail_no_request() {
    let world = World::new();
    let server = world.role(|_| serve(&world.node("server"), rig::sequential()).wait().unwrap());
    let (server, node) = (server.spawn(), world.node("test"));
    let client = Client::of(Served::builder(&node).timeout(TIMEOUT).connect().unwrap());
    let (served, mut route) = (&client.served, Route::new(&node, &client, 0));
    let mapped = || {
        let maps = fs::read_to_string(format!("/proc/{}/maps", server.id())).unwrap();
        maps.matches("hazcat-sim").count()
    };
    let before = mapped();
    let publisher = |_| node.publisher::<[u8]>("/a").domain(served).reserve(1).build().unwrap();
    let publishers = Vec::from_iter((0..limits::CALLS + 8).map(publisher));
    assert!(mapped() > before + limits::CALLS);
    server.stop();
    drop(publishers);
    route.publish();
    thread::scope(|scope| {
        let launch = served.launch_builder(&client.wait).value(&0u64);
        // SAFETY: the kernel touches no memory.
        until_it_waits(scope, || unsafe { launch.launch(ONE_THREAD) }.unwrap());
        until_it_waits(scope, || assert!(served.chains().unwrap().is_empty()));
        server.signal(Signal::CONT);
    });
    route.expect_arrival();
    served.synchronize().unwrap();
    eventually("all is unmapped", || served.chains().unwrap().is_empty() && mapped() == before);
}
