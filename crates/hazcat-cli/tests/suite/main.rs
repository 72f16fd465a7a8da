//! The `hazcat` command, run as its users run it.

mod bags;
mod directories;
mod doctor;
mod files;
#[cfg(feature = "foxglove")]
mod foxglove;
mod harness;
#[cfg(feature = "link")]
mod linking;
mod looking;
#[cfg(feature = "link")]
mod machines;
mod readers;
mod recording;
mod records;
mod services;
mod serving;
mod terminal;
mod tracing;
mod unix;
