//! Namespaces and remappings. The cases follow ROS 2's design articles on names and on remapping.

use hazcat::{Node, NodeBuilder};

use crate::harness::{TIMEOUT, World, next};

fn builder(world: &World, name: &str) -> NodeBuilder {
    Node::builder(name).directory(world.directory())
}

#[test]
fn names_are_expanded_as_in_ros() {
    let world = World::new();
    let (root, nested) =
        (world.node("node"), builder(&world, "node").namespace("a/b").build().unwrap());
    assert_eq!([root.name(), root.namespace()], ["node", "/"]);
    assert_eq!([nested.name(), nested.namespace()], ["/a/b/node", "/a/b"]);
    for (name, at_root, within) in [
        ("ping", "/ping", "/a/b/ping"),
        ("/ping", "/ping", "/ping"),
        ("~", "/node", "/a/b/node"),
        ("~/ping", "/node/ping", "/a/b/node/ping"),
        ("{node}/ping", "/node/ping", "/a/b/node/ping"),
    ] {
        assert_eq!([&root, &nested].map(|it| it.resolve(name).unwrap()), [at_root, within]);
    }
    assert_eq!(nested.resolve("{ns}/ping").unwrap(), "/a/b/ping");
    for name in ["", "~ping", "a/~", "{other}", "ping/", "1st", &"n".repeat(251)] {
        assert!(
            nested.resolve(name).unwrap_err().to_string().contains("is not a valid name"),
            "{name}"
        );
    }
    assert!(builder(&world, "node").namespace("/a/").build().is_err());
    assert!(builder(&world, "node").remap("a", "b c").build().is_err());
}

#[test]
fn a_name_that_has_a_namespace_keeps_it_unless_another_is_set() {
    let world = World::new();
    let names = |builder: NodeBuilder| {
        let node = builder.build().unwrap();
        [node.name().into(), node.resolve("~/g").unwrap(), node.resolve("image").unwrap()]
    };
    let camera = || builder(&world, "/left/cam");
    assert_eq!(names(camera()), ["/left/cam", "/left/cam/g", "/image"]);
    assert_eq!(names(camera().remap("__node", "eye")), ["/left/eye", "/left/eye/g", "/image"]);
    assert_eq!(names(camera().namespace("right")), ["/right/cam", "/right/cam/g", "/right/image"]);
    assert!(camera().remap("/left/cam:image", "raw").build().is_err());
}

#[test]
fn the_first_rule_that_fits_decides_and_is_not_remapped_again() {
    let world = World::new();
    let rules =
        [("other:a", "wrong"), ("a", "b"), ("/ns/a", "wrong"), ("b", "/c"), ("node:~/d", "~/e")];
    let start = builder(&world, "node").namespace("/ns");
    let node = rules.iter().fold(start, |all, (from, to)| all.remap(from, to)).build().unwrap();
    let resolved = ["a", "/ns/a", "b", "/ns/node/d", "/a"].map(|it| node.resolve(it).unwrap());
    assert_eq!(resolved, ["/ns/b", "/ns/b", "/c", "/ns/node/e", "/a"]);
}

#[test]
fn topics_and_services_are_remapped_each_by_its_own_rules() {
    let world = World::new();
    let rules = builder(&world, "node").namespace("/ns").remap("rostopic://x", "/topic");
    let node =
        rules.remap("rosservice://x", "/service").remap("/service", "/wrong").build().unwrap();
    let mut input = world.node("other").subscriber::<u64>("/topic").build().unwrap();
    node.publisher::<u64>("x").build().unwrap().send(&7).unwrap();
    assert_eq!(*next(&mut input), 7);

    let mut server = node.server::<u64, u64>("x").build().unwrap();
    let client = world.node("other").client::<u64, u64>("/service").build().unwrap();
    let mut call = client.send_value(&7).unwrap();
    server.recv().unwrap().1.send_value(&8).unwrap();
    assert_eq!((server.service(), *call.wait(TIMEOUT).unwrap()), ("/service", 8));
}

#[test]
fn the_environment_comes_after_the_builder() {
    let world = World::new();
    let role = world.role(|parent| {
        let describe = |node: Node| {
            let [a, b] = ["a", "b"].map(|name| node.resolve(name).unwrap());
            format!("{} {a} {b}", node.name())
        };
        for builder in
            [Node::builder("node"), Node::builder("node").namespace("/own").remap("a", "mine")]
        {
            parent.say(builder.build().map_or_else(|error| error.to_string(), describe));
        }
    });
    for (remap, first, second) in [
        ("", "/env/node /env/a /env/b", "/own/node /own/mine /own/b"),
        (" a:=/x \t b:=y\n", "/env/node /x /env/y", "/own/node /own/mine /own/y"),
        ("__node:=new new:__ns:=/n", "/n/new /n/a /n/b", "/n/new /n/mine /n/b"),
        ("a:=my-topic", "in HAZCAT_REMAP, \"my-topic\" is not", "in HAZCAT_REMAP"),
        ("a := b", "HAZCAT_REMAP has \"a\"; write each rule as from:=to", "HAZCAT_REMAP"),
    ] {
        let variables = [("HAZCAT_NAMESPACE", "env"), ("HAZCAT_REMAP", remap)];
        let mut child = role.spawn_with(|command| _ = command.envs(variables));
        for expected in [first, second] {
            let said = child.line.hear();
            assert!(said.starts_with(expected), "{said}");
        }
    }
}
