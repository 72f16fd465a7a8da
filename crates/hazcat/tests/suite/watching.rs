//! Following a directory's endpoints, and choosing among them by tags.

use std::{fs, os::fd::AsFd, time::Duration};

use hazcat::{Error, Tags, Watcher, limits, sim::Sim};
use rustix::event::{PollFd, PollFlags, poll};

use crate::harness::{TIMEOUT, World, next, send_number};

fn is_readable(watcher: &Watcher, within: Duration) -> bool {
    let fd = watcher.as_fd();
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&within.try_into().unwrap())).unwrap() == 1
}

/// Surveys only when the descriptor says so.
#[track_caller]
fn await_topics(watcher: &mut Watcher, topics: &[&str]) {
    loop {
        assert!(is_readable(watcher, TIMEOUT), "no sign of a change to {topics:?}");
        if watcher.survey().unwrap().topics() == topics {
            return;
        }
    }
}

#[test]
fn a_watcher_hears_of_endpoints_that_join_leave_and_die() {
    let world = World::new();
    let peer = world.role(|line| {
        let node = world.node("peer");
        let _first = node.publisher::<u64>("/first").build().unwrap();
        line.expect("join");
        let second = node.subscriber::<u64>("/second").build().unwrap();
        line.expect("leave");
        drop(second);
        line.expect("never");
    });
    let mut watcher = world.node("watcher").watch().unwrap();
    await_topics(&mut watcher, &[]);

    let mut peer = peer.spawn();
    await_topics(&mut watcher, &["/first"]);
    peer.line.say("join");
    await_topics(&mut watcher, &["/first", "/second"]);
    peer.line.say("leave");
    await_topics(&mut watcher, &["/first"]);

    peer.stop();
    assert_eq!(watcher.survey().unwrap().nodes[0].name, "peer");
    assert!(!is_readable(&watcher, Duration::ZERO), "nothing has changed");
    peer.kill();
    await_topics(&mut watcher, &[]);
}

#[test]
fn a_watcher_outlasts_the_removal_of_its_directory() {
    let world = World::new();
    let mut watcher = world.node("watcher").watch().unwrap();
    await_topics(&mut watcher, &[]);
    fs::remove_dir_all(world.directory()).unwrap();
    await_topics(&mut watcher, &[]);
    let _late = world.node("late").publisher::<u64>("/late").build().unwrap();
    await_topics(&mut watcher, &["/late"]);
}

#[test]
fn endpoints_link_only_if_each_accepts_the_other_whichever_came_first() {
    let (a, none) = (|| Tags::new().with("a"), Tags::new);
    let cases = [
        (a(), none(), true),
        (a(), none().require("a"), true),
        (a(), none().ignore("b"), true),
        (a(), none().ignore("a"), false),
        (a(), none().require("a").require("b"), false),
        (none(), none().require("a"), false),
    ];
    let world = World::new();
    let (here, there) = (world.node("here"), world.node("there"));
    for (one, other, link) in cases {
        for (ours, theirs) in [(&one, &other), (&other, &one)] {
            let publisher = || here.publisher::<u64>("/t").tags(ours.clone()).build().unwrap();
            let subscriber = || there.subscriber::<u64>("/t").tags(theirs.clone()).build().unwrap();
            for publisher_first in [true, false] {
                let early = publisher_first.then(publisher);
                let mut input = subscriber();
                let mut output = early.unwrap_or_else(publisher);
                send_number(&mut output, 7);
                assert_eq!(output.subscriber_count(), usize::from(link), "{ours:?}, {theirs:?}");
                let got = if link { Some(next(&mut input)) } else { input.try_recv().unwrap() };
                assert_eq!(got.as_deref(), link.then_some(&7));
                assert_eq!(output.status().refused, []);
            }
        }
    }
}

#[test]
fn subscribers_that_ignore_each_others_tags_still_share_an_upload() {
    let world = World::new();
    let (node, sim) = (world.node("node"), Sim::new(0).unwrap());
    let mut output = node.publisher::<u64>("/t").build().unwrap();
    let tags = || Tags::new().with("a").ignore("a");
    let subscribe = || node.subscriber::<u64>("/t").domain(&sim).tags(tags()).build().unwrap();
    let mut inputs = [subscribe(), subscribe()];
    send_number(&mut output, 7);
    let _loans = inputs.each_mut().map(next);
    assert_eq!(inputs.map(|input| input.status().copies.uploads), [1, 0]);
}

#[test]
fn too_many_tags_are_refused() {
    let world = World::new();
    let tags = (0..=limits::TAGS).fold(Tags::new(), |tags, n| tags.with(n.to_string()));
    let error = world.node("node").publisher::<u64>("/t").tags(tags).build().unwrap_err();
    assert!(matches!(error, Error::Limit { max: limits::TAGS, .. }), "{error}");
}
