//! Services with several servers, deep queues and long names.

use std::{fs, os::fd::OwnedFd, sync::Arc, time::Duration};

use hazcat::{Client, Error, Loan, Node, Reply, Selector, Server, limits};

use crate::harness::{TIMEOUT, World, eventually, in_time};

fn server(node: &Node) -> Server<u64, u64> {
    node.server("/s").shared().build().unwrap()
}

fn client(node: &Node) -> Client<u64, u64> {
    node.client("/s").build().unwrap()
}

fn take(server: &mut Server<u64, u64>) -> (Loan<u64>, Reply<u64>) {
    in_time(|| server.recv_timeout(TIMEOUT)).unwrap().expect("no request came")
}

#[test]
fn a_service_has_several_servers_only_if_all_agree() {
    let world = World::new();
    let node = world.node("node");
    let sole = || node.server::<u64, u64>("/s").build();
    let first = sole().unwrap();
    assert!(matches!(node.server::<u64, u64>("/s").shared().build(), Err(Error::Taken { .. })));
    drop(first);
    let _both = [server(&node), server(&node)];
    assert!(matches!(sole(), Err(Error::Taken { .. })));
}

#[test]
fn a_call_takes_the_first_response_and_is_unanswered_only_when_all_servers_decline() {
    let world = World::new();
    let mut servers = ["a", "b"].map(|name| server(&world.node(name)));
    let node = world.node("client");
    let client = client(&node);
    for number in 0..4 * limits::CALLS as u64 {
        let mut call = client.send_value(&number).unwrap();
        let [(_, a), (_, b)] = servers.each_mut().map(take);
        a.send_value(&number).unwrap();
        assert_eq!(*call.wait(TIMEOUT).unwrap(), number);
        b.send_value(&u64::MAX).unwrap();
    }

    let mut call = client.send_value(&0).unwrap();
    let [(_, a), (_, b)] = servers.each_mut().map(take);
    drop(a);
    // By the end of this, the client's node has heard of that.
    node.survey().unwrap();
    assert!(call.try_recv().unwrap().is_none());
    b.send_value(&7).unwrap();
    assert_eq!(*call.wait(TIMEOUT).unwrap(), 7);

    let mut call = client.send_value(&0).unwrap();
    drop(servers.each_mut().map(take));
    assert!(matches!(in_time(|| call.wait(TIMEOUT)), Err(Error::Unanswered { .. })));
}

#[test]
fn a_call_outlasts_the_death_of_one_server_and_ends_if_the_other_has_declined() {
    let world = World::new();
    let doomed = world.role(|line| {
        let mut server = server(&world.node("doomed"));
        line.say("ready");
        let _taken = [take(&mut server), take(&mut server)];
        line.say("taken");
        line.expect("never");
    });
    let mut doomed = doomed.spawn();
    doomed.line.expect("ready");
    let node = world.node("node");
    let (mut server, client) = (server(&node), client(&node));
    let [mut answered, mut declined] = [1, 2].map(|number| client.send_value(&number).unwrap());
    let (_, reply) = take(&mut server);
    drop(take(&mut server));
    doomed.line.expect("taken");
    doomed.kill();
    assert!(matches!(in_time(|| declined.wait(TIMEOUT)), Err(Error::Unanswered { .. })));
    assert!(answered.try_recv().unwrap().is_none());
    reply.send_value(&7).unwrap();
    assert_eq!(*answered.wait(TIMEOUT).unwrap(), 7);
}

#[test]
fn a_call_ends_if_a_server_that_coexists_has_another_type_of_response() {
    let world = World::new();
    let node = world.node("node");
    let client = client(&node);
    let mut server = node.server::<u64, f32>("/s").coexist().build().unwrap();
    let mut call = client.send_value(&0).unwrap();
    assert!(matches!(server.recv_timeout(TIMEOUT), Err(Error::TypeMismatch { .. })));
    assert!(matches!(in_time(|| call.wait(TIMEOUT)), Err(Error::Unanswered { .. })));
}

#[test]
fn a_client_in_a_selector_tells_which_of_a_thousand_calls_have_ended() {
    const CALLS: usize = 1000;
    let world = World::new();
    let backwards = world.role(|line| {
        let server = world.node("server").server("/s").depth(CALLS).hold_limit(CALLS).build();
        let mut server = server.unwrap();
        line.say("ready");
        line.expect("go");
        let taken = Vec::from_iter((0..CALLS).map(|_| take(&mut server)));
        for (request, reply) in taken.into_iter().rev().filter(|(request, _)| **request % 10 > 0) {
            reply.send_value(&(2 * *request)).unwrap();
        }
        line.expect("never");
    });
    let mut server = backwards.spawn();
    server.line.expect("ready");
    let client = world.node("client").client::<u64, u64>("/s").calls(CALLS).build().unwrap();
    let mut calls =
        Vec::from_iter((0..CALLS as u64).map(|it| Some(client.send_value(&it).unwrap())));
    assert!(matches!(client.send_value(&0), Err(Error::Limit { max: CALLS, .. })));
    let first = calls[0].as_ref().unwrap().id();

    let mut selector = Selector::new().unwrap();
    selector.add((), &client).unwrap();
    assert_eq!(selector.wait(Some(Duration::ZERO)).unwrap(), []);
    server.line.say("go");
    for _ in 0..CALLS {
        assert_eq!(in_time(|| selector.wait(Some(TIMEOUT)).unwrap().len()), 1);
        let number = client.ready_call().unwrap().unwrap() - first;
        match calls[number as usize].take().unwrap().try_recv() {
            Err(Error::Unanswered { .. }) => assert_eq!(number % 10, 0),
            response => assert_eq!(*response.unwrap().unwrap(), 2 * number),
        }
    }
    assert_eq!(selector.wait(Some(Duration::ZERO)).unwrap(), []);

    let mut last = client.send_value(&0).unwrap();
    server.kill();
    assert_eq!(in_time(|| selector.wait(Some(TIMEOUT)).unwrap().len()), 1);
    assert!(matches!(last.try_recv(), Err(Error::NoServer { .. })));
}

#[test]
fn a_client_in_a_selector_is_ready_once_it_has_called_without_a_server() {
    let world = World::new();
    let (client, mut selector) = (client(&world.node("client")), Selector::new().unwrap());
    selector.add((), &client).unwrap();
    assert_eq!(selector.wait(Some(Duration::ZERO)).unwrap(), []);
    let mut call = client.send_value(&0).unwrap();
    assert_eq!(selector.wait(Some(Duration::ZERO)).unwrap(), [()]);
    assert!(matches!(call.try_recv(), Err(Error::NoServer { .. })));
}

#[test]
fn long_names_that_differ_only_at_their_ends_are_different_services() {
    let world = World::new();
    let node = world.node("node");
    let names = ["a", "b"].map(|end| format!("{}{end}", "/x".repeat(127)));
    let mut servers = names.each_ref().map(|name| node.server(name).build().unwrap());
    let client = node.client::<u64, u64>(&names[1]).build().unwrap();
    let _call = client.send_value(&7).unwrap();
    let _taken = take(&mut servers[1]);
    assert!(servers[0].try_recv().unwrap().is_none());

    let survey = node.survey().unwrap();
    let mut listed =
        Vec::from_iter(survey.nodes[0].endpoints.iter().map(|it| it.service().unwrap()));
    listed.sort_unstable();
    listed.dedup();
    assert_eq!(listed, names);
}

#[test]
fn descriptors_wait_for_as_many_requests_and_responses_as_may_be_unread() {
    const CALLS: usize = limits::CALLS + 16;
    let world = World::new();
    let node = world.node("node");
    let mut server = node.server("/s").depth(CALLS).build().unwrap();
    let client = node.client::<u64, u64>("/s").calls(CALLS).build().unwrap();
    let descriptor = Arc::new(OwnedFd::from(fs::File::open("/dev/null").unwrap()));
    let send = |()| client.send_with(client.loan().unwrap(), descriptor.clone()).unwrap();
    let calls = [(); CALLS].map(send);
    // By the end of this, the node has received them.
    node.survey().unwrap();
    for _ in 0..CALLS {
        let (request, reply) = take(&mut server);
        let response = reply.loan().unwrap();
        reply.send_with(response, request.take_descriptor().unwrap()).unwrap();
    }
    node.survey().unwrap();
    for mut call in calls {
        assert!(call.wait(TIMEOUT).unwrap().take_descriptor().is_some());
    }
}

#[test]
fn an_idle_server_has_no_shared_memory_and_no_thread_and_little_over_one_descriptor() {
    let world = World::new();
    let role = world.role(|_| {
        let node = world.node("node");
        let count = |path| fs::read_dir(path).unwrap().count();
        let (descriptors, threads) = (count("/proc/self/fd"), count("/proc/self/task"));
        let build =
            |index| node.server::<u64, u64>(&format!("/s{index}")).shared().build().unwrap();
        let _servers = Vec::from_iter((0..200).map(build));
        eventually("all is at rest", || count("/proc/self/fd") <= descriptors + 200 * 9 / 8);
        assert_eq!(count("/proc/self/task"), threads);
        assert!(!fs::read_to_string("/proc/self/maps").unwrap().contains("memfd:hazcat"));
    });
    role.spawn().finish();
}
