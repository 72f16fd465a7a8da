//! `hazcat link` between machines.

mod crossing;
mod failures;
mod mock;
mod security;

use hazcat::{Kind, Node, Publisher, Subscriber};

use crate::{
    harness::{HAZCAT, Run, eventually},
    machines::{Machines, address},
};

/// Machines, each with a node of the test's.
struct Fleet {
    machines: Machines,
    nodes: [Node; 3],
}

const LISTEN: &str = "--insecure --listen tcp/0.0.0.0:7447";

/// The options by which the machine `from` connects to the machine `to`.
fn connect(from: usize, to: usize) -> String {
    format!("--connect tcp/{}:7447", address(to, from))
}

impl Fleet {
    fn new() -> Self {
        let machines = Machines::new();
        let node =
            |at| Node::builder(&format!("test{at}")).directory(machines.directory(at)).build();
        Self { nodes: [0, 1, 2].map(|at| node(at).unwrap()), machines }
    }

    fn start(&self, machine: usize, words: &str) -> Run {
        Run::start(self.machines.command(machine, HAZCAT).args(words.split_whitespace()))
    }

    fn link(&self, machine: usize, options: &str) -> Run {
        self.start(machine, &format!("link {options}"))
    }

    /// Links machine 1 to machine 0, each with more options.
    fn pair(&self, first: &str, second: &str) -> [Run; 2] {
        let second = format!("--insecure {} {second}", connect(1, 0));
        [self.link(0, &format!("{LISTEN} {first}")), self.link(1, &second)]
    }

    /// A publisher and a subscriber on two machines, once what is published crosses.
    fn topic<T: Kind + ?Sized>(
        &self,
        name: &str,
        from: usize,
        to: usize,
    ) -> (Publisher<T>, Subscriber<T>) {
        let input = self.nodes[to].subscriber(name).depth(4096).hold_limit(4096).build().unwrap();
        let output = self.nodes[from].publisher(name).build().unwrap();
        eventually("it is wanted", || output.subscriber_count() > 0);
        (output, input)
    }

    /// How many endpoints of a topic a machine has, with those of its link.
    fn endpoints(&self, machine: usize, topic: &str) -> usize {
        self.nodes[machine].watch().unwrap().survey().unwrap().endpoints(topic).count()
    }

    /// The bytes that one machine has sent to another.
    fn sent(&self, from: usize, to: usize) -> u64 {
        let file = format!("/sys/class/net/to{to}/statistics/tx_bytes");
        self.machines.shell(from, &format!("cat {file}")).trim().parse().unwrap()
    }
}
