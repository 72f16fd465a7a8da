//! Every wait on a device keeps its time-out, however long the driver takes to map or make memory.

use std::{fmt::Debug, iter, time::Duration};

use hazcat::{
    Domain, Error, Host, Result, Synchronizer, WaitSet, conformance::Subject, paam::Served,
    sim::Sim,
};

use crate::{
    gate::{Gate, Gated, accelerator_server, while_stopped},
    harness::{TIMEOUT, World, in_time, next, send},
};

const MOMENT: Duration = Duration::from_millis(10);
const LEN: usize = 1 << 20;

#[track_caller]
fn assert_nothing<T: Debug>(outcome: Result<Option<T>>) {
    assert!(matches!(outcome, Ok(None)), "{outcome:?}");
}

/// `stall` runs what it is given while `device` cannot get at new messages from `sender`.
fn every_wait_ends<D: Domain + Clone, S: Subject>(
    world: &World,
    device: &D,
    sender: &S,
    stall: impl FnOnce(&mut dyn FnMut()),
) {
    let (node, peer) = (world.node("waiting"), world.node("peer"));
    let topics = ["/polled", "/blocking", "/in_set", "/in_task", "/left", "/right"];
    let mut outputs = topics.map(|it| peer.publisher(it).domain(sender.domain()).build().unwrap());
    let [mut polled, mut blocking, mut in_set, mut in_task, left, right] =
        topics.map(|it| node.subscriber::<[u8]>(it).domain(device).build().unwrap());
    let mut pairs = Synchronizer::exact((left, right)).unwrap();

    let mut server = node.server::<[u8], [u8]>("/here").domain(device).build().unwrap();
    let caller = peer.client::<[u8], [u8]>("/here").domain(sender.domain()).build().unwrap();
    let mut callee = peer.server::<[u8], [u8]>("/there").domain(sender.domain()).build().unwrap();
    let client = node.client::<[u8], [u8]>("/there").domain(device).build().unwrap();
    caller.wait_for_server(TIMEOUT).unwrap();
    client.wait_for_server(TIMEOUT).unwrap();
    let mut call = client.send(client.loan_slice(1).unwrap()).unwrap();
    let mut reply = callee.recv_timeout(TIMEOUT).unwrap().map(|(_, reply)| reply);

    let mut incoming = None;
    stall(&mut || {
        outputs.iter_mut().for_each(|output| send(sender, output, &vec![1; LEN]));
        outputs.iter_mut().for_each(|output| output.flush().unwrap());
        incoming = Some(caller.send(caller.loan_slice(LEN).unwrap()).unwrap());
        let reply = reply.take().unwrap();
        let response = reply.loan_slice(LEN).unwrap();
        reply.send(response).unwrap();

        assert_nothing(blocking.recv_timeout(MOMENT));
        assert_nothing(WaitSet::new().wait(&mut [&mut in_set], Some(MOMENT)));
        assert_nothing(pairs.recv_timeout(MOMENT));
        assert_nothing(server.recv_timeout(MOMENT));
        assert!(matches!(call.wait(MOMENT), Err(Error::Timeout { .. })));
        let task = async { tokio::time::timeout(MOMENT, in_task.recv_async()).await };
        assert!(crate::runtime().block_on(task).is_err());
        // One of these may wait 100 ms for the segment. If all did, they would outlast the stall.
        iter::repeat_with(|| polled.try_recv()).take(1000).for_each(assert_nothing);
    });

    for mut input in [polled, blocking, in_set, in_task] {
        assert_eq!((next(&mut input).len(), input.missed()), (LEN, 0));
    }
    assert_eq!(in_time(|| pairs.recv_timeout(TIMEOUT)).unwrap().unwrap().1.len(), LEN);
    assert_eq!(in_time(|| server.recv_timeout(TIMEOUT)).unwrap().unwrap().0.len(), LEN);
    assert_eq!(in_time(|| call.wait(TIMEOUT)).unwrap().len(), LEN);
}

fn every_wait_ends_behind<S: Subject>(gate: fn(&Gated) -> &Gate, sender: &S) {
    let device = Gated::new();
    every_wait_ends(&World::new(), &device, sender, |waits| gate(&device).while_shut(waits));
}

#[test]
fn waits_end_while_a_segment_of_the_device_is_being_opened() {
    every_wait_ends_behind(|device| &device.open, &Sim::new(0).unwrap());
}

#[test]
fn waits_end_while_a_segment_of_the_host_is_being_registered() {
    every_wait_ends_behind(|device| &device.register, &Host);
}

#[test]
fn waits_end_while_the_pool_of_copies_is_growing() {
    every_wait_ends_behind(|device| &device.create, &Host);
}

#[test]
fn waits_end_while_the_accelerator_server_is_stopped() {
    let world = World::new();
    let server = accelerator_server(&world).spawn();
    let served = Served::builder(&world.node("client")).timeout(2 * TIMEOUT).connect().unwrap();
    every_wait_ends(&world, &served, &Host, |waits| while_stopped(&server, waits));
}
