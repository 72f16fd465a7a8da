//! `admit` and `serve`.

use std::fs;

use hazcat::paam::{LaunchConfig, Served};
use serde_json::json;

use crate::harness::{Run, TIMEOUT, World};

const CHAINS: &str = r#"
buckets = 3
preemption_us = 100
overhead_us = 150

[[chain]]
name = "X"
priority = 3
period_us = 20000
callbacks = [{ cpu_us = 1000, accelerator_us = [2000] }]

[[chain]]
name = "Z\u001b[2J"
priority = 1
period_us = 100000
callbacks = [{ cpu_us = 2000.5, accelerator_us = [10000] }]
"#;

#[test]
fn admit_prints_each_bound_and_fails_if_one_is_late() {
    let world = World::new();
    fs::write(world.path("a.toml"), CHAINS).unwrap();
    let chain = |name, bound, deadline, meets| json!({"name": name, "bound_us": bound, "deadline_us": deadline, "meets_deadline": meets});
    let z = chain("Z\u{1b}[2J", json!(16_750.5), 100_000, true);
    assert_eq!(
        world.json("admit a.toml"),
        json!({"chains": [chain("X", json!(3350), 20_000, true), z]})
    );

    let late = CHAINS
        .replace("buckets = 3", "buckets = 1")
        .replace("priority = 3", "priority = 3\ndeadline_us = 13000");
    fs::write(world.path("b.toml"), late).unwrap();
    let printed = world.start("admit b.toml").finish(1).out;
    assert!(
        printed.contains("misses by at least 550 us") && !printed.contains('\u{1b}'),
        "{printed}"
    );
    let printed = world.start("admit b.toml --json").finish(1).json();
    assert_eq!(printed["chains"][0], chain("X", json!(13_550), 13_000, false));
}

#[test]
fn a_wrong_file_or_a_missing_gpu_is_named() {
    let world = World::new();
    fs::write(world.path("a.toml"), CHAINS.replace("period_us = 20000", "period = 20")).unwrap();
    for command in ["admit a.toml", "serve --chains a.toml"] {
        let said = world.start(command).finish(1).err;
        assert!(said.contains("a.toml") && said.contains("unknown field `period`"), "{said}");
    }
    let said = Run::start(world.command("serve").env("CUDA_VISIBLE_DEVICES", "")).finish(1).err;
    assert!(said.contains("GPU 0"), "{said}");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_serve_runs_a_listed_chain_and_exits_at_a_fault() {
    let world = World::new();
    fs::write(world.path("a.toml"), CHAINS).unwrap();
    let server = world.start("serve --chains a.toml");
    let served = Served::builder(&world.node).join("X").timeout(TIMEOUT).connect().unwrap();
    assert_eq!(served.chains().unwrap()[0].bound.bound.as_micros(), 3350);
    let ptx = ".version 7.0\n.target sm_52\n.address_size 64\n.visible .entry fail() { trap; }";
    let fail = served.load(ptx, "fail").unwrap();
    // SAFETY: it touches no memory.
    unsafe { served.launch_builder(&fail).launch(LaunchConfig::for_num_elems(1)) }.unwrap();
    assert!(served.synchronize().unwrap_err().to_string().contains("ended with a fault"));
    assert!(server.finish(1).err.contains("cannot finish the GPU's work"));
}

#[test]
fn admit_tells_of_executors_that_are_spelt_nearly_alike() {
    let world = World::new();
    for (second, is_told) in [("Main", true), ("main ", true), ("main", false), ("other", false)] {
        let text = CHAINS
            .replace("priority = 3", "executor = 'main'\npriority = 3")
            .replace("priority = 1", &format!("executor = '{second}'\npriority = 1"));
        fs::write(world.path("a.toml"), text).unwrap();
        let mut run = world.start("admit a.toml");
        run.wait();
        assert_eq!(run.so_far().err.contains("count as separate threads"), is_told, "{second}");
    }
}
