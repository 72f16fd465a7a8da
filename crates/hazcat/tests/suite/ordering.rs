//! Which message comes next: the oldest that is still within its publisher's depth.

use std::iter;

use hazcat::{Domain, Host, Publisher, Subscriber, Synchronizer, WaitSet, sim::Sim};

use crate::harness::{TIMEOUT, World, eventually, next};

/// Messages are told apart by their stamps, which can be read wherever the body is.
fn send(output: &mut Publisher<u64>, stamp: i64) {
    let mut loan = output.loan().unwrap();
    loan.header_mut().set_stamp(stamp);
    output.publish(loan).unwrap();
}

fn read<D>(input: &mut Subscriber<u64, D>, messages: usize) -> Vec<i64> {
    (0..messages).map(|_| next(input).header().stamp()).collect()
}

/// Makes a test for a subscriber on the host, and for one that has to copy.
macro_rules! in_both_domains {
    ($($test:ident),* $(,)?) => {
        mod host {
            $(#[test]
            fn $test() {
                super::$test(&super::Host);
            })*
        }

        mod sim {
            $(#[test]
            fn $test() {
                super::$test(&super::Sim::new(0).unwrap());
            })*
        }
    };
}

in_both_domains!(
    the_last_message_of_a_publisher_comes_before_the_first_of_its_successor,
    publishers_are_merged_by_publish_time_and_each_keeps_its_depth,
    a_lossless_synchronizer_loses_no_set_when_its_publishers_are_replaced,
    a_message_that_is_overtaken_after_a_wait_set_found_it_is_missed,
);

fn the_last_message_of_a_publisher_comes_before_the_first_of_its_successor<D: Domain + Clone>(
    domain: &D,
) {
    let world = World::new();
    let writer = world.role(|line| {
        let mut output = world.node("writer").publisher("/t").build().unwrap();
        while let Ok(stamp) = line.hear().parse() {
            send(&mut output, stamp);
            line.say("sent");
        }
    });
    let mut input = world.node("reader").subscriber("/t").domain(domain).depth(1).build().unwrap();
    let mut first = writer.spawn();
    first.line.say(1);
    assert_eq!(read(&mut input, 1), [1]);
    first.line.say(2);
    first.line.say("end");
    first.finish();
    eventually("the first has ended", || input.publisher_count() == 0);

    let mut successor = writer.spawn();
    successor.line.say(3);
    successor.line.expect("sent");
    eventually("its successor is linked", || input.publisher_count() == 1);
    assert_eq!((read(&mut input, 2), input.missed()), (vec![2, 3], 0));
}

fn publishers_are_merged_by_publish_time_and_each_keeps_its_depth<D: Domain + Clone>(domain: &D) {
    const DEPTH: usize = 8;
    let world = World::new();
    let mut outputs = [(); 3].map(|()| world.node("writer").publisher("/t").build().unwrap());
    let input = world.node("reader").subscriber("/t").domain(domain).depth(DEPTH);
    let mut input = input.link_timeout(TIMEOUT).build().unwrap();
    let (mut random, mut sent) = (fastrand::Rng::with_seed(1), [(); 3].map(|()| Vec::new()));
    // The stamps fall, so that an order by stamp does not pass for one by publish time.
    for stamp in (0..60).rev() {
        let index = random.usize(..3);
        send(&mut outputs[index], stamp);
        sent[index].push(stamp);
    }
    let mut kept = Vec::from_iter(sent.iter().flat_map(|all| &all[all.len() - DEPTH..]).copied());
    kept.sort_unstable_by(|a, b| b.cmp(a));
    assert_eq!(read(&mut input, kept.len()), kept);
    assert_eq!(input.missed(), 60 - kept.len() as u64);
}

fn a_lossless_synchronizer_loses_no_set_when_its_publishers_are_replaced<D: Domain + Clone>(
    domain: &D,
) {
    let world = World::new();
    let (node, topics) = (world.node("node"), ["/left", "/right"]);
    let [left, right] = topics
        .map(|it| node.subscriber::<u64>(it).domain(domain).lossless().depth(20).build().unwrap());
    let mut sets = Synchronizer::exact((left, right)).unwrap();
    // The two topics change hands at different stamps.
    for (topic, change) in iter::zip(topics, [10, 5]) {
        for stamps in [0..change, change..20] {
            let mut output = node.publisher(topic).lossless(TIMEOUT).build().unwrap();
            stamps.for_each(|stamp| send(&mut output, stamp));
        }
    }
    let stamps = iter::from_fn(|| sets.recv_or_end().unwrap().map(|(it, _)| it.header().stamp()));
    assert_eq!(Vec::from_iter(stamps), Vec::from_iter(0..20));
}

fn a_message_that_is_overtaken_after_a_wait_set_found_it_is_missed<D: Domain + Clone>(domain: &D) {
    // The first is overtaken in all but the last case.
    for depth in [1, 4, 99, 100] {
        let world = World::new();
        let mut output = world.node("writer").publisher("/t").build().unwrap();
        let input = world.node("reader").subscriber("/t").domain(domain).depth(depth);
        let mut input = input.build().unwrap();
        send(&mut output, 0);
        assert_eq!(WaitSet::new().wait(&mut [&mut input], Some(TIMEOUT)).unwrap(), Some(0));
        (1..100).for_each(|stamp| send(&mut output, stamp));
        assert_eq!(read(&mut input, depth), Vec::from_iter(100 - depth as i64..100));
        assert_eq!((input.status().messages, input.missed()), (depth as u64, 100 - depth as u64));
    }
}
