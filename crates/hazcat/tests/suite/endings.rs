//! Waiting for a message, or for its publishers to be gone.

use std::{iter, thread, time::Duration};

use hazcat::{Host, Subscriber, conformance::Subject, sim::Sim};

use crate::harness::{World, pattern, send, send_number};

fn rest(input: &mut Subscriber<u64>) -> Vec<u64> {
    iter::from_fn(|| input.recv_or_end().unwrap().map(|number| *number)).collect()
}

#[test]
fn a_killed_publisher_is_read_to_its_end_whether_asleep_or_spinning() {
    let world = World::new();
    let writer = world.role(|line| {
        let mut out = world.node("writer").publisher::<u64>("/t").build().unwrap();
        (0..3).for_each(|number| send_number(&mut out, number));
        line.say("sent");
        line.hear();
    });
    for spin in [Duration::ZERO, Duration::MAX] {
        let mut input = world.node("reader").subscriber("/t").spin(spin).build().unwrap();
        let reader = thread::spawn(move || rest(&mut input));
        let mut child = writer.spawn();
        child.line.expect("sent");
        assert!(!reader.is_finished());
        child.kill();
        assert_eq!(reader.join().unwrap(), [0, 1, 2]);
    }
}

#[test]
fn the_end_needs_every_publisher_gone_and_is_not_final() {
    let world = World::new();
    let node = world.node("node");
    let publisher = || node.publisher::<u64>("/t").build().unwrap();
    let (silent, mut second) = (publisher(), publisher());
    let mut input = node.subscriber::<u64>("/t").build().unwrap();
    drop(silent);
    thread::scope(|scope| {
        let reader = scope.spawn(|| rest(&mut input));
        send_number(&mut second, 1);
        drop(second);
        assert_eq!(reader.join().unwrap(), [1]);
    });
    let mut third = publisher();
    send_number(&mut third, 2);
    // The link is known to be there once this has returned.
    assert_eq!(*input.recv().unwrap(), 2);
    send_number(&mut third, 3);
    drop(third);
    assert_eq!(rest(&mut input), [3]);
}

#[test]
fn a_publisher_that_never_published_ends_the_wait() {
    let world = World::new();
    let node = world.node("node");
    let out = node.publisher::<u64>("/t").build().unwrap();
    let mut input = node.subscriber::<u64>("/t").build().unwrap();
    drop(out);
    assert_eq!(rest(&mut input), [0; 0]);
}

#[tokio::test]
async fn the_last_messages_are_uploaded_before_the_end() {
    let world = World::new();
    let node = world.node("node");
    let device = Sim::builder(0).delay(Duration::from_millis(5)).build().unwrap();
    let mut input = node.subscriber::<[u8]>("/t").domain(&device).build().unwrap();
    let mut out = node.publisher::<[u8]>("/t").build().unwrap();
    (0..3).for_each(|seed| send(&Host, &mut out, &pattern(seed, 100)));
    drop(out);
    for seed in 0..3 {
        let loan = input.recv_or_end_async().await.unwrap().unwrap();
        assert_eq!(device.read(&loan), pattern(seed, 100));
    }
    assert!(input.recv_or_end_async().await.unwrap().is_none());
}
