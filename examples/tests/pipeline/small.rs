//! The small examples.

#[allow(dead_code, reason = "only its conformance suite runs here")]
#[path = "../../small/custom_domain.rs"]
mod custom_domain;

use crate::harness::{Run, Sandbox};

fn start(sandbox: &Sandbox, example: &str, args: &str) -> Run {
    Run::start(&mut sandbox.example(example, args))
}

#[track_caller]
fn output(run: Run) -> String {
    let outcome = run.finish();
    assert!(outcome.status.success(), "{outcome:#?}");
    outcome.stdout
}

/// What `subscriber` prints for `publisher`'s frames, if each grey has been through `change`.
fn ten_frames(change: impl Fn(u8) -> u8) -> String {
    let line = |number: u8| format!("frame {number}: 640x480, mean {}\n", change(10 * number));
    String::from_iter((0..10).map(line)) + "missed 0\n"
}

#[test]
fn the_subscriber_prints_the_publishers_frames_whichever_starts_first() {
    let sandbox = Sandbox::new();
    for [(first, ready), (second, _)] in [
        [("publisher", "waiting"), ("subscriber", "listening")],
        [("subscriber", "listening"), ("publisher", "waiting")],
    ] {
        let runs = [start(&sandbox, first, "").after(ready), start(&sandbox, second, "")];
        assert_eq!(runs.map(output).concat(), ten_frames(|grey| grey));
    }
}

#[test]
fn the_async_subscriber_counts_them() {
    let sandbox = Sandbox::new();
    let runs = ["async_subscriber", "publisher"].map(|example| start(&sandbox, example, ""));
    assert_eq!(runs.map(output).concat(), format!("10 frames, {} bytes\n", 10 * 640 * 480));
}

#[test]
fn a_message_goes_to_the_custom_domain_and_back() {
    let printed = output(start(&Sandbox::new(), "custom_domain", ""));
    assert_eq!(printed, "HELLO, after 1 upload and 1 download\n");
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_the_node_inverts_them() {
    let sandbox = Sandbox::new();
    let viewer = start(&sandbox, "subscriber", "/camera/inverted").after("listening");
    let runs = [start(&sandbox, "gpu_node", ""), start(&sandbox, "publisher", ""), viewer];
    assert_eq!(runs.map(output).concat(), ten_frames(|grey| 255 - grey));
}
