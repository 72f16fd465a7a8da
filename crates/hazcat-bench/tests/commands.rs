//! Every subcommand, with tiny counts: it runs, its results are well-formed, and it cleans up.
//! Nothing here depends on how fast anything is.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, setrlimit};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set};
use serde_json::Value;
use tempfile::TempDir;

const TOPOLOGY: &str = r#"{"nodes": [
    {"node_name": "camera", "publishers": [
        {"topic_name": "image", "msg_type": "stamped10kb", "period_ms": 20},
        {"topic_name": "unheard", "msg_type": "stamped_int64", "period_ms": 20}]},
    {"node_name": "tracker",
        "subscribers": [{"topic_name": "image", "msg_type": "stamped10kb"}],
        "publishers": [{"topic_name": "pose", "msg_type": "stamped3_float32", "freq_hz": 25}]},
    {"node_name": "logger", "subscribers": [
        {"topic_name": "image", "msg_type": "stamped10kb"},
        {"topic_name": "pose", "msg_type": "stamped3_float32"}]}
]}"#;

/// The Autoware reference graph's every kind of node.
const GRAPH: &str = r#"digraph {
    "Front Lidar Driver" -> Fusion; "Rear Lidar Driver" -> Fusion;
    Fusion -> "Euclidean Cluster Detector" -> "Object Collision Estimator" -> "Behavior Planner";
    "Euclidean Cluster Settings" -> "Euclidean Cluster Detector" -> "Intersection Output";
    Visualizer -> Router -> "Behavior Planner" -> Wheels;
    { edge [style=invis]; Unknown -> Fusion }
}"#;

/// Parts of the ids of tables whose figures can be zero.
const MAY_BE_ZERO: [&str; 7] = ["clients", "messages", "cpu", "sweeps", "added", "counts", "drops"];

/// A working directory, and the temporary directory that the benchmarks are given.
struct Bench {
    files: TempDir,
    scratch: TempDir,
}

impl Bench {
    fn new() -> Self {
        // Short, because the paths of sockets in it are limited to 107 bytes.
        let scratch = tempfile::Builder::new().prefix("b").tempdir_in("/tmp").unwrap();
        Self { files: TempDir::new().unwrap(), scratch }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.files.path().join(name)
    }

    fn start(&self, arguments: &str) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_hazcat-bench"));
        command
            .args(arguments.split(' '))
            .current_dir(&self.files)
            .env("TMPDIR", self.scratch.path());
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    /// The workers share the driver's standard error, so this also waits for them to be gone.
    fn finish(&self, driver: Child) -> Output {
        let output = driver.wait_with_output().unwrap();
        assert_eq!(names(self.scratch.path()), [""; 0], "files are left behind");
        output
    }

    fn print(&self, arguments: &str) -> String {
        let output = self.finish(self.start(arguments));
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    fn error(&self, arguments: &str) -> String {
        let output = self.finish(self.start(arguments));
        assert!(!output.status.success() && output.stdout.is_empty());
        String::from_utf8(output.stderr).unwrap()
    }

    /// Runs two rounds. `shape` is each table's id, cases, and contenders in a case.
    fn measure(&self, arguments: &str, shape: &[(&str, usize, usize)]) -> Value {
        self.measure_rounds(&format!("{arguments} --rounds 2"), shape, 2)
    }

    fn measure_rounds(
        &self,
        arguments: &str,
        shape: &[(&str, usize, usize)],
        rounds: usize,
    ) -> Value {
        let json = self.print(&format!("{arguments} --json --plot first"));
        fs::write(self.file("saved.json"), &json).unwrap();
        let printed = self.print("show saved.json --plot again");
        let report: Value = serde_json::from_str(&json).unwrap();
        assert_eq!(list(&report["tables"]).len(), shape.len());
        for (table, &(id, cases, contenders)) in list(&report["tables"]).iter().zip(shape) {
            assert_eq!((table["id"].as_str(), list(&table["cases"]).len()), (Some(id), cases));
            assert!(printed.contains(table["title"].as_str().unwrap()));
            for case in list(&table["cases"]) {
                assert_eq!(list(&case["figures"]).len(), contenders);
                for figure in list(&case["figures"]) {
                    let value =
                        ["low", "median", "high"].map(|k| figure["value"][k].as_f64().unwrap());
                    assert!(
                        value.is_sorted() && list(&figure["rounds"]).len() == rounds,
                        "{figure}"
                    );
                    assert!(value[0] > 0.0 || MAY_BE_ZERO.iter().any(|part| id.contains(part)));
                    assert!(printed.contains(figure["contender"].as_str().unwrap()));
                }
            }
            let plot = |at| fs::read_to_string(self.file(&format!("{at}/{id}.svg"))).unwrap();
            assert!(plot("first").starts_with("<svg"));
            assert_eq!(plot("first"), plot("again"));
        }
        report
    }

    /// Starts a run that would take an hour, and waits until iceoryx2 has shared memory for it.
    /// Returns the driver and what that memory's names start with.
    fn start_long_run(&self, options: &str) -> (Child, String) {
        let driver = self.start(&format!("sleeping --rounds 100000 {options}"));
        let deadline = Instant::now() + Duration::from_secs(60);
        while Instant::now() < deadline {
            match names(self.scratch.path()).pop() {
                Some(prefix) if !shared_memory(&prefix).is_empty() => return (driver, prefix),
                _ => std::thread::sleep(Duration::from_millis(5)),
            }
        }
        signal(driver.id(), Signal::TERM);
        panic!("the run did not start: {:?}", self.finish(driver));
    }

    fn assert_ends_cleanly(&self, driver: Child, prefix: &str, cause: &str) {
        let output = self.finish(driver);
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(1) && error.contains(cause), "{error}");
        assert_eq!(shared_memory(prefix), [""; 0]);
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn names(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap().flatten();
    entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect()
}

fn shared_memory(prefix: &str) -> Vec<String> {
    names("/dev/shm".as_ref()).into_iter().filter(|name| name.starts_with(prefix)).collect()
}

fn signal(process: u32, signal: Signal) {
    kill_process(Pid::from_raw(process as i32).unwrap(), signal).unwrap();
}

/// The processes whose parent is `driver`.
fn workers(driver: &Child) -> Vec<u32> {
    let parent = format!("\nPPid:\t{}\n", driver.id());
    let is_worker = |id: &u32| {
        fs::read_to_string(format!("/proc/{id}/status")).is_ok_and(|s| s.contains(&parent))
    };
    names("/proc".as_ref()).iter().filter_map(|name| name.parse().ok()).filter(is_worker).collect()
}

/// Checks that each contender got or counted as lost `expected` messages in every round.
fn measure_topology(bench: &Bench, file: &str, expected: f64) -> Value {
    let shape = [
        ("topology-latency", 3, 2),
        ("topology-messages", 4, 2),
        ("topology-cpu", 1, 2),
        ("topology-memory", 2, 2),
    ];
    let report = bench.measure(&format!("topology {file} --duration 100"), &shape);
    for (contender, round) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        let cases = &report["tables"][1]["cases"];
        let count =
            |case: usize| cases[case]["figures"][contender]["rounds"][round].as_f64().unwrap();
        assert_eq!(count(0) + count(3), expected);
    }
    report
}

const PIPELINE: [(&str, usize, usize); 3] =
    [("pipeline-device", 1, 4), ("pipeline-host", 1, 4), ("pipeline-kernel", 1, 1)];
const PACED: [(&str, usize, usize); 2] = [("paced-latency", 2, 2), ("paced-cpu", 4, 2)];

#[test]
fn polling() {
    let shape = [
        ("polling-p50", 5, 2),
        ("polling-p99", 5, 2),
        ("polling-sizes", 1, 5),
        ("polling-untyped-p50", 5, 2),
        ("polling-untyped-p99", 5, 2),
        ("polling-slice-p50", 5, 2),
        ("polling-slice-p99", 5, 2),
        ("polling-array-p50", 5, 4),
        ("polling-array-p99", 5, 4),
        ("polling-whole-p50", 2, 2),
        ("polling-whole-p99", 2, 2),
    ];
    let report = Bench::new().measure("polling --count 1", &shape);
    assert!(report["method"].as_str().unwrap().contains("Only the first 64 bytes"));
    assert!(report["tables"][0]["title"].as_str().unwrap().contains("Image with a frame id"));
    let iceoryx = &report["tables"][0]["cases"][4]["figures"][1];
    assert_eq!(iceoryx["target"]["at_most"], 0.5);
    assert_eq!(iceoryx["met"], iceoryx["ratio"]["median"].as_f64().unwrap() <= 0.5);
}

#[test]
fn polling_with_loans_taken_ahead() {
    let printed =
        Bench::new().print("polling --count 1 --rounds 1 --rows image,array --loan-ahead");
    assert!(
        printed.contains("| 24 MiB | Hazcat") && printed.contains("Targets met: "),
        "{printed}"
    );
}

#[test]
fn sleeping() {
    Bench::new().measure("sleeping --count 20", &[("sleeping-p50", 2, 4), ("sleeping-p99", 2, 4)]);
}

#[test]
fn throughput() {
    Bench::new().measure("throughput --count 100 --depth 16", &[("throughput", 1, 4)]);
}

#[test]
fn fanout() {
    let ids = ["fanout-sleeping", "fanout-read", "fanout-room", "fanout-full"];
    let report = Bench::new().measure("fanout --count 20 --wakes 3", &ids.map(|id| (id, 3, 2)));
    let [sent, read] = [0, 1].map(|table| &report["tables"][table]["cases"][2]["figures"]);
    assert_eq!(sent[1]["target"]["at_most"], 0.5);
    for contender in [0, 1] {
        let time = |figures: &Value| figures[contender]["value"]["median"].as_f64().unwrap();
        assert!(time(sent) < time(read));
    }
}

#[test]
#[ignore = "needs root"]
fn root_real_time() {
    let shape = [("real-time-loan", 4, 2), ("real-time-publish", 4, 2), ("real-time-counts", 4, 2)];
    let report =
        Bench::new().measure_rounds("real-time --rounds 2 --count 1000 --rate 1000", &shape, 1);
    let figure = |table: usize, case: usize, side: usize| {
        &report["tables"][table]["cases"][case]["figures"][side]
    };
    let value = |table, case, side| figure(table, case, side)["rounds"][0].as_f64().unwrap();
    for (table, side) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
        assert!([0, 1, 2, 3].map(|case| value(table, case, side)).is_sorted());
    }
    let [joins, stops, kills] = [0, 1, 2].map(|case| value(2, case, 0));
    assert!(joins >= stops && stops >= kills && kills > 0.0, "{joins}, {stops}, {kills}");
    assert_eq!([0, 1, 2].map(|case| value(2, case, 1)), [0.0; 3]);
    assert!(figure(1, 2, 1)["target"].is_null(), "2,000 samples have no p99.99");
}

#[test]
fn real_time_says_which_right_it_lacks() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_hazcat-bench"));
    let give_up_the_right = || {
        // This fails for a user other than root, who has no such capability to lose.
        let _ = remove_capability_from_bounding_set(CapabilitySet::SYS_NICE);
        Ok(setrlimit(Resource::Rtprio, Rlimit { current: Some(0), maximum: Some(0) })?)
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(give_up_the_right) };
    let output = command.args(["real-time", "--rounds", "1", "--count", "1"]).output().unwrap();
    let error = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && output.stdout.is_empty(), "{error}");
    assert!(error.contains("cannot use SCHED_FIFO") && error.contains("CAP_SYS_NICE"), "{error}");
}

/// This build stands in for the released one, behind a script that counts its starts.
#[test]
fn the_released_library_is_one_more_contender() {
    let bench = Bench::new();
    let script =
        format!("echo >>starts; exec '{}' worker \"$@\"", env!("CARGO_BIN_EXE_hazcat-bench"));
    // A shell runs the file `worker`, since that is a worker's first argument.
    fs::write(bench.file("worker"), script).unwrap();
    fs::write(bench.file("t.json"), TOPOLOGY).unwrap();
    for (arguments, workers, target) in [
        ("polling --count 1 --rows image", 2, "at_most"),
        ("sleeping --count 2", 2, "at_most"),
        ("throughput --count 10", 2, "at_least"),
        ("fanout --count 2 --wakes 2", 33, "at_most"),
        ("calls --count 2", 2, "at_most"),
        ("topology t.json --duration 50", 3, "at_most"),
    ] {
        fs::write(bench.file("starts"), "").unwrap();
        let json = bench.print(&format!("{arguments} --rounds 1 --released /bin/sh --json"));
        let report: Value = serde_json::from_str(&json).unwrap();
        for case in list(&report["tables"][0]["cases"]) {
            let released = &case["figures"][1];
            assert_eq!(released["contender"], "released Hazcat");
            assert_eq!(released["target"][target], if target == "at_most" { 1.05 } else { 0.95 });
            assert!(released["ratio"]["median"].as_f64().unwrap() > 0.0);
        }
        assert_eq!(fs::read(bench.file("starts")).unwrap().len(), workers, "{arguments}");
    }
}

#[test]
fn topology_with_a_byte_order_mark_and_crlf() {
    let bench = Bench::new();
    fs::write(bench.file("t.json"), format!("\u{feff}{}", TOPOLOGY.replace('\n', "\r\n"))).unwrap();
    measure_topology(&bench, "t.json", 2.0 * 5.0 + 3.0);
}

fn data_file(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("HAZCAT_DATA").expect("cargo sets HAZCAT_DATA")).join(name)
}

#[test]
#[ignore = "needs the public test data"]
fn data_mont_blanc() {
    let bench = Bench::new();
    fs::copy(data_file("mont_blanc.json"), bench.file("mont_blanc.json")).unwrap();
    // In 100 ms: 10 subscriptions get 10 messages, 3 get 4, and the other 22 get one.
    let report = measure_topology(&bench, "mont_blanc.json", 134.0);
    let method = report["method"].as_str().unwrap();
    assert!(method.starts_with("20 nodes, 23 publishers and 35 subscriptions"), "{method}");
}

#[test]
fn the_device_benchmarks_run_on_the_cpu_alone() {
    let frame = "--cpu-only --count 2 --width 33 --height 20";
    Bench::new().measure(&format!("pipeline {frame}"), &PIPELINE);
    Bench::new().measure(&format!("paced {frame} --rate 200"), &PACED);
    Bench::new().measure("handoff --cpu-only --no-torch --count 2", &[("handoff", 1, 3)]);
    Bench::new()
        .measure("graphs --cpu-only --graphs 5 --largest 16 --count 2", &[("graphs", 5, 2)]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_benchmarks() {
    let frame = "--count 2 --width 333 --height 200";
    Bench::new().measure(&format!("pipeline {frame}"), &PIPELINE);
    Bench::new().measure(&format!("paced {frame}"), &PACED);
    Bench::new().measure("handoff --no-torch --count 2", &[("handoff", 1, 3)]);
    Bench::new().measure("graphs --graphs 5 --largest 256 --count 2", &[("graphs", 5, 2)]);
}

/// `device` is empty, or ends with a space.
fn measure_waiting(device: &str) {
    let ids = ["steady-latency", "steady-cpu", "varying-latency", "varying-cpu"];
    let ids = ids.map(|id| format!("waiting-{id}"));
    let tables = ids.each_ref().map(|id| (id.as_str(), 4, 3));
    Bench::new().measure_rounds(&format!("waiting {device}--millis 1 --rounds 1"), &tables, 1);
    let printed = Bench::new().print(&format!("busy {device}--count 3 --rounds 1"));
    assert!(printed.contains("| busy | Hazcat") && printed.contains("1.5 × idle"), "{printed}");
}

#[test]
fn waiting() {
    measure_waiting("--cpu-only ");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_waiting() {
    measure_waiting("");
}

#[test]
#[ignore = "needs root"]
fn root_priorities() {
    let tables = ["priorities-p50", "priorities-p99", "priorities-counts"].map(|id| (id, 4, 1));
    Bench::new().measure("priorities --count 3", &tables);
}

#[test]
fn clients() {
    Bench::new().measure("clients --clients 1 --millis 50", &[("clients", 1, 3)]);
}

#[test]
fn calls() {
    Bench::new().measure("calls --count 5", &[("calls", 2, 2)]);
}

/// `device` is empty, or ends with a space.
fn measure_the_domains(device: &str) {
    Bench::new().measure(&format!("control {device}--count 3"), &[("control", 2, 3)]);
    let tables = [("matrices-add", 2, 4), ("matrices-multiply", 2, 4)];
    Bench::new().measure(&format!("matrices {device}--count 2 --largest 32"), &tables);
    let tables =
        [("together-cache", 6, 2), ("together-concurrent", 6, 2), ("together-plain", 2, 3)];
    Bench::new().measure(&format!("together {device}--millis 1 --rows 2"), &tables);
}

#[test]
fn the_domains_benchmarks_run_on_the_cpu_alone() {
    measure_the_domains("--cpu-only ");
    Bench::new().measure("control --cpu-only --count 1 --no-mapped", &[("control", 2, 2)]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_domains_benchmarks() {
    measure_the_domains("");
}

#[test]
fn sweeps() {
    let tables = [("sweeps-chains", 12, 5), ("sweeps-ratio", 7, 5)];
    let report = Bench::new().measure("sweeps --count 5", &tables);
    let admitted =
        |case: usize, line: usize| &report["tables"][0]["cases"][case]["figures"][line]["rounds"];
    // One light chain always fits, and twelve heavy ones never do.
    assert_eq!(list(admitted(0, 0))[..], [100.0, 100.0]);
    assert_eq!(list(admitted(11, 4))[..], [0.0, 0.0]);
}

fn measure_autoware(bench: &Bench, arguments: &str, start: &str) {
    let tables = [
        ("autoware-latency", 2, 3),
        ("autoware-drops", 1, 2),
        ("autoware-jitter", 1, 2),
        ("autoware-counts", 2, 1),
    ];
    let report = bench.measure_rounds(&format!("autoware {arguments} --millis 400"), &tables, 1);
    let method = report["method"].as_str().unwrap();
    assert!(method.starts_with(start), "{method}");
}

/// `device` is empty, or ends with a space.
fn measure_the_server(device: &str) {
    let bench = Bench::new();
    let tables = [("served-request", 2, 2), ("served-added", 2, 1), ("served-filters", 2, 3)];
    bench
        .measure(&format!("served {device}--count 2 --requests 3 --width 33 --height 20"), &tables);
    let tables = [("chains-worst", 6, 3), ("chains-p50", 6, 2), ("chains-counts", 2, 1)];
    let report = bench.measure_rounds(&format!("chains {device}--millis 400"), &tables, 1);
    // Three times 500 of CPU, 1,000 of GPU, 2κ, β and ε.
    let bound = report["tables"][0]["cases"][0]["figures"][1]["rounds"][0].as_f64().unwrap();
    assert_eq!((bound * 1e3).round(), 3.0 * (500.0 + 1000.0 + 260.0 + 40.0 + 150.0));
    fs::write(bench.file("g.dot"), format!("\u{feff}{}", GRAPH.replace('\n', "\r\n"))).unwrap();
    let start = "11 nodes, a process each, have 6 callbacks with 2 ms of GPU work, 3 of them";
    measure_autoware(&bench, &format!("{device}g.dot"), start);
}

#[test]
fn the_servers_benchmarks_run_on_the_cpu_alone() {
    measure_the_server("--cpu-only ");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_servers_benchmarks() {
    measure_the_server("");
}

#[test]
#[ignore = "needs the public test data"]
fn data_autoware() {
    let bench = Bench::new();
    fs::copy(data_file("autoware_reference_system.dot"), bench.file("a.dot")).unwrap();
    let start = "24 nodes, a process each, have 17 callbacks with 2 ms of GPU work, 6 of them";
    measure_autoware(&bench, "--cpu-only a.dot", start);
}

#[test]
fn bad_input_is_explained() {
    let bench = Bench::new();
    fs::write(bench.file("cut.json"), &TOPOLOGY[..100]).unwrap();
    fs::write(bench.file("good.json"), TOPOLOGY).unwrap();
    fs::write(bench.file("utf16.json"), b"\xff\xfe{\0}\0").unwrap();
    fs::write(bench.file("cut.dot"), &GRAPH[..GRAPH.len() - 1]).unwrap();
    fs::write(bench.file("other.dot"), "digraph { a -> b }").unwrap();
    fs::write(bench.file("seen.dot"), GRAPH.replace("invis", "solid")).unwrap();
    for (arguments, cause) in [
        ("autoware cut.dot", "ends too soon"),
        ("autoware other.dot", "no edge of \"Object Collision Estimator\""),
        ("autoware seen.dot", "\"Unknown\" has no input, and no known period"),
        ("chains --millis 1", "at least 400"),
        ("topology missing.json", "cannot read \"missing.json\""),
        ("topology cut.json", "at line 3"),
        ("topology utf16.json", "UTF-8"),
        ("show good.json", "is not what --json prints"),
        ("calls --released ./missing", "scripts/bench-released"),
        ("polling --rounds 0", "--rounds"),
        ("polling --cpus 0,0", "two different CPUs"),
        ("polling --plot good.json", "cannot create"),
        ("handoff --cpu-only --python ./missing", "--no-torch"),
    ] {
        let error = bench.error(arguments);
        assert!(error.contains(cause), "{arguments}: {error}");
    }
}

#[test]
fn saved_text_stays_text() {
    let bench = Bench::new();
    let mut report = bench.measure("throughput --count 10", &[("throughput", 1, 4)]);
    report["tables"][0]["title"] = "<b>\u{1b}[2J".into();
    fs::write(bench.file("odd.json"), report.to_string()).unwrap();
    assert!(!bench.print("show odd.json --plot odd").contains('\u{1b}'));
    let plot = fs::read_to_string(bench.file("odd/throughput.svg")).unwrap();
    assert!(plot.contains("&lt;b&gt;") && !plot.contains('\u{1b}'));

    report["tables"][0]["id"] = "../outside".into();
    fs::write(bench.file("odd.json"), report.to_string()).unwrap();
    assert!(!bench.finish(bench.start("show odd.json --plot odd")).status.success());
    assert!(!bench.file("outside.svg").exists());
}

#[test]
fn an_interrupted_run_cleans_up() {
    let bench = Bench::new();
    let (driver, prefix) = bench.start_long_run("--json");
    signal(driver.id(), Signal::INT);
    bench.assert_ends_cleanly(driver, &prefix, "interrupted");
}

#[test]
fn a_dead_worker_ends_the_run() {
    let bench = Bench::new();
    let (driver, prefix) = bench.start_long_run("--json");
    signal(workers(&driver)[0], Signal::KILL);
    bench.assert_ends_cleanly(driver, &prefix, "worker");
}

#[test]
fn a_stuck_worker_times_out() {
    let bench = Bench::new();
    let (driver, prefix) = bench.start_long_run("--timeout 3");
    signal(workers(&driver)[0], Signal::STOP);
    bench.assert_ends_cleanly(driver, &prefix, "no answer from");
}

#[test]
fn workers_die_with_their_driver() {
    let bench = Bench::new();
    let (mut driver, prefix) = bench.start_long_run("--json");
    let workers = workers(&driver);
    driver.kill().unwrap();
    // Returns only once no worker has standard error open.
    driver.wait_with_output().unwrap();
    for name in shared_memory(&prefix) {
        fs::remove_file(Path::new("/dev/shm").join(name)).unwrap();
    }
    assert_eq!(workers.len(), 2);
    for id in workers {
        assert!(fs::read(format!("/proc/{id}/cmdline")).unwrap_or_default().is_empty());
    }
}

#[test]
fn recovery() {
    let report: Value =
        serde_json::from_str(&Bench::new().print("recovery --rounds 2 --heap 1 --json")).unwrap();
    let [typical, longest] = [0, 1].map(|table| list(&report["tables"][table]["cases"]));
    assert_eq!((typical.len(), longest.len()), (3, 3));
    for (typical, longest) in typical.iter().zip(longest) {
        let time = |case: &Value| case["figures"][0]["value"]["median"].as_f64().unwrap();
        assert!(0.0 < time(typical) && time(typical) <= time(longest));
    }
}

#[test]
fn scale() {
    let ids = ["scale-time", "scale-time-link", "scale-memory", "scale-memory-link"];
    Bench::new().measure("scale --processes 40 --subscribers 10", &ids.map(|id| (id, 3, 2)));
}
