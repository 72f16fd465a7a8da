//! Sleep against wake. A thread ends where it would sleep, and then its event must be ringing if
//! there is anything left for it to do.

use std::{
    mem,
    rc::Rc,
    slice,
    sync::atomic::Ordering::{AcqRel, Relaxed},
};

use loom::{
    sync::{
        Mutex,
        atomic::{AtomicBool, AtomicU64},
    },
    thread::{self, JoinHandle},
};

use super::{Pool, Publisher, Subscriber, check, check_up_to, depth, race};
use crate::{
    queue::{Changed, SleepCount, Sleepers, Terms},
    sync::Words,
};

const LOSSLESS: Terms = Terms { lossless: true, ..depth(1) };

/// An eventfd, or one reader's edge-triggered watch of it. System calls order memory as a lock does.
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

fn shared_count() -> SleepCount {
    SleepCount::new(Words::writable(1), 0)
}

/// What `Waker::wake` and `LinkReader::wake_sender` do. One write reaches every watch of an eventfd.
fn wake(sleepers: &Sleepers, watches: &[Event]) {
    if sleepers.need_waking(&Changed::now()) {
        watches.iter().for_each(Event::notify);
    }
}

/// Goes on until a look that follows an announcement finds nothing.
fn look_until_asleep(count: &SleepCount, event: &Event, mut look: impl FnMut() -> bool) {
    loop {
        event.clear();
        count.announce();
        if !look() {
            return;
        }
    }
}

/// Receives until it sleeps, as the other side of a [`race`], and returns how many it took.
fn receiving(mut subscriber: Subscriber, count: SleepCount, event: Event) -> impl FnOnce() -> u64 {
    move || {
        look_until_asleep(&count, &event, || subscriber.receive().is_some());
        subscriber.taken
    }
}

/// Two messages, so that a count which was answered once must not pass for the next sleep's.
#[test]
fn reader_sleep_against_wake() {
    check(|| {
        let mut publisher = Publisher::new(4, 0);
        let subscriber = publisher.subscribe(depth(2));
        let (count, event) = (shared_count(), Event::default());
        let sleepers = Sleepers::new(count.clone());
        let publish = || {
            for _ in 0..2 {
                publisher.publish();
                wake(&sleepers, slice::from_ref(&event));
            }
        };
        let ((), taken) = race(publish, receiving(subscriber, count, event.clone()));
        assert!(taken == 2 || event.is_set(), "the reader sleeps past a message");
    });
}

/// A reader of the first release sends an event of its own, which the publisher's node gets at any
/// time: before the push, or long after.
#[test]
fn reader_sleep_against_wake_with_a_late_wake_event() {
    check(|| {
        let mut publisher = Publisher::new(2, 0);
        let subscriber = publisher.subscribe(depth(1));
        let (count, event) = (subscriber.reader.page.sleep_count(), Event::default());
        let waker = Rc::new((Mutex::new(None), AtomicBool::new(false)));
        // What `Waker::add_own_event` and its caller do.
        let node = thread::spawn({
            let (waker, count, event) = (waker.clone(), count.clone(), event.clone());
            move || {
                let (own_event, has_own_event) = &*waker;
                *own_event.lock().unwrap() = Some(Sleepers::new(count));
                has_own_event.store(true, Relaxed);
                event.notify();
            }
        });
        let publish = || {
            let (own_event, has_own_event) = &*waker;
            publisher.publish();
            let changed = Changed::now();
            if has_own_event.load(Relaxed)
                && own_event.lock().unwrap().as_ref().is_some_and(|it| it.need_waking(&changed))
            {
                event.notify();
            }
        };
        let ((), taken) = race(publish, receiving(subscriber, count, event.clone()));
        node.join().unwrap();
        assert!(taken == 1 || event.is_set(), "the reader sleeps past a message");
    });
}

/// Starts a reader of a queue that is only a relaxed count of messages, which keeps a model of
/// three threads small. It returns how many it had seen when it fell asleep.
fn spawn_reader(sent: &Rc<AtomicU64>, count: &SleepCount, watch: &Event) -> JoinHandle<u64> {
    let (sent, count, watch) = (sent.clone(), count.clone(), watch.clone());
    thread::spawn(move || {
        let mut seen = 0;
        look_until_asleep(&count, &watch, || mem::replace(&mut seen, sent.load(Relaxed)) != seen);
        seen
    })
}

/// Neither reader's announcement may undo the other's, or pass for one that was answered.
#[test]
fn two_readers_share_a_sleep_count() {
    check_up_to(4, || {
        let (sent, count) = (Rc::default(), shared_count());
        let (sleepers, watches) = (Sleepers::new(count.clone()), <[Event; 2]>::default());
        let readers = watches.each_ref().map(|watch| spawn_reader(&sent, &count, watch));
        for message in 1..=2 {
            sent.store(message, Relaxed);
            wake(&sleepers, &watches);
        }
        let seen = readers.map(|reader| reader.join().unwrap());
        for (seen, watch) in seen.into_iter().zip(&watches) {
            assert!(seen == 2 || watch.is_set(), "a reader sleeps past a message");
        }
    });
}

/// Two threads publish, and each may leave the waking to the other.
#[test]
fn two_threads_wake_one_reader() {
    check_up_to(3, || {
        let (sent, count, watch) = (Rc::<AtomicU64>::default(), shared_count(), Event::default());
        let sleepers = Rc::new(Sleepers::new(count.clone()));
        let reader = spawn_reader(&sent, &count, &watch);
        let watches = [watch.clone()];
        let publish = move || {
            sent.fetch_add(1, Relaxed);
            wake(&sleepers, &watches);
        };
        race(publish.clone(), publish);
        assert!(reader.join().unwrap() == 2 || watch.is_set(), "the reader sleeps past a message");
    });
}

#[test]
fn writer_sleep_against_take() {
    check(|| {
        let mut publisher = Publisher::new(2, 0);
        let mut subscriber = publisher.subscribe(LOSSLESS);
        publisher.publish();
        let (count, event) = (publisher.ring.sleep_count(), Event::default());
        let (sleepers, theirs) = (Sleepers::new(count.clone()), [event.clone()]);
        // Returns how many more it published before it fell asleep.
        let publish = || {
            look_until_asleep(&count, &event, || {
                publisher.writer.has_room().then(|| publisher.publish()).is_some()
            });
            publisher.writer.head() - 1
        };
        let receive = move || {
            for position in 0..2 {
                let Some(got) = subscriber.receive() else { break };
                assert_eq!(got, position, "a lossless reader was overtaken");
                wake(&sleepers, &theirs);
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
