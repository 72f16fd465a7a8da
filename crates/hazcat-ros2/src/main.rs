//! Bridges topics between Hazcat and ROS 2.

fn main() -> std::process::ExitCode {
    hazcat_ros2::bridge::main()
}
