//! Cameras, on the kernel's `vivid` driver. `scripts/vm cameras` runs these in a machine that has it.

#[allow(dead_code, reason = "it is shared with another suite")]
#[path = "../../../hazcat/tests/suite/harness.rs"]
mod harness;
mod pretend;
mod vivid;

mod holding;
mod routes;
mod settings;
