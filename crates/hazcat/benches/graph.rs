//! How long many processes that are shaped like rclcpp nodes take to start, and their memory.
//!
//! Run it with `cargo bench -p hazcat --bench graph`. The cases take turns, and it prints medians.
//! Numbers of nodes after `--` choose among the cases.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../tests/suite/harness.rs"]
mod harness;
#[path = "../tests/suite/ros_shaped.rs"]
mod ros_shaped;
#[path = "../tests/suite/user.rs"]
mod user;

use ros_shaped::{Cost, Shape};

const ROUNDS: usize = 5;

fn main() {
    let wanted = Vec::from_iter(std::env::args().filter_map(|it| it.parse::<usize>().ok()));
    let shapes = Vec::from_iter(
        [(10, 1), (100, 1), (2, 15), (20, 15)]
            .into_iter()
            .filter(|(processes, each)| wanted.is_empty() || wanted.contains(&(processes * each)))
            .map(|(processes, each)| {
                [false, true].map(|watches| Shape { processes, each, watches })
            }),
    );
    let run = |&shape: &Shape| {
        let world = harness::World::new();
        ros_shaped::run(&world, &world.role(|line| ros_shaped::play(&world, line)), shape)
    };
    let rounds = [(); ROUNDS].map(|()| Vec::from_iter(shapes.as_flattened().iter().map(run)));
    println!("| Nodes | Processes | Links | Watchers | Time, s | Memory, MiB | Descriptors each |");
    println!("|---|---|---|---|---|---|---|");
    for (case, Shape { processes, each, watches }) in shapes.as_flattened().iter().enumerate() {
        let median = |pick: fn(&Cost) -> f64| {
            let mut values = rounds.each_ref().map(|round| pick(&round[case]));
            values.sort_by(f64::total_cmp);
            values[ROUNDS / 2]
        };
        let (time, memory) = (median(|it| it.time.as_secs_f64()), median(|it| it.memory));
        let (nodes, descriptors) = (processes * each, median(|it| it.descriptors as f64));
        let (links, watchers) = (nodes * (nodes + 3), if *watches { "yes" } else { "no" });
        println!(
            "| {nodes} | {processes} | {links} | {watchers} | {time:.3} | {memory:.1} | {descriptors} |"
        );
    }
}
