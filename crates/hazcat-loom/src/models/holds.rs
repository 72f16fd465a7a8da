//! Reclaims that read one hold each, so that a round of all the holds takes several.

use super::{Publisher, Subscriber, check, check_up_to, depth, race};
use crate::queue::Effort;

/// With fewer, a round cannot both have passed a hold and go on after the next reclaim.
const HOLDS: usize = 3;
const LAST_HOLD: usize = HOLDS - 1;

fn reclaim_bounded(publisher: &mut Publisher, times: usize) {
    (0..times).for_each(|_| publisher.reclaim_with(Effort::Bounded(1)));
}

/// Bounded reclaims alone must free everything: one that retires, and two rounds after it.
fn settle(publisher: &mut Publisher, subscriber: Subscriber) {
    publisher.settle_with(subscriber, |publisher| reclaim_bounded(publisher, 1 + 2 * HOLDS));
}

/// Message 1 is there to be taken, and the round has just passed the hold that will take it.
fn in_mid_round() -> (Publisher, Subscriber) {
    let mut publisher = Publisher::new(4, 0);
    let mut subscriber = publisher.join(Publisher::page(HOLDS), depth(1));
    publisher.publish();
    assert_eq!(subscriber.take(LAST_HOLD), Some(0));
    subscriber.read_and_release(0, LAST_HOLD);
    reclaim_bounded(&mut publisher, 1);
    publisher.publish();
    (publisher, subscriber)
}

/// The round that retires the message misses its hold, and the next one must find it.
#[test]
fn take_against_bounded_reclaims() {
    check_up_to(3, || {
        let (mut publisher, subscriber) = in_mid_round();
        let overtake = || {
            publisher.publish();
            reclaim_bounded(&mut publisher, 2 * HOLDS - 1);
        };
        let ((), subscriber) = race(overtake, subscriber.receiving());
        settle(&mut publisher, subscriber);
    });
}

/// A complete reclaim frees what waits for its round, so it must read the passed holds again.
#[test]
fn take_against_a_complete_reclaim_in_mid_round() {
    check(|| {
        let (mut publisher, subscriber) = in_mid_round();
        let withdraw = || {
            publisher.writer.withdraw(1);
            reclaim_bounded(&mut publisher, 1);
            publisher.reclaim();
        };
        let ((), subscriber) = race(withdraw, subscriber.receiving());
        settle(&mut publisher, subscriber);
    });
}

/// The message waits for this hold alone, and is freed by the reclaim that sees the hold change.
#[test]
fn release_and_reuse_of_a_hold_against_bounded_reclaims() {
    check(|| {
        let (mut publisher, mut subscriber) = in_mid_round();
        assert_eq!(subscriber.take(0), Some(1));
        reclaim_bounded(&mut publisher, 2 * HOLDS - 1);
        publisher.publish();
        let move_on = move || {
            subscriber.read_and_release(1, 0);
            assert_eq!(subscriber.receive(), Some(2));
            subscriber
        };
        let ((), subscriber) = race(|| reclaim_bounded(&mut publisher, 1), move_on);
        settle(&mut publisher, subscriber);
    });
}

/// The live reader moves to the dead one's place in the list, which the round has passed. Both hold
/// message 0, which must stay until the live one releases it, and no longer.
#[test]
fn take_against_removal_of_a_reader_in_mid_round() {
    check(|| {
        let mut publisher = Publisher::new(4, 0);
        let mut dead = publisher.subscribe(depth(1));
        let mut subscriber = publisher.join(Publisher::page(HOLDS), depth(1));
        publisher.publish();
        assert_eq!((dead.take(0), subscriber.take(LAST_HOLD)), (Some(0), Some(0)));
        // The dead reader's hold, and the first of the live one's.
        reclaim_bounded(&mut publisher, 2);
        publisher.publish();
        let remove = || {
            publisher.writer.withdraw(1);
            // The rest of this round, and the dead reader's hold in the next.
            reclaim_bounded(&mut publisher, HOLDS);
            publisher.remove(0);
            reclaim_bounded(&mut publisher, HOLDS);
        };
        let ((), subscriber) = race(remove, subscriber.receiving());
        subscriber.read_and_release(0, LAST_HOLD);
        settle(&mut publisher, subscriber);
    });
}
