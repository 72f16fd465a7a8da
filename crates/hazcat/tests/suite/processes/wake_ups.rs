//! Once a link is made, waking its subscriber takes no descriptor, and no help from the thread of
//! the publisher's node. That holds for the subscriber's first sleep too.

use std::thread;

use hazcat::{Node, Subscriber, WaitSet, sim::Sim};
use rustix::event::{PollFd, PollFlags, poll};

use super::sandbox::hoard_descriptors;
use crate::{
    gate::Gate,
    harness::{Line, TIMEOUT, World, eventually, in_time, next, send_number, spawn_until_asleep},
    intercept::intercepted_node,
};

/// The ways to wait for a number.
const WAITS: [fn(&mut Subscriber<u64>) -> u64; 4] = [
    |input| *next(input),
    |input| {
        assert_eq!(WaitSet::new().wait(&mut [input], Some(TIMEOUT)).unwrap(), Some(0));
        *input.try_recv().unwrap().unwrap()
    },
    |input| loop {
        let timeout = TIMEOUT.try_into().unwrap();
        assert_eq!(poll(&mut [PollFd::new(input, PollFlags::IN)], Some(&timeout)).unwrap(), 1);
        if let Some(number) = input.try_recv().unwrap() {
            break *number;
        }
    },
    |input| {
        let wait = async { tokio::time::timeout(TIMEOUT, input.recv_async()).await };
        *crate::runtime().block_on(wait).unwrap().unwrap()
    },
];

/// Sends a message, a request and a response within `trouble`, which lasts until they have arrived.
fn send_all(node: &Node, line: &mut Line, trouble: impl FnOnce(&mut dyn FnMut())) {
    let mut output = node.publisher::<u64>("/t").build().unwrap();
    let mut server = node.server::<u64, u64>("/answers").build().unwrap();
    let client = node.client::<u64, u64>("/asks").build().unwrap();
    client.wait_for_server(TIMEOUT).unwrap();
    let (_, reply) = server.recv_timeout(TIMEOUT).unwrap().unwrap();
    // A pool's first segment does take a descriptor, so all are made now.
    send_number(&mut output, 0);
    let response = reply.loan().unwrap();
    let mut loans = Some((client.loan().unwrap(), response, reply));
    line.say("linked");
    line.expect("warm");
    trouble(&mut || {
        line.say("in trouble");
        line.expect("asleep");
        let (request, response, reply) = loans.take().unwrap();
        send_number(&mut output, 1);
        let _call = client.send(request).unwrap();
        reply.send(response).unwrap();
        line.expect("woken");
    });
}

fn first_sleeps_are_ended_by(sender: impl FnOnce(&World, &mut Line)) {
    let world = World::new();
    let sender = world.role(|line| sender(&world, line));
    let (node, device) = (world.node("sleepers"), Sim::new(0).unwrap());
    let mut inputs = WAITS.map(|_| node.subscriber::<u64>("/t").build().unwrap());
    let mut on_device = node.subscriber::<u64>("/t").domain(&device).build().unwrap();
    let mut server = node.server::<u64, u64>("/asks").build().unwrap();
    let client = node.client::<u64, u64>("/answers").build().unwrap();
    let mut sender = sender.spawn();
    // Nothing here may sleep in Hazcat yet.
    eventually("the server is there", || client.has_server());
    let mut call = client.send(client.loan().unwrap()).unwrap();
    sender.line.expect("linked");
    for input in &mut inputs {
        eventually("the first message comes", || input.try_recv().unwrap().is_some());
    }
    eventually("the first message is copied", || on_device.try_recv().unwrap().is_some());
    sender.line.say("warm");
    sender.line.expect("in trouble");

    thread::scope(|scope| {
        for (input, wait) in inputs.iter_mut().zip(WAITS) {
            spawn_until_asleep(scope, move || assert_eq!(in_time(|| wait(input)), 1));
        }
        spawn_until_asleep(scope, || assert_eq!(next(&mut on_device).header().sequence(), 1));
        spawn_until_asleep(scope, || {
            assert!(in_time(|| server.recv_timeout(TIMEOUT)).unwrap().is_some());
        });
        spawn_until_asleep(scope, || drop(in_time(|| call.wait(TIMEOUT)).unwrap()));
        sender.line.say("asleep");
    });
    sender.line.say("woken");
    sender.finish();
}

/// A halted thread stands for one that a spinning real-time publisher keeps from its core.
#[test]
fn a_publisher_whose_nodes_thread_cannot_run_wakes_its_subscribers() {
    first_sleeps_are_ended_by(|_, line| {
        let gate = Gate::default();
        let theirs = gate.clone();
        let node = intercepted_node("starved", move || theirs.pass());
        send_all(&node, line, |send| gate.while_shut(send));
    });
}

#[test]
fn a_publisher_that_is_out_of_descriptors_wakes_its_subscribers() {
    first_sleeps_are_ended_by(|world, line| {
        send_all(&world.node("short"), line, |send| {
            let _shortage = hoard_descriptors(0);
            send();
        });
    });
}
