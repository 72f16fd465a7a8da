//! Records between native nodes, r2r nodes and rclpy.

use std::{
    env,
    process::{Command, Stdio},
};

use futures::{StreamExt, executor::block_on};
use hazcat::{
    Kind, Untyped,
    ros::geometry_msgs::{PointStamped, Twist},
    schema::Schema,
};
use hazcat_ros2::{Cdr, NodeExt};
use r2r::{QosProfile, WrappedTypesupport, geometry_msgs::msg};
use rustix::process::Signal;
use serde_json::json;

use crate::{
    harness::{eventually, next},
    ros::{Bridge, Log, Peer, Process, isolated, program, r2r_node},
};

const POINT: &str = "geometry_msgs/msg/PointStamped";

fn point() -> PointStamped {
    let mut point = PointStamped::default();
    (point.header.stamp.sec, point.header.frame_id, point.point.z) = (3, "map".into(), 2.5);
    point
}

fn fields() -> serde_json::Value {
    json!({
        "header": {"stamp": {"sec": 3, "nanosec": 0}, "frame_id": "map"},
        "point": {"x": 0.0, "y": 0.0, "z": 2.5},
    })
}

#[test]
fn the_bridge_carries_records_both_ways_with_schema_stamp_and_frame_id() {
    isolated(|world| {
        let (_bridge, node) =
            (Bridge::start(&["--out", "/out", "--in", "/in"]), world.node("native"));
        let mut peer = Peer::start();
        peer.subscribe("/out", POINT, "latched");
        let mut out = node.publisher::<PointStamped>("/out").history(1).build().unwrap();
        out.send(&point()).unwrap();
        assert_eq!(peer.next("/out"), fields());

        // The bridge chooses the type, since the first subscriber has none.
        let mut any = node.subscriber::<Untyped>("/in").build().unwrap();
        peer.advertise("/in", POINT, "");
        peer.await_matches("/in", 1);
        eventually("the bridge publishes", || {
            any.try_recv().unwrap().is_none() && any.publisher_count() == 1
        });
        let mut typed = node.subscriber::<PointStamped>("/in").build().unwrap();
        peer.publish("/in", &fields());
        let message = next(&mut typed);
        assert_eq!(message.read().unwrap(), point());
        assert_eq!((message.header().stamp(), message.header().frame_id()), (3_000_000_000, "map"));
        let announced = Schema::of(next(&mut any).message_type()).unwrap().unwrap();
        assert_eq!(announced, Schema::of(&PointStamped::message_type()).unwrap().unwrap());
    });
}

#[test]
fn the_bridge_refuses_a_record_that_ros_defines_otherwise() {
    #[derive(hazcat::Record)]
    #[record(name = "geometry_msgs/msg/Vector3")]
    struct Narrow {
        x: f32,
    }
    isolated(|world| {
        let bridge = Bridge::start(&["--out", "/out"]);
        let _out = world.node("native").publisher::<Narrow>("/out").build().unwrap();
        let line = bridge.log.await_line("`float32 x`");
        assert!(line.contains("/out") && line.contains("`float64 x`"), "{line}");
    });
}

#[test]
fn serialised_messages_and_records_of_one_type_meet() {
    isolated(|world| {
        let node = world.node("native");
        let mut records = node.subscriber::<PointStamped>("/point").build().unwrap();
        let mut serialised = node.subscriber::<Cdr<msg::PointStamped>>("/point").build().unwrap();
        node.publisher::<PointStamped>("/point").build().unwrap().send(&point()).unwrap();
        let message =
            msg::PointStamped::from_serialized_bytes(next(&mut serialised).data()).unwrap();
        assert_eq!((message.point.z, &*message.header.frame_id), (2.5, "map"));

        let mut out = node.publisher::<Cdr<msg::PointStamped>>("/point").build().unwrap();
        let bytes = message.to_serialized_bytes().unwrap();
        let mut loan = out.loan_sized(<_>::default(), bytes.len()).unwrap();
        loan.data_mut().copy_from_slice(&bytes);
        out.publish(loan).unwrap();
        for _ in 0..2 {
            assert_eq!(next(&mut records).read().unwrap(), point());
        }
    });
}

#[test]
fn an_r2r_node_has_records_that_ros_sees() {
    isolated(|_| {
        let (node, mut peer) = (r2r_node("both"), Peer::start());
        let latched = QosProfile::default().transient_local();
        let mut out = node.record_publisher::<PointStamped>("/out", latched).build().unwrap();
        peer.subscribe("/out", POINT, "latched");
        out.send(&point()).unwrap();
        assert_eq!(peer.next("/out"), fields());

        let latched = QosProfile::default().transient_local();
        let mut input = node.record_subscriber::<Twist>("/in", latched).build().unwrap();
        peer.advertise("/in", "geometry_msgs/msg/Twist", "latched");
        peer.publish("/in", &json!({"linear": {"x": 0.5}}));
        assert_eq!(block_on(input.next()).unwrap().unwrap().read().unwrap().linear.x, 0.5);
    });
}

#[test]
fn rclpy_reads_the_robot_example_and_rosbags_its_recording() {
    const STEPS: usize = 30;
    isolated(|world| {
        let (node, bridge) = (world.node("test"), Bridge::start(&["--out", "/*"]));
        let (file, log) = (world.directory().with_file_name("robot.mcap"), Log::new());
        let mut record = program("hazcat");
        log.attach(
            record.args(["record", "/odom", "/tf_static", "/tracks", "/cmd_vel", "-o"]).arg(&file),
        );
        let mut recorder = Process::spawn(record.stdout(Stdio::null()));
        eventually("the recorder listens", || {
            let survey = node.survey().unwrap();
            ["/odom", "/tf_static", "/tracks", "/cmd_vel"]
                .iter()
                .all(|it| survey.endpoints(it).count() == 1)
        });
        let mut peer = Peer::start();
        peer.subscribe("/odom", "nav_msgs/msg/Odometry", "");
        peer.subscribe("/cmd_vel", "geometry_msgs/msg/Twist", "");

        // It drives until it is stopped, since ROS may take any time to find it.
        let role = |role: &str| {
            Process::spawn(program("examples/robot").args([role, "--steps", "100000"]))
        };
        let [base, others @ ..] = ["base", "mounts", "tracker", "planner"].map(role);
        for _ in 0..STEPS {
            let odometry = peer.next("/odom");
            assert_eq!(
                (&odometry["header"]["frame_id"], &odometry["child_frame_id"]),
                (&json!("odom"), &json!("base_link"))
            );
            assert_eq!(odometry["pose"]["pose"]["orientation"]["w"], 1.0);
            assert!((0.0..=2.0).contains(&peer.next("/cmd_vel")["linear"]["x"].as_f64().unwrap()));
        }
        // ROS lacks the robot's own type, which the bridge says and gets over.
        bridge.log.await_line("acme_msgs/msg/Tracks");
        drop(base);
        for mut node in others {
            assert!(node.wait().success());
        }
        recorder.signal(Signal::INT);
        assert!(recorder.wait().success());

        let python = env::var_os("HAZCAT_PYTHON").unwrap_or("python3".into());
        let mut reader = Command::new(&python);
        let status = reader
            .args(["-c", include_str!("read_robot.py")])
            .arg(file)
            .arg(STEPS.to_string())
            .status();
        assert!(
            status.unwrap().success(),
            "{python:?} failed: is HAZCAT_PYTHON a Python with rosbags?"
        );
    });
}
