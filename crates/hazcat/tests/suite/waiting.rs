//! The ways to wait for a message.

use std::{os::fd::AsFd, time::Duration};

use futures_util::{FutureExt, StreamExt};
use hazcat::{Publisher, Subscriber, WaitSet, sim::Sim};
use rustix::event::{PollFd, PollFlags, poll};

use crate::harness::{Role, TIMEOUT, World, eventually, in_time, next, send_number};

const ROUNDS: u64 = 3000;

/// Answers each number on `/ping` with the same on `/pong`, so the other side is forever falling
/// asleep just as a message comes.
fn echo(world: &World) -> Role<'_> {
    world.role(|_| {
        let node = world.node("echo");
        let mut pong = node.publisher("/pong").build().unwrap();
        let mut ping = node.subscriber::<u64>("/ping").build().unwrap();
        (0..ROUNDS).for_each(|_| send_number(&mut pong, *next(&mut ping)));
    })
}

fn play_ping_pong(spin: Duration, mut wait: impl FnMut(&mut Subscriber<u64>) -> u64) {
    let world = World::new();
    let child = echo(&world).spawn();
    let node = world.node("player");
    let mut pong = node.subscriber::<u64>("/pong").spin(spin).build().unwrap();
    let mut ping = node.publisher("/ping").build().unwrap();
    eventually("the echo subscribes", || ping.subscriber_count() == 1);
    for number in 0..ROUNDS {
        send_number(&mut ping, number);
        assert_eq!(in_time(|| wait(&mut pong)), number);
    }
    child.finish();
}

fn is_readable(fd: impl AsFd, timeout: Duration) -> bool {
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&timeout.try_into().unwrap())).unwrap() == 1
}

fn three_queued(world: &World) -> (Publisher<u64>, Subscriber<u64>) {
    let mut out = world.node("writer").publisher("/n").build().unwrap();
    let subscriber = world.node("reader").subscriber("/n").build().unwrap();
    (0..3).for_each(|number| send_number(&mut out, number));
    (out, subscriber)
}

#[test]
fn a_sleeper_misses_no_wake_up() {
    play_ping_pong(Duration::ZERO, |pong| *next(pong));
}

#[test]
fn spinning_and_then_sleeping_misses_no_wake_up() {
    play_ping_pong(Duration::from_micros(20), |pong| *next(pong));
}

#[test]
fn a_wait_set_misses_no_wake_up() {
    let mut set = WaitSet::new();
    play_ping_pong(Duration::ZERO, |pong| {
        assert_eq!(set.wait(&mut [pong], Some(TIMEOUT)).unwrap(), Some(0));
        *pong.try_recv().unwrap().unwrap()
    });
}

#[test]
fn the_descriptor_misses_no_wake_up() {
    play_ping_pong(Duration::ZERO, |pong| {
        loop {
            assert!(is_readable(&*pong, TIMEOUT));
            if let Some(loan) = pong.try_recv().unwrap() {
                break *loan;
            }
        }
    });
}

#[test]
fn a_stream_misses_no_wake_up() {
    let runtime = crate::runtime();
    play_ping_pong(Duration::ZERO, |pong| {
        let item = runtime.block_on(async { tokio::time::timeout(TIMEOUT, pong.next()).await });
        *item.unwrap().unwrap().unwrap()
    });
}

#[test]
fn blocking_waits_return_at_once_until_none_is_left() {
    let world = World::new();
    let (_out, mut subscriber) = three_queued(&world);
    assert_eq!([(); 3].map(|()| *subscriber.recv().unwrap()), [0, 1, 2]);
    assert!(subscriber.recv_timeout(Duration::from_millis(1)).unwrap().is_none());
}

#[test]
fn a_spinner_keeps_its_time_out() {
    let world = World::new();
    let mut spinner = world.node("n").subscriber::<u64>("/n").spin(Duration::MAX).build().unwrap();
    assert!(spinner.recv_timeout(Duration::from_millis(1)).unwrap().is_none());
}

#[test]
fn wait_sets_return_at_once_until_none_is_left_and_take_turns() {
    let world = World::new();
    let (_out, mut numbers) = three_queued(&world);
    let node = world.node("other");
    let mut bytes = node.subscriber::<[u8]>("/bytes").build().unwrap();
    let mut out = node.publisher::<[u8]>("/bytes").build().unwrap();
    let loan = out.loan_slice(1).unwrap();
    out.publish(loan).unwrap();

    let mut set = WaitSet::new();
    let mut order = Vec::new();
    while let Some(index) = set.wait(&mut [&mut numbers, &mut bytes], Some(Duration::ZERO)).unwrap()
    {
        order.push(match index {
            0 => *numbers.try_recv().unwrap().unwrap(),
            _ => 100 + bytes.try_recv().unwrap().unwrap().len() as u64,
        });
    }
    assert_eq!(order, [0, 101, 1, 2]);
}

#[test]
fn the_descriptor_is_readable_until_none_is_left() {
    let world = World::new();
    let (_out, mut subscriber) = three_queued(&world);
    for number in 0..3 {
        assert!(is_readable(&subscriber, Duration::ZERO));
        assert_eq!(*subscriber.try_recv().unwrap().unwrap(), number);
    }
    eventually("it falls silent", || {
        assert!(subscriber.try_recv().unwrap().is_none());
        !is_readable(&subscriber, Duration::ZERO)
    });
}

#[test]
fn async_waits_return_at_once_until_none_is_left_and_can_be_cancelled() {
    let world = World::new();
    let (mut out, mut subscriber) = three_queued(&world);
    // A second runtime takes over from one that has shut down.
    for first in [0, 3] {
        crate::runtime().block_on(async {
            for number in first..first + 3 {
                assert_eq!(*subscriber.recv_async().now_or_never().unwrap().unwrap(), number);
            }
            // Each of these futures is dropped while it waits.
            (0..10).for_each(|_| assert!(subscriber.recv_async().now_or_never().is_none()));
            (first + 3..first + 6).for_each(|number| send_number(&mut out, number));
        });
    }
    assert_eq!(subscriber.missed(), 0);
}

#[test]
fn a_cancelled_wait_loses_no_message_that_is_being_uploaded() {
    let world = World::new();
    let (node, device) = (world.node("both"), Sim::new(0).unwrap());
    let mut out = node.publisher("/n").build().unwrap();
    let mut subscriber = node.subscriber::<u64>("/n").domain(&device).build().unwrap();
    let (open, gate) = std::sync::mpsc::channel::<()>();
    device.copy_stream().run(move || _ = gate.recv()).unwrap();
    send_number(&mut out, 7);
    let runtime = crate::runtime();
    runtime.block_on(async {
        assert!(subscriber.recv_async().now_or_never().is_none());
        drop(open);
    });
    let wait = async { tokio::time::timeout(TIMEOUT, subscriber.recv_async()).await };
    assert_eq!(in_time(|| runtime.block_on(wait)).unwrap().unwrap().header().sequence(), 0);
    assert_eq!(subscriber.status().copies.uploads, 1);
}

#[test]
fn a_topic_that_is_never_empty_lets_other_tasks_run() {
    let world = World::new();
    let (mut out, mut subscriber) = three_queued(&world);
    crate::runtime().block_on(async {
        let flood = tokio::spawn(async move {
            for number in 0..100_000 {
                send_number(&mut out, number);
                subscriber.recv_async().await.unwrap();
            }
        });
        tokio::spawn(async {}).await.unwrap();
        assert!(!flood.is_finished());
    });
}
