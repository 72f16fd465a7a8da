//! With warm pools, host `loan`, `publish`, `try_recv`, `clone` and drop use neither the heap nor
//! the kernel, except to wake a sleeper.
//!
//! Publisher and subscribers are separate processes that take turns. Each counts what its own
//! thread does within a turn.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    cell::Cell,
    fs,
    hint::black_box,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
};

use hazcat::{
    DataType, Encoding, Image, ImageInfo, Kind, Loan, LoanMut, Message, PointCloud2,
    PointCloud2Info, PointField, Publisher, Tensor, TensorInfo, limits,
};

use crate::{
    harness::{Line, TIMEOUT, World, eventually, next, send_number},
    intercept::intercept,
    records::{Tracks, assert_is_tracks, tracks},
};

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static SYSTEM_CALLS: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static HEAP_CALLS: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_CALLS.set(HEAP_CALLS.get() + 1);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        HEAP_CALLS.set(HEAP_CALLS.get() + 1);
        // SAFETY: as above.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        HEAP_CALLS.set(HEAP_CALLS.get() + 1);
        // SAFETY: as above.
        unsafe { System.realloc(block, layout, size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        HEAP_CALLS.set(HEAP_CALLS.get() + 1);
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

#[derive(Debug, PartialEq)]
struct Cost {
    /// Allocations and frees.
    heap: usize,
    system_calls: usize,
}

const FREE: Cost = Cost { heap: 0, system_calls: 0 };

/// Counts for the thread that made it.
struct Meter(());

impl Meter {
    fn start() -> Self {
        intercept(|call| _ = SYSTEM_CALLS.fetch_add(call.is_callers.into(), SeqCst));
        Self(())
    }

    fn cost(&self, work: impl FnOnce()) -> Cost {
        let (heap, system_calls) = (HEAP_CALLS.get(), SYSTEM_CALLS.load(SeqCst));
        work();
        Cost {
            heap: HEAP_CALLS.get() - heap,
            system_calls: SYSTEM_CALLS.load(SeqCst) - system_calls,
        }
    }
}

#[test]
fn the_meter_counts() {
    let world = World::new();
    let role = world.role(|_| {
        let meter = Meter::start();
        assert_eq!(meter.cost(|| {}), FREE);
        assert_eq!(meter.cost(|| drop(black_box(Box::new(1)))), Cost { heap: 2, ..FREE });
        let three = || (0..3).for_each(|_| _ = black_box(rustix::process::getppid()));
        assert_eq!(meter.cost(three), Cost { system_calls: 3, ..FREE });

        // And it sees into the library: a cold pool has to grow.
        let mut publisher = world.node("cold").publisher("/topic").build().unwrap();
        let cold = meter.cost(|| send_number(&mut publisher, 1));
        assert!(cold.heap > 0 && cold.system_calls > 0, "{cold:?}");
    });
    role.spawn().finish();
}

/// Messages in a turn: more than the lagging subscriber's depth, and no divisor of a ring's slots.
const BURST: usize = 7;
const WARM_TURNS: usize = 150;
const TURNS: usize = 450;
const HELD: usize = 5;

/// Runs a topic with four subscribers: one that keeps up, one that lags, one that always holds some
/// loans, and a lossless one. `loan` is given the number of the message.
fn is_free<T: Kind + ?Sized>(
    frame_id: &str,
    loan: impl Fn(&mut Publisher<T>, usize) -> LoanMut<T>,
) {
    let world = World::new();
    let take_turns = |parent: &mut Line, turn: &mut dyn FnMut(usize)| {
        let meter = Meter::start();
        parent.say("ready");
        for index in 0..TURNS {
            parent.expect("go");
            let cost = meter.cost(|| turn(index));
            assert!(index < WARM_TURNS || cost == FREE, "turn {index} took {cost:?}");
            parent.say("done");
        }
        parent.expect("end");
    };
    let publisher = world.role(|parent| {
        let node = world.node("publisher");
        let mut publisher = node.publisher::<T>("/topic").lossless(TIMEOUT).build().unwrap();
        assert_eq!(publisher.subscriber_count(), 4);
        take_turns(parent, &mut |turn| {
            for number in turn * BURST..(turn + 1) * BURST {
                let unpublished = loan(&mut publisher, number + 1);
                let mut message = loan(&mut publisher, number);
                message.header_mut().set_stamp(number as i64);
                message.header_mut().set_frame_id(frame_id).unwrap();
                drop(unpublished);
                publisher.publish(message).unwrap();
            }
        });
    });
    let subscribers = world.role(|parent| {
        let node = world.node("subscribers");
        let subscriber = || node.subscriber::<T>("/topic").depth(BURST);
        let [mut prompt, mut lagging, mut holding, mut lossless] =
            [subscriber(), subscriber().depth(2), subscriber(), subscriber().lossless()]
                .map(|settings| settings.build().unwrap());
        let mut held: [Option<Loan<T>>; HELD] = Default::default();
        let mut forever = None;
        parent.say("subscribed");
        eventually("all are linked", || {
            [&prompt, &lagging, &holding, &lossless].iter().all(|s| s.publisher_count() == 1)
        });
        take_turns(parent, &mut |turn| {
            for number in turn * BURST..(turn + 1) * BURST {
                let loans = [&mut prompt, &mut holding, &mut lossless].map(|subscriber| {
                    let loan = subscriber.try_recv().unwrap().unwrap();
                    assert_eq!(loan.header().stamp(), number as i64);
                    assert_eq!(loan.header().frame_id(), frame_id);
                    loan
                });
                forever.get_or_insert_with(|| loans[1].clone());
                held[number % HELD] = Some(loans[1].clone());
            }
            assert!(prompt.try_recv().unwrap().is_none());
            if turn % 10 == 9 {
                lagging.try_recv().unwrap().unwrap();
            }
        });
        assert_eq!([&prompt, &holding, &lossless].map(|subscriber| subscriber.missed()), [0; 3]);
        assert_eq!(lagging.missed() as usize, TURNS * BURST - TURNS / 10 - 1);
    });

    let mut subscribers = subscribers.spawn();
    subscribers.line.expect("subscribed");
    let mut both = [publisher.spawn(), subscribers];
    both.iter_mut().for_each(|child| child.line.expect("ready"));
    for _ in 0..TURNS {
        for child in &mut both {
            child.line.say("go");
            child.line.expect("done");
        }
    }
    both.iter_mut().for_each(|child| child.line.say("end"));
    both.into_iter().for_each(|child| child.finish());
}

/// From 1 to `most`, in no simple order.
fn varying(number: usize, most: usize) -> usize {
    number * 7919 % most + 1
}

#[test]
fn structs_are_free() {
    #[derive(Message)]
    #[repr(C)]
    struct Pose {
        position: [f64; 3],
        yaw: f64,
    }
    is_free::<Pose>("", |publisher, _| publisher.loan().unwrap());
}

#[test]
fn sending_viewing_and_reading_a_record_are_free() {
    let world = World::new();
    let role = world.role(|_| {
        let (node, meter, sent) = (world.node("both"), Meter::start(), tracks());
        // A latched record is not aligned, so its view needs a copy.
        for (topic, history) in [("/aligned", 0), ("/latched", 1)] {
            let mut input = node.subscriber::<Tracks>(topic).build().unwrap();
            let mut out = node.publisher::<Tracks>(topic).history(history).build().unwrap();
            let mut old = Tracks::default();
            for turn in 0..TURNS {
                let cost = meter.cost(|| {
                    out.send(&sent).unwrap();
                    let message = input.try_recv().unwrap().unwrap();
                    message.read_into(&mut old).unwrap();
                    assert_is_tracks(&message);
                });
                assert!(turn < WARM_TURNS || cost == FREE, "turn {turn} took {cost:?}");
                assert_eq!(old, sent);
            }
        }
    });
    role.spawn().finish();
}

#[test]
fn slices_of_varying_length_are_free() {
    is_free::<[f32]>("", |publisher, number| {
        let mut loan = publisher.loan_slice(1000).unwrap();
        loan.truncate(varying(number, 1001) - 1);
        loan
    });
}

#[test]
fn images_with_the_longest_frame_id_are_free() {
    is_free::<Image>(&"f".repeat(limits::NAME), |publisher, number| {
        let parsed = "bayer_rggb8".parse().unwrap();
        let encoding = if number % 2 == 0 { Encoding::NV12 } else { parsed };
        publisher.loan_with(ImageInfo::new(320, 240, encoding)).unwrap()
    });
}

#[test]
fn point_clouds_of_varying_width_are_free() {
    let field = |(name, offset)| PointField::new(name, offset, DataType::F32);
    let fields = Arc::from([("x", 0), ("y", 4), ("z", 8), ("intensity", 12)].map(field));
    is_free::<PointCloud2>("lidar", |publisher, number| {
        let info = PointCloud2Info::new(varying(number, 500) as u32, 16, Arc::clone(&fields));
        let mut cloud = publisher.loan_with(info).unwrap();
        cloud.truncate_points(400);
        cloud
    });
}

#[test]
fn tensors_are_free() {
    is_free::<Tensor>("camera", |publisher, number| {
        let info = TensorInfo::new(DataType::F32, &[varying(number, 4), 3, 8, 8]).unwrap();
        publisher.loan_with(info).unwrap()
    });
}

#[test]
fn waking_a_sleeper_takes_one_system_call_and_only_once() {
    const ROUNDS: u64 = 20;
    let world = World::new();
    let publisher = world.role(|parent| {
        let mut publisher = world.node("publisher").publisher("/topic").build().unwrap();
        let meter = Meter::start();
        // The pool is warm only for as many blocks as have been out at once. That must not depend
        // on how far the sleeper happens to lag.
        drop(Vec::from_iter((0..256).map(|_| publisher.loan().unwrap())));
        (0..200).for_each(|_| send_number(&mut publisher, 0));
        for round in 0..ROUNDS {
            parent.say("ready");
            parent.expect("it sleeps");
            if round == 0 {
                // Its node's thread answers after it has read all that came before.
                world.node("barrier").survey().unwrap();
            }
            let first = meter.cost(|| send_number(&mut publisher, 1));
            let second = meter.cost(|| send_number(&mut publisher, 2));
            assert_eq!((first, second), (Cost { system_calls: 1, ..FREE }, FREE));
            parent.say("published");
            parent.expect("go on");
        }
    });
    let sleeper = world.role(|parent| {
        let node = world.node("sleeper");
        let mut subscriber = node.subscriber::<u64>("/topic").depth(256).build().unwrap();
        // SAFETY: it takes no arguments.
        parent.say(unsafe { libc::gettid() });
        (0..200).for_each(|_| assert_eq!(*next(&mut subscriber), 0));
        for _ in 0..ROUNDS {
            parent.say("about to sleep");
            assert_eq!([(); 2].map(|()| *next(&mut subscriber)), [1, 2]);
        }
    });

    let mut sleeper = sleeper.spawn();
    let call = format!("/proc/{}/task/{}/syscall", sleeper.id(), sleeper.line.hear());
    let mut publisher = publisher.spawn();
    for _ in 0..ROUNDS {
        publisher.line.expect("ready");
        sleeper.line.expect("about to sleep");
        eventually("it sleeps", || {
            fs::read_to_string(&call).unwrap().starts_with(&format!("{} ", libc::SYS_epoll_pwait))
        });
        // Stopped, so that it cannot go back to sleep between the two messages.
        sleeper.stop();
        publisher.line.say("it sleeps");
        publisher.line.expect("published");
        sleeper.signal(rustix::process::Signal::CONT);
        publisher.line.say("go on");
    }
    publisher.finish();
    sleeper.finish();
}
