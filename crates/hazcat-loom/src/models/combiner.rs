//! Three threads ask for work at once, so that two requests can come during one turn of it.

use std::{array, cell::Cell, rc::Rc, sync::atomic::Ordering::Relaxed};

use loom::{sync::atomic::AtomicBool, thread};

use super::{Pool, check, check_up_to};
use crate::combiner::Combiner;

const THREADS: usize = 3;

/// Each thread calls `prepare` with its number, makes a request, and serves if it must.
fn request_at_once(prepare: impl Fn(usize) + 'static, work: impl Fn() + 'static) {
    let combiner = Rc::new(Combiner::default());
    let theirs = combiner.clone();
    let request = Rc::new(move |number| {
        prepare(number);
        if theirs.request() {
            theirs.serve(&work);
        }
    });
    let spawn = |number| {
        let request = request.clone();
        thread::spawn(move || request(number))
    };
    let threads: Vec<_> = (1..THREADS).map(spawn).collect();
    request(0);
    threads.into_iter().for_each(|thread| thread.join().unwrap());
    assert!(!combiner.is_busy(), "a request is left with nobody to serve it");
}

/// Loom reports a write to the cell that is not ordered after the one before.
#[test]
fn work_is_done_by_one_thread_at_a_time() {
    check(|| {
        let state = Pool::new();
        request_at_once(|_| (), move || state.write(0, 0));
    });
}

/// What a request is about is relaxed, so only the combiner can make the work see it.
#[test]
fn every_request_is_served() {
    check_up_to(3, || {
        let asked = Rc::new(array::from_fn::<_, THREADS, _>(|_| AtomicBool::new(false)));
        let last_seen = Rc::new(Cell::new(0));
        let (seen, to_serve) = (last_seen.clone(), asked.clone());
        request_at_once(
            move |number| asked[number].store(true, Relaxed),
            move || seen.set(to_serve.iter().filter(|asked| asked.load(Relaxed)).count()),
        );
        assert_eq!(last_seen.get(), THREADS, "the last turn of the work missed a request");
    });
}
