//! Many processes, topics and subscribers, within the limits that an ordinary user has.

use std::{fs, time::Duration};

use hazcat::{LoanMut, Node, Publisher, Subscriber};
use rustix::process::{Resource, Signal, getrlimit};

use crate::{
    harness::{Child, Line, World, eventually, next, send_number},
    ros_shaped::{self, Cost, Shape},
    user::{ORDINARY, User, number},
};

/// With one publisher, they fill a topic as far as the first release can join it.
const SUBSCRIBERS: usize = 255;

/// Waits until every child has said "ready", and lets them all go on.
fn release<'a>(children: impl IntoIterator<Item = &'a mut Child>) {
    let mut children: Vec<_> = children.into_iter().collect();
    children.iter_mut().for_each(|child| child.line.expect("ready"));
    children.iter_mut().for_each(|child| child.line.say("go"));
}

fn await_all(line: &mut Line) {
    line.say("ready");
    line.expect("go");
}

/// Makes the subscriber sleep, which costs its publisher a descriptor.
fn subscribe(node: &Node, topic: &str) -> Subscriber<u64> {
    let mut subscriber = node.subscriber(topic).build().unwrap();
    assert!(subscriber.recv_timeout(Duration::ZERO).unwrap().is_none());
    subscriber
}

/// Sends one message once all `subscribers` are linked.
fn send_to(publisher: &mut Publisher<u64>, subscribers: usize, number: usize) {
    eventually("all are linked", || publisher.subscriber_count() == subscribers);
    send_number(publisher, number as u64);
}

fn expect(subscriber: &mut Subscriber<u64>, number: usize) {
    assert_eq!(*next(subscriber), number as u64);
    let status = subscriber.status();
    assert_eq!((status.missed.total(), status.refused), (0, Vec::new()));
}

#[test]
fn a_hundred_processes_share_a_thousand_topics() {
    const PROCESSES: usize = 100;
    const TOPICS: usize = 1000;
    /// Each process publishes ten topics, and their readers are thirty different processes.
    fn readers(topic: usize) -> [usize; 3] {
        [1, 34, 67].map(|distance| (topic + distance + 3 * (topic / PROCESSES)) % PROCESSES)
    }
    let world = World::new();
    let role = world.role(|line| {
        await_all(line);
        let (us, node) = (number(), world.node("one_of_many"));
        let (mut publishers, mut subscribers) = (Vec::new(), Vec::new());
        for topic in 0..TOPICS {
            let name = format!("/topic_{topic}");
            if topic % PROCESSES == us {
                publishers.push((topic, node.publisher(&name).build().unwrap()));
            } else if readers(topic).contains(&us) {
                subscribers.push((topic, subscribe(&node, &name)));
            }
        }
        assert_eq!((publishers.len(), subscribers.len()), (10, 30));
        await_all(line);
        publishers.iter_mut().for_each(|(topic, publisher)| send_to(publisher, 3, *topic));
        subscribers.iter_mut().for_each(|(topic, subscriber)| expect(subscriber, *topic));
        await_all(line);
    });
    let user = User::claim();
    let mut children: Vec<_> =
        (0..PROCESSES).map(|number| user.start(&world, &role, ORDINARY, number)).collect();
    (0..3).for_each(|_| release(&mut children));
    children.into_iter().for_each(Child::finish);
    assert_eq!(fs::read_dir(world.directory()).unwrap().count(), 0);
}

/// One publisher and its subscribers, in both orders of arrival.
fn fill_a_topic(processes: usize) {
    let world = World::new();
    let publisher = world.role(|line| {
        let node = world.node("publisher");
        // With several segments to send, the links need more than 1,024 descriptors in flight.
        let mut publisher = node.publisher("/full").build().unwrap();
        drop((0..2000).map(|_| publisher.loan().unwrap()).collect::<Vec<_>>());
        await_all(line);
        send_to(&mut publisher, SUBSCRIBERS, 1);
        await_all(line);
        drop(publisher);
        let mut publisher = node.publisher("/full").build().unwrap();
        assert_eq!(publisher.subscriber_count(), SUBSCRIBERS);
        let mut loans: Vec<_> = (0..2000).map(|_| publisher.loan().unwrap()).collect();
        let mut last: LoanMut<u64> = loans.pop().unwrap();
        *last = 2;
        publisher.publish(last).unwrap();
        await_all(line);
    });
    let subscriber = world.role(|line| {
        let node = world.node("subscriber");
        let mut all: Vec<_> =
            (0..SUBSCRIBERS / processes).map(|_| subscribe(&node, "/full")).collect();
        for number in [1, 2] {
            await_all(line);
            all.iter_mut().for_each(|subscriber| expect(subscriber, number));
        }
        await_all(line);
    });
    let user = User::claim();
    let mut publisher = user.start(&world, &publisher, ORDINARY, 0);
    publisher.line.expect("ready");
    let mut children: Vec<_> =
        (0..processes).map(|_| user.start(&world, &subscriber, ORDINARY, 0)).collect();
    release(&mut children);
    publisher.line.say("go");
    children.push(publisher);
    (0..2).for_each(|_| release(&mut children));
    children.into_iter().for_each(Child::finish);
}

#[test]
fn a_topic_has_255_subscribers_in_as_many_processes() {
    fill_a_topic(SUBSCRIBERS);
}

#[test]
fn a_topic_has_255_subscribers_in_one_process() {
    fill_a_topic(1);
}

/// A subscriber, which is to get the number 7.
fn await_seven(world: &World, line: &mut Line, topic: &str) {
    let mut subscriber = subscribe(&world.node("subscriber"), topic);
    await_all(line);
    expect(&mut subscriber, 7);
}

/// Each node leaves a connection and four descriptors waiting for the stopped subscriber: in all
/// more than the soft limit of either side.
#[test]
fn publishers_come_and_go_beside_a_stopped_subscriber() {
    let world = World::new();
    let stopped = world.role(|line| await_seven(&world, line, "/stopped"));
    let bystander = world.role(|line| await_seven(&world, line, "/other"));
    let publisher = world.role(|line| {
        for _ in 0..60 {
            let node = world.node("passing");
            (0..2).for_each(|_| drop(node.publisher::<u64>("/stopped").build().unwrap()));
        }
        let node = world.node("staying");
        let mut both = ["/stopped", "/other"].map(|topic| node.publisher(topic).build().unwrap());
        both.iter_mut().for_each(|publisher| send_number(publisher, 7));
        eventually("the limit is as before", || getrlimit(Resource::Nofile).current == Some(128));
        await_all(line);
    });
    let user = User::claim();
    let mut subscribers = [stopped, bystander].map(|role| user.start(&world, &role, [64, 1024], 0));
    release(&mut subscribers);
    let [stopped, bystander] = subscribers;
    stopped.stop();
    let mut publisher = user.start(&world, &publisher, [128, 1024], 0);
    bystander.finish();
    stopped.signal(Signal::CONT);
    stopped.finish();
    release([&mut publisher]);
    publisher.finish();
}

#[test]
fn the_hard_limit_on_descriptors_in_flight_is_named_and_loses_nothing() {
    let world = World::new();
    let subscriber = world.role(|line| await_seven(&world, line, "/stopped"));
    let publisher = world.role(|line| {
        let node = world.node("publisher");
        let build = || node.publisher::<u64>("/stopped").build().unwrap();
        (0..70).for_each(|_| drop(build()));
        let mut publisher = build();
        send_number(&mut publisher, 7);
        eventually("the limit is named", || {
            publisher.status().refused.iter().any(|refusal| refusal.reason.contains("ulimit -n"))
        });
        eventually("the node's thread sleeps between its tries", || {
            let mut threads = fs::read_dir("/proc/self/task").unwrap();
            threads.any(|thread| {
                let status = fs::read_to_string(thread.unwrap().path().join("status"));
                status.is_ok_and(|it| it.contains("hazcat-node") && it.contains("State:\tS"))
            })
        });
        await_all(line);
    });
    let user = User::claim();
    let mut subscriber = user.start(&world, &subscriber, ORDINARY, 0);
    release([&mut subscriber]);
    subscriber.stop();
    let mut publisher = user.start(&world, &publisher, [128, 128], 0);
    publisher.line.expect("ready");
    subscriber.signal(Signal::CONT);
    subscriber.finish();
    publisher.line.say("go");
    publisher.finish();
}

#[test]
fn a_message_whose_segment_died_in_an_outbox_is_missed_without_an_error() {
    let world = World::new();
    let subscriber = world.role(|line| {
        let mut subscriber = subscribe(&world.node("subscriber"), "/stopped");
        await_all(line);
        line.expect("read");
        let mut received = 0;
        eventually("the message is accounted for", || {
            received += subscriber.try_recv().unwrap().iter().count() as u64;
            received + subscriber.missed() == 1
        });
    });
    let publisher = world.role(|line| {
        let node = world.node("publisher");
        let build = || node.publisher::<u64>("/stopped").build().unwrap();
        let mut publisher = build();
        // These fill the socket, unless `net.core.wmem_default` has been raised.
        (0..200).for_each(|_| drop(build()));
        send_number(&mut publisher, 7);
        await_all(line);
    });
    let mut subscriber = subscriber.spawn();
    release([&mut subscriber]);
    subscriber.stop();
    let mut publisher = publisher.spawn();
    publisher.line.expect("ready");
    publisher.kill();
    subscriber.signal(Signal::CONT);
    subscriber.line.say("read");
    subscriber.finish();
}

#[test]
fn a_node_makes_room_for_1024_descriptors_before_it_needs_them() {
    let world = World::new();
    let role = world.role(|_| {
        let _node = world.node("roomy");
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let size = status.lines().find_map(|line| line.strip_prefix("FDSize:")).unwrap();
        assert!(size.trim().parse::<usize>().unwrap() >= 1024, "the table has {size}");
    });
    let user = User::claim();
    user.start(&world, &role, ORDINARY, 0).finish();
}

/// Returns the descriptors that the busiest process has.
fn start_like_ros(processes: usize, each: usize) -> usize {
    let world = World::new();
    let role = world.role(|line| ros_shaped::play(&world, line));
    let Cost { time, memory, descriptors } =
        ros_shaped::run(&world, &role, Shape { processes, each, watches: true });
    println!("it took {time:?} and {memory:.0} MiB");
    assert_eq!(fs::read_dir(world.directory()).unwrap().count(), 0);
    descriptors
}

#[test]
fn a_hundred_processes_like_ros_nodes_hear_and_watch_each_other() {
    // Two nodes that meet at the same moment may have two connections, but a watcher has none.
    assert!(start_like_ros(100, 1) < 300);
}

#[test]
fn three_hundred_ros_nodes_run_in_twenty_processes() {
    assert!(start_like_ros(20, 15) < 700);
}

#[test]
fn links_to_a_stopped_crowd_wait_their_turn_rather_than_use_up_the_descriptors() {
    const CROWD: usize = 800;
    let world = World::new();
    let crowd = world.role(|line| {
        let node = world.node("crowd");
        let mut all = Vec::from_iter((0..CROWD).map(|_| subscribe(&node, "/t")));
        await_all(line);
        all.iter_mut().for_each(|subscriber| expect(subscriber, 7));
    });
    let publisher = world.role(|line| {
        let mut publisher = world.node("publisher").publisher("/t").history(1).build().unwrap();
        send_number(&mut publisher, 7);
        assert!(publisher.subscriber_count() < CROWD);
        await_all(line);
    });
    let user = User::claim();
    let mut crowd = user.start(&world, &crowd, ORDINARY, 0);
    release([&mut crowd]);
    crowd.stop();
    let mut publisher = user.start(&world, &publisher, [256, 1024], 0);
    publisher.line.expect("ready");
    crowd.signal(Signal::CONT);
    crowd.finish();
    publisher.line.say("go");
    publisher.finish();
}
