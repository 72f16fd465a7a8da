//! SIGKILL: at every step, during a sweep, and over and over.

use std::{fs, os::unix::process::ExitStatusExt};

use hazcat::{Host, Kind, Message, Node, Publisher, Subscriber};
use rustix::process::{Signal, getpid, kill_process};

use super::listing;
use crate::{
    harness::{Role, World, eventually, next, pattern, send, send_number},
    intercept::intercept,
};

/// A role that lives a node's whole life, unless it is killed first: before the system call whose
/// number it is told.
fn victim(world: &World) -> Role<'_> {
    world.role(|parent| {
        let mut steps: usize = parent.hear().parse().unwrap();
        let us = getpid();
        intercept(move |call| {
            if call.is_callers {
                match steps.checked_sub(1) {
                    Some(left) => steps = left,
                    None => kill_process(us, Signal::KILL).unwrap(),
                }
            }
        });
        let node = world.node("victim");
        let mut publisher = node.publisher::<u64>("/topic").build().unwrap();
        let mut subscriber = node.subscriber::<u64>("/topic").build().unwrap();
        send_number(&mut publisher, 7);
        assert_eq!(*subscriber.try_recv().unwrap().unwrap(), 7);
    })
}

/// Returns whether the victim was killed, or else had fewer steps than that.
fn kill_at(victim: &Role, step: usize) -> bool {
    let mut child = victim.spawn();
    child.line.say(step);
    let status = child.wait();
    assert!(status.success() || status.signal() == Some(libc::SIGKILL), "step {step}: {status}");
    !status.success()
}

/// Calls `check` after a kill at each step, and after a life that ran to its end.
fn at_every_step(victim: &Role, mut prepare: impl FnMut(), mut check: impl FnMut(usize)) {
    for step in 0.. {
        prepare();
        let killed = kill_at(victim, step);
        check(step);
        if !killed {
            return assert!(step > 50, "a node's life cannot have only {step} system calls");
        }
    }
}

fn reopen<T: Message + Copy + PartialEq + std::fmt::Debug>(node: &Node, value: T) {
    let mut subscriber = node.subscriber::<T>("/topic").build().unwrap();
    let mut publisher = node.publisher::<T>("/topic").build().unwrap();
    assert_eq!((publisher.subscriber_count(), subscriber.publisher_count()), (1, 1));
    let mut loan = publisher.loan().unwrap();
    *loan = value;
    publisher.publish(loan).unwrap();
    assert_eq!((*next(&mut subscriber), subscriber.missed()), (value, 0));
}

#[test]
fn a_topic_reopens_with_the_same_type_and_then_another_after_a_kill_at_each_step() {
    let world = World::new();
    let check = |step| {
        let node = world.node("heir");
        reopen(&node, 1u64);
        reopen(&node, 1f32);
        drop(node);
        assert_eq!(listing(world.directory()), [""; 0], "after step {step}");
    };
    at_every_step(&victim(&world), || {}, check);
}

/// Here the victim finds a dead node's files, so that some of its steps are those of a sweep.
#[test]
fn a_topic_reopens_with_another_type_at_once_after_a_kill_at_each_step_of_a_sweep() {
    let world = World::new();
    let victim = victim(&world);
    let ancestor = world.role(|parent| {
        let node = world.node("ancestor");
        let _topics = ["/topic", "/other"].map(|name| node.publisher::<u8>(name).build().unwrap());
        parent.say("ready");
        parent.hear();
    });
    let check = |step| {
        reopen(&world.node("heir"), 1f32);
        assert_eq!(listing(world.directory()), [""; 0], "after step {step}");
    };
    at_every_step(&victim, || ancestor.spawn().line.expect("ready"), check);
}

#[test]
fn a_linked_peer_goes_on_after_a_kill_at_each_step() {
    let world = World::new();
    let victim = victim(&world);
    let node = world.node("survivor");
    let mut subscriber = node.subscriber::<u64>("/topic").build().unwrap();
    let mut publisher = node.publisher::<u64>("/topic").build().unwrap();
    let mut arrived = 0;
    let check = |step| {
        eventually("the victim's links end", || {
            (publisher.subscriber_count(), subscriber.publisher_count()) == (1, 1)
        });
        send_number(&mut publisher, 8);
        let mut numbers = Vec::new();
        while let Some(number) = subscriber.try_recv().unwrap() {
            numbers.push(*number);
        }
        arrived += numbers.extract_if(.., |number| *number == 7).count();
        assert_eq!((numbers, subscriber.missed()), (vec![8], 0), "after step {step}");
    };
    // Or else each victim would have more steps than the last, with its files to sweep up.
    at_every_step(&victim, || drop(world.node("sweeper")), check);
    assert!(arrived > 1, "what a victim published before its death is delivered");
    assert_eq!(publisher.status().pool_used, 0);
}

#[test]
fn eight_processes_meet_while_a_dead_ones_leftovers_are_removed() {
    const PROCESSES: usize = 8;
    const ROUNDS: usize = 20;
    let world = World::new();
    let dead = world.role(|parent| {
        let node = world.node("dead");
        let topics = (0..20).map(|index| format!("/other{index}")).chain(["/topic".into()]);
        let kind =
            if parent.hear() == "same type" { u64::message_type() } else { f32::message_type() };
        let open = |topic: String| node.publisher(&topic).message_type(kind.clone()).build();
        let _all: Vec<_> = topics.map(|topic| open(topic).unwrap()).collect();
        parent.say("ready");
        parent.hear();
    });
    let opener = world.role(|parent| {
        for _ in 0..ROUNDS {
            let ours: u64 = parent.hear().parse().unwrap();
            let node = world.node("opener");
            let mut subscriber = node.subscriber::<u64>("/topic").build().unwrap();
            let mut publisher = node.publisher::<u64>("/topic").build().unwrap();
            eventually("all have met", || publisher.subscriber_count() == PROCESSES);
            send_number(&mut publisher, ours);
            let mut all: Vec<_> = (0..PROCESSES).map(|_| *next(&mut subscriber)).collect();
            all.sort_unstable();
            assert_eq!(all, Vec::from_iter(0..PROCESSES as u64));
            assert_eq!([publisher.status().refused, subscriber.status().refused], [[], []]);
            drop((subscriber, publisher, node));
            parent.say("met");
        }
    });

    let mut openers: Vec<_> = (0..PROCESSES).map(|_| opener.spawn()).collect();
    for round in 0..ROUNDS {
        let mut dead = dead.spawn();
        dead.line.say(["same type", "another type"][round % 2]);
        dead.line.expect("ready");
        dead.kill();
        assert_eq!(listing(world.directory()).len(), 23);
        openers.iter_mut().enumerate().for_each(|(index, opener)| opener.line.say(index));
        openers.iter_mut().for_each(|opener| opener.line.expect("met"));
        assert_eq!(listing(world.directory()), [""; 0]);
    }
    openers.into_iter().for_each(|opener| opener.finish());
}

#[derive(Debug, PartialEq)]
struct Resources {
    descriptors: usize,
    mappings: usize,
    threads: usize,
    links: (usize, usize),
    holds: usize,
    pool: (u64, u64),
}

impl Resources {
    fn of(publisher: &Publisher<[u8]>, subscriber: &mut Subscriber<[u8]>) -> Self {
        assert!(subscriber.try_recv().unwrap().is_none());
        let pool = publisher.status();
        Self {
            descriptors: listing("/proc/self/fd".as_ref()).len(),
            mappings: fs::read_to_string("/proc/self/maps").unwrap().matches("/memfd:").count(),
            threads: listing("/proc/self/task".as_ref()).len(),
            links: (publisher.subscriber_count(), subscriber.publisher_count()),
            holds: subscriber.status().holds,
            pool: (pool.pool_size, pool.pool_used),
        }
    }
}

#[test]
fn survivors_are_as_they_began_after_a_hundred_peers_have_come_and_gone() {
    const PEERS: usize = 100;
    const LEN: usize = 10_000;
    let world = World::new();
    let survivor = world.role(|parent| {
        let node = world.node("survivor");
        // Too small for the holds of more than a few dead peers.
        let pool = node.publisher::<[u8]>("/out").pool_limit(8 * LEN).reserve(8 * LEN);
        let mut publisher = pool.build().unwrap();
        let mut subscriber = node.subscriber::<[u8]>("/in").build().unwrap();
        let before = Resources::of(&publisher, &mut subscriber);
        parent.say("ready");
        for peer in 0..PEERS {
            let theirs = next(&mut subscriber);
            eventually("the peer is linked", || publisher.subscriber_count() == 1);
            send(&Host, &mut publisher, &theirs);
            parent.expect("gone");
            assert_eq!(*theirs, pattern(peer, LEN));
            assert_ne!(Resources::of(&publisher, &mut subscriber), before);
            drop(theirs);
            eventually("all is given back", || {
                Resources::of(&publisher, &mut subscriber) == before
            });
            parent.say("as before");
        }
        assert_eq!(subscriber.missed(), 0);
    });
    let peer = world.role(|parent| {
        let bytes = pattern(parent.hear().parse().unwrap(), LEN);
        let node = world.node("peer");
        let mut subscriber = node.subscriber::<[u8]>("/out").build().unwrap();
        let mut publisher = node.publisher::<[u8]>("/in").build().unwrap();
        send(&Host, &mut publisher, &bytes);
        let _unpublished = publisher.loan_slice(LEN).unwrap();
        let held = [next(&mut subscriber), next(&mut subscriber)];
        assert!(held.iter().all(|loan| **loan == bytes));
        parent.say("holding");
        if parent.hear() == "exit" {
            std::process::exit(0);
        }
    });

    let mut survivors = [survivor.spawn(), survivor.spawn()];
    survivors.iter_mut().for_each(|survivor| survivor.line.expect("ready"));
    for index in 0..PEERS {
        let mut peer = peer.spawn();
        peer.line.say(index);
        peer.line.expect("holding");
        match ["kill", "exit", "drop"][index % 3] {
            "kill" => peer.kill(),
            ending => {
                peer.line.say(ending);
                peer.finish();
            }
        }
        survivors.iter_mut().for_each(|survivor| survivor.line.say("gone"));
        survivors.iter_mut().for_each(|survivor| survivor.line.expect("as before"));
    }
    survivors.into_iter().for_each(|survivor| survivor.finish());
    assert_eq!(listing(world.directory()), [""; 0]);
}
