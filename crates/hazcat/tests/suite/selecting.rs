//! The selector, with every kind of member.

use std::{
    io::{Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    sync::mpsc,
    thread,
    time::Duration,
};

use hazcat::{ErrorKind, Guard, ManualClock, Selector, Synchronizer, sim::Sim};

use crate::harness::{TIMEOUT, World, in_time, next, spawn_until_asleep};

const NOW: Option<Duration> = Some(Duration::ZERO);

fn ready<K: Copy + PartialEq>(selector: &mut Selector<K>) -> Vec<K> {
    in_time(|| selector.wait(Some(TIMEOUT)).unwrap().to_vec())
}

#[test]
fn it_reports_all_that_are_ready_until_they_are_taken_and_takes_nothing_itself() {
    let world = World::new();
    let node = world.node("both");
    let mut outs = ["/a", "/b", "/c"].map(|it| {
        // A segment that came later would make its subscriber ready once more.
        node.publisher::<u64>(it).reserve(1 << 16).build().unwrap()
    });
    let mut inputs =
        ["/a", "/b", "/c"].map(|it| node.subscriber::<u64>(it).depth(2).build().unwrap());
    // By the end of this, the node's thread has handled those segments.
    node.survey().unwrap();
    let mut selector = Selector::new().unwrap();
    for (key, input) in inputs.iter_mut().enumerate() {
        selector.add(key, &mut *input).unwrap();
        assert!(input.try_recv().unwrap().is_none());
    }
    assert_eq!(selector.wait(NOW).unwrap(), [0; 0]);
    outs[0].send(&1).unwrap();
    outs[2].send(&1).unwrap();
    assert_eq!((ready(&mut selector), ready(&mut selector)), (vec![0, 2], vec![0, 2]));
    assert_eq!((inputs[0].status().holds, inputs[0].status().messages), (0, 0));

    // So newer messages still overtake the one that made it ready.
    (2..=3).for_each(|number| outs[0].send(&number).unwrap());
    assert_eq!((*next(&mut inputs[0]), *next(&mut inputs[2])), (2, 1));
    assert_eq!(ready(&mut selector), [0]);
    assert_eq!(*inputs[0].try_recv().unwrap().unwrap(), 3);
    assert_eq!(selector.wait(Some(Duration::from_micros(1500))).unwrap(), [0; 0]);
}

#[test]
fn hundreds_are_ready_at_once() {
    let (guards, mut selector) =
        ([(); 300].map(|()| Guard::new().unwrap()), Selector::new().unwrap());
    for (key, guard) in guards.iter().enumerate() {
        selector.add(key, guard).unwrap();
        guard.trigger();
    }
    assert_eq!(ready(&mut selector), Vec::from_iter(0..300));
}

#[test]
fn members_come_and_go() {
    let world = World::new();
    let node = world.node("both");
    let (mut selector, guard) = (Selector::new().unwrap(), Guard::new().unwrap());
    let mut input = node.subscriber::<u64>("/a").build().unwrap();
    let mut out = node.publisher::<u64>("/a").build().unwrap();
    guard.trigger();
    (1..=2).for_each(|number| out.send(&number).unwrap());
    selector.add("guard", &guard).unwrap();
    selector.add("input", &mut input).unwrap();
    assert!(selector.add("again", &guard).unwrap_err().to_string().contains("a member already"));
    assert_eq!(ready(&mut selector), ["guard", "input"]);
    selector.remove(&"input");
    assert_eq!(ready(&mut selector), ["guard"]);
    selector.add("back", &mut input).unwrap();
    drop(guard);
    assert_eq!(ready(&mut selector), ["back"]);

    // A loan keeps the dropped subscriber's descriptor open, and readable.
    let _loan = next(&mut input);
    drop(input);
    assert!(selector.wait(NOW).unwrap().is_empty());
    assert_eq!(format!("{selector:?}"), "Selector([])");
}

#[test]
fn a_member_that_fails_is_ready_and_gives_its_own_error() {
    let world = World::new();
    let server = world.role(|parent| {
        let _server = world.node("server").server::<u64, u64>("/double").build().unwrap();
        parent.expect("never");
    });
    let (server, node) = (server.spawn(), world.node("client"));
    let client = node.client::<u64, u64>("/double").build().unwrap();
    client.wait_for_server(TIMEOUT).unwrap();
    let (mut call, mut selector) = (client.send_value(&1).unwrap(), Selector::new().unwrap());
    selector.add("call", &call).unwrap();
    assert!(selector.wait(NOW).unwrap().is_empty());
    server.kill();
    assert_eq!(ready(&mut selector), ["call"]);
    assert_eq!(call.try_recv().unwrap_err().kind(), ErrorKind::NoServer);
    drop(call);

    let mut input = node.subscriber::<u64>("/a").hold_limit(1).build().unwrap();
    let mut out = node.publisher::<u64>("/a").build().unwrap();
    selector.add("input", &mut input).unwrap();
    (1..=2).for_each(|number| out.send(&number).unwrap());
    let _held = next(&mut input);
    assert_eq!(ready(&mut selector), ["input"]);
    assert_eq!(input.try_recv().unwrap_err().kind(), ErrorKind::TooManyHolds);
}

#[test]
fn calls_of_one_client_are_told_apart() {
    let world = World::new();
    let node = world.node("both");
    let mut server = node.server::<u64, u64>("/double").build().unwrap();
    let (client, mut selector) =
        (node.client::<u64, u64>("/double").build().unwrap(), Selector::new().unwrap());
    let mut calls = [0, 1, 2].map(|number| client.send_value(&number).unwrap());
    calls.iter().enumerate().for_each(|(key, call)| selector.add(key, call).unwrap());
    let [_first, (_, second), third] = [(); 3].map(|()| server.recv().unwrap());
    second.send_value(&2).unwrap();
    assert_eq!((ready(&mut selector), ready(&mut selector)), (vec![1], vec![1]));
    assert_eq!(*calls[1].try_recv().unwrap().unwrap(), 2);
    drop(third);
    assert_eq!(ready(&mut selector), [2]);
    assert_eq!(calls[2].try_recv().unwrap_err().kind(), ErrorKind::Unanswered);
}

#[test]
fn another_thread_receives_during_a_wait_and_leaves_the_rest_to_it() {
    let world = World::new();
    let node = world.node("both");
    let mut out = node.publisher::<u64>("/a").build().unwrap();
    let mut input = node.subscriber::<u64>("/a").build().unwrap();
    let mut selector = Selector::new().unwrap();
    selector.add((), &mut input).unwrap();
    for _ in 0..200 {
        assert!(input.try_recv().unwrap().is_none());
        thread::scope(|scope| {
            let receiver = spawn_until_asleep(scope, || *next(&mut input));
            let waiter = scope.spawn(|| ready(&mut selector));
            (1..=2).for_each(|number| out.send(&number).unwrap());
            assert_eq!((receiver.join().unwrap(), waiter.join().unwrap().len()), (1, 1));
        });
        assert_eq!((ready(&mut selector).len(), *next(&mut input)), (1, 2));
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Member {
    Host,
    Device,
    Pair,
    Server,
    Call,
    Timer,
    Guard,
    Socket,
}

/// In each round another thread makes one or two members ready, at a random moment around the
/// waiter's falling asleep. `HAZCAT_SELECTOR_ROUNDS=1000000` runs it for longer.
#[test]
fn no_wake_up_is_lost_for_any_kind_of_member() {
    use Member::*;
    const ALL: [Member; 8] = [Host, Device, Pair, Server, Call, Timer, Guard, Socket];
    let rounds = std::env::var("HAZCAT_SELECTOR_ROUNDS").map_or(20_000, |it| it.parse().unwrap());
    let (world, time, device) = (World::new(), ManualClock::new(0), Sim::new(0).unwrap());
    let (near, far) = (world.node("waiter"), world.node("waker"));
    let subscriber = |topic| near.subscriber::<u64>(topic);
    let mut host = subscriber("/host").build().unwrap();
    let mut uploads = subscriber("/device").domain(&device).build().unwrap();
    let [left, right] = ["/left", "/right"].map(|it| subscriber(it).build().unwrap());
    let mut pairs = Synchronizer::exact((left, right)).unwrap();
    let mut server = near.server::<u64, u64>("/near").build().unwrap();
    let mut far_server = far.server::<u64, u64>("/far").build().unwrap();
    let [client, far_client] = [(&near, "/far"), (&far, "/near")]
        .map(|(node, name)| node.client::<u64, u64>(name).build().unwrap());
    let (timer, guard) =
        (time.clock().timer(Duration::from_secs(1)).unwrap(), hazcat::Guard::new().unwrap());
    let (mut socket, mut far_socket) = UnixStream::pair().unwrap();
    let mut outs =
        ["/host", "/device", "/left", "/right"].map(|it| far.publisher::<u64>(it).build().unwrap());

    let mut selector = Selector::new().unwrap();
    selector.add(Host, &mut host).unwrap();
    selector.add(Device, &mut uploads).unwrap();
    selector.add(Pair, &mut pairs).unwrap();
    selector.add(Server, &mut server).unwrap();
    selector.add(Timer, &timer).unwrap();
    selector.add(Guard, &guard).unwrap();
    selector.add(Socket, socket.as_fd()).unwrap();

    let ((order, orders), trigger) = (mpsc::channel::<Member>(), guard.clone());
    let waker = thread::spawn(move || {
        let mut rng = fastrand::Rng::with_seed(61);
        for member in orders {
            (0..rng.u32(..200)).for_each(|_| std::hint::spin_loop());
            match member {
                Host => outs[0].send(&7).unwrap(),
                Device => outs[1].send(&7).unwrap(),
                Pair => outs[2..].iter_mut().for_each(|out| out.send(&7).unwrap()),
                Server => drop(far_client.send_value(&7).unwrap()),
                Call => far_server.recv().unwrap().1.send_value(&7).unwrap(),
                Timer => time.advance(Duration::from_secs(1)),
                Guard => trigger.trigger(),
                Socket => far_socket.write_all(&[7]).unwrap(),
            }
        }
    });
    let mut rng = fastrand::Rng::with_seed(16);
    for round in 0..rounds {
        let (mut awaited, mut call) = (rng.clone().choose_multiple(ALL, rng.usize(1..=2)), None);
        if awaited.contains(&Call) {
            selector.add(Call, &*call.insert(client.send_value(&7).unwrap())).unwrap();
        }
        awaited.iter().for_each(|&member| order.send(member).unwrap());
        while !awaited.is_empty() {
            for member in ready(&mut selector) {
                let has_come = match member {
                    Host => host.try_recv().unwrap().is_some(),
                    Device => uploads.try_recv().unwrap().is_some(),
                    Pair => pairs.try_recv().unwrap().is_some(),
                    Server => server.try_recv().unwrap().is_some(),
                    Call => *call.take().unwrap().try_recv().unwrap().unwrap() == 7,
                    Timer => timer.try_tick().unwrap() == 1,
                    Guard => guard.take(),
                    Socket => socket.read(&mut [0]).unwrap() == 1,
                };
                assert!(!has_come || awaited.contains(&member), "{member:?} came in round {round}");
                awaited.retain(|other| !has_come || *other != member);
            }
        }
    }
    drop(order);
    waker.join().unwrap();
}
