//! A child of `fork` inherits handles that do nothing, and keeps nothing of its parent's alive.

use std::panic::{AssertUnwindSafe, catch_unwind};

use hazcat::{Error, Host};
use rustix::process::{Pid, WaitOptions, waitpid};

use super::{Caller, Echo, listing};
use crate::harness::{World, eventually, next, pattern, send};

/// Gives a child its copy of `inherited`, and the parent the original.
fn fork<T>(inherited: T, child: impl FnOnce(T)) -> (T, Pid) {
    // SAFETY: the other threads are the library's, which promises to bear this, and the test
    // runner's, which only waits.
    match unsafe { libc::fork() } {
        0 => {
            let failed = catch_unwind(AssertUnwindSafe(|| child(inherited))).is_err();
            // SAFETY: it takes an integer.
            unsafe { libc::_exit(failed.into()) }
        }
        child => (inherited, Pid::from_raw(child).unwrap()),
    }
}

fn finish(child: Pid) {
    let (_, status) = waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap();
    assert_eq!(status.exit_status(), Some(0));
}

#[test]
fn a_child_that_drops_everything_releases_nothing_of_its_parents() {
    const LEN: usize = 4096;
    let world = World::new();
    let forker = world.role(|parent| {
        let node = world.node("forker");
        let mut subscriber = node.subscriber::<[u8]>("/there").depth(1).build().unwrap();
        let mut publisher = node.publisher::<[u8]>("/back").build().unwrap();
        let held = next(&mut subscriber);
        let mut draft = publisher.loan_slice(LEN).unwrap();
        draft.fill(5);

        let (all, child) = fork((node, subscriber, publisher, held, draft), |all| {
            let (node, mut subscriber, mut publisher, held, draft) = all;
            assert!(matches!(subscriber.try_recv(), Err(Error::Forked)));
            assert!(matches!(subscriber.recv(), Err(Error::Forked)));
            assert!(matches!(publisher.loan_slice(1), Err(Error::Forked)));
            assert!(matches!(publisher.publish(draft).unwrap_err().error(), Error::Forked));
            assert!(matches!(node.subscriber::<u8>("/new").build(), Err(Error::Forked)));
            assert!(matches!(node.survey(), Err(Error::Forked)));
            drop((held.clone(), held, subscriber, publisher, node));
        });
        finish(child);
        let (_node, mut subscriber, mut publisher, held, draft) = all;
        parent.say("forked");
        parent.expect("flooded");
        assert_eq!(*held, [0; LEN]);
        assert_eq!((&*next(&mut subscriber), subscriber.missed()), (&*pattern(100, LEN), 99));
        publisher.publish(draft).unwrap();
    });

    let node = world.node("peer");
    let mut back = node.subscriber::<[u8]>("/back").build().unwrap();
    let pool = node.publisher::<[u8]>("/there").pool_limit(4 * LEN);
    let mut there = pool.history(1).build().unwrap();
    send(&Host, &mut there, &[0; LEN]);
    let mut forker = forker.spawn();
    forker.line.expect("forked");

    let survey = node.survey().unwrap();
    let (_, theirs) = survey.endpoints("/there").find(|(node, _)| node.name == "forker").unwrap();
    assert_eq!(theirs.holds, 1);
    assert_eq!((there.subscriber_count(), back.publisher_count()), (1, 1));
    for topic in ["@there", "@back"] {
        assert_eq!(listing(&world.directory().join(topic)).len(), 2);
    }
    (1..=100).for_each(|seed| send(&Host, &mut there, &pattern(seed, LEN)));
    forker.line.say("flooded");
    forker.finish();
    let draft = next(&mut back);
    assert_eq!((&*draft, draft.header().sequence()), (&[5; LEN][..], 0));
}

#[test]
fn a_child_that_lives_on_does_not_hide_its_parents_death() {
    let world = World::new();
    let forker = world.role(|parent| {
        let mut subscriber = world.node("forker").subscriber::<[u8]>("/topic").build().unwrap();
        let held = next(&mut subscriber);
        let _kept = fork((subscriber, held), |_inherited| {
            parent.say("forked");
            // Until the test is over, and closes the line.
            let _ = std::io::stdin().read_line(&mut String::new());
        });
        loop {
            std::thread::park();
        }
    });

    let node = world.node("peer");
    let mut publisher = node.publisher::<[u8]>("/topic").build().unwrap();
    let mut forker = forker.spawn();
    eventually("it is linked", || publisher.subscriber_count() == 1);
    send(&Host, &mut publisher, &[1; 100]);
    forker.line.expect("forked");
    assert_ne!(publisher.status().pool_used, 0);
    forker.signal(rustix::process::Signal::KILL);
    eventually("its hold is released", || publisher.status().pool_used == 0);
    drop(publisher);
    eventually("its type is forgotten", || node.publisher::<f32>("/topic").build().is_ok());
}

#[test]
fn a_child_can_make_a_node_of_its_own_and_talk_to_its_parent() {
    let world = World::new();
    let forker = world.role(|_| {
        let caller = Caller::new(&world.node("parent")).unwrap();
        let (mut caller, child) = fork(caller, |inherited| {
            let mut echo = Echo::new(&world.node("child")).unwrap();
            // The new node's descriptors may have the numbers that the inherited ones had.
            drop(inherited);
            echo.answer();
        });
        caller.call(1);
        finish(child);
    });
    forker.spawn().finish();
}
