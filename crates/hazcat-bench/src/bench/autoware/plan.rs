//! What the Autoware reference system's nodes do, which its graph does not say.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

/// Each sensor's period in milliseconds.
const SENSORS: [(&str, u64); 6] = [
    ("Front Lidar Driver", 100),
    ("Rear Lidar Driver", 100),
    ("Point Cloud Map", 120),
    ("Visualizer", 60),
    ("Lanelet2 Map", 100),
    (SIDE[0], 25),
];
/// This path crosses the hot one in its middle node, which has a callback for each.
const SIDE: [&str; 3] =
    ["Euclidean Cluster Settings", "Euclidean Cluster Detector", "Intersection Output"];
/// Where the hot path ends. It starts at the lidars.
pub const ESTIMATOR: &str = "Object Collision Estimator";
pub const PLANNER: &str = "Behavior Planner";
/// Of the lidars and the planner.
pub const PERIOD: Duration = Duration::from_millis(100);

/// The chains, the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Class {
    HotPath,
    /// The planner and what follows it.
    Control,
    Other,
    /// Its period is too short to be admitted behind the others, so it is best-effort.
    Side,
}

/// One callback. It is a sensor if it has no input, and only listens if it has no output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    /// Its node's index. The topic that it publishes has its own.
    pub node: usize,
    pub index: usize,
    pub inputs: Vec<usize>,
    pub has_output: bool,
    /// Without one, it runs when every input has a new message.
    pub period: Option<Duration>,
    pub class: Class,
}

impl Stage {
    pub fn uses_gpu(&self) -> bool {
        self.has_output && !self.inputs.is_empty()
    }
}

/// The nodes' names, and their callbacks.
pub fn plan(edges: &[[String; 2]]) -> Result<(Vec<String>, Vec<Stage>)> {
    let mut names: Vec<_> = edges.iter().flatten().cloned().collect();
    names.sort();
    names.dedup();
    ensure!(names.len() <= 64, "it has {} nodes, and at most 64 can be run", names.len());
    let find = |name: &str| {
        let found = names.iter().position(|known| known == name);
        found.with_context(|| format!("it has no edge of {name:?}"))
    };
    // The side path's callback comes after those of the nodes.
    let mut links = Vec::new();
    for [from, to] in edges {
        let is_side = SIDE.windows(2).any(|pair| pair == [from, to]);
        let end = |name| if is_side && name == SIDE[1] { Ok(names.len()) } else { find(name) };
        links.push([end(from)?, end(to)?]);
    }
    let reach = |start: usize, from: usize| {
        let mut found = vec![start];
        while let Some(link) =
            links.iter().find(|it| found.contains(&it[from]) && !found.contains(&it[1 - from]))
        {
            found.push(link[1 - from]);
        }
        found
    };
    let (hot, control) = (reach(find(ESTIMATOR)?, 1), reach(find(PLANNER)?, 0));
    let mut stages = Vec::new();
    for index in 0..=links.iter().flatten().copied().max().unwrap_or(0) {
        let node = if index < names.len() { index } else { find(SIDE[1])? };
        let name = names[node].clone();
        let inputs = Vec::from_iter(links.iter().filter(|it| it[1] == index).map(|it| it[0]));
        let period = if inputs.is_empty() {
            let known = SENSORS.iter().find(|(sensor, _)| *sensor == name);
            let (_, millis) =
                known.with_context(|| format!("{name:?} has no input, and no known period"))?;
            Some(Duration::from_millis(*millis))
        } else {
            (name == PLANNER).then_some(PERIOD)
        };
        let class = match index {
            _ if hot.contains(&index) => Class::HotPath,
            _ if control.contains(&index) => Class::Control,
            _ if index == node => Class::Other,
            _ => Class::Side,
        };
        let is_off_beat = class == Class::HotPath && period.is_some_and(|it| it != PERIOD);
        ensure!(!is_off_beat, "{name:?} feeds the hot path, and lacks the lidars' period");
        let has_output = links.iter().any(|it| it[0] == index);
        ensure!(has_output || ![ESTIMATOR, PLANNER].contains(&&*name), "{name:?} has no output");
        stages.push(Stage { name, node, index, inputs, has_output, period, class });
    }
    Ok((names, stages))
}
