//! Pools grow without holding up a frame, and give back what they no longer need.

use std::{
    fs, iter,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
};

use hazcat::{
    Domain, Error, Host, Kind, Node, Publisher, Role, Subscriber, conformance::Subject, sim::Sim,
};

use crate::{
    gate::{Gated, Hooked},
    harness::{World, eventually, next, pattern, send, send_number},
    intercept::intercept,
};

const MIB: usize = 1 << 20;
/// How many messages a subscriber leaves unread, to make a pool grow.
const BACKLOG: usize = 32;

/// Publishes so many messages, one at a time, without writing them.
fn send_blank<D>(output: &mut Publisher<[u8], D>, messages: usize, len: usize) {
    for _ in 0..messages {
        let loan = output.loan_slice(len).unwrap();
        output.publish(loan).unwrap();
        output.flush().unwrap();
    }
}

fn deep<D: Domain + Clone>(node: &Node, topic: &str, domain: &D) -> Subscriber<[u8], D> {
    node.subscriber(topic).domain(domain).depth(BACKLOG).build().unwrap()
}

/// Reads up to the last of so many messages, and checks that the others came or were counted.
#[track_caller]
fn read_all<T: Kind + ?Sized, D>(input: &mut Subscriber<T, D>, published: usize) {
    while next(input).header().sequence() + 1 < published as u64 {}
    assert_eq!(input.status().messages + input.missed(), published as u64);
}

fn pool_size<D>(output: &Publisher<[u8], D>) -> usize {
    output.status().pool_size as usize
}

#[test]
fn with_a_reserve_no_loan_on_the_host_makes_memory_for_a_slow_subscriber() {
    static SEGMENTS_MADE: AtomicUsize = AtomicUsize::new(0);
    let world = World::new();
    let camera = world.role(|line| {
        let mut output = world.node("camera").publisher("/t").reserve(4 * MIB).build().unwrap();
        intercept(|call| {
            let makes_memory = [libc::SYS_memfd_create, libc::SYS_fallocate].contains(&call.number);
            SEGMENTS_MADE.fetch_add((call.is_callers && makes_memory).into(), SeqCst);
        });
        send_blank(&mut output, BACKLOG, MIB);
        assert_eq!(SEGMENTS_MADE.load(SeqCst), 0, "the publisher's own thread grew the pool");
        eventually("the pool grows in the background", || pool_size(&output) > 4 * MIB);
        line.say("sent");
        line.expect("read");
    });
    let mut input = deep(&world.node("slow"), "/t", &Host);
    let mut camera = camera.spawn();
    camera.line.expect("sent");
    read_all(&mut input, BACKLOG);
    camera.line.say("read");
    camera.finish();
}

#[test]
fn with_a_reserve_no_loan_on_a_device_waits_for_the_growth_that_a_slow_subscriber_causes() {
    let (world, device) = (World::new(), Gated::new());
    let output = world.node("camera").publisher("/t").domain(&device).reserve(4 * MIB);
    let mut output = output.build().unwrap();
    let mut input = deep(&world.node("slow"), "/t", &Sim::new(0).unwrap());
    device.create.while_shut(|| {
        send_blank(&mut output, BACKLOG, MIB);
        device.create.await_arrival();
    });
    read_all(&mut input, BACKLOG);
    assert!(input.missed() >= BACKLOG as u64 - 4);
    eventually("the pool grows", || pool_size(&output) > 4 * MIB);
}

#[test]
fn without_a_reserve_a_slow_subscriber_keeps_its_whole_depth() {
    fn check<D: Domain + Clone>(domain: &D) {
        let world = World::new();
        let mut output = world.node("camera").publisher("/t").domain(domain).build().unwrap();
        let mut input = deep(&world.node("slow"), "/t", domain);
        send_blank(&mut output, BACKLOG, MIB / 4);
        read_all(&mut input, BACKLOG);
        assert_eq!(input.missed(), 0);
    }
    check(&Host);
    check(&Sim::new(0).unwrap());
}

/// The bytes of pools, on the host and the simulated device, that this process has mapped.
fn mapped_bytes() -> usize {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let pools = maps.lines().filter(|it| it.contains("hazcat-pool") || it.contains("hazcat-sim"));
    let lengths = pools.map(|line| {
        let (start, end) = line.split_once(' ').unwrap().0.split_once('-').unwrap();
        usize::from_str_radix(end, 16).unwrap() - usize::from_str_radix(start, 16).unwrap()
    });
    lengths.sum()
}

/// What a pool of messages of 1 MiB may keep, with room for segments that do not divide evenly.
const SHRUNK: usize = 8 * MIB;

#[test]
fn an_idle_publisher_gives_back_empty_segments_and_its_subscribers_unmap_them() {
    let world = World::new();
    let reader = world.role(|line| {
        let (node, device) = (world.node("reader"), Sim::new(0).unwrap());
        let (mut on_host, mut on_device) =
            (deep(&node, "/host", &Host), deep(&node, "/sim", &device));
        line.say("linked");
        line.expect("read");
        read_all(&mut on_host, BACKLOG);
        read_all(&mut on_device, BACKLOG);
        assert!(mapped_bytes() >= BACKLOG * MIB);
        line.say("done");
        line.expect("shrunk");
        eventually("the segments are unmapped", || {
            assert!(on_host.try_recv().unwrap().is_none());
            assert!(on_device.try_recv().unwrap().is_none());
            mapped_bytes() <= 2 * SHRUNK
        });
        line.say("unmapped");
        line.expect("read");
        for seed in 0..BACKLOG {
            assert!(*next(&mut on_host) == pattern(seed, 100).repeat(10_000));
            assert!(device.read(&next(&mut on_device)) == pattern(seed, 100).repeat(10_000));
        }
    });
    let (node, device) = (world.node("camera"), Sim::new(0).unwrap());
    let mut on_host = node.publisher("/host").build().unwrap();
    let mut on_device = node.publisher("/sim").domain(&device).build().unwrap();
    let mut reader = reader.spawn();
    reader.line.expect("linked");
    send_blank(&mut on_host, BACKLOG, MIB);
    send_blank(&mut on_device, BACKLOG, MIB);
    assert!(pool_size(&on_host).min(pool_size(&on_device)) >= BACKLOG * MIB);
    reader.line.say("read");
    reader.line.expect("done");

    // A survey, unlike `status`, is no call of the publisher's.
    eventually("the pools shrink", || {
        let survey = node.survey().unwrap();
        ["/host", "/sim"].into_iter().all(|topic| {
            survey.endpoints(topic).any(|(node, it)| {
                node.answered && it.role == Role::Publisher && it.pool_size as usize <= SHRUNK
            })
        })
    });
    assert!(pool_size(&on_host).max(pool_size(&on_device)) <= SHRUNK);
    reader.line.say("shrunk");
    reader.line.expect("unmapped");

    // They grow again as before.
    for seed in 0..BACKLOG {
        send(&Host, &mut on_host, &pattern(seed, 100).repeat(10_000));
        send(&device, &mut on_device, &pattern(seed, 100).repeat(10_000));
    }
    reader.line.say("read");
    reader.finish();
}

#[test]
fn a_pool_keeps_its_reserve_and_what_is_held_and_all_if_it_is_lendable_or_has_a_custom_allocator() {
    const RESERVE: usize = 12 * MIB;
    let world = World::new();
    let (node, reader) = (world.node("camera"), world.node("reader"));
    let fixed = [
        node.publisher("/lendable").lendable(),
        node.publisher("/own").allocator(Hooked::new(|| ())),
    ];
    let fixed = fixed.map(|builder| {
        let mut output = builder.build().unwrap();
        let mut input = deep(&reader, output.topic(), &Host);
        send_blank(&mut output, BACKLOG, MIB);
        read_all(&mut input, BACKLOG);
        (pool_size(&output), output, input)
    });

    let mut output = node.publisher("/held").build().unwrap();
    let mut input = deep(&reader, "/held", &Host);
    send_blank(&mut output, BACKLOG - 1, MIB);
    send(&Host, &mut output, &pattern(1, MIB));
    let held = iter::repeat_with(|| next(&mut input)).nth(BACKLOG - 1).unwrap();

    // This pool is the last to be emptied, so the others have had their time when it has shrunk.
    let mut reserved = node.publisher::<[u8]>("/reserved").reserve(RESERVE).build().unwrap();
    let loans = Vec::from_iter((0..BACKLOG).map(|_| reserved.loan_slice(MIB).unwrap()));
    assert!(pool_size(&reserved) >= BACKLOG * MIB);
    drop(loans);
    eventually("the pool shrinks", || pool_size(&reserved) <= RESERVE);

    assert_eq!(pool_size(&reserved), RESERVE);
    assert!(input.try_recv().unwrap().is_none() && *held == pattern(1, MIB));
    for (size, output, _input) in &fixed {
        assert!(pool_size(output) >= *size, "the pool of {} shrank", output.topic());
    }
}

fn messages_grow_up_to_the_limit<P: Subject, S: Subject>(from: &P, to: &S) {
    const LIMIT: usize = 16 * MIB;
    let world = World::new();
    let output = world.node("writer").publisher("/t").domain(from.domain()).pool_limit(LIMIT);
    let input = world.node("reader").subscriber("/t").domain(to.domain()).pool_limit(LIMIT);
    let (mut output, mut input) = (output.build().unwrap(), input.build().unwrap());
    for size in [1, 2, 3, 5, 8, 12, 16] {
        let bytes = pattern(size, 1024).repeat(size * 1024);
        send(from, &mut output, &bytes);
        assert!(to.read::<[u8]>(&next(&mut input)) == bytes);
        eventually("nothing is in use", || {
            input.try_recv().unwrap().is_none()
                && input.status().holds == 0
                && output.status().pending_fences == 0
        });
    }
    assert!(input.status().pool_size as usize <= LIMIT);
}

#[test]
fn empty_segments_on_the_host_make_room_for_a_larger_message() {
    messages_grow_up_to_the_limit(&Host, &Host);
}

#[test]
fn empty_segments_on_a_device_make_room_for_a_larger_message() {
    let device = Sim::new(0).unwrap();
    messages_grow_up_to_the_limit(&device, &device);
}

#[test]
fn empty_segments_make_room_for_a_larger_upload() {
    messages_grow_up_to_the_limit(&Host, &Sim::new(0).unwrap());
}

#[test]
fn empty_segments_make_room_for_a_larger_download() {
    messages_grow_up_to_the_limit(&Sim::new(0).unwrap(), &Host);
}

#[test]
fn a_device_with_no_more_memory_than_the_pools_limit_suffices() {
    let small = || Sim::builder(0).memory(16 * MIB).build().unwrap();
    messages_grow_up_to_the_limit(&small(), &Host);
    messages_grow_up_to_the_limit(&Host, &small());
}

#[test]
fn the_segment_of_one_large_message_is_given_back() {
    let world = World::new();
    let mut output = world.node("writer").publisher("/t").build().unwrap();
    send_blank(&mut output, 1, 64);
    send_blank(&mut output, 1, 8 * MIB);
    send_blank(&mut output, 1, 64);
    eventually("it is given back", || pool_size(&output) < MIB);
}

#[test]
fn a_loan_that_cannot_succeed_evicts_nothing() {
    let world = World::new();
    let node = world.node("node");
    let mut output = node.publisher("/t").pool_limit(16 * MIB).reserve(8 * MIB).build().unwrap();
    let mut input = node.subscriber::<[u8]>("/t").build().unwrap();
    send_blank(&mut output, 6, 1024);
    let _pins_the_segment = next(&mut input);
    assert!(matches!(output.loan_slice(12 * MIB), Err(Error::PoolFull { .. })));
    read_all(&mut input, 6);
    assert_eq!(input.missed(), 0);
}

#[test]
fn a_loan_that_outlives_its_subscriber_keeps_no_later_segment() {
    let world = World::new();
    let keeper = world.role(|line| {
        let node = world.node("keeper");
        let mut input = node.subscriber::<[u8]>("/t").build().unwrap();
        let _kept = next(&mut input);
        drop(input);
        let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
        let before = descriptors();
        line.say("left");
        line.hear();
        // This link comes over the same connection, behind any segments.
        next(&mut node.subscriber::<[u8]>("/t").build().unwrap());
        eventually("none is kept", || descriptors() <= before);
    });
    let output = world.node("writer").publisher("/t").pool_limit(4 * MIB).history(1);
    let mut output = output.build().unwrap();
    send_blank(&mut output, 1, 64);
    let mut keeper = keeper.spawn();
    keeper.line.expect("left");
    (0..20).for_each(|step| send_blank(&mut output, 1, 2 * MIB + step * 4096));
    keeper.line.say("count");
    keeper.finish();
}

#[test]
fn a_custom_allocator_is_called_only_by_its_publishers_own_calls() {
    let world = World::new();
    let holder = world.role(|line| {
        let mut input = world.node("holder").subscriber::<u64>("/t").build().unwrap();
        line.say("linked");
        let _held = next(&mut input);
        line.say("holding");
        line.hear();
    });
    let callers = Arc::new(Mutex::new(Vec::new()));
    let theirs = callers.clone();
    let allocator = Hooked::new(move || theirs.lock().unwrap().push(thread::current().id()));
    let mut output = world.node("writer").publisher("/t").allocator(allocator).build().unwrap();
    let mut holder = holder.spawn();
    holder.line.expect("linked");
    (0..5).for_each(|number| send_number(&mut output, number));
    holder.line.expect("holding");
    holder.kill();
    eventually("its death is noticed", || output.subscriber_count() == 0);
    (0..5000).for_each(|number| send_number(&mut output, number));

    let mut callers = callers.lock().unwrap().clone();
    callers.dedup();
    assert_eq!(callers, [thread::current().id()]);
}
