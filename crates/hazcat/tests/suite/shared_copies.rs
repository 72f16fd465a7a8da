//! Subscribers on one device share their copies, and none is the worse for it.

use hazcat::{Error, Host, Node, Publisher, SubscriberBuilder, conformance::Subject, sim::Sim};

use crate::{
    gate::Gate,
    harness::{TIMEOUT, World, eventually, next, pattern, send},
    intercept::intercepted_node,
};

const LEN: usize = 64 << 10;
/// How many copies a small pool has room for.
const ROOM: usize = 8;
const MESSAGES: usize = 50;

/// All its messages are in one segment, which subscribers get with their links.
fn publisher(world: &World) -> Publisher<[u8]> {
    let builder = world.node("writer").publisher("/t").lossless(TIMEOUT);
    builder.reserve(2 * MESSAGES * LEN).build().unwrap()
}

fn subscriber(node: &Node, device: &Sim) -> SubscriberBuilder<[u8], Sim> {
    node.subscriber("/t").domain(device).patience(TIMEOUT)
}

#[test]
fn a_lossless_subscriber_loses_nothing_when_another_keeps_its_copies() {
    let world = World::new();
    let keeper = world.role(|line| {
        let device = Sim::new(0).unwrap();
        let mut input = subscriber(&world.node("keeper"), &device).lossless().build().unwrap();
        line.say("linked");
        let kept = [(); ROOM].map(|()| {
            line.expect("take");
            let loan = next(&mut input);
            line.say("taken");
            loan
        });
        for seed in ROOM..MESSAGES {
            assert!(device.read(&next(&mut input)) == pattern(seed, LEN));
        }
        line.expect("end");
        assert!((0..ROOM).all(|seed| device.read(&kept[seed]) == pattern(seed, LEN)));
    });
    let (mut output, device) = (publisher(&world), Sim::new(0).unwrap());
    let input = subscriber(&world.node("small"), &device).lossless().pool_limit(ROOM * LEN);
    let mut input = input.build().unwrap();
    let mut keeper = keeper.spawn();
    keeper.line.expect("linked");
    for seed in 0..MESSAGES {
        send(&Host, &mut output, &pattern(seed, LEN));
        assert!(device.read(&next(&mut input)) == pattern(seed, LEN));
        assert!(input.status().pool_size as usize <= ROOM * LEN);
        // The keeper comes second to these, so that they are not copies of its own making.
        if seed < ROOM {
            keeper.line.say("take");
            keeper.line.expect("taken");
        }
    }
    assert_eq!(input.missed(), 0);
    keeper.line.say("end");
    keeper.finish();
}

#[test]
fn a_lossless_subscriber_whose_own_loans_fill_its_pool_is_told_and_loses_nothing() {
    let (world, device) = (World::new(), Sim::new(0).unwrap());
    let mut output = publisher(&world);
    let input = subscriber(&world.node("small"), &device).lossless().pool_limit(ROOM * LEN);
    let mut input = input.build().unwrap();
    (0..ROOM + 2).for_each(|seed| send(&Host, &mut output, &pattern(seed, LEN)));
    let kept = [(); ROOM].map(|()| next(&mut input));
    for _ in 0..2 {
        let outcome = input.recv_timeout(TIMEOUT);
        assert!(matches!(outcome, Err(Error::PoolFull { .. })), "{outcome:?}");
    }
    assert_eq!(input.missed(), 0);
    drop(kept);
    for seed in ROOM..ROOM + 2 {
        assert!(device.read(&next(&mut input)) == pattern(seed, LEN));
    }
}

/// A node whose thread can be held up at the gate.
fn gated_node() -> (Node, Gate) {
    let gate = Gate::default();
    let theirs = gate.clone();
    (intercepted_node("held_up", move || theirs.pass()), gate)
}

#[test]
fn a_subscriber_that_has_yet_to_hear_of_another_makes_no_second_copy() {
    let world = World::new();
    let held_up = world.role(|line| {
        let ((node, gate), device) = (gated_node(), Sim::new(0).unwrap());
        let mut input = subscriber(&node, &device).build().unwrap();
        line.say("linked");
        next(&mut input);
        let early = gate.while_shut(|| {
            line.say("held up");
            line.expect("copied");
            gate.await_arrival();
            input.try_recv().unwrap()
        });
        assert!(device.read(&early.unwrap_or_else(|| next(&mut input))) == pattern(1, LEN));
        assert_eq!(input.status().copies.uploads, 1, "it copied more than the first message");
    });
    let (mut output, device) = (publisher(&world), Sim::new(0).unwrap());
    let mut held_up = held_up.spawn();
    held_up.line.expect("linked");
    send(&Host, &mut output, &pattern(0, LEN));
    held_up.line.expect("held up");

    let newcomer = subscriber(&world.node("newcomer"), &device).link_timeout(<_>::default());
    let mut newcomer = newcomer.build().unwrap();
    eventually("the newcomer is linked", || output.subscriber_count() == 2);
    send(&Host, &mut output, &pattern(1, LEN));
    assert!(device.read(&next(&mut newcomer)) == pattern(1, LEN));
    // With nothing to read, it lets go of the copies that it takes to be unwanted.
    assert!(newcomer.try_recv().unwrap().is_none());
    held_up.line.say("copied");
    held_up.finish();
    assert_eq!(newcomer.status().copies.uploads, 1);
}

/// The copier's own node is held up, so only the publisher knows that the other has gone.
#[test]
fn no_copies_are_kept_for_a_subscriber_that_has_left_or_died() {
    let world = World::new();
    let copier = world.role(|line| {
        let ((node, gate), device) = (gated_node(), Sim::new(0).unwrap());
        let input = subscriber(&node, &device).depth(MESSAGES).reserve(2 * MESSAGES * LEN);
        let mut input = input.build().unwrap();
        line.say("linked");
        next(&mut input);
        gate.while_shut(|| {
            line.say("held up");
            (0..MESSAGES).for_each(|_| drop(next(&mut input)));
            // Blocks are taken back when a copy is made, so one more is, once all are free.
            eventually("its loans are released", || input.status().pending_fences == 0);
            line.say("read");
            next(&mut input);
            assert!(input.try_recv().unwrap().is_none());
            let copies = input.status().pool_used as usize / LEN;
            assert!(copies <= ROOM, "it keeps {copies} copies");
        });
    });
    let idle = world.role(|line| {
        let input = subscriber(&world.node("idle"), &Sim::new(0).unwrap()).depth(2 * MESSAGES);
        let _input = input.link_timeout(TIMEOUT).build().unwrap();
        line.say("linked");
        line.hear();
    });
    for dies in [false, true] {
        let mut output = publisher(&world);
        let [mut copier, mut idle] = [&copier, &idle].map(|role| {
            let mut child = role.spawn();
            child.line.expect("linked");
            child
        });
        send(&Host, &mut output, &[1; LEN]);
        copier.line.expect("held up");
        if dies {
            idle.kill();
        } else {
            idle.line.say("leave");
            idle.finish();
        }
        eventually("the publisher knows", || output.subscriber_count() == 1);
        (0..MESSAGES).for_each(|_| send(&Host, &mut output, &[1; LEN]));
        copier.line.expect("read");
        send(&Host, &mut output, &[1; LEN]);
        copier.finish();
    }
}
