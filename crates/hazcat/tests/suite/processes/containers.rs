//! Containers need share nothing but the directory.

use std::{collections::HashSet, fs, process};

use hazcat::Host;

use super::{listing, sandbox};
use crate::harness::{Line, World, eventually, next, pattern, send};

const NAMESPACES: [&str; 4] = ["pid", "net", "ipc", "mnt"];

fn namespace(kind: &str) -> String {
    fs::read_link(format!("/proc/self/ns/{kind}")).unwrap().display().to_string()
}

fn move_in(parent: &mut Line) {
    assert_eq!(process::id(), 1);
    NAMESPACES.iter().for_each(|kind| parent.say(namespace(kind)));
    sandbox::mount_tmpfs("/dev/shm", c"");
    sandbox::mount_tmpfs("/proc", c"");
}

#[test]
fn two_containers_that_are_both_pid_1_exchange_messages_and_notice_a_death() {
    const LEN: usize = 1 << 20;
    let world = World::new();
    let publisher = world.role(|parent| {
        move_in(parent);
        let mut publisher = world.node("same").publisher::<[u8]>("/topic").build().unwrap();
        parent.say("ready");
        for _ in 0..2 {
            eventually("a subscriber comes", || publisher.subscriber_count() == 1);
            (0..3).for_each(|seed| send(&Host, &mut publisher, &pattern(seed, LEN)));
            eventually("its holds are released", || publisher.status().pool_used == 0);
            eventually("it is known to be dead", || publisher.subscriber_count() == 0);
            parent.say("released");
        }
    });
    let subscriber = world.role(|parent| {
        move_in(parent);
        let mut subscriber = world.node("same").subscriber::<[u8]>("/topic").build().unwrap();
        parent.say("ready");
        let held = [(); 3].map(|()| next(&mut subscriber));
        assert!((0..3).all(|seed| *held[seed] == pattern(seed, LEN)));
        parent.say("holding");
        parent.hear();
    });

    let mut seen = HashSet::from(NAMESPACES.map(namespace));
    let mut children = [&subscriber, &publisher].map(|role| {
        let mut child = role.spawn_with(sandbox::contain);
        NAMESPACES.iter().for_each(|_| assert!(seen.insert(child.line.hear())));
        child.line.expect("ready");
        child
    });
    children[0].line.expect("holding");
    let [first, mut publisher] = children;
    first.kill();
    publisher.line.expect("released");

    // The container restarts, as PID 1 again, and this time after the publisher.
    let mut second = subscriber.spawn_with(sandbox::contain);
    NAMESPACES.iter().for_each(|_| drop(second.line.hear()));
    second.line.expect("ready");
    second.line.expect("holding");
    second.line.say("leave");
    second.finish();
    publisher.line.expect("released");
    publisher.finish();
    assert_eq!(listing(world.directory()), [""; 0]);
}
