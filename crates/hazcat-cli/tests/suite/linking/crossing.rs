//! What crosses, and what does not.

use std::time::{Duration, Instant};

use hazcat::{
    DataType, Encoding, Error, Image, ImageInfo, Node, PointCloud2, Tensor, TensorInfo,
    monotonic_now,
    ros::geometry_msgs::{PoseStamped, Twist},
    sim::Sim,
};

use super::{Fleet, LISTEN, connect};
use crate::harness::{
    POSE, Pose, STAMP, TIMEOUT, assert_has, eventually, next, publish, send, send_body, send_cloud,
    send_image,
};

#[test]
fn every_form_of_message_crosses_with_its_header() {
    let fleet = Fleet::new();
    let _links = fleet.pair("", "");
    let before = monotonic_now();
    let (mut out, mut poses) = fleet.topic::<Pose>("/pose", 0, 1);
    send(&mut out, POSE);
    let pose = next(&mut poses);
    assert_eq!((*pose, pose.header().stamp(), pose.header().frame_id()), (POSE, STAMP, "base"));
    assert!(pose.header().published() > before);

    let (mut out, mut images) = fleet.topic::<Image>("/image", 1, 0);
    send_image(&mut out);
    assert_eq!(next(&mut images).info(), &ImageInfo::new(3, 2, Encoding::RGB8).with_step(16));
    let mut random = fastrand::Rng::with_seed(1);
    let pixels = Vec::from_iter((0..1001 * 701 * 3).map(|_| random.u8(..)));
    send_body(&mut out, ImageInfo::new(1001, 701, Encoding::RGB8), &pixels);
    assert!(next(&mut images).data() == pixels);

    let (mut out, mut clouds) = fleet.topic::<PointCloud2>("/cloud", 0, 1);
    send_cloud(&mut out);
    let cloud = next(&mut clouds);
    assert_eq!(Vec::from_iter(cloud.info().values::<f32>("x", cloud.data()).unwrap()), [1.5, -2.0]);

    let (mut out, mut tensors) = fleet.topic::<Tensor>("/tensor", 0, 1);
    send_body(&mut out, TensorInfo::new(DataType::I16, &[1, 2]).unwrap(), &[1, 0, 2, 0]);
    assert_eq!(next(&mut tensors).values::<i16>().unwrap(), [1, 2]);

    let (mut out, mut lists) = fleet.topic::<[f32]>("/list", 0, 1);
    out.send(&[]).unwrap();
    assert!(next(&mut lists).is_empty());

    let (mut out, mut records) = fleet.topic::<PoseStamped>("/record", 0, 1);
    let mut sent = PoseStamped::default();
    (sent.header.frame_id, sent.pose.position.y) = ("map".into(), 2.5);
    out.send(&sent).unwrap();
    let record = next(&mut records);
    assert_eq!((record.read().unwrap(), record.header().frame_id()), (sent, "map"));
    assert_has(record.message_type().schema().unwrap().1, "geometry_msgs/Pose pose");
}

#[test]
fn the_graph_crosses_and_a_topic_only_while_it_is_wanted() {
    let fleet = Fleet::new();
    let _links = fleet.pair("", "");
    let mut camera = fleet.nodes[0].publisher::<[u8]>("/camera").build().unwrap();
    eventually("it shows", || fleet.endpoints(1, "/camera") == 1);
    assert_has(&fleet.start(1, "nodes").finish(0).out, "test0");
    assert_eq!(camera.subscriber_count(), 0);

    let mut viewers = [0, 1].map(|_| fleet.nodes[1].subscriber::<[u8]>("/camera").build().unwrap());
    eventually("it is wanted", || camera.subscriber_count() == 1);
    let before = fleet.sent(0, 1);
    camera.send(&vec![7; 4 << 20]).unwrap();
    viewers.iter_mut().for_each(|viewer| assert_eq!(next(viewer).len(), 4 << 20));
    assert!((4 << 20..5 << 20).contains(&(fleet.sent(0, 1) - before)), "it crosses once");
    let other_type = fleet.nodes[1].publisher::<f32>("/camera").build();
    assert!(matches!(other_type, Err(Error::TypeMismatch { .. })));

    drop(viewers);
    eventually("it is not wanted", || camera.subscriber_count() == 0);
    drop(camera);
    eventually("it has gone", || {
        fleet.endpoints(0, "/camera") + fleet.endpoints(1, "/camera") == 0
    });
}

#[test]
fn history_reaches_those_who_ask_for_it_and_is_never_stale() {
    let fleet = Fleet::new();
    let _links = fleet.pair("", "");
    let mut map = fleet.nodes[0].publisher::<u32>("/map").history(2).build().unwrap();
    (1..=3).for_each(|value| map.send(&value).unwrap());
    let subscriber = || fleet.nodes[1].subscriber::<u32>("/map");
    let mut live = subscriber().skip_history().build().unwrap();
    eventually("it is wanted", || map.subscriber_count() == 1);
    for _ in 0..2 {
        let mut late = subscriber().build().unwrap();
        assert_eq!([*next(&mut late), *next(&mut late)], [2, 3]);
    }
    map.send(&4).unwrap();
    assert_eq!((*next(&mut live), live.missed()), (4, 0));

    let mirror = |node: &Node| {
        let survey = node.watch().unwrap().survey().unwrap();
        Vec::from_iter(survey.endpoints("/map").map(|(_, it)| it.id))
    };
    drop(live);
    let old = mirror(&fleet.nodes[1]);
    eventually("it is not wanted", || map.subscriber_count() == 0);
    (5..=6).for_each(|value| map.send(&value).unwrap());
    eventually("its mirror is made anew", || mirror(&fleet.nodes[1]) != old);
    assert_eq!(*next(&mut subscriber().build().unwrap()), 5);
}

#[test]
fn the_message_of_a_publisher_that_ends_at_once_arrives() {
    let fleet = Fleet::new();
    let _links = fleet.pair("", "");
    let (_standing, mut input) = fleet.topic::<u32>("/brief", 0, 1);
    for value in 0..30 {
        let node = Node::builder("brief").directory(fleet.machines.directory(0)).build().unwrap();
        node.publisher::<u32>("/brief").build().unwrap().send(&value).unwrap();
        drop(node);
        assert_eq!(*next(&mut input), value);
    }
    eventually("they have left", || input.publisher_count() == 1);
}

#[test]
fn calls_cross_and_end_whatever_happens() {
    let fleet = Fleet::new();
    let [near, _far] = fleet.pair("", "");
    let mut server = fleet.nodes[0].server::<[u8], Image>("/draw").build().unwrap();
    let client = fleet.nodes[1].client::<[u8], Image>("/draw").build().unwrap();
    client.wait_for_server(TIMEOUT).unwrap();
    for size in [3, 1 << 20] {
        let mut call = client.send_value(&vec![9; size]).unwrap();
        let (request, reply) = server.recv_timeout(TIMEOUT).unwrap().unwrap();
        let mut image = reply.loan_with(ImageInfo::new(size as u32, 1, Encoding::MONO8)).unwrap();
        image.data_mut().copy_from_slice(&request);
        image.header_mut().set_stamp(STAMP);
        reply.send(image).unwrap();
        let response = call.wait(TIMEOUT).unwrap();
        assert!(response.data() == vec![9; size] && response.header().stamp() == STAMP);
    }
    let mut call = client.send_value(&[]).unwrap();
    drop(server.recv_timeout(TIMEOUT).unwrap().unwrap());
    assert!(matches!(call.wait(TIMEOUT), Err(Error::Unanswered { .. })));

    let mut call = client.send_value(&[]).unwrap();
    let _kept = server.recv_timeout(TIMEOUT).unwrap().unwrap();
    drop(near);
    assert!(matches!(call.wait(TIMEOUT), Err(Error::Unanswered { .. } | Error::NoServer { .. })));
}

#[test]
fn three_machines_make_no_echo_in_a_line_or_a_ring() {
    for is_ring in [false, true] {
        let fleet = Fleet::new();
        let third = format!(
            "--insecure {} {}",
            connect(2, 1),
            if is_ring { connect(2, 0) } else { "".into() }
        );
        let second = format!("{LISTEN} {}", connect(1, 0));
        let _links = [fleet.link(0, LISTEN), fleet.link(1, &second), fleet.link(2, &third)];
        let nodes = fleet.nodes.each_ref();
        let mut inputs = nodes.map(|it| it.subscriber::<u64>("/all").depth(99).build().unwrap());
        let mut outputs = nodes.map(|it| it.publisher::<u64>("/all").build().unwrap());
        eventually("each hears all", || outputs.iter().all(|it| it.subscriber_count() == 3));
        for round in 0..10 {
            (0..).zip(&mut outputs).for_each(|(at, out)| out.send(&(round * 3 + at)).unwrap());
            for input in &mut inputs {
                let mut got = [0; 3].map(|_| *next(input));
                got.sort_unstable();
                assert_eq!(got, [0, 1, 2].map(|at| round * 3 + at));
            }
        }
        assert!(
            inputs
                .iter_mut()
                .all(|it| it.try_recv().unwrap().is_none() && it.publisher_count() == 3)
        );

        // Each of two shared servers gets a request once.
        let mut servers =
            [0, 1].map(|at| nodes[at].server::<u64, u64>("/both").shared().build().unwrap());
        let is_served = |node: &&Node| {
            let survey = node.watch().unwrap().survey().unwrap();
            survey.endpoints("/both/_request").filter(|(_, it)| it.is_server()).count() == 2
        };
        eventually("all have both", || nodes.iter().all(is_served));
        let client = nodes[2].client::<u64, u64>("/both").build().unwrap();
        for value in 0..5 {
            let _call = client.send_value(&value).unwrap();
            for server in &mut servers {
                assert_eq!(*server.recv_timeout(TIMEOUT).unwrap().unwrap().0, value);
            }
        }
    }
}

#[test]
fn a_device_topic_is_downloaded_once_for_all_machines() {
    let fleet = Fleet::new();
    let _links = (fleet.pair("", ""), fleet.link(2, &format!("--insecure {}", connect(2, 0))));
    let sim = Sim::new(0).unwrap();
    let mut out = fleet.nodes[0].publisher::<[u8]>("/gpu").domain(&sim).build().unwrap();
    let mut inputs = [1, 2].map(|at| fleet.nodes[at].subscriber::<[u8]>("/gpu").build().unwrap());
    eventually("both want it", || out.subscriber_count() == 2);
    let mut loan = out.loan_slice(99).unwrap();
    sim.stream().write(&mut loan, |bytes| bytes.fill(5)).unwrap();
    out.publish(loan).unwrap();
    inputs.iter_mut().for_each(|input| assert_eq!(*next(input), [5; 99]));
    assert_eq!(out.status().copies.downloads, 1);
}

#[test]
fn patterns_choose_what_crosses_each_way_and_rates_how_often() {
    let fleet = Fleet::new();
    let near = "--export /out/** --import /cmd_vel --exclude /out/secret";
    let _links = fleet.pair(near, "--rate /out/slow=5");
    let barred = [("/out/secret", 0, 1), ("/other", 0, 1), ("/cmd_vel", 0, 1), ("/out/back", 1, 0)];
    let barred = barred.map(|(name, from, to)| {
        let input = fleet.nodes[to].subscriber::<Twist>(name).build().unwrap();
        (fleet.nodes[from].publisher::<Twist>(name).build().unwrap(), input)
    });
    // These were made after those, so the links have seen those by now.
    let (mut out, mut input) = fleet.topic::<u32>("/out/slow", 0, 1);
    let mut commands = fleet.nodes[0].subscriber::<Twist>("/cmd_vel").build().unwrap();
    let mut stop = fleet.nodes[1].publisher::<Twist>("/cmd_vel").build().unwrap();
    eventually("it is wanted", || stop.subscriber_count() == 2);
    stop.send(&Twist::default()).unwrap();
    next(&mut commands);
    let counts =
        barred.each_ref().map(|(out, input)| (out.subscriber_count(), input.publisher_count()));
    assert_eq!(counts, [(0, 0), (0, 0), (1, 1), (0, 0)], "only the new ends of /cmd_vel meet them");

    let start = Instant::now();
    for value in 0..200 {
        out.send(&value).unwrap();
        std::thread::sleep(Duration::from_millis(2));
    }
    let mut taken = 1;
    while *next(&mut input) != 199 {
        taken += 1;
    }
    assert!(taken as f64 <= start.elapsed().as_secs_f64() * 5.0 + 1.0, "{taken} have come");
    assert_eq!(taken + input.missed(), 200);
}

#[test]
fn ros_domains_and_groups_stay_apart() {
    let fleet = Fleet::new();
    let _links =
        (fleet.pair("", ""), fleet.link(2, &format!("--insecure --group b {}", connect(2, 0))));
    let node = |at, domain| {
        Node::builder("ros")
            .directory(fleet.machines.directory(at))
            .ros_domain(domain)
            .build()
            .unwrap()
    };
    let [mut same, mut other, mut stranger] =
        [node(1, 1), node(1, 2), node(2, 1)].map(|it| it.subscriber::<u8>("/t").build().unwrap());
    let mut out = node(0, 1).publisher::<u8>("/t").build().unwrap();
    eventually("it is wanted", || out.subscriber_count() == 1 && same.publisher_count() == 1);
    out.send(&1).unwrap();
    next(&mut same);
    assert!(other.try_recv().unwrap().is_none() && stranger.try_recv().unwrap().is_none());
}

#[test]
fn trace_says_that_a_far_topic_has_the_times_of_its_arrival() {
    let fleet = Fleet::new();
    let _links = fleet.pair("", "");
    let (mut far, _input) = fleet.topic::<u8>("/far", 0, 1);
    let loan = far.loan().unwrap();
    publish(&mut far, loan);
    eventually("it shows", || fleet.endpoints(1, "/far") == 2);
    let outcome = fleet.start(1, "trace /far /near --seconds 0.1").finish(0);
    assert_has(&outcome.err, "its times are those of its arrival here");
}

#[test]
fn a_publisher_of_small_and_large_messages_keeps_their_order_and_loses_none() {
    let fleet = Fleet::new();
    let _links = fleet.pair("", "");
    let (mut out, mut input) = fleet.topic::<[u8]>("/mixed", 0, 1);
    let sizes = [&[20_000; 49][..], &[40_000], &[1; 100]].concat();
    sizes.iter().for_each(|&size| out.send(&vec![0; size]).unwrap());
    assert_eq!(Vec::from_iter(sizes.iter().map(|_| next(&mut input).len())), sizes);
}

#[test]
fn a_large_response_arrives_though_its_server_ends_at_once() {
    let fleet = Fleet::new();
    let _links = fleet.pair("", "");
    let mut server = fleet.nodes[0].server::<u8, [u8]>("/map").build().unwrap();
    let client = fleet.nodes[1].client::<u8, [u8]>("/map").build().unwrap();
    client.wait_for_server(TIMEOUT).unwrap();
    let mut call = client.send_value(&0).unwrap();
    server.recv_timeout(TIMEOUT).unwrap().unwrap().1.send_value(&vec![1; 20 << 20]).unwrap();
    drop(server);
    assert_eq!(call.wait(TIMEOUT).unwrap().len(), 20 << 20);
    eventually("its mirror has gone", || !client.has_server());
}

#[test]
fn a_link_with_a_filter_passes_nothing_on_between_others() {
    let fleet = Fleet::new();
    let _robot = fleet.link(0, &format!("{LISTEN} --exclude /secret"));
    let _others = [1, 2].map(|at| fleet.link(at, &format!("--insecure {}", connect(at, 0))));
    let secret = fleet.nodes[1].publisher::<u8>("/secret").build().unwrap();
    let spy = fleet.nodes[2].subscriber::<u8>("/secret").build().unwrap();
    for (name, from, to) in [("/a", 1, 0), ("/b", 0, 2), ("/c", 2, 0), ("/d", 0, 1)] {
        let (mut out, mut input) = fleet.topic::<u8>(name, from, to);
        out.send(&1).unwrap();
        next(&mut input);
    }
    assert_eq!((secret.subscriber_count(), spy.publisher_count()), (0, 0));
}
