//! r2r nodes with loans, when ROS itself runs on Hazcat.

use std::process::Stdio;

use hazcat::{Encoding, Image, ImageInfo};
use hazcat_ros2::NodeExt;
use r2r::QosProfile;
use serde_json::json;

use crate::{
    harness::{eventually, next},
    ros::{Bridge, IMAGE, Log, Peer, Process, on_rmw_hazcat, program, r2r_node},
};

#[test]
fn an_image_meets_ros_directly_and_comes_once() {
    on_rmw_hazcat(|_| {
        let node = r2r_node("camera");
        let mut output =
            node.loan_publisher::<Image>("image", QosProfile::default()).build().unwrap();
        let mut input =
            node.loan_subscriber::<Image>("image", QosProfile::default()).build().unwrap();
        let mut peer = Peer::start();
        peer.subscribe("/image", IMAGE, "");
        peer.advertise("/image", IMAGE, "");
        for width in 1..=3 {
            let frame = output.loan_with(ImageInfo::new(width, 1, Encoding::MONO8)).unwrap();
            output.publish(frame).unwrap();
            peer.publish("/image", &json!({"width": 10 * width, "encoding": "jpeg"}));
            for expected in [width, 10 * width] {
                assert_eq!(peer.next("/image")["width"], expected);
                assert_eq!(next(&mut input).info().width, expected);
            }
        }
        assert_eq!((output.subscriber_count(), input.publisher_count()), (2, 2));
    });
}

#[test]
fn a_wrong_step_is_mended_for_native_nodes_alone_with_one_notice() {
    on_rmw_hazcat(|world| {
        let mut input = world.node("native").subscriber::<Image>("/image").build().unwrap();
        let log = Log::new();
        let mut peer = Peer::start_with(|command| log.attach(command));
        peer.subscribe("/image", IMAGE, "");
        peer.advertise("/image", IMAGE, "");
        let data = [7; 12];
        let image = json!({"width": 2, "height": 2, "encoding": "bgr8", "step": 2, "data": data});
        for _ in 0..3 {
            peer.publish("/image", &image);
            assert_eq!(next(&mut input).info().step, 6);
            assert_eq!(peer.next("/image")["step"], 2);
        }
        assert_eq!(log.lines_with("/image: its step is wrong").len(), 1);
    });
}

#[test]
fn a_slice_is_still_converted_and_comes_once() {
    const ARRAY: &str = "std_msgs/msg/Int32MultiArray";
    on_rmw_hazcat(|_| {
        let (one, other) = (r2r_node("one"), r2r_node("other"));
        let mut peer = Peer::start();
        peer.subscribe("/t", ARRAY, "");
        peer.advertise("/t", ARRAY, "");
        let mut output = one.loan_publisher::<[i32]>("t", QosProfile::default()).build().unwrap();
        let mut input = other.loan_subscriber::<[i32]>("t", QosProfile::default()).build().unwrap();
        eventually("the peer is served", || output.ros_subscriber_count() == 1);
        peer.await_matches("/t", 2);
        for number in 1..=3 {
            output.send(&[number]).unwrap();
            assert_eq!((next(&mut input)[0], &peer.next("/t")["data"]), (number, &json!([number])));
            peer.publish("/t", &json!({"data": [-number]}));
            assert_eq!(
                (next(&mut input)[0], &peer.next("/t")["data"]),
                (-number, &json!([-number]))
            );
        }
        assert_eq!([output.status().refused, input.status().refused], [[], []]);
    });
}

#[test]
fn the_bridge_says_that_it_is_not_needed() {
    on_rmw_hazcat(|_| {
        let output = Bridge::command(&["--both", "/**"]).output().unwrap();
        assert!(String::from_utf8_lossy(&output.stderr).contains("meet without a bridge"));
    });
}

#[test]
fn the_command_records_and_shows_a_ros_system() {
    on_rmw_hazcat(|world| {
        let mut peer = Peer::start();
        peer.advertise("/cmd", "geometry_msgs/msg/Twist", "");
        let (file, log) = (world.directory().with_file_name("cmd.mcap"), Log::new());
        let mut record = program("hazcat");
        log.attach(record.args(["record", "/cmd", "--count", "1", "-o"]).arg(&file));
        let mut recorder = Process::spawn(record.stdout(Stdio::null()));
        peer.await_matches("/cmd", 1);
        peer.publish("/cmd", &json!({"linear": {"x": 1.5}}));
        assert!(recorder.wait().success());
        let recorded = std::fs::read(file).unwrap();
        assert!(recorded.windows(8).any(|bytes| bytes == 1.5_f64.to_le_bytes()));

        let printed = |arguments: &[&str]| {
            String::from_utf8(program("hazcat").args(arguments).output().unwrap().stdout).unwrap()
        };
        assert!(printed(&["top", "--count", "1", "--interval", "0.1"]).contains("/cmd"));
        assert!(printed(&["doctor", "/cmd"]).contains("nobody subscribes to /cmd"));
        assert!(printed(&["doctor", "/cmds"]).contains("RMW_IMPLEMENTATION=rmw_hazcat"));
    });
}
