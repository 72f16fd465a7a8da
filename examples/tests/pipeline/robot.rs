//! The `robot` example. `hazcat-ros2` tests it with the bridge and a recording.

use std::time::Duration;

use hazcat::{Node, Subscriber, ros::geometry_msgs::Twist};
use rustix::process::{Signal, kill_process_group};

use crate::harness::{Run, Sandbox};

fn commands(sandbox: &Sandbox, topic: &str) -> Subscriber<Twist> {
    let node = Node::builder("test").directory(sandbox.path("hazcat")).build().unwrap();
    node.subscriber(topic).depth(1000).build().unwrap()
}

#[test]
fn two_robots_at_once_drive_alike_in_real_time_and_ten_times_as_fast() {
    let sandbox = Sandbox::new();
    let inputs = ["/real/cmd_vel", "/fast/cmd_vel"].map(|topic| commands(&sandbox, topic));
    let real = Run::start(sandbox.example("robot", "").env("HAZCAT_NAMESPACE", "real"));
    let fast = Run::start(&mut sandbox.example("robot", "--namespace /fast --speed 10"));
    for outcome in [fast.finish(), real.finish()] {
        assert!(outcome.status.success(), "{outcome:#?}");
        assert_eq!(outcome.stdout, "base: after 150 steps, the camera is 1.00 m from the person\n");
    }
    let [real, fast] = inputs.map(|mut input| {
        let all = std::iter::from_fn(|| input.recv_or_end().unwrap());
        Vec::from_iter(all.map(|command| command.read().unwrap()))
    });
    assert_eq!((real.len(), real[0].linear.x), (150, 2.0));
    assert_eq!(real, fast);
}

#[test]
fn ctrl_c_ends_every_node_in_order() {
    let sandbox = Sandbox::new();
    let mut input = commands(&sandbox, "/cmd_vel");
    let run = Run::start(&mut sandbox.example("robot", "--steps 1000000 --speed 2"));
    // Each node has had a part in this.
    input.recv_timeout(Duration::from_secs(120)).unwrap().unwrap();
    kill_process_group(run.pid(), Signal::INT).unwrap();
    let outcome = run.finish();
    assert!(outcome.status.success() && outcome.stdout.starts_with("base: after"), "{outcome:#?}");
}
