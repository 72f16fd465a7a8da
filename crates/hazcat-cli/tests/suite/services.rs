//! `nodes` and `services`, and what `info` and `doctor` say of a service.

use hazcat::Node;
use serde_json::json;

use crate::harness::*;

#[test]
fn two_nodes_of_one_name_are_told_apart_and_one_without_endpoints_is_listed() {
    let world = World::new();
    let runs = ["echo /a", "echo /b"].map(|words| world.start(words));
    ["/a", "/b"].into_iter().for_each(|topic| world.await_endpoints(topic, 1));
    runs[1].stop();
    let listed = world.json("nodes");
    let [one, other, test] = &listed.as_array().unwrap()[..] else { panic!("{listed}") };
    assert_eq!((&test["node"], &test["pid"]), (&json!("test"), &json!(std::process::id())));
    assert_eq!([&one["node"], &other["node"]], ["hazcat_echo"; 2]);
    assert!(one["id"] != other["id"] && one["pid"] != other["pid"], "{listed}");
    for node in [one, other] {
        let topic = if node["answered"] == true { "/a" } else { "/b" };
        assert!(node["pid"].is_u64() && node["subscribes"] == json!([topic]), "{listed}");
    }
    assert_has(&squeezed(&world.run("nodes")), " 0 1 0 0 silent\n");
}

#[test]
fn a_context_of_the_middleware_is_shown_as_its_ros_nodes() {
    let world = World::new();
    world.node.set_attribute("ros.node.0", "/left/eye").unwrap();
    world.node.set_attribute("ros.node.1", "/right/eye").unwrap();
    let _output = world.node.publisher::<u8>("/t").attribute("ros.node", "/right/eye").build();
    let _server = world.node.server::<u8, u8>("/s").attribute("ros.node", "/left/eye").build();
    let uses = |it: &serde_json::Value| json!([it["node"], it["publishes"], it["serves"]]);
    let listed = Vec::from_iter(world.json("nodes").as_array().unwrap().iter().map(uses));
    assert_eq!(json!(listed), json!([["/left/eye", [], ["/s"]], ["/right/eye", ["/t"], []]]));
}

#[test]
fn attributes_are_shown_as_text() {
    let world = World::new();
    world.node.set_attribute("arm", "left\x1b[2J").unwrap();
    let _output = world.node.publisher::<u8>("/t").attribute("fps", 30).build().unwrap();
    assert_eq!(world.json("nodes")[0]["attributes"], json!({"arm": "left\x1b[2J"}));
    assert_has(&squeezed(&world.run("nodes --attributes")), "arm left\\u{1b}[2J");
    assert_has(&squeezed(&world.run("info /t")), "attribute fps = 30");
}

#[test]
fn a_service_with_a_long_name_and_two_servers_is_listed_by_that_name() {
    let world = World::new();
    let name = format!("/{}", "a".repeat(254));
    let _servers = [(); 2].map(|()| world.node.server::<u8, u8>(&name).shared().build().unwrap());
    let listed = world.json("services");
    assert_eq!((&listed[0]["service"], &listed[0]["response"]), (&json!(name), &json!("u8")));
    assert_eq!(listed[0]["servers"].as_array().unwrap().len(), 2);
    assert_has(&world.run(&format!("doctor {name}")), "has 2 servers");
}

#[test]
fn a_working_service_is_listed_described_and_found_healthy() {
    let world = World::new();
    let name = format!("/double{}", fastrand::u64(..));
    let caller = Node::builder("caller").directory(world.node.directory()).build().unwrap();
    let client = caller.client::<u32, u64>(&name).build().unwrap();
    assert_has(
        &world.start(&format!("doctor {name}")).finish(1).out,
        &format!("{name} has no server"),
    );

    let mut server = world.node.server::<u32, u64>(&name).build().unwrap();
    let mut call = client.send_value(&1).unwrap();
    server.recv_timeout(TIMEOUT).unwrap().unwrap().1.send_value(&2).unwrap();
    call.wait(TIMEOUT).unwrap();
    let row = format!("{name} u32 u64 test (pid {}) 1 1\n", std::process::id());
    assert_has(&squeezed(&world.run("services")), &row);
    assert_eq!(world.json("nodes")[0]["calls"], json!([name]));

    let info = world.json(&format!("info {name}"));
    assert_eq!((&info["servers"][0]["node"], &info["calls"]), (&json!("test"), &json!(1)));
    assert_has(&world.run(&format!("info {name}")), "\nclient caller (host");
    assert_has(
        &world.run(&format!("doctor {name}")),
        "has a server and 1 client, and has had 1 call",
    );
    let mut general = world.start("doctor");
    general.wait();
    assert!(!general.so_far().out.contains(&name), "{}", general.so_far().out);
}
