//! Sleep against wake. A thread ends where it would sleep, and then its event must be ringing if
//! there is anything left for it to do.

use std::{
    rc::Rc,
    sync::atomic::Ordering::{AcqRel, Relaxed},
};

use loom::sync::{Mutex, atomic::AtomicBool};

use super::{Pool, Publisher, Subscriber, check, depth, race};
use crate::queue::Terms;

const LOSSLESS: Terms = Terms { lossless: true, ..depth(1) };

/// An eventfd, whose system calls order memory as a lock does.
#[derive(Clone, Default)]
struct Event(Rc<AtomicBool>);

impl Event {
    fn notify(&self) {
        self.0.swap(true, AcqRel);
    }

    fn clear(&self) {
        self.0.swap(false, AcqRel);
    }

    fn is_set(&self) -> bool {
        self.0.load(Relaxed)
    }
}

fn publish_and_wake(publisher: &mut Publisher, event: &Event) {
    publisher.publish();
    publisher.writer.wake(|()| event.notify());
}

/// Receives until a look that follows an announcement finds nothing.
fn receive_until_asleep(mut subscriber: Subscriber, event: &Event) -> Subscriber {
    loop {
        event.clear();
        subscriber.reader.announce_sleep();
        if subscriber.receive().is_none() {
            return subscriber;
        }
    }
}

/// Two messages, so that a ticket which was answered once must not pass for the next sleep's.
#[test]
fn reader_sleep_against_wake() {
    check(|| {
        let mut publisher = Publisher::new(4, 0);
        let subscriber = publisher.subscribe(depth(2));
        publisher.writer.may_sleep(|()| true).unwrap();
        let event = Event::default();
        let theirs = event.clone();
        let ((), subscriber) = race(
            || (0..2).for_each(|_| publish_and_wake(&mut publisher, &event)),
            move || receive_until_asleep(subscriber, &theirs),
        );
        assert!(subscriber.taken == 2 || event.is_set(), "the reader sleeps past a message");
    });
}

/// The publisher's node gets the reader's event at any time: before the push, or long after.
#[test]
fn reader_sleep_against_wake_with_a_late_wake_event() {
    check(|| {
        let mut publisher = Publisher::new(2, 0);
        let subscriber = publisher.subscribe(depth(1));
        let (publisher, event) = (Rc::new(Mutex::new(publisher)), Event::default());
        let (node, nodes_event, theirs) = (publisher.clone(), event.clone(), event.clone());
        // What `SendQueue::set_wake_event` does.
        let wake_event = loom::thread::spawn(move || {
            node.lock().unwrap().writer.may_sleep(|()| true).unwrap();
            nodes_event.notify();
        });
        let ((), subscriber) = race(
            || publish_and_wake(&mut publisher.lock().unwrap(), &event),
            move || receive_until_asleep(subscriber, &theirs),
        );
        wake_event.join().unwrap();
        assert!(subscriber.taken == 1 || event.is_set(), "the reader sleeps past a message");
    });
}

#[test]
fn writer_sleep_against_take() {
    check(|| {
        let mut publisher = Publisher::new(2, 0);
        let mut subscriber = publisher.subscribe(LOSSLESS);
        publisher.publish();
        let event = Event::default();
        let theirs = event.clone();
        // Returns how many more it published before it fell asleep.
        let publish = || {
            let mut published = 0;
            loop {
                event.clear();
                publisher.writer.announce_sleep();
                if !publisher.writer.has_room() {
                    return published;
                }
                publisher.publish();
                published += 1;
            }
        };
        let receive = move || {
            for position in 0..2 {
                let Some(got) = subscriber.receive() else { break };
                assert_eq!(got, position, "a lossless reader was overtaken");
                if subscriber.reader.writer_needs_waking() {
                    theirs.notify();
                }
            }
            subscriber
        };
        let (published, subscriber) = race(publish, receive);
        assert!(published == subscriber.taken || event.is_set(), "the writer sleeps with room");
        publisher.settle(subscriber);
    });
}

/// All that a reader did before it passed a position is over when the writer sees room. A cell
/// stands for the loads of its take, since loom cannot delay a load.
#[test]
fn room_comes_after_the_take() {
    check(|| {
        let mut publisher = Publisher::new(2, 0);
        let mut subscriber = publisher.subscribe(LOSSLESS);
        publisher.publish();
        let work = Pool::new();
        let theirs = work.clone();
        let pass = move || {
            theirs.write(0, 7);
            subscriber.reader.advance();
        };
        race(|| assert!(!publisher.writer.has_room() || work.read(0) == 7), pass);
    });
}
