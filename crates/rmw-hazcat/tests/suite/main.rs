//! rmw_hazcat under real ROS programs, each in a network of its own. Run it with `scripts/ros`.
//!
//! With `HAZCAT_TEST_FAST_DDS=1`, the tests in `rclpy` run on Fast DDS, to show that they expect what
//! ROS does.

#[allow(dead_code, reason = "it is shared with another suite")]
#[path = "../../../hazcat/tests/suite/harness.rs"]
mod harness;
mod launch;
#[allow(dead_code, reason = "it is shared with another suite")]
#[path = "../../../hazcat-cli/tests/suite/machines.rs"]
mod machines;

mod gpu;
mod linked;
mod native;
mod programs;
mod rclpy;
