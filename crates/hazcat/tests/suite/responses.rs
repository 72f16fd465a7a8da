//! A response that was sent reaches its call, and nothing else does.

use std::time::Duration;

use hazcat::{Error, Host, conformance::Subject, sim::Sim};

use crate::harness::{TIMEOUT, World, eventually, in_time, pattern, send_number};

const NAME: &str = "/service";

fn a_full_pool_fails_the_loan<C: Subject, S: Subject>(calling: &C, serving: &S) {
    const LEN: usize = 64 << 10;
    const ROOM: usize = 4;
    let world = World::new();
    let server = world.node("server").server::<u64, [u8]>(NAME).domain(serving.domain());
    let mut server = server.pool_limit(ROOM * LEN).build().unwrap();
    let client = world.node("client").client::<u64, [u8]>(NAME).domain(calling.domain());
    let client = client.build().unwrap();
    client.wait_for_server(TIMEOUT).unwrap();
    let mut ask = || {
        let call = client.send(client.loan().unwrap()).unwrap();
        (call, server.recv_timeout(TIMEOUT).unwrap().unwrap().1)
    };

    let mut answered = Vec::new();
    let (mut call, reply) = loop {
        assert!(answered.len() < 4 * ROOM, "unread responses never filled the pool");
        let (call, reply) = ask();
        match reply.loan_slice(LEN) {
            Ok(mut response) => {
                serving.write(&mut response, &pattern(answered.len(), LEN));
                reply.send(response).unwrap();
                answered.push(call);
            }
            Err(Error::PoolFull { .. }) => break (call, reply),
            Err(error) => panic!("{error}"),
        }
    };
    assert!(answered.len() >= ROOM);
    for (seed, mut call) in answered.into_iter().enumerate() {
        assert!(calling.read(&call.wait(TIMEOUT).unwrap()) == pattern(seed, LEN));
    }

    // The reply whose loan failed can still be sent.
    eventually("there is room again", || reply.loan_slice(1).is_ok());
    let response = reply.loan_slice(0).unwrap();
    reply.send(response).unwrap();
    assert!(in_time(|| call.wait(TIMEOUT)).unwrap().is_empty());
}

#[test]
fn a_server_on_the_host_evicts_no_response() {
    a_full_pool_fails_the_loan(&Host, &Host);
    a_full_pool_fails_the_loan(&Sim::new(0).unwrap(), &Host);
}

#[test]
fn a_server_on_a_device_evicts_no_response() {
    let device = Sim::new(0).unwrap();
    a_full_pool_fails_the_loan(&device, &device);
}

#[test]
fn a_server_on_a_device_evicts_no_response_that_it_has_downloaded() {
    a_full_pool_fails_the_loan(&Host, &Sim::new(0).unwrap());
}

#[test]
fn another_publisher_on_a_clients_response_topic_is_ignored() {
    let world = World::new();
    let nodes = ["client", "server", "other"].map(|name| world.node(name));
    let client = nodes[0].client::<u64, u64>(NAME).build().unwrap();
    let mut server = nodes[1].server::<u64, u64>(NAME).build().unwrap();
    client.wait_for_server(TIMEOUT).unwrap();
    let survey = nodes[2].survey().unwrap();
    let topic = survey.topics().into_iter().find(|it| it.contains("/_response/c")).unwrap();

    // The first call is made before the server has a publisher there, and the others after.
    for (calls, node) in (1..).zip(nodes.iter().chain(&nodes)) {
        let mut call = client.send(client.loan().unwrap()).unwrap();
        let mut impostor = node.publisher(topic).build().unwrap();
        // Its last message has the sequence number of the call.
        (0..calls).for_each(|_| send_number(&mut impostor, 666));
        let early = call.wait(Duration::from_millis(20)).map(|response| *response);
        assert!(matches!(early, Err(Error::Timeout { .. })), "{early:?} from {}", node.name());

        let (_, reply) = server.recv_timeout(TIMEOUT).unwrap().unwrap();
        let mut response = reply.loan().unwrap();
        *response = calls;
        reply.send(response).unwrap();
        assert_eq!(*call.wait(TIMEOUT).unwrap(), calls);
    }
}
