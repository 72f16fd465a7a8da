//! The server and its clients as users see them, on the sequential accelerator and on a GPU.

#[allow(dead_code, reason = "it is shared with another suite")]
#[path = "../../../hazcat/tests/suite/harness.rs"]
mod harness;
mod rig;

mod domain;
mod faults;
mod full_queues;
mod scheduling;
mod stopped_server;
