//! Unmodified rclpy nodes, across processes. Each test is a function in `tests/python`.

use std::{env, fs};

use crate::{
    harness::World,
    launch::{command, python, run, source},
};

fn play(function: &str, executor: &str, needs_hazcat: bool) {
    let world = World::new();
    let is_hazcat = needs_hazcat || env::var_os("HAZCAT_TEST_FAST_DDS").is_none();
    run(python(function, world.directory(), is_hazcat).env("EXECUTOR", executor));
    // rclpy may exit without destroying everything. As after a kill, the next node clears that up.
    drop(world.node("next"));
    let left = Vec::from_iter(fs::read_dir(world.directory()).into_iter().flatten());
    assert!(left.is_empty(), "{left:?} are left");
}

macro_rules! scenarios {
    ($group:ident, $executor:literal, $needs_hazcat:literal: $($module:ident::$name:ident),* $(,)?) => {
        mod $group {$(
            #[test]
            fn $name() {
                super::play(concat!(stringify!($module), ".", stringify!($name)), $executor, $needs_hazcat);
            }
        )*}
    };
}

scenarios!(waiting, "SingleThreadedExecutor", false:
    topics::every_type,
    topics::images_and_clouds_that_make_no_sense,
    topics::serialised_messages,
    topics::latched_by_many,
    topics::one_depth_for_all_publishers,
    topics::message_info,
    topics::unreadable_message_is_dropped,
    services::every_service,
    services::two_servers_and_a_restart,
    services::action,
    services::parameters,
    services::lifecycle,
    qos::matched,
    qos::incompatible_qos,
    qos::deadlines,
    qos::liveliness,
    qos::lifespan,
    qos::keep_all,
    qos::best_available,
    graph::whole_graph,
    graph::domains,
);

scenarios!(threads, "MultiThreadedExecutor", false: topics::every_type, services::every_service, services::action);

scenarios!(events, "EventsExecutor", false:
    topics::every_type,
    topics::latched_by_many,
    services::every_service,
    services::action,
    qos::matched,
    qos::deadlines,
);

// Fast DDS counts only what the network loses, loses calls in a burst, and notices deaths late. It
// also delivers expired messages from a deep queue, and has no event for another process's type.
scenarios!(own, "SingleThreadedExecutor", true:
    topics::bytes_of_fast_dds,
    qos::messages_lost,
    qos::incompatible_type,
    qos::all_that_waits_expires,
    qos::deep_queue_is_overtaken,
    qos::history_is_not_late,
    qos::keep_all_with_no_reader,
    services::burst_of_calls,
    graph::kill_storm,
    graph::idle_process,
);

#[test]
fn sixty_nodes_fit_in_a_process_with_the_usual_soft_limit_on_descriptors() {
    let world = World::new();
    let mut limited = command("prlimit", world.directory(), true);
    limited.args(["--nofile=1024:", "python3"]).arg(source("tests/python/run.py"));
    run(limited.arg("graph.many_nodes_in_one_process"));
}
