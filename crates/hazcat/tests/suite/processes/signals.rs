//! Signals are the application's business.

use std::{
    fs,
    io::{self, Read, Write},
    mem,
    os::{
        fd::AsFd,
        unix::{net::UnixStream, process::ExitStatusExt},
    },
    ptr,
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use hazcat::{Host, WaitSet};
use rustix::process::Signal;

use super::{Caller, Echo};
use crate::{
    harness::{World, eventually, next, pattern, send, send_number},
    intercept::intercept,
};

static HANDLED: AtomicUsize = AtomicUsize::new(0);

/// Without `SA_RESTART`, so that the signal interrupts whatever call it meets.
fn handle(signal: libc::c_int, handler: extern "C" fn(libc::c_int)) {
    // SAFETY: a zeroed action is valid, and the handlers below do only what a handler may.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler as usize;
        assert_eq!(libc::sigaction(signal, &action, ptr::null_mut()), 0);
    }
}

extern "C" fn count(_: libc::c_int) {
    HANDLED.fetch_add(1, Relaxed);
}

extern "C" fn tell_parent(_: libc::c_int) {
    // SAFETY: the text is as long as is said. Standard input is the line to the parent.
    unsafe { libc::write(0, c"handled\n".as_ptr().cast(), 8) };
}

/// A mask of signals from a thread's `status` file.
fn mask(task: &str, name: &str) -> u64 {
    let status = fs::read_to_string(format!("{task}/status")).unwrap();
    let mask = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    u64::from_str_radix(mask.trim(), 16).unwrap()
}

fn thread_id() -> libc::pid_t {
    // SAFETY: it takes no arguments.
    unsafe { libc::gettid() }
}

#[test]
fn sigint_during_recv_runs_the_handler_and_the_wait_goes_on() {
    let world = World::new();
    let waiter = world.role(|parent| {
        handle(libc::SIGINT, tell_parent);
        let mut subscriber = world.node("waiter").subscriber::<u64>("/topic").build().unwrap();
        parent.say(thread_id());
        assert_eq!(*subscriber.recv().unwrap(), 7);
    });

    let mut waiter = waiter.spawn();
    let thread: libc::pid_t = waiter.line.hear().parse().unwrap();
    let status = format!("/proc/{}/task/{thread}/status", waiter.id());
    for _ in 0..10 {
        eventually("it sleeps", || fs::read_to_string(&status).unwrap().contains("State:\tS"));
        // SAFETY: it takes integers.
        unsafe { libc::syscall(libc::SYS_tgkill, waiter.id(), thread, libc::SIGINT) };
        waiter.line.expect("handled");
    }
    send_number(&mut world.node("publisher").publisher("/topic").build().unwrap(), 7);
    waiter.finish();
}

#[test]
fn the_library_installs_no_handler_and_its_threads_take_no_signal() {
    let world = World::new();
    let plain = world.role(|parent| {
        // SAFETY: it takes integers. A shell may have left this signal ignored.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        let masks = || ["SigCgt:", "SigIgn:", "SigBlk:"].map(|m| mask("/proc/thread-self", m));
        let before = masks();
        let mut echo = Echo::new(&world.node("plain")).unwrap();
        echo.answer();
        assert_eq!(masks(), before);

        let tasks = super::listing("/proc/self/task".as_ref());
        let mut tasks: Vec<_> = tasks.iter().map(|id| format!("/proc/self/task/{id}")).collect();
        tasks.retain(|task| fs::read_to_string(format!("{task}/comm")).unwrap() == "hazcat-node\n");
        assert_eq!(tasks.len(), 1);
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGALRM, libc::SIGUSR1, libc::SIGCHLD] {
            assert_eq!(mask(&tasks[0], "SigBlk:") >> (signal - 1) & 1, 1);
        }
        parent.say("waiting");
        echo.answer();
    });

    let mut plain = plain.spawn();
    Caller::new(&world.node("caller")).unwrap().call(1);
    plain.line.expect("waiting");
    plain.signal(Signal::INT);
    assert_eq!(plain.wait().signal(), Some(libc::SIGINT));
}

/// Interrupts this very thread 2,000 times a second.
fn start_timer() {
    handle(libc::SIGALRM, count);
    let period = libc::timespec { tv_sec: 0, tv_nsec: 500_000 };
    let times = libc::itimerspec { it_interval: period, it_value: period };
    // SAFETY: a zeroed event is valid, and every pointer is to a local of the right type.
    unsafe {
        let mut event: libc::sigevent = mem::zeroed();
        (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGALRM);
        event.sigev_notify_thread_id = thread_id();
        let mut timer = ptr::null_mut();
        assert_eq!(libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer), 0);
        assert_eq!(libc::timer_settime(timer, 0, &times, ptr::null_mut()), 0);
    }
}

#[test]
fn a_fast_timer_causes_no_error_and_neither_shortens_nor_prolongs_a_wait() {
    const LARGE: usize = 32 << 20;
    const WAIT: Duration = Duration::from_millis(50);
    let world = World::new();
    let ticking = world.role(|parent| {
        start_timer();
        let node = world.node("ticking");
        let mut subscriber = node.subscriber::<u64>("/there").build().unwrap();
        let mut publisher = node.publisher::<[u8]>("/back").lossless(WAIT).build().unwrap();
        let mut large = publisher.loan_slice(LARGE).unwrap();
        large.fill(9);
        publisher.publish(large).unwrap();

        let lasts = |wait: &mut dyn FnMut() -> bool| {
            let (start, handled) = (Instant::now(), HANDLED.load(Relaxed));
            assert!(wait() && start.elapsed() >= WAIT && HANDLED.load(Relaxed) > handled);
        };
        lasts(&mut || subscriber.recv_timeout(WAIT).unwrap().is_none());
        lasts(&mut || WaitSet::new().wait(&mut [&mut subscriber], Some(WAIT)).unwrap().is_none());
        lasts(&mut || {
            let loan = publisher.loan_slice(1).unwrap();
            let full = publisher.publish(loan).unwrap_err();
            matches!(full.error(), hazcat::Error::Backpressure { .. })
        });
        assert_eq!(node.survey().unwrap().nodes.len(), 2);
        parent.say("waiting");
        assert_eq!(*subscriber.recv().unwrap(), 7);
    });

    let node = world.node("calm");
    let mut there = node.publisher::<u64>("/there").build().unwrap();
    let mut back = node.subscriber::<[u8]>("/back").depth(1).lossless().build().unwrap();
    let mut ticking = ticking.spawn();
    ticking.line.expect("waiting");
    send_number(&mut there, 7);
    ticking.finish();
    assert!(*next(&mut back) == *vec![9; LARGE]);
}

#[test]
fn sending_to_a_dead_peer_raises_no_sigpipe() {
    static HAS_ASKED: AtomicBool = AtomicBool::new(false);
    let world = World::new();
    let sender = world.role(|parent| {
        handle(libc::SIGPIPE, count);
        let node = world.node("sender");
        let mut publisher = node.publisher::<[u8]>("/topic").build().unwrap();
        // The peer dies just as the next packet is sent, so that the node cannot know of it yet.
        let mut line = UnixStream::from(io::stdin().as_fd().try_clone_to_owned().unwrap());
        intercept(move |call| {
            if call.number == libc::SYS_sendmsg && !HAS_ASKED.swap(true, Relaxed) {
                line.write_all(b"sending\n").unwrap();
                line.read_exact(&mut [0]).unwrap();
            }
        });
        (10..20).for_each(|power| send(&Host, &mut publisher, &pattern(0, 1 << power)));
        drop((publisher, node));
        parent.say(HANDLED.load(Relaxed));
    });
    let doomed = world.role(|parent| {
        let _subscriber = world.node("doomed").subscriber::<[u8]>("/topic").build().unwrap();
        parent.say("ready");
        parent.hear();
    });

    let mut doomed = doomed.spawn();
    doomed.line.expect("ready");
    let mut sender = sender.spawn();
    sender.line.expect("sending");
    doomed.kill();
    sender.line.say("");
    sender.line.expect("0");
    sender.finish();
}
