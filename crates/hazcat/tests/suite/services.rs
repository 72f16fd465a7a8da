//! Calls between processes, and what becomes of them when either side goes.

use std::{
    io::{Read, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use hazcat::{
    Call, Client, Encoding, Error, Host, Image, ImageInfo, Kind, Loan, MessageType, Node, Reply,
    Server, Untyped, WaitSet, conformance::Subject, limits, sim::Sim,
};
use rustix::process::Signal;

use crate::{
    devices::{Device, on_every_device},
    harness::{Line, TIMEOUT, World, eventually, in_time, pattern},
};

const NAME: &str = "/double";
const MOMENT: Duration = Duration::from_millis(20);

fn server(node: &Node) -> Server<u64, u64> {
    node.server(NAME).build().unwrap()
}

/// A client that has its server.
fn client(node: &Node) -> Client<u64, u64> {
    let client = node.client(NAME).build().unwrap();
    in_time(|| client.wait_for_server(TIMEOUT)).unwrap();
    client
}

fn take(server: &mut Server<u64, u64>) -> (Loan<u64>, Reply<u64>) {
    in_time(|| server.recv_timeout(TIMEOUT)).unwrap().expect("no request came")
}

fn double((request, reply): (Loan<u64>, Reply<u64>)) {
    let mut response = reply.loan().unwrap();
    *response = 2 * *request;
    reply.send(response).unwrap();
}

fn serve(world: &World) {
    let mut server = server(&world.node("server"));
    loop {
        double(server.recv().unwrap());
    }
}

/// Takes a request, says so, and never answers.
fn hang(world: &World, line: &mut Line) {
    let mut server = server(&world.node("server"));
    let _taken = take(&mut server);
    line.say("taken");
    line.hear();
}

fn ask(client: &Client<u64, u64>, number: u64) -> Call<u64> {
    let mut request = client.loan().unwrap();
    *request = number;
    client.send(request).unwrap()
}

#[track_caller]
fn check(client: &Client<u64, u64>, number: u64) {
    assert_eq!(*in_time(|| ask(client, number).wait(TIMEOUT)).unwrap(), 2 * number);
}

#[track_caller]
fn assert_gone(call: &mut Call<u64>) {
    let outcome = in_time(|| call.wait(TIMEOUT));
    assert!(matches!(outcome, Err(Error::NoServer { .. })), "{outcome:?}");
}

#[test]
fn each_of_many_clients_gets_its_own_responses() {
    let world = World::new();
    let server = world.role(|_| serve(&world));
    let callers = world.role(|line| {
        let (node, base) = (world.node("callers"), line.hear().parse::<u64>().unwrap());
        let clients = [(); 4].map(|()| client(&node));
        for round in 0..50 {
            let numbers = (0..4).map(|index| base + 4 * round + index);
            let calls = clients.iter().zip(numbers).map(|(it, number)| (number, ask(it, number)));
            for (number, mut call) in calls.collect::<Vec<_>>() {
                assert_eq!(*call.wait(TIMEOUT).unwrap(), 2 * number);
            }
        }
    });
    let mut children = [(); 4].map(|()| callers.spawn());
    (0..).zip(&mut children).for_each(|(index, child)| child.line.say(1000 * index));
    let _server = server.spawn();
    children.into_iter().for_each(|child| child.finish());
}

#[test]
fn calls_in_flight_are_answered_and_awaited_in_any_order() {
    let world = World::new();
    let shuffler = world.role(|_| {
        let mut server = server(&world.node("server"));
        let mut taken = Vec::from_iter((0..limits::CALLS).map(|_| take(&mut server)));
        fastrand::Rng::with_seed(1).shuffle(&mut taken);
        taken.into_iter().for_each(double);
    });
    let (_server, client) = (shuffler.spawn(), client(&world.node("client")));
    let mut calls = Vec::from_iter((0..limits::CALLS as u64).map(|it| (it, ask(&client, it))));
    let refusal = client.send(client.loan().unwrap()).unwrap_err().to_string();
    assert!(refusal.contains("calls in flight") && refusal.contains("64"), "{refusal}");
    fastrand::Rng::with_seed(2).shuffle(&mut calls);
    for (number, mut call) in calls {
        assert_eq!(*call.wait(TIMEOUT).unwrap(), 2 * number);
        assert!(call.try_recv().unwrap_err().to_string().contains("has had its response"));
    }
}

/// A lost wake-up would only be a slow call, if the wait had a time-out.
fn threads_and_tasks_share_a_client<S: Subject + Sync>(open: fn() -> S) {
    let world = World::new();
    let server = world.role(|_| echo(&world, &Host));
    let (_server, subject) = (server.spawn(), open());
    let client = world.node("client").client::<[u8], [u8]>(NAME).domain(subject.domain());
    let client = client.build().unwrap();
    client.wait_for_server(TIMEOUT).unwrap();
    let send = |seed| {
        let mut request = client.loan_slice(8).unwrap();
        subject.write(&mut request, &pattern(seed, 8));
        client.send(request).unwrap()
    };
    let task = async |first: usize| {
        for seed in first..first + 150 {
            assert_eq!(subject.read(&send(seed).wait_async().await.unwrap()), pattern(seed, 8));
        }
    };
    let thread = |first: usize| {
        for seed in first..first + 150 {
            assert_eq!(subject.read(&send(seed).wait(Duration::MAX).unwrap()), pattern(seed, 8));
        }
    };
    thread::scope(|scope| {
        [0, 1000, 2000].into_iter().for_each(|first| _ = scope.spawn(move || thread(first)));
        crate::runtime().block_on(async { tokio::join!(task(3000), task(4000), task(5000)) });
    });
}

#[test]
fn threads_and_tasks_share_a_client_on_the_host() {
    threads_and_tasks_share_a_client(|| Host);
}

#[test]
fn threads_and_tasks_share_a_client_on_a_device() {
    threads_and_tasks_share_a_client(Sim::open);
}

#[test]
fn tasks_wait_for_a_server_and_hear_of_its_death() {
    let world = World::new();
    let role = world.role(|line| {
        let mut server = server(&world.node("server"));
        double(crate::runtime().block_on(server.recv_async()).unwrap());
        line.hear();
    });
    let client = world.node("client").client::<u64, u64>(NAME).build().unwrap();
    crate::runtime().block_on(async {
        let (found, server) =
            tokio::join!(biased; client.wait_for_server_async(), async { role.spawn() });
        found.unwrap();
        assert_eq!(*ask(&client, 4).wait_async().await.unwrap(), 8);
        let mut call = ask(&client, 5);
        assert!(tokio::time::timeout(MOMENT, call.wait_async()).await.is_err());
        let (outcome, ()) = tokio::join!(biased; call.wait_async(), async { server.kill() });
        assert!(matches!(outcome, Err(Error::NoServer { .. })), "{outcome:?}");
    });
}

#[test]
fn a_call_outlasts_its_time_out_and_one_that_is_given_up_answers_no_other() {
    let world = World::new();
    let server = world.role(|_| serve(&world)).spawn();
    let client = client(&world.node("client"));
    check(&client, 0);
    server.stop();
    let (mut kept, mut dropped) = (ask(&client, 1), ask(&client, 2));
    for call in [&mut kept, &mut dropped] {
        let outcome = call.wait(MOMENT);
        assert!(matches!(outcome, Err(Error::Timeout { waited: MOMENT, .. })), "{outcome:?}");
    }
    drop(dropped);
    server.signal(Signal::CONT);
    check(&client, 3);
    assert_eq!(*kept.try_recv().unwrap().unwrap(), 2);
}

#[test]
fn requests_that_a_stopped_server_has_not_read_are_limited_and_none_is_lost() {
    let world = World::new();
    let counter = world.role(|_| {
        let mut server = server(&world.node("server"));
        for number in 0..=limits::CALLS as u64 {
            let taken = take(&mut server);
            assert_eq!(*taken.0, number);
            double(taken);
        }
    });
    let (server, client) = (counter.spawn(), client(&world.node("client")));
    server.stop();
    (0..limits::CALLS as u64).for_each(|number| drop(ask(&client, number)));
    let mut request = client.loan().unwrap();
    *request = 64;
    let refusal = client.send(request).unwrap_err();
    assert!(matches!(refusal.error(), Error::Backpressure { .. }), "{refusal}");
    server.signal(Signal::CONT);
    let (mut request, mut call) = (Some(refusal.into_loan()), None);
    eventually("there is room", || {
        let sent = client.send(request.take().unwrap());
        call = sent.map_err(|refusal| request = Some(refusal.into_loan())).ok();
        call.is_some()
    });
    assert_eq!(*call.unwrap().wait(TIMEOUT).unwrap(), 128);
    server.finish();
}

#[test]
fn without_a_server_a_call_fails_at_once_and_a_later_server_never_gets_it() {
    let world = World::new();
    let node = world.node("both");
    let client = node.client::<u64, u64>(NAME).build().unwrap();
    // A tool that listens is no server.
    let _tool = node.subscriber::<u64>("/double/_request").build().unwrap();
    assert!(!client.has_server());
    assert!(matches!(client.wait_for_server(MOMENT), Err(Error::NoServer { .. })));
    let mut early = ask(&client, 1);
    let mut server = server(&node);
    assert_gone(&mut early);
    let _later = ask(&client, 2);
    assert_eq!(*take(&mut server).0, 2);
}

#[test]
fn a_killed_server_fails_its_calls_and_the_next_one_takes_over() {
    let world = World::new();
    let (hanging, serving) = (world.role(|line| hang(&world, line)), world.role(|_| serve(&world)));
    let node = world.node("client");
    let [sleeper, spinner] =
        [Duration::ZERO, Duration::MAX].map(|spin| node.client(NAME).spin(spin).build().unwrap());
    for client in [sleeper, spinner] {
        let mut server = hanging.spawn();
        client.wait_for_server(TIMEOUT).unwrap();
        let [mut taken, mut unread, mut unawaited] = [1, 2, 3].map(|it| ask(&client, it));
        server.line.expect("taken");
        thread::scope(|scope| {
            let waiter = scope.spawn(|| taken.wait(Duration::MAX));
            server.kill();
            assert!(matches!(waiter.join().unwrap(), Err(Error::NoServer { .. })));
        });
        assert_gone(&mut unread);
        let server = serving.spawn();
        client.wait_for_server(TIMEOUT).unwrap();
        check(&client, 4);
        assert_gone(&mut unawaited);
        server.kill();
    }
}

#[test]
fn a_dropped_server_fails_its_calls_even_while_it_holds_their_requests() {
    let world = World::new();
    let mut server = server(&world.node("server"));
    let client = client(&world.node("client"));
    let mut held = ask(&client, 1);
    let _taken = take(&mut server);
    thread::scope(|scope| {
        let waiter = scope.spawn(|| held.wait(Duration::MAX));
        drop(server);
        assert!(matches!(waiter.join().unwrap(), Err(Error::NoServer { .. })));
    });
}

#[test]
fn calls_outlive_their_client() {
    let world = World::new();
    let (mut server, client) = (server(&world.node("server")), client(&world.node("client")));
    let [mut answered, mut orphaned] = [1, 2].map(|number| ask(&client, number));
    drop(client);
    let [first, second] = [(); 2].map(|()| take(&mut server));
    assert!(first.1.has_client());
    double(first);
    assert_eq!(*answered.wait(TIMEOUT).unwrap(), 2);
    assert!(server.recv_timeout(MOMENT).unwrap().is_none());
    drop(server);
    assert_gone(&mut orphaned);
    drop(second);
}

#[test]
fn a_response_that_is_sent_just_before_exit_arrives() {
    let world = World::new();
    let once = world.role(|line| {
        let mut server = server(&world.node("server"));
        line.say("ready");
        double(take(&mut server));
        std::process::exit(0);
    });
    let client = world.node("client").client(NAME).build().unwrap();
    for number in 0..10 {
        let mut server = once.spawn();
        server.line.expect("ready");
        client.wait_for_server(TIMEOUT).unwrap();
        check(&client, number);
        server.finish();
        eventually("the server is missed", || !client.has_server());
    }
}

#[test]
fn a_killed_client_frees_its_session_and_its_pool_and_harms_no_other() {
    let world = World::new();
    let victim = world.role(|line| {
        let client = client(&world.node("victim"));
        let _held = ask(&client, 1).wait(TIMEOUT).unwrap();
        let _call = ask(&client, 2);
        line.hear();
    });
    let (node, victim) = (world.node("server"), victim.spawn());
    let mut server = server(&node);
    let first = take(&mut server);
    first.1.session::<AtomicU64>().store(7, Relaxed);
    double(first);
    let (request, reply) = take(&mut server);
    let session = Arc::downgrade(&reply.session::<AtomicU64>());
    assert_eq!(session.upgrade().unwrap().load(Relaxed), 7);
    let responders = || {
        let mut survey = node.survey().unwrap().nodes.into_iter();
        let ours = survey.find(|it| it.name == "server").unwrap().endpoints;
        ours.iter().filter(|it| it.topic.contains("/_response/")).count()
    };
    assert!(reply.has_client() && responders() == 1);

    victim.kill();
    eventually("the client is missed", || !reply.has_client());
    assert_eq!(*request, 2);
    double((request, reply));
    eventually("the session ends", || {
        server.try_recv().unwrap().is_none() && session.strong_count() == 0
    });
    assert_eq!(responders(), 0);

    let client = client(&world.node("next"));
    let mut call = ask(&client, 3);
    let taken = take(&mut server);
    assert_eq!(taken.1.session::<AtomicU64>().load(Relaxed), 0);
    double(taken);
    assert_eq!(*call.wait(TIMEOUT).unwrap(), 6);
}

#[test]
fn wrong_types_a_second_server_and_bad_names_are_refused() {
    let world = World::new();
    let _server = world.role(|_| serve(&world)).spawn();
    let node = world.node("other");
    let client = client(&node);
    for refusal in [
        node.client::<f32, u64>(NAME).build().unwrap_err(),
        node.client::<u64, f32>(NAME).build().unwrap_err(),
        node.server::<u64, f32>(NAME).build().unwrap_err(),
    ] {
        let refusal = refusal.to_string();
        assert!(refusal.contains("f32") && refusal.contains("u64"), "{refusal}");
    }
    let second = node.server::<u64, u64>(NAME).build().unwrap_err().to_string();
    assert!(second.contains("has a server already"), "{second}");
    check(&client, 1);

    let named = |len: usize| format!("/{}", "a".repeat(len - 1));
    assert!(node.client::<u64, u64>("/not valid").build().is_err());
    let long = node.server::<u64, u64>(&named(limits::SERVICE_NAME + 1)).build().unwrap_err();
    assert!(long.to_string().contains("255"), "{long}");
    let mut server = node.server(&named(limits::SERVICE_NAME)).build().unwrap();
    let client = node.client(server.service()).build().unwrap();
    let mut call = ask(&client, 2);
    double(take(&mut server));
    assert_eq!(*call.wait(TIMEOUT).unwrap(), 4);
}

#[test]
fn descriptors_go_with_their_requests_and_responses() {
    let world = World::new();
    let mirror = world.role(|_| {
        let mut server = server(&world.node("server"));
        for (request, reply) in [(); 3].map(|()| take(&mut server)).into_iter().rev() {
            let (descriptor, response) = (request.take_descriptor(), reply.loan().unwrap());
            assert!(request.take_descriptor().is_none());
            match descriptor {
                Some(descriptor) => reply.send_with(response, descriptor).unwrap(),
                None => reply.send(response).unwrap(),
            }
        }
    });
    let (server, client) = (mirror.spawn(), client(&world.node("client")));
    let mut plain = ask(&client, 0);
    let calls = [1, 2].map(|byte| {
        let (mut ours, theirs) = UnixStream::pair().unwrap();
        ours.write_all(&[byte]).unwrap();
        (byte, client.send_with(client.loan().unwrap(), OwnedFd::from(theirs)).unwrap())
    });
    server.finish();
    assert!(plain.wait(TIMEOUT).unwrap().take_descriptor().is_none());
    for (byte, mut call) in calls {
        let (descriptor, mut bytes) = (call.wait(TIMEOUT).unwrap().take_descriptor(), Vec::new());
        UnixStream::from(descriptor.unwrap()).read_to_end(&mut bytes).unwrap();
        assert_eq!(bytes, [byte]);
    }
}

#[test]
fn a_held_request_keeps_its_descriptor_behind_a_full_queue() {
    let world = World::new();
    let (mut server, client) = (server(&world.node("server")), client(&world.node("client")));
    let descriptor = std::sync::Arc::new(OwnedFd::from(UnixStream::pair().unwrap().0));
    let send = || drop(client.send_with(client.loan().unwrap(), descriptor.clone()).unwrap());
    send();
    let (held, _) = take(&mut server);
    (0..limits::CALLS).for_each(|_| send());
    assert!(held.take_descriptor().is_some());
}

#[test]
fn a_wait_set_takes_a_server_and_calls_carry_info_and_headers() {
    let world = World::new();
    let caller = world.role(|_| {
        let client = world.node("client").client::<Image, Image>("/turn").build().unwrap();
        let mut image = client.loan_with(ImageInfo::new(3, 2, Encoding::MONO8)).unwrap();
        image.header_mut().set_frame_id("camera").unwrap();
        let turned = client.call(image, TIMEOUT).unwrap();
        assert_eq!((turned.info().width, turned.header().frame_id()), (2, "camera"));
    });
    let node = world.node("server");
    let (mut idle, mut turner) =
        (server(&node), node.server::<Image, Image>("/turn").build().unwrap());
    let caller = caller.spawn();
    let woken = in_time(|| WaitSet::new().wait(&mut [&mut idle, &mut turner], Some(TIMEOUT)));
    assert_eq!(woken.unwrap(), Some(1));
    let (image, reply) = turner.try_recv().unwrap().unwrap();
    let info = ImageInfo::new(image.info().height, image.info().width, Encoding::MONO8);
    let mut turned = reply.loan_with(info).unwrap();
    *turned.header_mut() = image.header().clone();
    reply.send(turned).unwrap();
    caller.finish();
}

/// Sends each request back. A long one is its last, and is slow to copy.
fn echo<S: Subject>(world: &World, subject: &S) {
    let server = world.node("server").server::<[u8], [u8]>(NAME).domain(subject.domain());
    let mut server = server.build().unwrap();
    loop {
        let (request, reply) = server.recv().unwrap();
        let (mut response, is_last) =
            (reply.loan_slice(request.len()).unwrap(), request.len() > 1000);
        if is_last {
            subject.stall(MOMENT);
        }
        subject.copy(&request, &mut response);
        reply.send(response).unwrap();
        if is_last {
            return;
        }
    }
}

/// The last response is still on its way when its server ends.
fn calls_cross<C: Subject, S: Subject>(open_client: fn() -> C, open_server: fn() -> S) {
    let world = World::new();
    let role = world.role(|_| echo(&world, &open_server()));
    let subject = open_client();
    let client = world.node("client").client::<[u8], [u8]>(NAME).domain(subject.domain());
    let client = client.build().unwrap();
    let send = |len| {
        let mut request = client.loan_slice(len).unwrap();
        subject.write(&mut request, &pattern(len, len));
        (len, client.send(request).unwrap())
    };
    for _ in 0..2 {
        let server = role.spawn();
        client.wait_for_server(TIMEOUT).unwrap();
        for (len, mut call) in [1, 100, 1000, 100_000].map(send).into_iter().rev() {
            assert!(subject.read(&call.wait(TIMEOUT).unwrap()) == pattern(len, len));
        }
        server.finish();
        let outcome = send(1).1.wait(TIMEOUT);
        assert!(matches!(outcome, Err(Error::NoServer { .. })), "{outcome:?}");
    }
}

fn a_host_client_calls_a_device<S: Device>() {
    calls_cross(|| Host, S::open);
}

fn a_device_calls_the_host<S: Device>() {
    calls_cross(S::open, || Host);
}

fn a_device_calls_itself<S: Device>() {
    calls_cross(S::open, S::open);
}

fn a_device_calls_another<S: Device>() {
    calls_cross(S::open, || Sim::new(1).unwrap());
}

on_every_device!(
    a_host_client_calls_a_device,
    a_device_calls_the_host,
    a_device_calls_itself,
    a_device_calls_another,
);

#[test]
fn untyped_ends_stand_for_types_that_are_declared_at_run_time() {
    let world = World::new();
    let node = world.node("node");
    let number = || MessageType::from_layout("u64", "u64", 8, 8).unwrap().single();
    let untyped = node.client::<Untyped, Untyped>(NAME).message_types(number(), number());
    let (untyped, mut typed) = (untyped.build().unwrap(), server(&node));
    let mut request = untyped.loan_sized(Vec::new(), 8).unwrap();
    request.data_mut().copy_from_slice(&21u64.to_ne_bytes());
    let mut call = untyped.send(request).unwrap();
    double(take(&mut typed));
    assert_eq!(call.wait(TIMEOUT).unwrap().data(), 42u64.to_ne_bytes());
    drop((call, untyped, typed));

    let (typed, settings) = (node.client(NAME).build().unwrap(), || node.server(NAME));
    let wrong = settings().message_types(number(), f64::message_type()).build();
    assert!(matches!(wrong, Err(Error::TypeMismatch { .. })), "{wrong:?}");
    let mut untyped = settings().message_types(number(), number()).build().unwrap();
    assert!(matches!(node.server::<u64, u64>(NAME).build(), Err(Error::Taken { .. })));
    let mut call = ask(&typed, 7);
    let (request, reply) = untyped.recv_timeout(TIMEOUT).unwrap().unwrap();
    let mut response = reply.loan_sized(Vec::new(), 8).unwrap();
    response.data_mut().copy_from_slice(request.data());
    reply.send(response).unwrap();
    assert_eq!(*call.wait(TIMEOUT).unwrap(), 7);
}
