//! A call that will never be answered ends at once, and its client goes on working.

use std::{sync::mpsc, thread};

use hazcat::{Call, Client, Domain, Error, Host, Server, sim::Sim};

use crate::{
    gate::Gate,
    harness::{TIMEOUT, World, in_time, spawn_until_asleep},
};

const NAME: &str = "/service";

fn ends<C: Domain + Clone, S: Domain + Clone>(
    world: &World,
    calling: &C,
    serving: &S,
) -> (Client<u64, u64, C>, Server<u64, u64, S>) {
    let server = world.node("server").server(NAME).domain(serving).build().unwrap();
    let client = world.node("client").client(NAME).domain(calling).build().unwrap();
    client.wait_for_server(TIMEOUT).unwrap();
    (client, server)
}

fn ask<D>(client: &Client<u64, u64, D>) -> Call<u64, D> {
    client.send(client.loan().unwrap()).unwrap()
}

/// Checks that `cause` wakes a thread that waits for the call.
fn assert_ended_by<D: Send + Sync>(mut call: Call<u64, D>, cause: impl FnOnce()) {
    thread::scope(|scope| {
        let waiter = spawn_until_asleep(scope, || in_time(|| call.wait(TIMEOUT)).map(drop));
        assert!(!waiter.is_finished());
        cause();
        let outcome = waiter.join().unwrap();
        assert!(matches!(outcome, Err(Error::Unanswered { .. })), "{outcome:?}");
    });
}

/// Holds up a device's stream until the result is dropped.
fn hold_up(device: &Sim) -> mpsc::Sender<()> {
    let (open, gate) = mpsc::channel();
    device.stream().run(move || _ = gate.recv()).unwrap();
    open
}

#[test]
fn a_dropped_reply_ends_its_own_call_and_no_other() {
    fn check<C: Domain + Clone, S: Domain + Clone>(calling: &C, serving: &S) {
        let world = World::new();
        let (client, mut server) = ends(&world, calling, serving);
        let [mut before, dropped, mut after] = [(); 3].map(|()| ask(&client));
        let [first, second, third] =
            [(); 3].map(|()| server.recv_timeout(TIMEOUT).unwrap().unwrap().1);
        assert_ended_by(dropped, || drop(second));
        for (reply, call) in [(first, &mut before), (third, &mut after)] {
            assert!(call.try_recv().unwrap().is_none());
            let response = reply.loan().unwrap();
            reply.send(response).unwrap();
            call.wait(TIMEOUT).unwrap();
        }
    }
    let device = Sim::new(0).unwrap();
    check(&Host, &Host);
    check(&Host, &device);
    check(&device, &Host);
    check(&device, &device);
}

#[test]
fn a_server_in_another_process_that_drops_its_replies_ends_polls_and_tasks_alike() {
    let world = World::new();
    let careless = world.role(|_| {
        let mut server = world.node("server").server::<u64, u64>(NAME).build().unwrap();
        loop {
            drop(server.recv().unwrap());
        }
    });
    let _server = careless.spawn();
    let client = world.node("client").client::<u64, u64>(NAME).build().unwrap();
    client.wait_for_server(TIMEOUT).unwrap();
    let runtime = crate::runtime();
    // More than a client may have in flight, or a server may have unread responses for.
    for _ in 0..300 {
        let [mut polled, mut awaited] = [(); 2].map(|()| ask(&client));
        let wait = async { tokio::time::timeout(TIMEOUT, awaited.wait_async()).await };
        let outcome = in_time(|| runtime.block_on(wait)).unwrap();
        assert!(matches!(outcome, Err(Error::Unanswered { .. })), "{outcome:?}");
        assert!(matches!(polled.try_recv(), Err(Error::Unanswered { .. })));
    }
}

#[test]
fn a_response_that_cannot_be_sent_ends_its_call() {
    let world = World::new();
    let (client, mut server) = ends(&world, &Host, &Host);
    let mut stranger = world.node("stranger").publisher::<u64>("/t").build().unwrap();
    let call = ask(&client);
    let (_, reply) = server.recv_timeout(TIMEOUT).unwrap().unwrap();
    // The error outlives the wait, so it is not its drop that ends the call.
    let mut refusal = None;
    assert_ended_by(call, || refusal = reply.send(stranger.loan().unwrap()).err());
    assert!(matches!(refusal.unwrap().error(), Error::ForeignLoan { .. }));
}

#[test]
fn a_server_whose_pool_is_full_can_still_end_a_call() {
    const LEN: usize = 64 << 10;
    let world = World::new();
    let server = world.node("server").server::<u64, [u8]>(NAME).pool_limit(LEN);
    let mut server = server.build().unwrap();
    let client = world.node("client").client::<u64, [u8]>(NAME).build().unwrap();
    client.wait_for_server(TIMEOUT).unwrap();
    let [mut answered, mut refused] =
        [(); 2].map(|()| client.send(client.loan().unwrap()).unwrap());
    let [first, second] = [(); 2].map(|()| server.recv_timeout(TIMEOUT).unwrap().unwrap().1);
    let response = first.loan_slice(LEN).unwrap();
    first.send(response).unwrap();
    assert!(matches!(second.loan_slice(LEN), Err(Error::PoolFull { .. })));
    drop(second);
    assert!(matches!(refused.wait(TIMEOUT), Err(Error::Unanswered { .. })));
    assert_eq!(answered.wait(TIMEOUT).unwrap().len(), LEN);
}

#[test]
fn a_fault_that_loses_the_response_ends_its_call() {
    fn check<C: Domain + Clone>(calling: &C) {
        let (world, device) = (World::new(), Sim::new(0).unwrap());
        let (client, mut server) = ends(&world, calling, &device);
        let call = ask(&client);
        let (_, reply) = server.recv_timeout(TIMEOUT).unwrap().unwrap();
        let (response, busy) = (reply.loan().unwrap(), hold_up(&device));
        reply.send(response).unwrap();
        assert_ended_by(call, || {
            device.fault();
            drop(busy);
        });
    }
    check(&Host);
    check(&Sim::new(0).unwrap());
}

#[test]
fn a_fault_of_the_clients_device_that_loses_the_request_ends_its_call() {
    let (world, device) = (World::new(), Sim::new(0).unwrap());
    let (client, mut server) = ends(&world, &device, &Host);
    let (request, busy) = (client.loan().unwrap(), hold_up(&device));
    assert_ended_by(client.send(request).unwrap(), || {
        device.fault();
        drop(busy);
    });
    assert!(server.try_recv().unwrap().is_none());
}

#[test]
fn a_fault_of_the_servers_device_that_loses_the_request_ends_its_call() {
    let (world, device) = (World::new(), Sim::new(0).unwrap());
    let (client, mut server) = ends(&world, &Host, &device);
    device.fault();
    assert_ended_by(ask(&client), || {
        assert!(matches!(server.recv_timeout(TIMEOUT), Err(Error::Device { .. })));
    });
}

#[test]
fn a_client_that_leaves_holds_up_no_server_whose_response_waits_for_a_device() {
    let (world, device) = (World::new(), Sim::new(0).unwrap());
    let (client, mut server) = ends(&world, &device, &device);
    let call = ask(&client);
    let (_, reply) = server.recv_timeout(TIMEOUT).unwrap().unwrap();
    let response = reply.loan().unwrap();
    drop((call, client));
    let kernel = Gate::default();
    kernel.while_shut(|| {
        let kernel = kernel.clone();
        device.stream().run(move || kernel.pass()).unwrap();
        reply.send(response).unwrap();
        drop(server);
    });
}
