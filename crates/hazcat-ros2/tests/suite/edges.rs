//! The bridge among peers that come and go, and with the rest of ROS's ways.

use std::{
    collections::BTreeSet,
    env, fs,
    path::PathBuf,
    process::{Command, Stdio},
    time::Duration,
};

use hazcat::{DataType, Image, Subscriber, Tensor, TensorInfo, ros::std_srvs};
use hazcat_ros2::NodeExt;
use r2r::QosProfile;
use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use serde_json::{Value, json};

use crate::{
    harness::{TIMEOUT, World, eventually, next},
    ros::{Bridge, IMAGE, INT32, Log, Peer, Process, isolated, program, r2r_node, send},
};

const ROUNDS: i32 = 100;

fn file(world: &World, name: &str) -> PathBuf {
    world.directory().with_file_name(name)
}

/// The output of the `hazcat` command, which must succeed.
#[track_caller]
fn hazcat(world: &World, words: &str) -> String {
    let mut command = program("hazcat");
    let output = command.args(words.split(' ')).current_dir(file(world, "")).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{out}{err}");
    out
}

fn deep(world: &World, topic: &str) -> Subscriber<i32> {
    world.node("native").subscriber(topic).depth(1000).build().unwrap()
}

#[test]
fn a_player_that_runs_again_and_again_is_heard_each_time() {
    isolated(|world| {
        let mut out = world.node("native").publisher::<i32>("/n").build().unwrap();
        let mut record = program("hazcat");
        record.args(["record", "/n", "--count", "3", "-o"]).arg(file(world, "t.mcap"));
        let mut recorder = Process::spawn(record.stdout(Stdio::null()));
        eventually("the recorder listens", || out.subscriber_count() == 1);
        (0..3).for_each(|number| send(&mut out, number));
        assert!(recorder.wait().success());
        drop(out);

        let (_bridge, mut peer) = (Bridge::start(&["--out", "/n"]), Peer::start());
        peer.subscribe("/n", INT32, "deep");
        (0..ROUNDS).for_each(|_| _ = hazcat(world, "play t.mcap -w"));
        (0..3 * ROUNDS).for_each(|at| assert_eq!(peer.next_number("/n"), at % 3, "message {at}"));
    });
}

#[test]
fn a_new_ros_publishers_first_messages_all_come() {
    isolated(|world| {
        let (_bridge, mut peer) = (Bridge::start(&["--in", "/n"]), Peer::start());
        let mut input = deep(world, "/n");
        eventually("the bridge subscribes", || peer.ask(json!(["subscriptions_of", "/n"])) == 1);
        for round in 0..ROUNDS {
            // Every other one takes the place of the last at once.
            if round % 2 == 1 {
                peer.ask(json!(["withdraw", "/n"]));
                eventually("it has gone", || {
                    input.try_recv().unwrap().is_none() && input.publisher_count() == 0
                });
            }
            peer.ask(json!(["burst", "/n", 5 * round, 5]));
            assert_eq!([(); 5].map(|()| *next(&mut input) - 5 * round), [0, 1, 2, 3, 4]);
        }
    });
}

#[test]
fn a_discovery_server_hides_no_topic() {
    isolated(|world| {
        // SAFETY: the process runs this one test, and has started no other thread that could read.
        unsafe {
            env::set_var("ROS_DISCOVERY_SERVER", "127.0.0.1:11811");
            env::set_var("ROS_AUTOMATIC_DISCOVERY_RANGE", "SYSTEM_DEFAULT");
        }
        let mut server = Command::new("fast-discovery-server");
        server.args(["-i", "0", "-l", "127.0.0.1", "-p", "11811"]).stdout(Stdio::null());
        let _server = Process::spawn(&mut server);
        let (_bridge, mut peer) = (Bridge::start(&["--in", "/**"]), Peer::start());
        peer.advertise("/n", INT32, "latched");
        peer.publish_number("/n", 7);
        let mut input = world.node("native").subscriber::<hazcat::Untyped>("/n").build().unwrap();
        assert_eq!(next(&mut input).data(), 7i32.to_ne_bytes());
    });
}

#[test]
fn each_of_many_latched_ros_publishers_is_heard() {
    isolated(|world| {
        let (_bridge, mut peer) = (Bridge::start(&["--in", "/n"]), Peer::start());
        peer.ask(json!(["latch_each", "/n", 25]));
        for _ in 0..ROUNDS {
            let mut input = world.node("native").subscriber::<i32>("/n").build().unwrap();
            // Some may come twice: from the last round's route as it ends, and from the next.
            let mut missing = BTreeSet::from_iter(0..25);
            while !missing.is_empty() {
                missing.remove(&*next(&mut input));
            }
        }
    });
}

#[test]
fn a_busy_latched_publisher_does_not_push_out_a_quiet_one() {
    isolated(|world| {
        let (_bridge, node) = (Bridge::start(&["--out", "/n"]), world.node("native"));
        let [mut quiet, mut busy] =
            [(); 2].map(|()| node.publisher::<i32>("/n").history(1).build().unwrap());
        let [mut early, mut late] = [(); 2].map(|()| Peer::start());
        early.subscribe("/n", INT32, "latched deep");
        send(&mut quiet, -1);
        assert_eq!(early.next_number("/n"), -1);
        for number in 0..50 {
            send(&mut busy, number);
            assert_eq!(early.next_number("/n"), number);
        }
        late.subscribe("/n", INT32, "latched deep");
        let mut missing = vec![-1, 49];
        while !missing.is_empty() {
            let number = late.next_number("/n");
            missing.retain(|it| *it != number);
        }
    });
}

#[test]
fn an_image_with_a_wrong_step_is_carried_with_one_notice() {
    isolated(|world| {
        let (bridge, mut peer) = (Bridge::start(&["--in", "/image"]), Peer::start());
        let mut input = world.node("native").subscriber::<Image>("/image").build().unwrap();
        peer.advertise("/image", IMAGE, "");
        peer.await_matches("/image", 1);
        let image =
            json!({"width": 2, "height": 2, "encoding": "bgr8", "step": 2, "data": vec![7; 12]});
        for _ in 0..3 {
            peer.publish("/image", &image);
            assert_eq!(next(&mut input).info().step, 6);
        }
        assert_eq!(bridge.log.lines_with("/image: ").len(), 1);
    });
}

#[test]
fn a_lost_header_is_told() {
    isolated(|world| {
        let (bridge, mut peer) = (Bridge::start(&["--out", "/t"]), Peer::start());
        let mut out = world.node("native").publisher::<Tensor>("/t").history(1).build().unwrap();
        let mut loan = out.loan_with(TensorInfo::new(DataType::F32, &[1]).unwrap()).unwrap();
        loan.header_mut().set_stamp(7);
        out.publish(loan).unwrap();
        peer.subscribe("/t", "std_msgs/msg/Float32MultiArray", "latched");
        assert_eq!(peer.next("/t")["data"], json!([0.0]));
        assert!(bridge.log.await_line("`hazcat link`").contains("/t: "));
    });
}

#[test]
// The saved bindings are Humble's, which lacks that durability.
#[cfg(not(feature = "doc-only"))]
fn lifespan_best_available_and_great_depths_mean_what_they_do_in_ros() {
    isolated(|_| {
        let (node, latched) = (r2r_node("both"), QosProfile::default().transient_local());
        let lifespan = Duration::from_millis(100);
        let mut brief =
            node.loan_publisher::<i32>("/n", latched.clone().lifespan(lifespan)).build().unwrap();
        let mut lasting =
            node.loan_publisher::<i32>("/n", latched.keep_last(5000)).build().unwrap();
        send(&mut brief, 1);
        send(&mut lasting, 2);
        let end = hazcat::monotonic_now() + lifespan;
        eventually("the first has expired", || hazcat::monotonic_now() > end);
        let qos = QosProfile::default().keep_last(5000);
        let qos = qos.durability(r2r::qos::DurabilityPolicy::BestAvailable);
        let mut input = node.loan_subscriber::<i32>("/n", qos.clone()).build().unwrap();
        assert_eq!(*next(&mut input), 2);
        eventually("it is missed", || input.try_recv().unwrap().is_none() && input.missed() == 1);

        let mut peer = Peer::start();
        peer.advertise("/theirs", INT32, "latched");
        peer.publish_number("/theirs", 3);
        assert_eq!(*next(&mut node.loan_subscriber::<i32>("/theirs", qos).build().unwrap()), 3);
    });
}

#[test]
fn lifespan_crosses_both_ways() {
    isolated(|world| {
        let (_bridge, mut peer) = (Bridge::start(&["--out", "/out"]), Peer::start());
        let expire = || {
            let end = hazcat::monotonic_now() + Duration::from_millis(200);
            eventually("it has expired", || hazcat::monotonic_now() > end);
        };
        let node = r2r_node("slow");
        let mut input = node.loan_subscriber::<i32>("/in", QosProfile::default()).build().unwrap();
        peer.advertise("/in", INT32, "brief");
        peer.await_matches("/in", 1);
        eventually("one is missed", || {
            peer.publish_number("/in", 1);
            expire();
            input.try_recv().unwrap().is_none() && input.missed() > 0
        });

        let out = world.node("native").publisher::<i32>("/out").history(1);
        let mut out = out.lifespan(Duration::from_millis(100)).build().unwrap();
        let mut until_heard = |peer: &mut Peer, number| {
            eventually("it is heard", || {
                send(&mut out, number);
                peer.ask(json!(["waiting", "/out"])) != 0
            });
            assert_eq!(peer.next_number("/out"), number);
            expire();
        };
        peer.subscribe("/out", INT32, "latched deep");
        until_heard(&mut peer, 1);
        let mut late = Peer::start();
        late.subscribe("/out", INT32, "latched deep");
        until_heard(&mut late, 2);
    });
}

#[test]
fn ros_topics_show_and_are_recorded_with_their_definitions() {
    isolated(|world| {
        let (_bridge, mut peer) = (Bridge::start(&["--in", "/**"]), Peer::start());
        peer.advertise("/twist", "geometry_msgs/msg/Twist", "latched");
        peer.publish("/twist", &json!({"linear": {"x": 0.5}}));
        eventually("it is listed", || hazcat(world, "list").contains("geometry_msgs/msg/Twist"));
        assert!(hazcat(world, "doctor /twist").contains("the bridge carries it once"));
        hazcat(world, "record -o t.mcap --count 1");
        let summary: Value = serde_json::from_str(&hazcat(world, "summary t.mcap --json")).unwrap();
        let topic = json!({"topic": "/twist", "type": "geometry_msgs/msg/Twist", "messages": 1, "latched": true});
        assert!(summary["topics"].as_array().unwrap().contains(&topic), "{summary}");
        let recording = fs::read(file(world, "t.mcap")).unwrap();
        assert!(String::from_utf8_lossy(&recording).contains("MSG: geometry_msgs/Vector3"));
    });
}

#[test]
fn a_namespace_moves_relative_names() {
    isolated(|world| {
        let moved = ["--ros-args", "-r", "__ns:=/robot1"];
        let _bridge = Bridge::start(&[&["--out", "a", "/b", "--in", "c"], &moved[..]].concat());
        let (node, mut peer) = (world.node("native"), Peer::start());
        for (ours, theirs) in [("/a", "/robot1/a"), ("/b", "/b")] {
            let mut out = node.publisher::<i32>(ours).history(1).build().unwrap();
            send(&mut out, 7);
            peer.subscribe(theirs, INT32, "latched");
            assert_eq!(peer.next_number(theirs), 7);
        }
        peer.advertise("/robot1/c", INT32, "latched");
        peer.publish_number("/robot1/c", 8);
        assert_eq!(*next(&mut deep(world, "/c")), 8);
    });
}

#[test]
fn what_a_stopped_bridge_loses_is_counted() {
    isolated(|world| {
        let (mut bridge, mut peer) = (Bridge::start(&["--out", "/n"]), Peer::start());
        let mut out = world.node("native").publisher::<i32>("/n").build().unwrap();
        peer.subscribe("/n", INT32, "deep");
        eventually("the bridge listens", || out.subscriber_count() == 1);
        send(&mut out, 0);
        assert_eq!(peer.next_number("/n"), 0);
        bridge.process.signal(Signal::STOP);
        waitpid(Some(Pid::from_child(&bridge.process.0)), WaitOptions::UNTRACED).unwrap();
        (1..=1000).for_each(|number| send(&mut out, number));
        bridge.process.signal(Signal::CONT);
        let got = 1 + std::iter::repeat_with(|| peer.next_number("/n"))
            .take_while(|it| *it < 1000)
            .count();
        bridge.process.signal(Signal::INT);
        assert!(bridge.process.wait().success());
        let line = bridge.log.await_line("lost in all");
        assert!(line.ends_with(&format!("/n: lost in all: {}", 1000 - got)), "{got}: {line}");
    });
}

#[test]
fn services_cross_both_ways_as_their_servers_come_and_go() {
    use std_srvs::{SetBoolRequest, SetBoolResponse};
    isolated(|world| {
        let _bridge = Bridge::start(&["--service-in", "/*", "--service-out", "/*"]);
        let node = world.node("native");
        let client = node.client::<SetBoolRequest, SetBoolResponse>("/theirs").build().unwrap();
        for data in [true, false] {
            let mut peer = Peer::start();
            peer.ask(json!(["serve_negation", "/theirs"]));
            let mut response = None;
            eventually("rclpy answers", || {
                response = client.call_value(&SetBoolRequest { data }, Duration::from_secs(1)).ok();
                response.is_some()
            });
            assert_eq!(response.unwrap().read().unwrap().success, !data);
            // The bridge also hears the responses to another client.
            for _ in 0..50 {
                let calls = [(); 5]
                    .map(|()| peer.ask(json!(["call", "/theirs", "std_srvs/srv/SetBool", {}])));
                client.call_value(&SetBoolRequest { data }, TIMEOUT).unwrap();
                eventually("all are answered", || {
                    !peer.ask(json!(["response", calls[4]])).is_null()
                });
            }

            let mut server =
                node.server::<SetBoolRequest, SetBoolResponse>("/ours").build().unwrap();
            let call = peer.ask(json!(["call", "/ours", "std_srvs/srv/SetBool", {"data": data}]));
            let (request, reply) = server.recv_timeout(TIMEOUT).unwrap().unwrap();
            let success = request.read().unwrap().data;
            reply.send_value(&SetBoolResponse { success, message: "native".into() }).unwrap();
            eventually("rclpy is answered", || {
                peer.ask(json!(["response", call])) == json!({"success": data, "message": "native"})
            });
            peer.leave();
        }
    });
}

#[test]
fn the_robot_replayed_five_times_as_fast_gives_the_same_tracks() {
    isolated(|world| {
        let node = world.node("test");
        let tracks = || node.subscriber::<hazcat::Untyped>("/tracks").depth(1000).build().unwrap();
        let all = |mut input: Subscriber<hazcat::Untyped>| {
            [(); 150].map(|()| next(&mut input).data().to_vec())
        };
        let (live, mut record, log) = (tracks(), program("hazcat"), Log::new());
        log.attach(record.args(["record", "/odom", "/tf_static", "-d"]).arg(file(world, "run")));
        let mut recorder = Process::spawn(record.stdout(Stdio::null()));
        log.await_line("recording to");
        assert!(program("examples/robot").output().unwrap().status.success());
        recorder.signal(Signal::INT);
        assert!(recorder.wait().success());
        let (live, replayed) = (all(live), tracks());

        let mut tracker = program("examples/robot");
        let _tracker = Process::spawn(tracker.args(["tracker", "--speed", "5"]));
        let mut play = program("hazcat");
        play.args(["play", "--rate", "5", "--clock", "--loop", "-w"]).arg(file(world, "run"));
        let player = Process::spawn(&mut play);
        assert!(all(replayed) == live);

        // Nothing more is due for as long as the test may take.
        drop(player);
        let mut odometry = node.subscriber::<hazcat::Untyped>("/odom").build().unwrap();
        let mut play = program("hazcat");
        play.args(["play", "--start", "1", "--rate", "0.00001"]).arg(file(world, "run"));
        let _player = Process::spawn(&mut play);
        next(&mut odometry);
        let mounts = node.subscriber::<hazcat::ros::tf2_msgs::TFMessage>("/tf_static").build();
        assert_eq!(
            next(&mut mounts.unwrap()).read().unwrap().transforms[0].child_frame_id,
            "camera"
        );
        let (_bridge, mut peer) = (Bridge::start(&["--out", "/odom"]), Peer::start());
        peer.subscribe("/odom", "nav_msgs/msg/Odometry", "latched");
        assert_eq!(peer.next("/odom")["child_frame_id"], "base_link");
    });
}
