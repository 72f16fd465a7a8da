//! A take against all that a writer can do to the entry and its memory.

use std::rc::Rc;

use loom::sync::Mutex;

use super::{Publisher, check, depth, race};
use crate::queue::Look;

#[test]
fn take_against_push() {
    check(|| {
        let mut publisher = Publisher::new(2, 0);
        let subscriber = publisher.subscribe(depth(1));
        let ((), subscriber) = race(|| publisher.publish(), subscriber.receiving());
        publisher.settle(subscriber);
    });
}

#[test]
fn head_against_push() {
    check(|| {
        let mut publisher = Publisher::new(2, 0);
        let (ring, pool) = (publisher.ring.clone(), publisher.pool.clone());
        let below_head = move || (0..ring.head()).for_each(|at| assert_eq!(pool.read(at), at));
        race(|| (0..2).for_each(|_| publisher.publish()), below_head);
    });
}

/// A reader that finds an entry in a new segment must know of the removals that made room for it.
#[test]
fn removals_against_push() {
    check(|| {
        let mut publisher = Publisher::new(2, 0);
        let ring = publisher.ring.clone();
        let publish = || {
            publisher.ring.set_removals(1);
            publisher.publish();
        };
        race(publish, move || {
            if let Look::Found(_) = ring.look(0) {
                assert_eq!(ring.removals(), 1, "a removed segment passes for a new one");
            }
        });
    });
}

/// The third message retires the first, frees its block and takes its slot.
#[test]
fn take_against_reclaim_and_slot_reuse() {
    check(|| {
        let mut publisher = Publisher::new(2, 0);
        let subscriber = publisher.subscribe(depth(1));
        publisher.publish();
        let overtake = || (0..2).for_each(|_| publisher.publish());
        let ((), subscriber) = race(overtake, subscriber.receiving());
        publisher.settle(subscriber);
    });
}

#[test]
fn take_against_withdraw() {
    check(|| {
        let mut publisher = Publisher::new(2, 0);
        let subscriber = publisher.subscribe(depth(1));
        publisher.publish();
        let withdraw = || {
            publisher.writer.withdraw(0);
            publisher.reclaim();
        };
        let ((), subscriber) = race(withdraw, subscriber.receiving());
        publisher.settle(subscriber);
    });
}

#[test]
fn take_against_evict() {
    check(|| {
        let mut publisher = Publisher::new(4, 0);
        let subscriber = publisher.subscribe(depth(2));
        (0..2).for_each(|_| publisher.publish());
        let evict = || {
            // One hold cannot keep both.
            assert!(publisher.evict().is_some());
            publisher.reclaim();
        };
        let ((), subscriber) = race(evict, subscriber.receiving());
        publisher.settle(subscriber);
    });
}

/// A ring of two slots whose one entry, at position 2, must move when it grows to four.
fn about_to_grow() -> (Publisher, super::Subscriber) {
    let mut publisher = Publisher::new(2, 0);
    (0..2).for_each(|_| publisher.publish());
    publisher.reclaim();
    let subscriber = publisher.subscribe(depth(1));
    publisher.publish();
    (publisher, subscriber)
}

#[test]
fn growth_hides_no_entry() {
    check(|| {
        let (mut publisher, mut subscriber) = about_to_grow();
        let receive = move || {
            assert_eq!(subscriber.receive(), Some(2), "a message vanished while the ring grew");
            subscriber
        };
        let ((), subscriber) = race(|| publisher.writer.grow(4), receive);
        publisher.settle(subscriber);
    });
}

/// Position 4 takes the slot that position 2 moved out of, with nothing retired.
#[test]
fn take_against_growth_and_slot_reuse() {
    check(|| {
        let (mut publisher, subscriber) = about_to_grow();
        let grow = || {
            publisher.writer.grow(4);
            (0..2).for_each(|_| publisher.publish());
        };
        let ((), subscriber) = race(grow, subscriber.receiving());
        publisher.settle(subscriber);
    });
}

/// The withdrawal marks the entry's new slot, and its old one still looks live.
#[test]
fn take_against_growth_and_withdraw() {
    check(|| {
        let (mut publisher, subscriber) = about_to_grow();
        let grow = || {
            publisher.writer.grow(4);
            publisher.writer.withdraw(2);
            publisher.reclaim();
        };
        let ((), subscriber) = race(grow, subscriber.receiving());
        publisher.settle(subscriber);
    });
}

/// The writer may see the hold clear, or already naming the next message. Either frees the first.
#[test]
fn release_and_reuse_of_a_hold_against_reclaim() {
    check(|| {
        let mut publisher = Publisher::new(4, 0);
        let mut subscriber = publisher.subscribe(depth(2));
        (0..2).for_each(|_| publisher.publish());
        assert_eq!(subscriber.take(0), Some(0));
        let move_on = move || {
            subscriber.read_and_release(0, 0);
            assert_eq!(subscriber.receive(), Some(1));
            subscriber
        };
        let ((), subscriber) = race(|| publisher.reclaim(), move_on);
        publisher.settle(subscriber);
    });
}

/// The node's thread joins a reader under the writer's lock, and the reader goes for the history
/// while the publisher replaces it.
#[test]
fn join_against_reclaim() {
    check(|| {
        let mut publisher = Publisher::new(2, 1);
        publisher.publish();
        let (publisher, page) = (Rc::new(Mutex::new(publisher)), Publisher::page(1));
        let node = publisher.clone();
        let publish = || {
            publisher.lock().unwrap().publish();
            publisher.lock().unwrap().reclaim();
        };
        let join = move || {
            let mut subscriber = node.lock().unwrap().join(page, depth(1));
            assert!(subscriber.receive().is_some(), "a latecomer got no history");
            subscriber
        };
        let ((), subscriber) = race(publish, join);
        publisher.lock().unwrap().settle(subscriber);
    });
}
