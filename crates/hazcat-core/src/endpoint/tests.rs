//! Corners where two of an endpoint's rules meet.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::{Node, Publisher};

/// Longer than anything takes that works.
const TIMEOUT: Duration = Duration::from_secs(60);

fn node() -> (Node, tempfile::TempDir) {
    let directory = tempfile::tempdir().unwrap();
    (Node::builder("test").directory(&directory).build().unwrap(), directory)
}

#[track_caller]
fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < TIMEOUT, "timed out");
        thread::yield_now();
    }
}

fn send(publisher: &mut Publisher<[u8]>, len: usize) {
    let loan = publisher.loan_slice(len).unwrap();
    publisher.publish(loan).unwrap();
}

#[test]
fn a_message_is_not_passed_over_when_an_ended_link_makes_room() {
    let (node, _directory) = node();
    let mut subscriber = node.subscriber::<[u8]>("/t").holds(1).build().unwrap();
    let [mut first, mut second] = [(); 2].map(|()| node.publisher("/t").build().unwrap());
    send(&mut first, 1);
    let _held = subscriber.try_recv().unwrap().unwrap();
    drop(first);
    eventually(|| subscriber.publisher_count() == 1);
    send(&mut second, 2);
    assert_eq!(subscriber.try_recv().unwrap().map(|loan| loan.len()), Some(2));
}
