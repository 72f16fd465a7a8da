//! Graphs of nodes that each compute one message from their inputs, and random ones.

use serde::{Deserialize, Serialize};

use crate::place::Place;

/// The most inputs that a node has. `mix.cu` has the same limit.
pub const MAX_INPUTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Work {
    /// Nothing that is timed: a camera, whose clock starts once its frame is written, or a sink
    /// that only receives.
    Relay,
    /// The examples' bilateral filter on an RGB8 image.
    Filter { width: u32, height: u32 },
    /// One pass over 32-bit words, each the hashed sum of a word from every input. Inputs that
    /// are shorter than the output repeat.
    Mix,
    /// The same, and then so many steps of arithmetic in one thread block. If it `varies`, each frame
    /// takes from half to one and a half times as many.
    Busy { steps: u32, varies: bool },
}

impl Work {
    /// What a node does with one frame, which is the same for every contender.
    pub fn for_frame(self, node: usize, frame: usize) -> Self {
        let Self::Busy { steps, varies: true } = self else { return self };
        let mut random = fastrand::Rng::with_seed((frame << 8 | node) as u64);
        Self::Busy { steps: steps / 2 + random.u32(..=steps), varies: false }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub place: Place,
    pub work: Work,
    /// The size of its result.
    pub bytes: usize,
    /// Earlier nodes, in ascending order.
    pub inputs: Vec<usize>,
}

/// Node 0 is the only source, and works on a scene that it keeps in its own memory. A node that
/// nobody reads is a sink, and keeps its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Graph {
    pub nodes: Vec<Node>,
}

impl Graph {
    pub fn chain(bytes: usize, stages: &[(Place, Work)]) -> Self {
        let node = |(index, &(place, work)): (usize, _)| Node {
            place,
            work,
            bytes,
            inputs: index.checked_sub(1).into_iter().collect(),
        };
        Self { nodes: stages.iter().enumerate().map(node).collect() }
    }

    /// A graph in the ranges of the Hazcat paper: 2 to 14 nodes, 1 to 17 edges, and 2 to 5 nodes
    /// on the critical path. Each node is as likely to be on the GPU as not. Message sizes are
    /// log-uniform over the nine octaves below `largest`.
    pub fn random(seed: u64, largest: usize) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let count = rng.usize(2..=14);
        let span = rng.usize(2..=count.min(5));
        let mut levels: Vec<usize> = (0..span).collect();
        levels.extend((span..count).map(|_| rng.usize(1..span)));
        levels.sort_unstable();
        let first_on = |level| levels.partition_point(|&other| other < level);

        // One input from the level above makes a node's level its distance from the source.
        let mut nodes = Vec::new();
        for &level in &levels {
            let above =
                level.checked_sub(1).map(|above| rng.usize(first_on(above)..first_on(level)));
            let bytes = largest as f64 / (9.0 * rng.f64()).exp2();
            nodes.push(Node {
                place: if rng.bool() { Place::Gpu } else { Place::Cpu },
                work: Work::Mix,
                bytes: (bytes as usize & !3).max(4),
                inputs: above.into_iter().collect(),
            });
        }
        for _ in count - 1..rng.usize(count - 1..=17) {
            let to = rng.usize(1..count);
            let (from, inputs) = (rng.usize(..first_on(levels[to])), &mut nodes[to].inputs);
            if inputs.len() < MAX_INPUTS && !inputs.contains(&from) {
                inputs.push(from);
                inputs.sort_unstable();
            }
        }
        Self { nodes }
    }

    /// The same graph with every node in one place.
    pub fn all_on(&self, place: Place) -> Self {
        Self { nodes: self.nodes.iter().map(|node| Node { place, ..node.clone() }).collect() }
    }

    pub fn readers(&self, index: usize) -> impl Iterator<Item = &Node> {
        self.nodes.iter().filter(move |node| node.inputs.contains(&index))
    }

    pub fn sinks(&self) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&index| self.readers(index).next().is_none()).collect()
    }

    pub fn edges(&self) -> usize {
        self.nodes.iter().map(|node| node.inputs.len()).sum()
    }

    /// How many nodes a longest path has, and whether any such path has two GPU nodes in a row.
    pub fn critical_path(&self) -> (usize, bool) {
        let mut ending_at: Vec<(usize, bool)> = Vec::new();
        for node in &self.nodes {
            let through = node.inputs.iter().map(|&input| {
                let (length, pair) = ending_at[input];
                let both = [node.place, self.nodes[input].place] == [Place::Gpu; 2];
                (length + 1, pair || both)
            });
            ending_at.push(through.max().unwrap_or((1, false)));
        }
        ending_at.into_iter().max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn extremes(values: impl Iterator<Item = usize> + Clone) -> (usize, usize) {
        (values.clone().min().unwrap(), values.max().unwrap())
    }

    #[test]
    fn random_graphs_fill_the_papers_ranges_and_stay_inside_them() {
        let graphs: Vec<_> = (0..2000).map(|seed| Graph::random(seed, 8 << 20)).collect();
        assert_eq!(extremes(graphs.iter().map(|graph| graph.nodes.len())), (2, 14));
        assert_eq!(extremes(graphs.iter().map(Graph::edges)), (1, 17));
        assert_eq!(extremes(graphs.iter().map(|graph| graph.critical_path().0)), (2, 5));
        for (index, node) in graphs.iter().flat_map(|graph| graph.nodes.iter().enumerate()) {
            assert_eq!(node.inputs.is_empty(), index == 0);
            assert!(node.inputs.len() <= MAX_INPUTS);
            assert!(node.inputs.iter().chain([&index]).is_sorted_by(|a, b| a < b));
            assert!((16 << 10..=8 << 20).contains(&node.bytes) && node.bytes % 4 == 0);
        }
        let pairs = graphs.iter().filter(|graph| graph.critical_path().1).count();
        assert!((400..1600).contains(&pairs), "{pairs} graphs have two GPU nodes in a row");
    }

    #[test]
    fn a_seed_names_one_graph() {
        assert_eq!(Graph::random(7, 1 << 20), Graph::random(7, 1 << 20));
        assert_ne!(Graph::random(7, 1 << 20), Graph::random(8, 1 << 20));
    }

    #[test]
    fn two_device_nodes_in_a_row_count_only_on_a_longest_path() {
        let (cpu, gpu) = ((Place::Cpu, Work::Mix), (Place::Gpu, Work::Mix));
        let mut graph = Graph::chain(4, &[gpu, cpu, gpu, gpu]);
        assert_eq!(graph.critical_path(), (4, true));
        graph.nodes[3].inputs = vec![0];
        assert_eq!(graph.critical_path(), (3, false));
        assert_eq!(graph.sinks(), [2, 3]);
    }
}
