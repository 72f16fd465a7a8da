//! Real and simulated time, and timers on them.

use std::{
    fs,
    time::{Duration, Instant, SystemTime},
};

use hazcat::{
    ErrorKind, ManualClock, Node,
    ros::{builtin_interfaces::Time, rosgraph_msgs::Clock},
};

use crate::harness::{TIMEOUT, World, eventually};

const SECOND: i64 = 1_000_000_000;

#[test]
fn a_real_clock_is_the_systems_and_its_timer_is_never_early() {
    let world = World::new();
    let (node, system) =
        (world.node("node"), || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos() as i64);
    let (before, now) = (system(), node.clock().now());
    assert!((before..=system()).contains(&now));

    let (start, period) = (Instant::now(), Duration::from_millis(2));
    let (timer, mut ticks) = (node.clock().timer(period).unwrap(), 0);
    while ticks < 10 {
        ticks += timer.tick().unwrap() as u32;
        assert!(start.elapsed() >= ticks * period);
    }
    for period in [Duration::ZERO, Duration::MAX] {
        assert_eq!(node.clock().timer(period).unwrap_err().kind(), ErrorKind::Limit);
    }
}

#[test]
fn a_timer_obeys_pauses_and_jumps_and_does_not_drift() {
    let time = ManualClock::new(100 * SECOND);
    let timer = time.clock().timer(Duration::from_secs(10)).unwrap();
    let ticks_at = |seconds: i64| {
        time.set(seconds * SECOND);
        assert_eq!(time.clock().now(), seconds * SECOND);
        timer.try_tick().unwrap()
    };
    assert_eq!([109, 109, 113, 119, 120].map(ticks_at), [0, 0, 1, 0, 1]);
    assert_eq!([155, 160].map(ticks_at), [3, 1]);
    assert_eq!([-3, 6, 7].map(ticks_at), [0, 0, 1]);
    time.set(i64::MIN);
    time.set(i64::MAX);
    assert_eq!(timer.try_tick().unwrap(), u64::MAX / (10 * SECOND) as u64);
}

#[test]
fn a_node_follows_the_clock_topic_through_a_restart_of_the_simulator() {
    let world = World::new();
    let simulator = world.role(|parent| {
        let mut out = world.node("simulator").publisher::<Clock>("/clock").build().unwrap();
        loop {
            let sec = parent.hear().parse().unwrap();
            out.send(&Clock { clock: Time { sec, nanosec: 5 } }).unwrap();
        }
    });
    let builder = Node::builder("node").directory(world.directory()).namespace("/robot");
    let node = builder.use_sim_time(true).build().unwrap();
    let timer = node.clock().timer(Duration::from_secs(2)).unwrap();
    assert_eq!(node.clock().now(), 0);
    for first in [1_700_000_000, 3] {
        let mut simulator = simulator.spawn();
        for sec in [first, first + 1, first + 4] {
            simulator.line.say(sec);
            eventually("the node hears", || node.clock().now() == sec * SECOND + 5);
        }
        assert_eq!(timer.tick().unwrap(), 2);
    }
    drop((node, timer));
    let listed = fs::read_dir(world.directory()).unwrap().count();
    assert_eq!(listed, 0, "the node and its subscriber have left");
}

#[test]
fn the_environment_chooses_simulated_time_and_a_shutdown_ends_its_thread() {
    let world = World::new();
    let role = world.role(|parent| match Node::new("node") {
        Ok(node) => {
            parent.say(node.clock().now() == 0);
            let timer = node.clock().timer(TIMEOUT).unwrap();
            let follows = node.clock().now() == 0;
            let waiter = follows.then(|| std::thread::spawn(move || timer.tick()));
            hazcat::threads::shutdown(TIMEOUT).unwrap();
            let error = waiter.map(|waiter| waiter.join().unwrap().unwrap_err().kind());
            assert_eq!(error, follows.then_some(ErrorKind::ShutDown));
        }
        Err(error) => parent.say(error),
    });
    let refusal = "HAZCAT_USE_SIM_TIME is \"soon\"; set it to true or false";
    for (value, answer) in [(" True", "true"), ("0", "false"), ("soon", refusal)] {
        let mut child = role.spawn_with(|command| _ = command.env("HAZCAT_USE_SIM_TIME", value));
        child.line.expect(answer);
        child.finish();
    }
}
