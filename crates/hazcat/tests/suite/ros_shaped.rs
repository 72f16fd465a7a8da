//! Processes whose endpoints are those of rclcpp nodes, for a test and a benchmark.

use std::{
    collections::HashSet,
    fs,
    os::fd::AsFd,
    time::{Duration, Instant},
};

use hazcat::{Change, Node, Publisher, Selector, Server, Subscriber};

use crate::{
    harness::{Child, Line, Role, TIMEOUT, World},
    user::{ORDINARY, User, number},
};

/// Five publishers, four subscribers, and two endpoints for each of seven servers.
const ENDPOINTS: usize = 23;

#[derive(Clone, Copy)]
pub struct Shape {
    pub processes: usize,
    /// ROS nodes in each process, which share one node of Hazcat's.
    pub each: usize,
    /// Whether each process also follows the graph, until it knows every endpoint.
    pub watches: bool,
}

/// What it took until every subscriber had heard all its publishers.
pub struct Cost {
    pub time: Duration,
    /// What the processes have gained together, in MiB, with shared pages counted once.
    pub memory: f64,
    /// The most that one process has open.
    pub descriptors: usize,
}

struct RosNode {
    inputs: Vec<Subscriber<u64>>,
    _outputs: Vec<Publisher<u64>>,
    _servers: Vec<Server<u64, u64>>,
}

impl RosNode {
    fn new(node: &Node, index: usize, count: usize) -> hazcat::Result<Self> {
        node.set_attribute(&format!("node {index}"), "")?;
        let own = (0..3).map(|topic| format!("/node_{index}/out_{topic}"));
        let publish = |topic: String| {
            let mut output = node.publisher(&topic).history(1).build()?;
            output.send(&(index as u64)).map(|()| output)
        };
        let all = ["/rosout", "/parameter_events"].map(String::from);
        let others =
            (0..3).map(|topic| format!("/node_{}/out_{topic}", (index + topic + 1) % count));
        let subscribe = |topic: String| node.subscriber(&topic).build();
        let serve = |service| node.server(&format!("/node_{index}/service_{service}")).build();
        Ok(Self {
            _outputs: all.iter().cloned().chain(own).map(publish).collect::<Result<_, _>>()?,
            _servers: (0..7).map(serve).collect::<Result<_, _>>()?,
            inputs: others.chain([all[1].clone()]).map(subscribe).collect::<Result<_, _>>()?,
        })
    }
}

/// What each process does.
pub fn play(world: &World, line: &mut Line) {
    line.say("ready");
    let words = Vec::from_iter(line.hear().split(' ').map(|word| word.parse::<usize>().unwrap()));
    let [processes, each, watches] = words[..] else { panic!("{words:?} is no shape") };
    let (node, count) = (world.node("context"), processes * each);
    let mut watcher = (watches == 1).then(|| node.watch().unwrap());
    let mut nodes = Vec::from_iter(
        (0..each).map(|it| RosNode::new(&node, number() * each + it, count).unwrap()),
    );

    let mut inputs = Vec::from_iter(nodes.iter_mut().flat_map(|node| &mut node.inputs));
    let mut selector = Selector::new().unwrap();
    inputs
        .iter_mut()
        .enumerate()
        .for_each(|(key, input)| selector.add(Some(key), &mut **input).unwrap());
    watcher.iter().for_each(|watcher| selector.add(None, watcher.as_fd()).unwrap());
    let (mut heard, mut known) = (HashSet::new(), 0);
    while heard.len() < each * (3 + count) || known < watches * count * ENDPOINTS {
        let ready = selector.wait(Some(TIMEOUT)).unwrap();
        assert!(!ready.is_empty(), "it has heard {} and knows {known}", heard.len());
        for key in ready {
            if let Some(key) = *key {
                while let Some(number) = inputs[key].try_recv().unwrap() {
                    assert!(heard.insert((key, *number)), "a message came twice");
                }
            } else if let Some(watcher) = &mut watcher {
                while let Some(change) = watcher.try_recv().unwrap() {
                    known += usize::from(matches!(change, Change::EndpointAdded { .. }));
                }
            }
        }
    }
    line.say("heard");
    line.expect("end");
}

/// Runs processes that [`play`], under `ulimit -n 1024`.
pub fn run(world: &World, role: &Role, Shape { processes, each, watches }: Shape) -> Cost {
    let user = User::claim();
    let mut children =
        Vec::from_iter((0..processes).map(|it| user.start(world, role, ORDINARY, it)));
    children.iter_mut().for_each(|child| child.line.expect("ready"));
    let (before, start) = (memory(&children), Instant::now());
    children
        .iter_mut()
        .for_each(|it| it.line.say(format!("{processes} {each} {}", u8::from(watches))));
    children.iter_mut().for_each(|child| child.line.expect("heard"));
    let time = start.elapsed();
    let open = |child: &Child| fs::read_dir(format!("/proc/{}/fd", child.id())).unwrap().count();
    let descriptors = children.iter().map(open).max().unwrap();
    let cost = Cost { time, memory: memory(&children) - before, descriptors };
    children.iter_mut().for_each(|child| child.line.say("end"));
    children.into_iter().for_each(Child::finish);
    cost
}

fn memory(children: &[Child]) -> f64 {
    let kib = |child: &Child| {
        let text = fs::read_to_string(format!("/proc/{}/smaps_rollup", child.id())).unwrap();
        let sizes = text
            .lines()
            .filter_map(|it| it.strip_prefix("Pss_Anon:").or(it.strip_prefix("Pss_Shmem:")));
        sizes.map(|size| size.trim_end_matches("kB").trim().parse::<f64>().unwrap()).sum::<f64>()
    };
    children.iter().map(kib).sum::<f64>() / 1024.0
}
