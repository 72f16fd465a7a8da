//! Ending a blocking call from another thread, and by a signal.

use std::{fmt::Debug, os::unix::thread::JoinHandleExt, thread, time::Duration};

use hazcat::{ErrorKind, Guard, ManualClock, Selector, Synchronizer, WaitSet};

use crate::harness::{TIMEOUT, World, eventually, in_time, next, spawn_until_asleep};

/// Triggers a guard once `wait` sleeps, and then sees that it also fails at once.
#[track_caller]
fn assert_interrupted<T: Debug>(mut wait: impl FnMut() -> hazcat::Result<T> + Send) {
    let guard = Guard::new().unwrap();
    let mut attempt = || in_time(|| guard.interrupting(&mut wait).unwrap_err().kind());
    thread::scope(|scope| {
        let waiter = spawn_until_asleep(scope, &mut attempt);
        guard.trigger();
        assert_eq!(waiter.join().unwrap(), ErrorKind::Interrupted);
    });
    assert_eq!(attempt(), ErrorKind::Interrupted);
}

#[test]
fn a_guard_ends_each_wait_for_a_message_and_none_is_lost() {
    let world = World::new();
    let node = world.node("both");
    let subscriber = |topic| node.subscriber::<u64>(topic).build().unwrap();
    let (mut input, mut out) = (subscriber("/a"), node.publisher::<u64>("/a").build().unwrap());
    assert_interrupted(|| input.recv());
    assert_interrupted(|| input.recv_timeout(TIMEOUT));
    assert_interrupted(|| input.recv_or_end());
    assert_interrupted(|| WaitSet::new().wait(&mut [&mut input], None));
    let mut pairs = Synchronizer::exact((subscriber("/a"), subscriber("/b"))).unwrap();
    assert_interrupted(|| pairs.recv());
    let mut selector = Selector::<()>::new().unwrap();
    assert_interrupted(|| selector.wait(None).map(drop));
    let timer = ManualClock::new(0).clock().timer(Duration::from_secs(1)).unwrap();
    assert_interrupted(|| timer.tick());

    let (guard, mut spinning) =
        (Guard::new().unwrap(), node.subscriber::<u64>("/a").spin(Duration::MAX).build().unwrap());
    guard.trigger();
    assert_eq!(guard.interrupting(|| spinning.recv()).unwrap_err().kind(), ErrorKind::Interrupted);
    // What need not wait succeeds, and outside the scope the guard means nothing.
    out.send(&7).unwrap();
    assert_eq!(*guard.interrupting(|| input.recv()).unwrap(), 7);
    selector.add((), &guard).unwrap();
    assert_eq!(guard.interrupting(|| selector.wait(None).map(<[()]>::len)).unwrap(), 1);
    assert!(input.recv_timeout(Duration::from_millis(2)).unwrap().is_none());
}

#[test]
fn a_guard_ends_the_waits_of_services_and_of_a_lossless_publisher() {
    let world = World::new();
    let node = world.node("both");
    let client = node.client::<u64, u64>("/double").build().unwrap();
    assert_interrupted(|| client.wait_for_server(TIMEOUT));
    let mut server = node.server::<u64, u64>("/double").build().unwrap();
    assert_interrupted(|| server.recv());
    let mut call = client.send_value(&1).unwrap();
    assert_interrupted(|| call.wait(TIMEOUT));
    server.recv().unwrap().1.send_value(&2).unwrap();
    assert_eq!(*call.wait(TIMEOUT).unwrap(), 2);

    let mut input = node.subscriber::<u64>("/a").depth(1).lossless().build().unwrap();
    let mut out = node.publisher::<u64>("/a").lossless(TIMEOUT).build().unwrap();
    out.send(&1).unwrap();
    assert_interrupted(|| out.send(&2));
    assert_eq!(*next(&mut input), 1);
    assert!(input.try_recv().unwrap().is_none());
}

#[test]
fn a_wait_returns_on_a_signal_if_it_is_asked_to() {
    extern "C" fn ignore(_: libc::c_int) {}
    let world = World::new();
    let role = world.role(|_| {
        // SAFETY: the handler does nothing. `signal` asks for calls to be restarted, as many do.
        unsafe { libc::signal(libc::SIGUSR1, ignore as extern "C" fn(_) as usize) };
        let mut input = world.node("waiter").subscriber::<u64>("/a").build().unwrap();
        let waiter = thread::spawn(move || hazcat::return_on_signal(|| input.recv().map(drop)));
        eventually("a signal meets its sleep", || {
            // SAFETY: the thread has not been joined.
            unsafe { libc::pthread_kill(waiter.as_pthread_t(), libc::SIGUSR1) };
            waiter.is_finished()
        });
        assert_eq!(waiter.join().unwrap().unwrap_err().kind(), ErrorKind::Interrupted);
    });
    role.spawn().finish();
}
