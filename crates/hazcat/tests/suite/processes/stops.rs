//! A process that is stopped, as in a debugger, is alive: it keeps what it has and holds up nobody.

use std::{
    collections::HashMap,
    fs,
    io::{self, Read, Write},
    mem,
    os::{fd::AsFd, unix::net::UnixStream},
    thread,
    time::Duration,
};

use hazcat::{Error, Host};
use rustix::process::Signal;

use super::{Caller, Echo, listing};
use crate::{
    harness::{Child, World, eventually, next, pattern, send, send_number},
    intercept::intercept,
};

/// From now on each system call of this process waits for the parent's [`at_each_halt`].
fn halt_at_each_step() {
    let mut parent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
    intercept(move |call| {
        let is_last = call.number == libc::SYS_exit_group;
        parent.write_all(if is_last { b"end\n" } else { b"halted\n" }).unwrap();
        parent.read_exact(&mut [0]).unwrap();
    });
}

fn at_each_halt(mut child: Child, mut meanwhile: impl FnMut(u64)) {
    let mut step = 0;
    while child.line.hear() == "halted" {
        meanwhile(step);
        child.line.say("");
        step += 1;
    }
    child.line.say("");
    child.finish();
    assert!(step > 50, "a node's life cannot have only {step} system calls");
}

#[test]
fn peers_go_on_while_a_node_is_halted_at_each_step_of_its_life() {
    const LEN: usize = 4096;
    let world = World::new();
    let halting = world.role(|_| {
        halt_at_each_step();
        let node = world.node("halting");
        let mut publisher = node.publisher::<u64>("/back").build().unwrap();
        let mut subscriber = node.subscriber::<[u8]>("/bytes").depth(1).build().unwrap();
        let held = next(&mut subscriber);
        let bytes = pattern(held.header().sequence() as usize, LEN);
        // Had a sweep taken it for dead, the newcomer would not find it.
        let mut newcomers = node.subscriber::<u64>("/newcomers").build().unwrap();
        next(&mut newcomers);
        drop(newcomers);
        (0..3).for_each(|number| send_number(&mut publisher, number));
        drop((publisher, subscriber, node));
        assert_eq!(*held, bytes);
    });

    let node = world.node("running");
    let mut back = node.subscriber::<u64>("/back").build().unwrap();
    let mut publisher = node.publisher::<[u8]>("/bytes").pool_limit(8 * LEN).build().unwrap();
    let mut beside = world.node("beside").subscriber::<[u8]>("/bytes").build().unwrap();
    eventually("they are linked", || publisher.subscriber_count() == 1);
    let (mut sequence, mut losses, mut has_met) = (0, HashMap::new(), false);
    at_each_halt(halting.spawn(), |step| {
        for _ in 0..10 {
            send(&Host, &mut publisher, &pattern(sequence, LEN));
            assert_eq!(*next(&mut beside), pattern(sequence, LEN));
            sequence += 1;
        }
        // A topic that is still empty is swept away, and its maker starts again. It would give up
        // if that happened dozens of times in a row, so each loses only a few.
        for topic in listing(world.directory()) {
            let is_empty =
                fs::read_dir(world.directory().join(&topic)).is_ok_and(|d| d.count() == 0);
            if is_empty && *losses.entry(topic).and_modify(|count| *count += 1).or_insert(1) > 3 {
                return;
            }
        }
        // A socket with no owner, so that the newcomer sweeps the directory when it leaves.
        fs::write(world.directory().join("000000000000dead.sock"), "").unwrap();
        let newcomer = world.node("newcomer");
        // Only once, since each link is several more steps for the halted node.
        let files = fs::read_dir(world.directory().join("@newcomers")).into_iter().flatten();
        let is_listed = files.flatten().any(|file| file.path().to_string_lossy().contains(".sub."));
        if is_listed && !mem::replace(&mut has_met, true) {
            send_number(&mut newcomer.publisher("/newcomers").build().unwrap(), step);
        }
    });
    assert_eq!([(); 3].map(|()| *next(&mut back)), [0, 1, 2]);
    assert_eq!((back.missed(), beside.missed()), (0, 0));
}

#[test]
fn a_node_that_is_being_refused_gets_no_other_refused() {
    let world = World::new();
    let mistaken = world.role(|_| {
        halt_at_each_step();
        let refused = world.node("mistaken").subscriber::<f32>("/topic").build();
        assert!(matches!(refused, Err(Error::TypeMismatch { .. })));
    });

    let node = world.node("right");
    let _first = node.publisher::<u64>("/topic").build().unwrap();
    at_each_halt(mistaken.spawn(), |_| drop(node.publisher::<u64>("/topic").build().unwrap()));
}

#[test]
fn a_long_stop_is_not_taken_for_death() {
    const LEN: usize = 4096;
    let world = World::new();
    let sleeper = world.role(|parent| {
        let node = world.node("sleeper");
        let mut echo = Echo::new(&node).unwrap();
        let mut subscriber = node.subscriber::<[u8]>("/bytes").depth(2).build().unwrap();
        let held = next(&mut subscriber);
        parent.say("holding");
        // It is stopped in this wait.
        echo.answer();
        assert_eq!(*held, [0; LEN]);
        assert_eq!(*next(&mut subscriber), pattern(999, LEN));
        assert_eq!(*next(&mut subscriber), pattern(1000, LEN));
        assert_eq!(subscriber.missed(), 998);
    });

    let node = world.node("publisher");
    let pool = node.publisher::<[u8]>("/bytes").pool_limit(8 * LEN);
    let mut publisher = pool.history(1).build().unwrap();
    send(&Host, &mut publisher, &[0; LEN]);
    let mut sleeper = sleeper.spawn();
    sleeper.line.expect("holding");
    sleeper.stop();

    // These two outlast every time-out that the library has, since each waits for one.
    let newcomer = world.node("newcomer");
    let mut caller = Caller::new(&newcomer).unwrap();
    let survey = newcomer.survey().unwrap();
    let silent = survey.nodes.iter().find(|node| !node.answered).unwrap();
    assert_eq!((&*silent.name, silent.endpoints.len()), ("sleeper", 3));
    let other_type = newcomer.publisher::<f32>("/pong").build();
    assert!(matches!(other_type, Err(Error::TypeMismatch { .. })));

    (1..=1000).for_each(|seed| send(&Host, &mut publisher, &pattern(seed, LEN)));
    assert_eq!(publisher.subscriber_count(), 1);
    sleeper.signal(Signal::CONT);
    caller.call(1);
    sleeper.finish();
}

/// Between system calls too: within a take, a drop or a publish.
#[test]
fn stops_at_arbitrary_instructions_tear_nothing_and_block_nobody() {
    const LEN: usize = 256;
    let world = World::new();
    let busy = world.role(|parent| {
        let node = world.node("busy");
        let mut input = node.subscriber::<[u8]>("/there").depth(2).build().unwrap();
        let mut output = node.publisher::<[u8]>("/back").build().unwrap();
        parent.say("ready");
        let mut received = 0;
        loop {
            let Some(loan) = input.try_recv().unwrap() else {
                send(&Host, &mut output, &[received as u8; LEN]);
                continue;
            };
            assert_eq!(received + input.missed(), loan.header().sequence());
            received += 1;
            if loan.is_empty() {
                break;
            }
            assert_eq!(*loan, [loan.header().sequence() as u8; LEN]);
        }
    });

    let node = world.node("driver");
    let mut there = node.publisher::<[u8]>("/there").pool_limit(16 * LEN).build().unwrap();
    let mut back = node.subscriber::<[u8]>("/back").build().unwrap();
    let mut busy = busy.spawn();
    busy.line.expect("ready");
    let (mut sent, mut received) = (0u64, 0);
    for round in 0..100 {
        thread::sleep(Duration::from_micros(round * 37 % 200));
        for is_stopped in [false, true] {
            if is_stopped {
                busy.stop();
            }
            for _ in 0..50 {
                send(&Host, &mut there, &[sent as u8; LEN]);
                sent += 1;
            }
        }
        while let Some(loan) = back.try_recv().unwrap() {
            assert_eq!(*loan, [loan[0]; LEN]);
            assert_eq!(received + back.missed(), loan.header().sequence());
            received += 1;
        }
        busy.signal(Signal::CONT);
    }
    send(&Host, &mut there, &[]);
    busy.finish();
    assert!(received > 0);
}
