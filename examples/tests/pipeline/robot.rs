//! The `robot` example. `hazcat-ros2` tests it with the bridge and a recording.

use crate::harness::{Run, Sandbox};

#[test]
fn the_robot_stops_a_metre_from_the_person() {
    let sandbox = Sandbox::new();
    let outcome = Run::start(&mut sandbox.example("robot", "")).finish();
    assert!(outcome.status.success(), "{outcome:#?}");
    assert_eq!(outcome.stdout, "base: after 150 steps, the camera is 1.00 m from the person\n");
}
