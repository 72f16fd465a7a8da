//! `rmw_hazcat`: a ROS 2 middleware on Hazcat. It is a library for ROS to load, and has no Rust API.
//!
//! `docs/ros2.md` in the repository says how to use it, and `docs/design.md` how it works.

mod api;
mod backlog;
mod client;
mod context;
mod error;
mod events;
mod graph;
mod inbox;
mod listener;
mod message;
mod publisher;
mod qos;
mod ros;
mod service;
mod subscription;
mod wait;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// It ignores poison: a panic has been reported as the error of the call that it ended.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
