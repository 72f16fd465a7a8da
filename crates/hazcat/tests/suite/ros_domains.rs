//! Nodes of different ROS domains neither meet nor conflict. A node without one is in all.

use hazcat::{
    Error, Host, Node, Publisher, Subscriber, Survey, conformance::Subject, limits, sim::Sim,
};

use crate::harness::{TIMEOUT, World, eventually, next, send, send_number};

const VARIABLE: &str = "ROS_DOMAIN_ID";

/// Runs a test in a child, with a node in domain 1, one in domain 2, and one in all. The test's
/// own environment may name a domain.
fn with_three_nodes(test: impl FnOnce([Node; 3])) {
    let world = World::new();
    let role = world.role(|_| {
        let node = |name, domain| Node::builder(name).ros_domain(domain).build().unwrap();
        test([node("one", 1), node("two", 2), world.node("all")]);
    });
    role.spawn_with(|command| _ = command.env_remove(VARIABLE)).finish();
}

#[test]
fn the_environment_gives_the_default() {
    let world = World::new();
    let role = world.role(|line| {
        let chosen = Node::builder("chosen").ros_domain(9).build().unwrap();
        assert_eq!(chosen.ros_domain(), Some(9));
        match Node::new("default") {
            Ok(node) => line.say(format_args!("{:?}", node.ros_domain())),
            Err(error) => line.say(error),
        }
    });
    let default = |value: Option<&str>| {
        let mut child = role.spawn_with(|command| {
            command.env_remove(VARIABLE).envs(value.map(|value| (VARIABLE, value)));
        });
        child.line.hear()
    };
    let defaults = [None, Some(""), Some("0"), Some("42")].map(default);
    assert_eq!(defaults, ["None", "None", "Some(0)", "Some(42)"]);
    for value in ["robot", "-1", "1.5", "4294967296"] {
        let error = default(Some(value));
        assert!(error.contains(VARIABLE), "{value:?} gave {error:?}");
    }
}

#[test]
fn a_simulator_in_another_domain_does_not_drive_the_robot() {
    let world = World::new();
    let driver = world.role(|line| {
        let node = world.node("driver");
        let mut output = node.publisher("/speed").history(1).build().unwrap();
        send_number(&mut output, node.ros_domain().unwrap().into());
        line.say(output.subscriber_count());
        line.hear();
    });
    let start = |domain| driver.spawn_with(|command| _ = command.env(VARIABLE, domain));
    let mut early = start("2");
    early.line.expect("0");
    let robot = Node::builder("robot").directory(world.directory()).ros_domain(1).build().unwrap();
    let mut input = robot.subscriber::<u64>("/speed").link_timeout(TIMEOUT).build().unwrap();
    let [mut late, mut own] = ["2", "1"].map(start);
    late.line.expect("0");
    own.line.expect("1");
    assert_eq!((*next(&mut input), input.publisher_count()), (1, 1));
    assert!(input.try_recv().unwrap().is_none());
}

#[test]
fn a_node_without_a_domain_meets_those_of_every_domain() {
    fn subscribers(nodes: &[Node; 3], topic: &str) -> [Subscriber<u64>; 3] {
        nodes.each_ref().map(|it| it.subscriber(topic).link_timeout(TIMEOUT).build().unwrap())
    }
    fn publishers(nodes: &[Node; 3], topic: &str) -> [Publisher<u64>; 3] {
        nodes.each_ref().map(|node| node.publisher(topic).build().unwrap())
    }
    with_three_nodes(|nodes| {
        let publishers_first = (publishers(&nodes, "/a"), subscribers(&nodes, "/a"));
        let inputs = subscribers(&nodes, "/b");
        for (mut outputs, inputs) in [publishers_first, (publishers(&nodes, "/b"), inputs)] {
            assert_eq!(outputs.each_ref().map(Publisher::subscriber_count), [2, 2, 3]);
            (0..).zip(&mut outputs).for_each(|(number, output)| send_number(output, number));
            for (mut input, senders) in inputs.into_iter().zip([&[0, 2][..], &[1, 2], &[0, 1, 2]]) {
                eventually("it is linked", || input.publisher_count() == senders.len());
                assert_eq!(Vec::from_iter(senders.iter().map(|_| *next(&mut input))), senders);
                assert!(input.try_recv().unwrap().is_none());
            }
        }
    });
}

#[test]
fn device_subscribers_of_different_domains_both_get_what_is_published_to_all() {
    with_three_nodes(|[one, two, all]| {
        let device = Sim::new(0).unwrap();
        let inputs = [one, two].map(|it| it.subscriber::<[u8]>("/t").domain(&device).build());
        let mut output = all.publisher("/t").build().unwrap();
        send(&Host, &mut output, b"for all");
        for input in &mut inputs.map(Result::unwrap) {
            assert_eq!(device.read(&next(input)), b"for all");
        }
    });
}

#[test]
fn types_conflict_only_between_nodes_that_meet() {
    with_three_nodes(|[one, two, all]| {
        let number = one.publisher::<u64>("/t").build().unwrap();
        let float = two.subscriber::<f32>("/t").build().unwrap();
        assert!(number.status().refused.is_empty() && float.status().refused.is_empty());
        for outcome in [
            one.subscriber::<f32>("/t").build().map(drop),
            all.subscriber::<f32>("/t").build().map(drop),
            all.subscriber::<u64>("/t").build().map(drop),
        ] {
            assert!(matches!(outcome, Err(Error::TypeMismatch { .. })), "{outcome:?}");
        }
    });
}

#[test]
fn each_domain_has_its_own_server_of_a_name() {
    with_three_nodes(|[one, two, all]| {
        let mut servers = [&one, &two].map(|it| it.server::<u64, u64>("/s").build().unwrap());
        for node in [&one, &two, &all] {
            assert!(matches!(node.server::<u64, u64>("/s").build(), Err(Error::Taken { .. })));
        }
        for (index, node) in [one, two].iter().enumerate() {
            let client = node.client::<u64, u64>("/s").build().unwrap();
            client.wait_for_server(TIMEOUT).unwrap();
            let mut call = client.send(client.loan().unwrap()).unwrap();
            let (_, reply) = servers[index].recv_timeout(TIMEOUT).unwrap().unwrap();
            let mut response = reply.loan().unwrap();
            *response = index as u64;
            reply.send(response).unwrap();
            assert_eq!(*call.wait(TIMEOUT).unwrap(), index as u64);
            assert!(servers[1 - index].try_recv().unwrap().is_none());
        }
    });
}

#[test]
fn a_service_that_is_full_in_one_domain_has_room_in_another() {
    with_three_nodes(|[one, two, all]| {
        let join = |node: &Node| node.client::<u64, u64>("/s").build();
        let _crowd = [(); limits::CLIENTS].map(|()| join(&one).unwrap());
        let _elsewhere = join(&two).unwrap();
        assert!([one, all].iter().all(|node| matches!(join(node), Err(Error::Limit { .. }))));
    });
}

#[test]
fn a_survey_lists_every_node_and_a_watcher_those_that_its_node_can_meet() {
    fn listed(survey: &Survey) -> Vec<(&str, Option<u32>)> {
        survey.nodes.iter().map(|node| (&*node.name, node.ros_domain)).collect()
    }
    with_three_nodes(|nodes| {
        let _outputs = nodes.each_ref().map(|node| node.publisher::<u64>("/t").build().unwrap());
        let [one, two, all] = [("one", Some(1)), ("two", Some(2)), ("all", None)];
        for (node, met) in nodes.iter().zip([&[all, one][..], &[all, two], &[all, one, two]]) {
            assert_eq!(listed(&node.survey().unwrap()), [all, one, two]);
            assert_eq!(listed(&node.watch().unwrap().survey().unwrap()), met);
        }
    });
}
