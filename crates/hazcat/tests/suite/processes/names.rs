//! Distinct names stay distinct, or are refused with the rule that they break.

use hazcat::{Error, Node, limits};

use super::listing;
use crate::harness::{World, next, send_number};

#[test]
fn similar_names_are_distinct_topics() {
    let long = |last| format!("/{}{last}", "a".repeat(limits::NAME - 2));
    let deep = |last| format!("{}/{last}_", "/a".repeat(limits::NAME / 2 - 1));
    let short = ["/a", "/A", "/a_", "/_a", "/ab", "/a/b", "/a_b", "/a__b", "/a/_b", "/a/b/c", "/_"];
    let mut names = short.map(String::from).to_vec();
    names.extend([long('a'), long('b'), deep('a'), deep('b')]);

    let world = World::new();
    let publisher = world.role(|_| {
        let node = world.node(&long('n'));
        for (number, name) in (0..).zip(&names) {
            // Without its slash, it is the same name.
            let mut publisher = node.publisher(&name[1..]).build().unwrap();
            assert_eq!((publisher.topic(), publisher.subscriber_count()), (&**name, 1));
            send_number(&mut publisher, number);
        }
    });

    let node = world.node("subscriber");
    let subscribe = |name: &String| node.subscriber::<u64>(name).build().unwrap();
    let mut subscribers: Vec<_> = names.iter().map(subscribe).collect();
    publisher.spawn().finish();
    for (number, subscriber) in (0..).zip(&mut subscribers) {
        assert_eq!(*next(subscriber), number);
        assert!(subscriber.try_recv().unwrap().is_none());
    }
    let mut sorted = names.clone();
    sorted.sort();
    assert_eq!(node.survey().unwrap().topics(), sorted);
}

#[test]
fn bad_names_are_refused_with_their_rule_and_touch_no_file() {
    let too_long = "a".repeat(limits::NAME + 1);
    let rules: [(&str, &[&str]); 4] = [
        ("empty", &["", "/", "//", "a/", "a//b", "//a"]),
        (
            "only ASCII",
            &["..", "../a", "/a/../b", ".", "a.b", "a@b", "a b", "a\0b", "a\n", "é", "a~"],
        ),
        ("digit", &["1", "/a/2b"]),
        ("255 bytes", &[&too_long]),
    ];
    let world = World::new();
    let node = world.node("node");
    for (rule, name) in rules.iter().flat_map(|(rule, names)| names.iter().map(move |n| (rule, n)))
    {
        for error in [
            node.publisher::<u64>(name).build().unwrap_err(),
            node.subscriber::<u64>(name).build().unwrap_err(),
            Node::builder(name).directory(world.directory()).build().unwrap_err(),
        ] {
            let text = error.to_string();
            assert!(matches!(error, Error::Name { .. }) && text.contains(rule), "{text}");
            assert!(text.contains(&format!("{name:?}")), "{text}");
        }
    }
    assert_eq!(listing(world.directory()).len(), 2);
    assert_eq!(listing(world.directory().parent().unwrap()).len(), 1);
}
