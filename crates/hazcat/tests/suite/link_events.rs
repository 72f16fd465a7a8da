//! Attributes, the rules over them, and news of links.

use std::{collections::BTreeMap, time::Duration};

use hazcat::{
    Error, LinkChange, LinkEvent, LinkEvents, Node, RefusalCause, Selector, Tags, limits, sim::Sim,
};

use crate::harness::{TIMEOUT, World, eventually, in_time, next, send_number};

/// Takes an event only when the descriptor says that there is one.
#[track_caller]
fn next_event(events: &LinkEvents) -> LinkEvent {
    let mut selector = Selector::new().unwrap();
    selector.add((), events).unwrap();
    loop {
        in_time(|| selector.wait(Some(TIMEOUT)).map(drop)).unwrap();
        if let Some(event) = events.try_recv().unwrap() {
            return event;
        }
    }
}

#[track_caller]
fn made(events: &LinkEvents) -> (u64, BTreeMap<String, String>) {
    match next_event(events) {
        LinkEvent { peer, change: LinkChange::Made { attributes, .. }, .. } => (peer, attributes),
        other => panic!("{other:?}"),
    }
}

#[track_caller]
fn ended(events: &LinkEvents) -> u64 {
    let event = next_event(events);
    assert_eq!(event.change, LinkChange::Ended);
    event.peer
}

#[track_caller]
fn refused(events: &LinkEvents) -> (u64, RefusalCause, String) {
    match next_event(events) {
        LinkEvent { peer, change: LinkChange::Refused { cause, reason, .. }, .. } => {
            (peer, cause, reason)
        }
        other => panic!("{other:?}"),
    }
}

/// Returns once every node has handled what the others had sent it, and checks that no more came.
#[track_caller]
fn assert_no_more(node: &Node, events: &[&LinkEvents]) {
    for _ in 0..2 {
        assert!(node.survey().unwrap().nodes.iter().all(|node| node.answered));
    }
    events.iter().for_each(|events| assert_eq!(events.try_recv().unwrap(), None));
}

fn queues() -> [LinkEvents; 2] {
    [(); 2].map(|()| LinkEvents::new().unwrap())
}

#[test]
fn both_sides_hear_of_a_peer_that_comes_leaves_restarts_and_dies() {
    let world = World::new();
    let peer = world.role(|line| {
        let node = world.node("peer");
        loop {
            let output = node.publisher::<u64>("/in").attribute("role", "out").build().unwrap();
            let input = node.subscriber::<u64>("/out").attribute("role", "in").build().unwrap();
            line.say(format!("{} {}", output.id(), input.id()));
            line.expect("again");
        }
    });
    let (node, [of_input, of_output]) = (world.node("node"), queues());
    let _input = node.subscriber::<u64>("/in").link_events(&of_input).build().unwrap();
    let _output = node.publisher::<u64>("/out").link_events(&of_output).build().unwrap();
    let mut peer = Some(peer.spawn());
    for is_last in [false, true] {
        let ids = peer.as_mut().unwrap().line.hear();
        let [(publisher, one), (subscriber, other)] = [&of_input, &of_output].map(made);
        assert_eq!(format!("{publisher} {subscriber}"), ids);
        assert_eq!([&one["role"], &other["role"]], ["out", "in"]);
        peer = peer.filter(|_| !is_last);
        peer.iter_mut().for_each(|peer| peer.line.say("again"));
        assert_eq!([&of_input, &of_output].map(ended), [publisher, subscriber]);
    }
    assert_no_more(&node, &[&of_input, &of_output]);
}

#[test]
fn a_subscriber_has_ended_once_though_its_loans_outlive_it_and_copies_make_no_events() {
    let (world, [of_output, of_input]) = (World::new(), queues());
    let (node, sim) = (world.node("node"), Sim::new(0).unwrap());
    let mut output = node.publisher::<u64>("/t").link_events(&of_output).build().unwrap();
    let mut input = node.subscriber::<u64>("/t").build().unwrap();
    send_number(&mut output, 7);
    let (loan, id) = (next(&mut input), input.id());
    drop(input);
    assert_eq!([made(&of_output).0, ended(&of_output)], [id; 2]);
    drop(loan);
    assert_no_more(&node, &[&of_output]);

    let on_device = || node.subscriber::<u64>("/t").domain(&sim).link_events(&of_input).build();
    let _both = [on_device().unwrap(), on_device().unwrap()];
    assert_eq!([made(&of_input).0, made(&of_input).0], [output.id(); 2]);
    assert_no_more(&node, &[&of_input]);
}

#[test]
fn a_required_attribute_decides_whichever_side_asks_and_whichever_came_first() {
    let world = World::new();
    let (here, there) = (world.node("here"), world.node("there"));
    let cases = [
        ("level", "2", true),
        ("level", "4", false),
        ("level", "two", false),
        ("other", "9", true),
    ];
    for (key, value, links) in cases {
        for (publisher_asks, publisher_first) in
            [(true, true), (true, false), (false, true), (false, false)]
        {
            let [of_output, of_input] = queues();
            let (output, input) = (here.publisher::<u64>("/t"), there.subscriber::<u64>("/t"));
            let (output, input) = match publisher_asks {
                true => (output.require_attribute("level", 1..=3), input.attribute(key, value)),
                false => (output.attribute(key, value), input.require_attribute("level", 1..=3)),
            };
            let (output, input) = (output.link_events(&of_output), input.link_events(&of_input));
            let (mut output, mut input) = if publisher_first {
                (output.build().unwrap(), input.build().unwrap())
            } else {
                let input = input.build().unwrap();
                (output.build().unwrap(), input)
            };
            send_number(&mut output, 7);
            if links {
                assert_eq!([made(&of_output).0, made(&of_input).0], [input.id(), output.id()]);
                assert_eq!(*next(&mut input), 7);
            } else {
                for (events, other) in [(&of_output, input.id()), (&of_input, output.id())] {
                    let (peer, cause, reason) = refused(events);
                    assert_eq!((peer, cause), (other, RefusalCause::Attribute("level".into())));
                    assert!(reason.contains("from 1 to 3") && reason.contains(value), "{reason}");
                }
                assert!(input.try_recv().unwrap().is_none());
                assert_eq!([output.status().refused.len(), input.status().refused.len()], [1, 1]);
            }
            assert_no_more(&here, &[&of_output, &of_input]);
        }
    }
}

#[test]
fn types_that_coexist_each_have_their_own_peers_and_tell_the_others_once() {
    let (world, [old, new]) = (World::new(), queues());
    let (here, there) = (world.node("here"), world.node("there"));
    let mut numbers = here.publisher::<u64>("/t").link_events(&old).build().unwrap();
    let mut speeds_in = there.subscriber::<f32>("/t").coexist().link_events(&new).build().unwrap();
    let (peer, cause, reason) = refused(&old);
    assert_eq!((peer, cause), (speeds_in.id(), RefusalCause::Type));
    assert!(reason.contains("here: u64") && reason.contains("\"there\": f32"), "{reason}");
    assert_eq!(refused(&new).0, numbers.id());

    let mut numbers_in = there.subscriber::<u64>("/t").coexist().build().unwrap();
    let mut speeds = here.publisher::<f32>("/t").coexist().build().unwrap();
    assert_eq!([made(&old).0, made(&new).0], [numbers_in.id(), speeds.id()]);
    send_number(&mut numbers, 7);
    speeds.send(&1.5).unwrap();
    assert_eq!((*next(&mut numbers_in), *next(&mut speeds_in)), (7, 1.5));
    assert!(numbers_in.try_recv().unwrap().is_none() && speeds_in.try_recv().unwrap().is_none());

    // Those that would not have met anyway are not told.
    let aloof = there.subscriber::<i8>("/t").tags(Tags::new().require("absent"));
    let _aloof = aloof.coexist().link_events(&new).build().unwrap();
    assert_no_more(&here, &[&old, &new]);
    let strict = there.subscriber::<u64>("/t").build();
    assert!(matches!(strict, Err(Error::TypeMismatch { .. })));
}

#[test]
fn records_of_one_name_and_two_definitions_coexist_without_an_error() {
    mod one {
        #[derive(hazcat::Record, Default)]
        #[record(name = "demo/msg/Thing")]
        pub struct Thing {
            pub a: u8,
        }
    }
    mod other {
        #[derive(hazcat::Record, Default)]
        #[record(name = "demo/msg/Thing")]
        pub struct Thing {
            pub b: String,
        }
    }
    let (world, [first, second]) = (World::new(), queues());
    let (here, there) = (world.node("here"), world.node("there"));
    let mut output = here.publisher::<one::Thing>("/t").link_events(&first).build().unwrap();
    let input = there.subscriber::<other::Thing>("/t").coexist().link_events(&second);
    let mut input = input.build().unwrap();
    assert_eq!([refused(&first).1, refused(&second).1], [RefusalCause::Type, RefusalCause::Type]);
    output.send(&<_>::default()).unwrap();
    assert!(input.try_recv().unwrap().is_none());
    assert_no_more(&here, &[&first, &second]);

    // Subscribers on one device are no peers, though they would share copies if they had one type.
    let sim = Sim::new(0).unwrap();
    let early = here.subscriber::<one::Thing>("/u").domain(&sim);
    let _early = early.link_events(&first).build().unwrap();
    let input = there.subscriber::<other::Thing>("/u").domain(&sim).coexist();
    let mut input = input.link_events(&second).build().unwrap();
    assert!(input.try_recv().unwrap().is_none());
    assert_no_more(&here, &[&first, &second]);
}

#[test]
fn servers_and_clients_hear_of_each_other_and_surveys_show_attributes() {
    let (world, [of_server, of_client]) = (World::new(), queues());
    let node = world.node("node");
    node.set_attribute("arm", "left").unwrap();
    let client = node.client::<u64, u64>("/s").link_events(&of_client).build().unwrap();
    let server = node.server::<u64, u64>("/s").attribute("k", 1).link_events(&of_server);
    let server = server.build().unwrap();
    assert_eq!(made(&of_client), (server.id(), [("k".into(), "1".into())].into()));
    assert_eq!(made(&of_server).0, client.id());

    let survey = node.survey().unwrap();
    assert_eq!(survey.nodes[0].attributes["arm"], "left");
    let status = survey.nodes[0].endpoints.iter().find(|it| it.is_server()).unwrap();
    assert_eq!((status.service(), &*status.attributes["k"]), (Some("/s"), "1"));
    drop(server);
    assert_eq!(ended(&of_client), status.id);
    eventually("the server is gone", || client.wait_for_server(Duration::ZERO).is_err());
}

#[test]
fn a_queue_that_nobody_reads_keeps_its_newest_events() {
    const CROWD: usize = 64;
    let (world, events) = (World::new(), LinkEvents::new().unwrap());
    let node = world.node("node");
    let refuser = || node.publisher::<u64>("/t").require_attribute("k", 0..=0).link_events(&events);
    let _crowd = [(); CROWD].map(|()| refuser().build().unwrap());
    let join = |_| node.subscriber::<u64>("/t").attribute("k", 1).build().unwrap().id();
    let ids = Vec::from_iter((0..=limits::LINK_EVENTS / CROWD).map(join));
    assert_eq!(events.missed(), CROWD as u64);
    assert_eq!(events.try_recv().unwrap().unwrap().peer, ids[1]);
}
