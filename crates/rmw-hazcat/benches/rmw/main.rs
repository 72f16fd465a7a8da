//! rmw_hazcat beside Fast DDS, from C, with the same programs on each.
//!
//! `scripts/ros cargo bench -p rmw-hazcat -- [latency] [start] [TOPOLOGY.json]`. The contenders take
//! turns, and it prints medians. Fast DDS runs with its defaults and tuned, and the better counts.

#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/suite/launch.rs"]
mod launch;

use std::{env, fs, path::Path};

use serde_json::Value;

const ROUNDS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Middleware {
    Hazcat,
    FastDds,
    TunedFastDds,
}

use Middleware::*;

/// The two numbers that a program prints.
fn run(program: &Path, middleware: Middleware, arguments: &[String]) -> [f64; 2] {
    let scratch = tempfile::tempdir().unwrap();
    let mut command =
        launch::command(program, &scratch.path().join("hazcat"), middleware == Hazcat);
    // Fast DDS finds only 32 others by `LOCALHOST`. The network has nothing but its loopback.
    command.args(arguments).env("ROS_AUTOMATIC_DISCOVERY_RANGE", "SUBNET");
    if middleware == TunedFastDds {
        command.env("FASTRTPS_DEFAULT_PROFILES_FILE", launch::source("benches/rmw/fast_dds.xml"));
    }
    let printed = launch::run(&mut command);
    let mut numbers = printed.lines().last().unwrap().split(' ').map(|it| it.parse().unwrap());
    [(); 2].map(|()| numbers.next().unwrap())
}

/// The medians of each contender's numbers.
fn compare<const N: usize>(
    program: &Path,
    contenders: [(Middleware, &[String]); N],
) -> [[f64; 2]; N] {
    let rounds =
        [(); ROUNDS].map(|()| contenders.map(|(on, arguments)| run(program, on, arguments)));
    std::array::from_fn(|contender| {
        [0, 1].map(|number| {
            let mut values = rounds.map(|round| round[contender][number]);
            values.sort_by(f64::total_cmp);
            values[ROUNDS / 2]
        })
    })
}

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(String::from).collect()
}

fn latency(program: &Path) {
    println!("| p50, µs | Hazcat | Fast DDS | Floor | ÷ Fast DDS | ÷ floor | Lost |");
    println!("|---|---|---|---|---|---|---|");
    for (name, case, bytes, count) in [
        ("64 B", "image", 64, 500),
        ("A call and its response", "call", 64, 500),
        ("1080p", "image", 1920 * 1080 * 3, 60),
        ("4K", "image", 3840 * 2160 * 3, 20),
    ] {
        let [ours, least] = [case, "floor"].map(|case| words(&format!("{case} {bytes} {count}")));
        let all = [(Hazcat, &ours[..]), (FastDds, &ours), (TunedFastDds, &ours), (Hazcat, &least)];
        let [[hazcat, lost], [usual, _], [tuned, _], [floor, _]] = compare(program, all);
        // A call goes both ways.
        let (best, floor) = (usual.min(tuned), if case == "call" { 2.0 * floor } else { floor });
        let ratios = format!("{:.2} | {:.2}", hazcat / best, hazcat / floor);
        println!("| {name} | {hazcat:.0} | {best:.0} | {floor:.0} | {ratios} | {lost} |");
    }
    let [small, large] = [64, 24 << 20].map(|bytes| words(&format!("loan {bytes} 500")));
    let [[small, _], [large, _]] = compare(program, [(Hazcat, &small), (Hazcat, &large)]);
    println!("\nA loaned message: {small:.0} µs for 64 B, and {large:.0} µs for 24 MiB.\n");
}

fn start(program: &Path) {
    let arguments = words("start 100");
    for (name, middleware) in [("Hazcat", Hazcat), ("Fast DDS", FastDds)] {
        let [seconds, done] = run(program, middleware, &arguments);
        println!("{name}: after {seconds:.1} s, {done} of 100 processes have seen all the others.");
    }
}

/// The bytes of a type of iRobot's ros2-performance, such as `stamped4_int32` or `stamped250kb`.
fn size(publisher: &Value) -> u64 {
    let kind = publisher["msg_type"].as_str().unwrap().trim_start_matches("stamped");
    let (count, unit) = kind.split_at(kind.find(|it: char| !it.is_ascii_digit()).unwrap());
    let units = [("b", 1), ("kb", 1 << 10), ("mb", 1 << 20), ("_int64", 8), ("_float64", 8)];
    let unit = units.iter().find(|(name, _)| *name == unit).map_or(4, |(_, bytes)| *bytes);
    publisher["msg_size"].as_u64().unwrap_or(count.parse().unwrap_or(1) * unit)
}

fn topology(program: &Path, file: &str) {
    let topology: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    let mut arguments = words("run 5");
    for node in topology["nodes"].as_array().unwrap() {
        let each = |kind: &str| node[kind].as_array().into_iter().flatten();
        let topic = |endpoint: &Value| endpoint["topic_name"].as_str().unwrap().to_owned();
        let period = |it: &Value| {
            it["period_ms"]
                .as_f64()
                .map_or_else(|| 1e9 / it["freq_hz"].as_f64().unwrap(), |ms| ms * 1e6)
        };
        let outputs =
            each("publishers").map(|it| format!("{} {} {:.0} ", topic(it), size(it), period(it)));
        arguments.push(outputs.chain(each("subscribers").map(|it| topic(it) + " 0 0 ")).collect());
    }
    let [ours, usual, tuned] =
        compare(program, [Hazcat, FastDds, TunedFastDds].map(|it| (it, &arguments[..])));
    println!("\n| Measure | Hazcat | Fast DDS | Ratio |\n|---|---|---|---|");
    for (index, name) in ["Mean latency, µs", "CPU, % of a core"].into_iter().enumerate() {
        let (ours, best) = (ours[index], usual[index].min(tuned[index]));
        println!("| {name} | {ours:.1} | {best:.1} | {:.2} |", ours / best);
    }
}

fn main() {
    let out = tempfile::tempdir().unwrap();
    let compile = |name| launch::compile(&format!("benches/rmw/{name}.cpp"), out.path(), &["-O2"]);
    let cases = Vec::from_iter(env::args().skip(1).filter(|it| it != "--bench"));
    for case in if cases.is_empty() { words("latency start") } else { cases } {
        match &*case {
            "latency" => latency(&compile("latency")),
            "start" => start(&compile("robot")),
            file => topology(&compile("robot"), file),
        }
    }
}
