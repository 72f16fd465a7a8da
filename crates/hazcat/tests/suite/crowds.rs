//! Crowds on one topic or service, under `ulimit -n 1024`.

use std::{collections::HashMap, fs, iter, ops::Range};

use hazcat::{Error, Host, Node, Subscriber, conformance::Subject, sim::Sim};

use crate::{
    harness::{Child, Line, Role, TIMEOUT, World, eventually, next, pattern, send, send_number},
    user::{ORDINARY, User, number},
};

/// Starts a role with an ordinary user's limits, and waits until it says "ready".
fn start(user: &User, world: &World, role: &Role, number: usize) -> Child {
    let mut child = user.start(world, role, ORDINARY, number);
    child.line.expect("ready");
    child
}

/// Sends each number from a publisher of its own, in the node that `node` gives, and waits until
/// the other nodes have heard of them. It never gets so far ahead as to fill their sockets.
fn send_one_each(world: &World, numbers: Range<u64>, node: impl Fn() -> Node) {
    let (observer, last) = (world.node("observer"), numbers.end - 1);
    for number in numbers {
        send_number(&mut node().publisher("/t").lossless(TIMEOUT).build().unwrap(), number);
        if number % 16 == 0 || number == last {
            eventually("the reader answers", || {
                observer.survey().unwrap().nodes.iter().any(|it| it.name == "reader" && it.answered)
            });
        }
    }
}

/// Waits until the subscriber's publishers have all ended, and cost it no descriptors.
fn await_ends(input: &Subscriber<u64>) {
    eventually("the publishers have ended", || input.publisher_count() == 0);
    let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
    eventually("their descriptors are closed", || descriptors() < 32);
}

#[test]
fn a_slow_subscriber_keeps_the_newest_of_a_thousand_ended_publishers() {
    const ROUNDS: u64 = 8;
    const EACH: u64 = 127;
    const KEPT: u64 = 256;
    let world = World::new();
    let reader = world.role(|line| {
        let mut input = world.node("reader").subscriber::<u64>("/t").depth(1).build().unwrap();
        line.say("ready");
        while line.hear() == "read one" {
            next(&mut input);
            line.say("read");
        }
        await_ends(&input);
        let rest = iter::from_fn(|| input.recv_or_end().unwrap().map(|number| *number));
        assert_eq!(Vec::from_iter(rest), Vec::from_iter(ROUNDS * EACH - KEPT..ROUNDS * EACH));
        assert_eq!(input.status().messages + input.missed(), ROUNDS * EACH);
    });
    let user = User::claim();
    let mut reader = start(&user, &world, &reader, 0);
    for round in 0..ROUNDS {
        if round > 0 {
            reader.line.say("read one");
            reader.line.expect("read");
        }
        send_one_each(&world, round * EACH..(round + 1) * EACH, || world.node("once"));
    }
    reader.line.say("read all");
    reader.finish();
}

#[test]
fn a_busy_lossless_subscriber_gets_the_messages_of_a_thousand_ended_publishers() {
    const PUBLISHERS: u64 = 1100;
    let world = World::new();
    let reader = world.role(|line| {
        let mut input = world.node("reader").subscriber::<u64>("/t").lossless().build().unwrap();
        line.say("ready");
        line.expect("read all");
        eventually("the publishers have ended", || input.publisher_count() == 0);
        let first = *next(&mut input);
        assert_eq!((first, input.missed()), (0, 0));
        await_ends(&input);
        let rest = iter::from_fn(|| input.recv_or_end().unwrap().map(|number| *number));
        assert_eq!((Vec::from_iter(rest), input.missed()), (Vec::from_iter(1..PUBLISHERS), 0));
    });
    let user = User::claim();
    let mut reader = start(&user, &world, &reader, 0);
    send_one_each(&world, 0..300, || world.node("once"));
    let node = world.node("often");
    send_one_each(&world, 300..PUBLISHERS, || node.clone());
    drop(node);
    reader.line.say("read all");
    reader.finish();
}

#[test]
fn thirty_two_device_subscribers_in_one_node_get_every_message() {
    const MESSAGES: usize = 10;
    let world = World::new();
    let reader = world.role(|line| {
        let (node, device) = (world.node("reader"), Sim::new(0).unwrap());
        let mut inputs = [(); 32].map(|()| {
            node.subscriber::<[u8]>("/t").domain(&device).patience(TIMEOUT).build().unwrap()
        });
        // Each gets ready to sleep once, with all the others there.
        for input in &mut inputs {
            assert!(input.recv_timeout(<_>::default()).unwrap().is_none());
        }
        line.say("ready");
        for seed in 0..MESSAGES {
            // A different one is first each time, and makes the copy.
            inputs.rotate_left(1);
            for input in &mut inputs {
                assert_eq!(device.read(&next(input)), pattern(seed, 1000));
            }
        }
        let uploads = inputs.iter().map(|input| input.status().copies.uploads);
        assert_eq!(uploads.sum::<u64>(), MESSAGES as u64);
    });
    let user = User::claim();
    let reader = start(&user, &world, &reader, 0);
    let mut output = world.node("writer").publisher("/t").build().unwrap();
    (0..MESSAGES).for_each(|seed| send(&Host, &mut output, &pattern(seed, 1000)));
    reader.finish();
}

/// How often this process has mapped each memfd of this name.
fn mappings(name: &str) -> HashMap<String, usize> {
    let mut counts = HashMap::new();
    for line in fs::read_to_string("/proc/self/maps").unwrap().lines() {
        if line.contains(name) {
            let inode = line.split_whitespace().nth(4).unwrap();
            *counts.entry(inode.into()).or_default() += 1;
        }
    }
    counts
}

#[test]
fn a_process_maps_a_ring_or_segment_once_for_all_its_subscribers() {
    const PAIRS: usize = 128;
    let world = World::new();
    let crowd = world.role(|_| {
        let node = world.node("crowd");
        let (mut outputs, mut inputs): (Vec<_>, Vec<_>) = (0..PAIRS)
            .map(|_| (node.publisher("/t").build(), node.subscriber::<u64>("/t").build()))
            .map(|(output, input)| (output.unwrap(), input.unwrap()))
            .unzip();
        (0..).zip(&mut outputs).for_each(|(number, output)| send_number(output, number));
        for input in &mut inputs {
            let mut numbers = [(); PAIRS].map(|()| *next(input));
            numbers.sort_unstable();
            assert!(numbers.into_iter().eq(0..PAIRS as u64));
        }
        for name in ["hazcat-ring", "hazcat-pool"] {
            let counts = mappings(name);
            // One is the writer's own.
            assert!(counts.len() >= PAIRS && counts.values().all(|&it| it <= 2), "{counts:?}");
        }
    });
    User::claim().start(&world, &crowd, ORDINARY, 0).finish();
}

const SERVICE: &str = "/double";
const CLIENTS: usize = 254;

fn serve(world: &World, line: &mut Line) {
    let mut server = world.node("server").server::<u64, u64>(SERVICE).build().unwrap();
    line.say("ready");
    loop {
        let (request, reply) = server.recv().unwrap();
        let mut response = reply.loan().unwrap();
        *response = 2 * *request;
        reply.send(response).unwrap();
    }
}

/// Makes some clients, each in a node of its own, and does with them what it is told.
fn call(world: &World, line: &mut Line) {
    let build = || world.node("client").client::<u64, u64>(SERVICE).build();
    let mut clients = Vec::from_iter((0..number()).map(|_| build().unwrap()));
    loop {
        line.say("ready");
        match &*line.hear() {
            "call" => {
                for (number, client) in (0..).zip(&clients) {
                    client.wait_for_server(TIMEOUT).unwrap();
                    let mut request = client.loan().unwrap();
                    *request = number;
                    assert_eq!(*client.call(request, TIMEOUT).unwrap(), 2 * number);
                }
            }
            "miss the server" => {
                eventually("the server is missed", || !clients.iter().any(|it| it.has_server()));
            }
            "be refused" => {
                let outcome = build();
                assert!(matches!(outcome, Err(Error::Limit { .. })), "{outcome:?}");
            }
            "replace one" => {
                clients.pop();
                clients.push(build().unwrap());
            }
            other => panic!("{other:?} is no order"),
        }
    }
}

/// Starts as many clients as a service may have, in four processes.
fn start_clients(user: &User, world: &World, role: &Role) -> [Child; 4] {
    [0, 1, 2, 3].map(|index| start(user, world, role, (CLIENTS + index) / 4))
}

fn order(children: &mut [Child], words: &str) {
    children.iter_mut().for_each(|child| child.line.say(words));
    children.iter_mut().for_each(|child| child.line.expect("ready"));
}

#[test]
fn a_server_serves_all_its_clients_and_so_does_the_next() {
    let world = World::new();
    let (server, clients) = (world.role(|it| serve(&world, it)), world.role(|it| call(&world, it)));
    let user = User::claim();
    let first = start(&user, &world, &server, 0);
    let mut clients = start_clients(&user, &world, &clients);
    order(&mut clients, "call");
    first.kill();
    order(&mut clients, "miss the server");
    let _second = start(&user, &world, &server, 0);
    order(&mut clients, "call");
}

#[test]
fn one_client_too_many_is_refused_with_or_without_a_server() {
    let world = World::new();
    let (server, clients) = (world.role(|it| serve(&world, it)), world.role(|it| call(&world, it)));
    let user = User::claim();
    let mut clients = start_clients(&user, &world, &clients);
    order(&mut clients[..1], "be refused");
    let _server = start(&user, &world, &server, 0);
    for words in ["be refused", "replace one", "call"] {
        order(&mut clients[..1], words);
    }
}
