//! An r2r node whose loans are in the accelerator server's memory.

use hazcat::{
    Image,
    paam::{LaunchConfig, Operand, Sequential, Served, Server},
};
use hazcat_ros2::NodeExt;
use r2r::QosProfile;
use serde_json::json;

use crate::{
    harness::{eventually, next, pattern},
    ros::{IMAGE, Peer, isolated, r2r_node},
};

fn invert(operands: &mut [Operand<'_>]) {
    let [Operand::Read(from), Operand::Write(to)] = operands else { panic!("{operands:?}") };
    to.iter_mut().zip(*from).for_each(|(to, from)| *to = !from);
}

#[test]
fn a_served_filter_sits_between_plain_nodes() {
    isolated(|world| {
        let server = world.role(|_| {
            let accelerator = Sequential::new(0).unwrap().operation("invert", invert);
            let server = Server::builder(&world.node("server")).accelerator("cpu", accelerator);
            server.start().unwrap().wait().unwrap();
        });
        let _server = server.spawn();
        let served = Served::connect(&world.node("client")).unwrap();
        let (node, invert) = (r2r_node("filter"), served.operation("invert").unwrap());
        let input = node.loan_subscriber::<Image>("raw", QosProfile::default());
        let output = node.loan_publisher::<Image>("inverted", QosProfile::default());
        let mut input = input.domain(&served).build().unwrap();
        let mut output = output.domain(&served).build().unwrap();

        let mut peer = Peer::start();
        peer.advertise("/raw", IMAGE, "");
        peer.subscribe("/inverted", IMAGE, "");
        peer.await_matches("/raw", 1);
        eventually("the viewer is served", || output.ros_subscriber_count() == 1);
        let data = pattern(3, 64 * 48);
        let frame =
            json!({"width": 64, "height": 48, "encoding": "mono8", "step": 64, "data": data});
        peer.publish("/raw", &frame);

        let frame = next(&mut input);
        let mut result = output.loan_with(frame.info().clone()).unwrap();
        let launch = served.launch_builder(&invert).arg(&frame).arg(&mut result);
        // SAFETY: the operation gets the two loans as slices.
        unsafe { launch.launch(LaunchConfig::for_num_elems(1)) }.unwrap();
        output.publish(result).unwrap();

        let expected = Vec::from_iter(data.iter().map(|byte| !byte));
        assert_eq!(peer.next("/inverted")["data"], json!(expected));
        assert_eq!((input.status().copies.uploads, output.status().copies.downloads), (1, 1));
    });
}
