//! Native nodes and ROS nodes meet directly. The ROS side of each test is in `tests/python/native.py`.

use std::time::Duration;

use hazcat::{
    DataType, Encoding, Image, ImageInfo, Plane, PointCloud2, PointCloud2Info, PointField,
    ros::{
        geometry_msgs::PoseStamped,
        std_srvs::{SetBoolRequest, SetBoolResponse},
    },
    sim::Sim,
};

use crate::{
    harness::{TIMEOUT, World, eventually, next, pattern},
    launch::{Running, python},
};

fn start(world: &World, function: &str) -> Running {
    Running::start(&mut python(&format!("native.{function}"), world.directory(), true))
}

#[test]
fn a_ros_image_is_uploaded_once_and_comes_back_with_one_download() {
    let world = World::new();
    let (node, device) = (world.node("filter"), Sim::new(0).unwrap());
    let mut inputs =
        [(); 2].map(|()| node.subscriber::<Image>("/raw").domain(&device).build().unwrap());
    let mut output = node.publisher::<Image>("/inverted").domain(&device).build().unwrap();
    let ros = start(&world, "camera_and_viewer");
    let [frame, _] = inputs.each_mut().map(next);
    assert_eq!(*frame.info(), ImageInfo::new(64, 48, Encoding::RGB8));
    assert_eq!((frame.header().stamp(), frame.header().frame_id()), (12_000_000_034, "lens"));
    let mut inverted = output.loan_with(frame.info().clone()).unwrap();
    *inverted.header_mut() = frame.header().clone();
    let invert =
        |from: &[u8], to: &mut [u8]| to.iter_mut().zip(from).for_each(|(to, it)| *to = !it);
    device.stream().map(&frame, &mut inverted, invert).unwrap();
    output.publish(inverted).unwrap();
    ros.finish();
    assert_eq!(inputs.iter().map(|it| it.status().copies.uploads).sum::<u64>(), 1);
    assert_eq!(output.status().copies.downloads, 1);
}

#[test]
fn clouds_records_numbers_and_images_with_planes_go_both_ways() {
    let world = World::new();
    let node = world.node("native");
    let mut clouds = node.subscriber::<PointCloud2>("/back/cloud").build().unwrap();
    let mut poses = node.subscriber::<PoseStamped>("/back/pose").build().unwrap();
    let mut numbers = node.subscriber::<i32>("/back/number").build().unwrap();
    let mut images = node.subscriber::<Image>("/back/image").build().unwrap();

    let fields = [PointField::new("x", 0, DataType::F32), PointField::new("ring", 4, DataType::U8)];
    let info = PointCloud2Info::new(3, 5, fields);
    let mut cloud_out = node.publisher::<PointCloud2>("/out/cloud").history(1).build().unwrap();
    let mut cloud = cloud_out.loan_with(info.clone()).unwrap();
    cloud.data_mut().copy_from_slice(&pattern(0, 15));
    cloud_out.publish(cloud).unwrap();
    let mut pose = PoseStamped::default();
    (pose.header.frame_id, pose.header.stamp.sec, pose.pose.position.y) = ("map".into(), 3, 1.5);
    let mut pose_out = node.publisher("/out/pose").history(1).build().unwrap();
    pose_out.send(&pose).unwrap();
    let mut number_out = node.publisher::<i32>("/out/number").history(1).build().unwrap();
    number_out.send(&-7).unwrap();
    let mut image_out = node.publisher::<Image>("/out/image").history(1).build().unwrap();
    let planar = ImageInfo::new(2, 2, Encoding::NV12)
        .with_planes(&[Plane::new(0, 2, 2), Plane::new(6, 2, 1)]);
    let mut image = image_out.loan_with(planar.unwrap()).unwrap();
    image.data_mut().copy_from_slice(&[1, 2, 3, 4, 0, 0, 5, 6]);
    image_out.publish(image).unwrap();

    let ros = start(&world, "mirror");
    let cloud = next(&mut clouds);
    assert_eq!((cloud.info(), cloud.data()), (&info, &*pattern(0, 15)));
    let back = next(&mut poses);
    assert_eq!((back.header().stamp(), back.header().frame_id()), (3_000_000_000, "map"));
    assert_eq!(back.read().unwrap(), pose);
    assert_eq!(*next(&mut numbers), -7);
    assert_eq!(next(&mut images).data(), [1, 2, 3, 4, 5, 6]);
    ros.finish();
}

#[test]
fn a_lifespan_holds_both_ways() {
    let world = World::new();
    let node = world.node("native");
    let mut input = node.subscriber::<i32>("/from_ros").build().unwrap();
    let builder = || node.publisher::<i32>("/from_native");
    let mut brief = builder().lifespan(Duration::from_nanos(1)).build().unwrap();
    let mut lasting = builder().build().unwrap();
    let ros = start(&world, "lifespans");
    eventually("it listens", || brief.subscriber_count() + lasting.subscriber_count() == 2);
    brief.send(&1).unwrap();
    lasting.send(&2).unwrap();
    ros.finish();
    assert!(input.try_recv().unwrap().is_none());
    assert_eq!(input.missed(), 1);
}

#[test]
fn services_go_both_ways_and_each_kind_of_node_is_in_the_others_graph() {
    let world = World::new();
    let node = hazcat::Node::builder("lamp").namespace("/native").directory(world.directory());
    let node = node.build().unwrap();
    let mut server = node.server::<SetBoolRequest, SetBoolResponse>("set").build().unwrap();
    let client = node.client::<SetBoolRequest, SetBoolResponse>("/ros/set").build().unwrap();
    let _state = node.publisher::<Image>("view").history(1).build().unwrap();
    let _foreign = node.publisher::<[f32]>("levels").build().unwrap();
    let ros = start(&world, "switch");

    client.wait_for_server(TIMEOUT).unwrap();
    let response = client.call_value(&SetBoolRequest { data: true }, TIMEOUT).unwrap();
    assert_eq!(response.read().unwrap().message, "ROS has True");
    eventually("the ROS node is listed", || {
        let survey = node.survey().unwrap();
        survey.nodes.iter().any(|it| it.attributes.values().any(|name| name == "/ros/switch"))
    });
    let (request, reply) = server.recv_timeout(TIMEOUT).unwrap().unwrap();
    let message = format!("Hazcat has {}", request.read().unwrap().data);
    reply.send_value(&SetBoolResponse { success: true, message }).unwrap();
    ros.finish();
}
