//! Following a directory's nodes and endpoints, and choosing among them by tags.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::fd::AsFd,
    thread,
    time::Duration,
};

use hazcat::{Change, Error, Tags, Watcher, limits, sim::Sim};
use rustix::event::{PollFd, PollFlags, poll};

use crate::harness::{TIMEOUT, World, next, send_number};

fn is_readable(watcher: &Watcher, within: Duration) -> bool {
    let fd = watcher.as_fd();
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&within.try_into().unwrap())).unwrap() == 1
}

/// Surveys only when the descriptor says so.
#[track_caller]
fn await_topics(watcher: &mut Watcher, topics: &[&str]) {
    loop {
        assert!(is_readable(watcher, TIMEOUT), "no sign of a change to {topics:?}");
        if watcher.survey().unwrap().topics() == topics {
            return;
        }
    }
}

#[test]
fn a_watcher_hears_of_endpoints_that_join_leave_and_die() {
    let world = World::new();
    let peer = world.role(|line| {
        let node = world.node("peer");
        let _first = node.publisher::<u64>("/first").build().unwrap();
        line.expect("join");
        let second = node.subscriber::<u64>("/second").build().unwrap();
        line.expect("leave");
        drop(second);
        line.expect("never");
    });
    let mut watcher = world.node("watcher").watch().unwrap();
    await_topics(&mut watcher, &[]);

    let mut peer = peer.spawn();
    await_topics(&mut watcher, &["/first"]);
    peer.line.say("join");
    await_topics(&mut watcher, &["/first", "/second"]);
    peer.line.say("leave");
    await_topics(&mut watcher, &["/first"]);

    peer.stop();
    assert_eq!(watcher.survey().unwrap().nodes[0].name, "peer");
    assert!(!is_readable(&watcher, Duration::ZERO), "nothing has changed");
    peer.kill();
    await_topics(&mut watcher, &[]);
}

#[test]
fn a_watcher_outlasts_the_removal_of_its_directory() {
    let world = World::new();
    let mut watcher = world.node("watcher").watch().unwrap();
    await_topics(&mut watcher, &[]);
    fs::remove_dir_all(world.directory()).unwrap();
    await_topics(&mut watcher, &[]);
    let _late = world.node("late").publisher::<u64>("/late").build().unwrap();
    await_topics(&mut watcher, &["/late"]);
}

/// The graph as a watcher's changes tell it. Each must fit what was told before.
#[derive(Default)]
struct Graph {
    nodes: BTreeMap<u64, String>,
    attributes: BTreeMap<(u64, String), String>,
    endpoints: BTreeMap<(u64, u64), String>,
}

impl Graph {
    fn apply(&mut self, change: Change) {
        match change {
            Change::NodeAdded { node, name, .. } => assert_eq!(self.nodes.insert(node, name), None),
            Change::AttributeSet { node, key, value, .. } => {
                let old = self.attributes.remove(&(node, key.clone()));
                assert_ne!(old, value);
                self.attributes.extend(value.map(|value| ((node, key), value)));
            }
            Change::EndpointAdded { node, endpoint, .. } => {
                assert_eq!(self.endpoints.insert((node, endpoint.id), endpoint.topic), None);
            }
            Change::EndpointRemoved { node, endpoint, .. } => {
                self.endpoints.remove(&(node, endpoint)).unwrap();
            }
            Change::NodeRemoved { node, .. } => {
                assert!(self.endpoints.keys().all(|(of, _)| *of != node));
                self.attributes.retain(|(of, _), _| *of != node);
                self.nodes.remove(&node).unwrap();
            }
            other => panic!("{other:?}"),
        }
    }

    /// A line for each node, attribute and endpoint.
    fn lines(&self) -> BTreeSet<String> {
        let attributes = self
            .attributes
            .iter()
            .map(|((node, key), value)| format!("{} {key}={value}", self.nodes[node]));
        let endpoints =
            self.endpoints.iter().map(|((node, _), topic)| format!("{} {topic}", self.nodes[node]));
        self.nodes.values().cloned().chain(attributes).chain(endpoints).collect()
    }

    /// Asks for changes only when the descriptor says so.
    #[track_caller]
    fn follow(&mut self, watcher: &mut Watcher, lines: &[impl AsRef<str>]) {
        let expected = BTreeSet::from_iter(lines.iter().map(|line| line.as_ref().to_owned()));
        while self.lines() != expected {
            assert!(is_readable(watcher, TIMEOUT), "it has {:?}, not {expected:?}", self.lines());
            watcher.try_recv().unwrap().into_iter().for_each(|change| self.apply(change));
        }
    }
}

#[test]
fn changes_tell_of_nodes_without_endpoints_and_of_their_attributes() {
    let world = World::new();
    let peer = world.role(|line| {
        let node = world.node("peer");
        line.expect("join");
        node.set_attribute("arm", "left").unwrap();
        let _output = node.publisher::<u64>("/t").build().unwrap();
        line.expect("change");
        node.set_attribute("arm", None).unwrap();
        node.set_attribute("leg", "right").unwrap();
        line.expect("never");
    });
    let node = world.node("we");
    let (mut watcher, mut graph) = (node.watch().unwrap(), Graph::default());
    let mut peer = peer.spawn();
    graph.follow(&mut watcher, &["we", "peer"]);
    peer.line.say("join");
    graph.follow(&mut watcher, &["we", "peer", "peer arm=left", "peer /t"]);
    peer.line.say("change");
    graph.follow(&mut watcher, &["we", "peer", "peer leg=right", "peer /t"]);

    peer.stop();
    Graph::default().follow(&mut node.watch().unwrap(), &Vec::from_iter(graph.lines()));
    let survey = node.survey().unwrap();
    assert_eq!((survey.nodes[0].answered, &*survey.nodes[0].attributes["leg"]), (false, "right"));
    peer.kill();
    graph.follow(&mut watcher, &["we"]);
    drop((watcher, node));
    assert_eq!(fs::read_dir(world.directory()).unwrap().count(), 0);
}

#[test]
fn changes_add_up_to_the_truth_through_churn_and_removed_files_and_a_journal_stays_short() {
    let world = World::new();
    let (node, mut random) = (world.node("node"), fastrand::Rng::with_seed(16));
    let journal = world.directory().join(format!("{:016x}.log", node.id()));
    let we = world.node("we");
    let mut followers = [7, 500].map(|every| (every, we.watch().unwrap(), Graph::default()));
    let (mut inputs, mut attributes) = (BTreeMap::new(), BTreeMap::new());
    for step in 0..=3000 {
        let key = random.u8(..8);
        if random.bool() {
            let value = random.bool().then(|| step.to_string());
            node.set_attribute(&key.to_string(), value.as_deref()).unwrap();
            attributes.insert(key, value);
        } else if inputs.remove(&key).is_none() {
            let input =
                node.subscriber::<u64>(&format!("/t{step}")).attribute("k", "v".repeat(999));
            inputs.insert(key, input.build().unwrap());
        }
        if step % 1100 == 1099 {
            fs::remove_file(&journal).unwrap();
        }
        let mut lines = vec!["we".to_owned(), "node".to_owned()];
        lines.extend(inputs.values().map(|input| format!("node {}", input.topic())));
        lines.extend(
            attributes
                .iter()
                .filter_map(|(key, value)| Some(format!("node {key}={}", value.as_ref()?))),
        );
        for (_, watcher, graph) in followers.iter_mut().filter(|(every, ..)| step % every == 0) {
            graph.follow(watcher, &lines);
        }
    }
    assert!(fs::metadata(&journal).unwrap().len() < 100_000);
}

#[test]
fn a_shutdown_makes_a_watcher_readable() {
    let world = World::new();
    let role = world.role(|_| {
        let mut watcher = world.node("we").watch().unwrap();
        while watcher.try_recv().unwrap().is_some() {}
        hazcat::threads::shutdown(TIMEOUT).unwrap();
        assert!(is_readable(&watcher, Duration::ZERO));
        assert!(matches!(watcher.try_recv(), Err(Error::ShutDown)));
    });
    role.spawn().finish();
}

#[test]
fn a_damaged_journal_hides_no_other_node() {
    let world = World::new();
    let (node, other) = (world.node("we"), world.node("other"));
    let path = |id: u64, ending| world.directory().join(format!("{id:016x}.{ending}"));
    let mut locks = Vec::new();
    for (id, bytes) in (1..).zip([&b""[..], &[0; 99], &[0xff; 99], b"generati\x02\0\0\0\x02\xff"]) {
        fs::write(path(id, "log"), bytes).unwrap();
        fs::write(path(id, "sock"), b"").unwrap();
        locks.push(fs::File::open(path(id, "log")).inspect(|file| file.lock().unwrap()).unwrap());
    }
    fs::create_dir(path(9, "log")).unwrap();
    other.set_attribute("k", "v").unwrap();
    Graph::default().follow(&mut node.watch().unwrap(), &["we", "other", "other k=v"]);
}

#[test]
fn a_watcher_that_looked_in_the_middle_of_a_death_tells_of_it_however_late_it_is_asked() {
    /// For so long a watcher looks again at a journal that was closed and is still locked.
    const DOUBT: Duration = Duration::from_secs(10);
    let world = World::new();
    let path = |id: u64| world.directory().join(format!("{id:016x}.log"));
    let (node, model) = (world.node("we"), world.node("dying"));
    let journal = fs::read(path(model.id())).unwrap();
    drop(model);
    let (mut watcher, mut graph) = (node.watch().unwrap(), Graph::default());
    fs::write(path(1), journal).unwrap();
    let lock = fs::File::open(path(1)).inspect(|file| file.lock().unwrap()).unwrap();
    graph.follow(&mut watcher, &["we", "dying"]);
    assert!(watcher.try_recv().unwrap().is_none());
    lock.unlock().unwrap();
    thread::sleep(DOUBT);
    assert!(matches!(watcher.try_recv(), Ok(Some(Change::NodeRemoved { node: 1, .. }))));
}

#[test]
fn endpoints_link_only_if_each_accepts_the_other_whichever_came_first() {
    let (a, none) = (|| Tags::new().with("a"), Tags::new);
    let cases = [
        (a(), none(), true),
        (a(), none().require("a"), true),
        (a(), none().ignore("b"), true),
        (a(), none().ignore("a"), false),
        (a(), none().require("a").require("b"), false),
        (none(), none().require("a"), false),
    ];
    let world = World::new();
    let (here, there) = (world.node("here"), world.node("there"));
    for (one, other, link) in cases {
        for (ours, theirs) in [(&one, &other), (&other, &one)] {
            let publisher = || here.publisher::<u64>("/t").tags(ours.clone()).build().unwrap();
            let subscriber = || there.subscriber::<u64>("/t").tags(theirs.clone()).build().unwrap();
            for publisher_first in [true, false] {
                let early = publisher_first.then(publisher);
                let mut input = subscriber();
                let mut output = early.unwrap_or_else(publisher);
                send_number(&mut output, 7);
                assert_eq!(output.subscriber_count(), usize::from(link), "{ours:?}, {theirs:?}");
                let got = if link { Some(next(&mut input)) } else { input.try_recv().unwrap() };
                assert_eq!(got.as_deref(), link.then_some(&7));
                assert_eq!(output.status().refused, []);
            }
        }
    }
}

#[test]
fn subscribers_that_ignore_each_others_tags_still_share_an_upload() {
    let world = World::new();
    let (node, sim) = (world.node("node"), Sim::new(0).unwrap());
    let mut output = node.publisher::<u64>("/t").build().unwrap();
    let tags = || Tags::new().with("a").ignore("a");
    let subscribe = || node.subscriber::<u64>("/t").domain(&sim).tags(tags()).build().unwrap();
    let mut inputs = [subscribe(), subscribe()];
    send_number(&mut output, 7);
    let _loans = inputs.each_mut().map(next);
    assert_eq!(inputs.map(|input| input.status().copies.uploads), [1, 0]);
}

#[test]
fn too_many_tags_are_refused() {
    let world = World::new();
    let tags = (0..=limits::TAGS).fold(Tags::new(), |tags, n| tags.with(n.to_string()));
    let error = world.node("node").publisher::<u64>("/t").tags(tags).build().unwrap_err();
    assert!(matches!(error, Error::Limit { max: limits::TAGS, .. }), "{error}");
}
