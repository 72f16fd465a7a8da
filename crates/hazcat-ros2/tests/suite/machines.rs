//! Two network namespaces, each with its own Hazcat directory, as two machines.

use std::{
    env,
    fs::{self, File},
    os::{fd::AsFd, unix::process::CommandExt},
    path::PathBuf,
    process::{Command, Stdio},
};

use hazcat::{Encoding, Image, ImageInfo};
use hazcat_ros2::NodeExt;
use r2r::QosProfile;
use rustix::thread::move_into_link_name_space;

use crate::{
    harness::{World, eventually, next, pattern},
    ros::{Bridge, INT32, Peer, Process, SET_UP, isolated, r2r_node, send},
};

/// Another machine, at the far end of a cable.
struct Far {
    holder: Process,
    directory: PathBuf,
}

impl Far {
    fn new(world: &World) -> Self {
        // SAFETY: the process runs this one test, and has started no other thread that could read.
        unsafe { env::set_var("ROS_AUTOMATIC_DISCOVERY_RANGE", "SUBNET") };
        let mut holder = Command::new("unshare");
        holder.args(["--net", "--mount", "sh", "-c", SET_UP, "-", "cat"]).stdin(Stdio::piped());
        let far = Self {
            holder: Process::spawn(&mut holder),
            directory: world.directory().with_file_name("far"),
        };
        let id = far.holder.0.id();
        eventually("it is set up", || fs::read(format!("/proc/{id}/comm")).unwrap() == b"cat\n");
        let shell = |script: &str| {
            let mut command = Command::new("sh");
            command.args(["-ec", script]);
            command
        };
        let mut here = shell(&format!(
            "ip link add near type veth peer name far netns {id}
             ip address add 10.77.0.1/24 dev near; ip link set near up"
        ));
        let mut there = shell("ip address add 10.77.0.2/24 dev far; ip link set far up");
        far.host(&mut there);
        assert!(here.status().unwrap().success() && there.status().unwrap().success());
        // DDS uses only the interfaces that are running when it starts.
        let is_up =
            |command: &mut Command| command.stdout(Stdio::null()).status().unwrap().success();
        let [mut here, mut there] = [(); 2].map(|()| shell("ip link | grep 'state UP'"));
        far.host(&mut there);
        eventually("the cable is in", || is_up(&mut here) && is_up(&mut there));
        far
    }

    /// Makes a command run there.
    fn host(&self, command: &mut Command) {
        let open = |kind| File::open(format!("/proc/{}/ns/{kind}", self.holder.0.id())).unwrap();
        let spaces = ["net", "mnt"].map(open);
        let enter = move || {
            spaces.iter().try_for_each(|space| move_into_link_name_space(space.as_fd(), None))
        };
        // SAFETY: the closure makes two system calls, and touches no memory but its own.
        unsafe { command.pre_exec(move || Ok(enter()?)) }.env("HAZCAT_DIR", &self.directory);
    }
}

#[test]
fn a_bridge_on_each_machine_joins_them_without_an_echo() {
    isolated(|world| {
        let mirror = world.role(|line| {
            let node = world.node("mirror");
            let mut frames = node.subscriber::<Image>("/image").build().unwrap();
            let mut input = node.subscriber::<i32>("/n").build().unwrap();
            let mut out = node.publisher::<i32>("/n").build().unwrap();
            eventually("its bridge listens", || out.subscriber_count() == 2);
            line.say("ready");
            for number in [1, 3, 5] {
                assert_eq!(*next(&mut input), number);
                assert!(next(&mut frames).data() == pattern(number as usize, 640 * 480));
                send(&mut out, number + 1);
                assert_eq!(*next(&mut input), number + 1);
            }
            line.expect("end");
        });
        let far = Far::new(world);
        let mut far_bridge = Bridge::command(&["--both", "/**"]);
        far.host(&mut far_bridge);
        let _bridges = (Bridge::spawn(&mut far_bridge), Bridge::start(&["--both", "/**"]));
        let mut mirror = mirror.spawn_with(|command| far.host(command));

        let node = world.node("camera");
        let mut frames = node.publisher::<Image>("/image").build().unwrap();
        let mut input = node.subscriber::<i32>("/n").build().unwrap();
        let mut out = node.publisher::<i32>("/n").build().unwrap();
        mirror.line.expect("ready");
        eventually("the bridge listens", || {
            (frames.subscriber_count(), out.subscriber_count()) == (1, 2)
        });
        for number in [1, 3, 5] {
            let mut frame = frames.loan_with(ImageInfo::new(640, 480, Encoding::MONO8)).unwrap();
            frame.data_mut().copy_from_slice(&pattern(number as usize, 640 * 480));
            frames.publish(frame).unwrap();
            send(&mut out, number);
            assert_eq!([(); 2].map(|()| *next(&mut input)), [number, number + 1]);
        }
        mirror.line.say("end");
        mirror.finish();
    });
}

#[test]
fn r2r_nodes_on_two_machines_meet_through_ros() {
    isolated(|world| {
        let listener = world.role(|line| {
            let input = r2r_node("far").loan_subscriber::<i32>("n", QosProfile::default()).build();
            line.say(*next(&mut input.unwrap()));
        });
        let far = Far::new(world);
        let mut listener = listener.spawn_with(|command| far.host(command));
        let mut peer = Peer::start_with(|command| far.host(command));
        peer.subscribe("/n", INT32, "");
        let out = r2r_node("near").loan_publisher::<i32>("n", QosProfile::default()).build();
        let mut out = out.unwrap();
        eventually("both are served", || out.ros_subscriber_count() == 2);
        send(&mut out, 7);
        listener.line.expect("7");
        assert_eq!(peer.next_number("/n"), 7);
        listener.finish();
    });
}
