//! Every limit is accepted, and the call that would pass it fails with an error that names it.

use std::fmt::Debug;

use hazcat::{
    DataType, Encoding, Error, Host, Image, ImageInfo, Info, Kind, Message, MessageType, Node,
    Plane, Result, TensorInfo, Untyped, limits, sim::Sim,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::harness::{World, eventually, next, pattern, send, send_number};

/// Asserts that `outcome` was refused for asking one more than `limit`.
#[track_caller]
fn assert_past<T: Debug>(outcome: Result<T>, name: &str, limit: usize) {
    let error = outcome.unwrap_err();
    let text = error.to_string();
    assert!(matches!(error, Error::Limit { asked, max, .. } if (asked, max) == (limit + 1, limit)));
    assert!(text.contains(name) && text.contains(&format!("to {limit},")), "{text}");
}

#[track_caller]
fn assert_limit<T: Debug>(name: &str, limit: usize, mut ask: impl FnMut(usize) -> Result<T>) {
    ask(limit).unwrap();
    assert_past(ask(limit + 1), name, limit);
}

#[test]
fn the_limits_are_those_that_are_promised() {
    use limits::{DEPTH, DOMAINS, ENDPOINTS, INFO, NAME};
    assert_eq!([DOMAINS, ENDPOINTS, DEPTH, NAME, INFO], [32, 4096, 4096, 255, 64 << 10]);
}

#[test]
fn settings() {
    let world = World::new();
    let node = world.node("node");
    let (publisher, subscriber) = (|| node.publisher::<u8>("/a"), || node.subscriber::<u8>("/a"));
    let _peers = (publisher().build().unwrap(), subscriber().build().unwrap());
    assert_limit("depth", limits::DEPTH, |depth| subscriber().depth(depth).build());
    assert_limit("history", limits::DEPTH, |history| publisher().history(history).build());
    assert_limit("holds", limits::HOLDS, |holds| subscriber().hold_limit(holds).build());
    assert_limit("pool's limit", limits::POOL, |bytes| publisher().pool_limit(bytes).build());
    assert_limit("reserved", 1 << 20, |n| publisher().pool_limit(1 << 20).reserve(n).build());

    let device = Sim::new(0).unwrap();
    let copier = || subscriber().domain(&device);
    assert_limit("pool's limit", limits::POOL, |bytes| copier().pool_limit(bytes).build());
    assert_limit("reserved", 1 << 20, |n| copier().pool_limit(1 << 20).reserve(n).build());
    assert_limit("reaches", limits::DOMAINS, |peers| {
        let device = (1..=peers as u32).fold(Sim::builder(0), |device, peer| device.peer(peer));
        subscriber().domain(&device.build()?).build()
    });

    for value in [0, usize::MAX] {
        for error in [
            subscriber().depth(value).build().unwrap_err(),
            subscriber().hold_limit(value).build().unwrap_err(),
            publisher().pool_limit(value).build().unwrap_err(),
        ] {
            assert!(matches!(error, Error::Limit { min: 1, asked, .. } if asked == value));
        }
    }
}

#[test]
fn the_greatest_depth_and_history_keep_that_many() {
    const DEPTH: u64 = limits::DEPTH as u64;
    let world = World::new();
    let publisher = world.role(|parent| {
        let node = world.node("publisher");
        let mut publisher = node.publisher("/topic").history(limits::DEPTH).build().unwrap();
        (0..=DEPTH).for_each(|number| send_number(&mut publisher, number));
        parent.say("published");
        parent.hear();
    });

    let node = world.node("subscribers");
    let subscribe = || node.subscriber::<u64>("/topic").depth(limits::DEPTH).build().unwrap();
    let early = subscribe();
    let mut publisher = publisher.spawn();
    publisher.line.expect("published");
    for (mut subscriber, missed) in [(early, 1), (subscribe(), 0)] {
        (1..=DEPTH).for_each(|number| assert_eq!(*next(&mut subscriber), number));
        assert_eq!(subscriber.missed(), missed);
    }
}

#[test]
fn a_subscriber_holds_its_limit_of_loans_and_no_more() {
    let world = World::new();
    let node = world.node("node");
    let settings = || node.subscriber::<u64>("/topic").depth(200);
    for (settings, limit) in
        [(settings(), 64), (settings().hold_limit(1), 1), (settings().hold_limit(99), 99)]
    {
        let mut subscriber = settings.build().unwrap();
        // The limit is on all its publishers together.
        let mut publishers = [(); 2].map(|()| node.publisher("/topic").build().unwrap());
        (0..=limit).for_each(|index| send_number(&mut publishers[index % 2], index as u64));
        let mut held: Vec<_> = (0..limit).map(|_| next(&mut subscriber)).collect();
        let error = subscriber.recv().unwrap_err();
        assert!(matches!(error, Error::TooManyHolds { .. }));
        assert!(
            error.to_string().contains(&format!("{limit} loans; drop one, or raise `hold_limit`"))
        );
        held.pop();
        next(&mut subscriber);
        assert_eq!(subscriber.missed(), 0);
    }
}

#[test]
fn a_pool_lends_its_limit_and_no_more() {
    const LIMIT: usize = 1 << 20;
    let world = World::new();
    let node = world.node("node");
    let assert_full = |error: Error, limit: usize| {
        let text = error.to_string();
        assert!(matches!(error, Error::PoolFull { .. }), "{text}");
        assert!(text.contains(&format!("limit of {limit}")) && text.contains("`pool_limit`"));
    };
    let mut publisher = node.publisher::<[u8]>("/a").pool_limit(LIMIT).build().unwrap();
    assert_full(publisher.loan_slice(LIMIT + 1).unwrap_err(), LIMIT);
    let whole = publisher.loan_slice(LIMIT).unwrap();
    assert_full(publisher.loan_slice(1).unwrap_err(), LIMIT);
    drop(whole);
    send(&Host, &mut publisher, &[1]);

    let mut default = node.publisher::<[u8]>("/a").build().unwrap();
    assert_full(default.loan_slice((4 << 30) + 1).unwrap_err(), 4 << 30);
    assert_full(default.loan_slice(limits::POOL).unwrap_err(), 4 << 30);
    assert_past(default.loan_slice(limits::POOL + 1), "bytes of a message", limits::POOL);
    assert_eq!(default.status().pool_size, 0);
    let mut wide = node.publisher::<[u64]>("/b").build().unwrap();
    assert!(matches!(wide.loan_slice(usize::MAX / 8 + 2), Err(Error::Limit { .. })));
}

#[test]
fn names() {
    let world = World::new();
    let text = |len| "a".repeat(len);
    let node = |len| Node::builder(&text(len)).directory(world.directory()).build();
    let longest = node(limits::NAME).unwrap();
    let topic = |name: String| longest.publisher::<Image>(&name).build();
    topic(format!("/{}", text(limits::NAME - 1))).unwrap();
    let mut images = topic(text(limits::NAME - 1)).unwrap();
    for error in [
        node(limits::NAME + 1).unwrap_err(),
        topic(format!("/{}", text(limits::NAME))).unwrap_err(),
        topic(text(limits::NAME)).unwrap_err(),
    ] {
        assert!(matches!(error, Error::Name { .. }) && error.to_string().contains("255 bytes"));
    }

    assert_limit("type's name", limits::NAME, |len| {
        longest.publisher("/typed").message_type(MessageType::new::<[u8]>(text(len))).build()
    });
    assert_limit("encoding's name", limits::NAME, |len| text(len).parse::<Encoding>());
    let encoding: Encoding = text(limits::NAME).parse().unwrap();
    let mut image = images.loan_sized(ImageInfo::new(1, 1, encoding.clone()), 1).unwrap();
    assert_limit("frame id", limits::NAME, |len| image.header_mut().set_frame_id(&text(len)));

    let mut subscriber = longest.subscriber::<Image>(images.topic()).build().unwrap();
    images.publish(image).unwrap();
    let image = next(&mut subscriber);
    assert_eq!((image.header().frame_id(), &image.info().encoding), (encoding.name(), &encoding));
}

/// A kind whose info is any bytes, and whose layout is `LAYOUT` bytes of text.
#[derive(Clone)]
struct Wordy<const LAYOUT: usize>(Vec<u8>);

impl<const LAYOUT: usize> Info for Wordy<LAYOUT> {
    fn layout() -> String {
        "w".repeat(LAYOUT - <u8 as Message>::layout().len())
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.extend(&self.0);
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        Ok(Self(bytes.into()))
    }
}

impl<const LAYOUT: usize> Kind for Wordy<LAYOUT> {
    type Info = Self;
    type Element = u8;

    fn message_type() -> MessageType {
        MessageType::new::<Self>("t".repeat(limits::NAME))
    }
}

#[test]
fn the_longest_info_layout_and_names_cross_processes_together() {
    type Longest = Wordy<{ limits::INFO }>;
    let name = format!("/{}", "n".repeat(limits::NAME - 1));
    let world = World::new();
    let publisher = world.role(|parent| {
        let node = world.node(&name);
        let too_wordy = node.publisher::<Wordy<{ limits::INFO + 1 }>>("/other").build();
        assert_past(too_wordy, "layout", limits::INFO);
        let mut publisher = node.publisher::<Longest>(&name).history(1).build().unwrap();
        assert_limit("info", limits::INFO, |len| {
            let mut loan = publisher.loan_sized(Wordy(pattern(0, len)), 1)?;
            loan.header_mut().set_frame_id(&name)?;
            Ok(publisher.publish(loan)?)
        });
        parent.say("published");
        parent.hear();
    });

    let node = world.node(&name);
    let subscribe = || node.subscriber::<Longest>(&name).build().unwrap();
    let early = subscribe();
    let mut publisher = publisher.spawn();
    publisher.line.expect("published");
    for mut subscriber in [early, subscribe()] {
        let loan = next(&mut subscriber);
        assert!(loan.info().0 == pattern(0, limits::INFO) && loan.header().frame_id() == name);
        assert!(subscriber.try_recv().unwrap().is_none() && subscriber.missed() == 0);
    }
    let survey = node.survey().unwrap();
    let types: Vec<_> = survey.endpoints(&name).map(|(_, found)| &found.message_type).collect();
    assert!(types == [&Some(Longest::message_type())]);
}

#[test]
fn a_types_alignment_and_size() {
    #[derive(Message)]
    #[repr(C, align(4096))]
    struct Page([u8; 4096]);
    #[derive(Message)]
    #[repr(C, align(8192))]
    struct TwoPages([u8; 8192]);

    let world = World::new();
    let node = world.node("node");
    let page = node.publisher::<Page>("/page").build().unwrap().loan().unwrap();
    assert_eq!(page.0.as_ptr().addr() % limits::ALIGN, 0);
    for error in [
        node.publisher::<TwoPages>("/pages").build().unwrap_err(),
        node.subscriber::<TwoPages>("/pages").build().unwrap_err(),
    ] {
        assert!(matches!(error, Error::Limit { asked: 8192, max: limits::ALIGN, .. }));
        assert!(error.to_string().contains("alignment"));
    }

    let announce = |kind| node.publisher::<Untyped>("/huge").message_type(kind).build();
    announce(<[u8; limits::POOL]>::message_type()).unwrap();
    assert_past(announce(<[u8; limits::POOL + 1]>::message_type()), "size", limits::POOL);
}

#[test]
fn a_tensors_dimensions_and_an_images_planes() {
    assert_limit("dimensions", 8, |rank| TensorInfo::new(DataType::U8, &vec![1; rank]));
    assert_limit("planes", 4, |planes| {
        let plane = Plane::new(0, 1, 1);
        ImageInfo::new(1, 1, Encoding::MONO8).with_planes(&vec![plane; planes])
    });
}

#[test]
fn a_topic_has_4096_endpoints_of_which_the_stopped_count_and_the_dead_do_not() {
    let world = World::new();
    let crowd = world.role(|parent| {
        let files = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
        let node = world.node("crowd");
        let subscribe = |_| node.subscriber::<u64>("/topic").build().unwrap();
        let mut crowd: Vec<_> = (1..limits::ENDPOINTS).map(subscribe).collect();
        parent.say("ready");
        crowd.iter_mut().for_each(|subscriber| assert_eq!(*next(subscriber), 7));
        parent.say("received");
        parent.hear();
    });

    let node = world.node("node");
    let assert_full = || {
        assert_past(node.publisher::<u64>("/topic").build(), "endpoints", limits::ENDPOINTS);
        assert_past(node.subscriber::<u64>("/topic").build(), "endpoints", limits::ENDPOINTS);
    };
    let mut crowd = crowd.spawn();
    crowd.line.expect("ready");
    let mut last = node.publisher::<u64>("/topic").build().unwrap();
    assert_full();
    assert_eq!(last.subscriber_count(), limits::ENDPOINTS - 1);
    send_number(&mut last, 7);
    crowd.line.expect("received");
    crowd.stop();
    assert_full();
    crowd.kill();
    // A subscriber has no cause to connect to dead subscribers, so only the count finds them.
    node.subscriber::<u64>("/topic").build().unwrap();
    eventually("their links end", || last.subscriber_count() == 0);
}

#[test]
fn a_topic_has_32_domains_of_which_the_dead_do_not_count() {
    let world = World::new();
    let subscribe = |node: &Node, index: usize| {
        let device = Sim::new(index as u32).unwrap();
        node.subscriber::<[u8]>("/topic").domain(&device).build()
    };
    let crowd = world.role(|parent| {
        let node = world.node("crowd");
        let mut crowd: Vec<_> =
            (1..limits::DOMAINS).map(|i| subscribe(&node, i).unwrap()).collect();
        parent.say("ready");
        for subscriber in &mut crowd {
            let loan = next(subscriber);
            assert_eq!(hazcat::conformance::Subject::read(loan.domain(), &loan), [7; 10]);
        }
        parent.say("received");
        parent.hear();
    });

    let mut crowd = crowd.spawn();
    crowd.line.expect("ready");
    let node = world.node("node");
    let mut on_host = node.publisher::<[u8]>("/topic").build().unwrap();
    assert_past(subscribe(&node, limits::DOMAINS), "domains", limits::DOMAINS);
    subscribe(&node, 1).unwrap();
    send(&Host, &mut on_host, &[7; 10]);
    crowd.line.expect("received");
    crowd.kill();
    subscribe(&node, limits::DOMAINS).unwrap();
}

#[test]
fn attributes_of_endpoints_and_nodes() {
    let world = World::new();
    let node = world.node("node");
    let publisher = || node.publisher::<u64>("/t");
    assert_limit("an endpoint's attributes", limits::ATTRIBUTES, |bytes| {
        publisher().attribute("k", "v".repeat(bytes - 1)).build()
    });
    assert_limit("an endpoint's attributes", limits::ATTRIBUTES, |bytes| {
        publisher().attribute("k", "v".repeat(bytes - 18)).require_attribute("r", 0..=1).build()
    });
    assert_limit("key", limits::NAME, |bytes| publisher().attribute("k".repeat(bytes), 1).build());
    assert_limit("a node's attributes", limits::NODE_ATTRIBUTES, |bytes| {
        node.set_attribute("k", &*"v".repeat(bytes - 1))
    });
    assert_eq!(node.survey().unwrap().nodes[0].attributes["k"].len(), limits::NODE_ATTRIBUTES - 1);
}

#[test]
fn the_queues_of_services_and_the_subscribers_of_a_synchronizer() {
    let world = World::new();
    let node = world.node("node");
    assert_limit("a server's depth", limits::DEPTH, |depth| {
        node.server::<u8, u8>("/s").depth(depth).build()
    });
    assert_limit("calls in flight", limits::MOST_CALLS, |calls| {
        node.client::<u8, u8>("/s").calls(calls).build()
    });
    assert_limit("a synchronizer", limits::SYNCHRONIZED, |count| {
        let subscribers = (0..count).map(|_| node.subscriber::<u8>("/t").build().unwrap());
        hazcat::Synchronizer::exact(Vec::from_iter(subscribers))
    });
}

#[test]
fn the_subscribers_of_a_topic_on_one_device() {
    let world = World::new();
    let (node, [one, other]) = (world.node("node"), [0, 1].map(|it| Sim::new(it).unwrap()));
    let subscribe = |device| node.subscriber::<u64>("/t").domain(device).build();
    let first = subscribe(&one).unwrap();
    // Only their files, since so many real ones would share copies over 65,536 links.
    let topic = world.directory().join("@t");
    let name = topic.read_dir().unwrap().next().unwrap().unwrap().file_name();
    for id in 2..limits::DEVICE_SUBSCRIBERS {
        let name =
            name.to_str().unwrap().replace(&format!("{:016x}", first.id()), &format!("{id:016x}"));
        std::fs::write(topic.join(name), b"").unwrap();
    }
    let _last = subscribe(&one).unwrap();
    assert_past(subscribe(&one), "on one device", limits::DEVICE_SUBSCRIBERS);
    subscribe(&other).unwrap();
}

#[test]
fn one_publishers_subscribers_in_selectors() {
    let world = World::new();
    let role = world.role(|_| {
        let node = world.node("node");
        let _output = node.publisher::<u8>("/t").build().unwrap();
        let mut selector = hazcat::Selector::new().unwrap();
        let mut inputs = [(); 501].map(|()| node.subscriber::<u8>("/t").build().unwrap());
        let [others @ .., last] = &mut inputs;
        others.iter_mut().for_each(|input| selector.add((), input).unwrap());
        assert_past(selector.add((), last), "in selectors", 500);
    });
    role.spawn().finish();
}
