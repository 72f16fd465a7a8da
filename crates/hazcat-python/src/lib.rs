//! The native part of Hazcat's Python package: endpoints, and the memory of messages.
//!
//! Users see only the Python modules in `python/hazcat`, which have the language's habits. This part
//! keeps memory safe whatever those ask for, and makes waits obey signals.
//!
//! One rule rules out deadlocks: no lock is held while Python code runs or the GIL is taken.

mod device;
mod dlpack;
mod error;
mod exit;
mod fork;
mod graph;
mod infos;
mod kind;
mod loans;
mod logs;
mod memory;
mod message;
mod node;
mod polled;
mod sending;
mod services;
mod slot;
mod topics;
mod types;
mod values;
mod waiting;

use std::{
    ffi::OsString,
    process::ExitCode,
    sync::{Mutex, MutexGuard, PoisonError},
};

use pyo3::prelude::*;

/// A panic becomes an exception, after which the program may go on.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs the `hazcat` command, and returns whether it succeeded.
#[pyfunction]
fn run_command(arguments: Vec<OsString>) -> bool {
    hazcat_cli::run(arguments) == ExitCode::SUCCESS
}

// It needs the GIL, under which a loan's views are counted and then revoked.
#[pymodule(name = "_native", gil_used = true)]
mod native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use super::{
        dlpack::describe_capsule,
        graph::Watcher,
        infos::{
            decode_cloud, decode_image, decode_tensor, encode_cloud, encode_image, encode_tensor,
        },
        logs::{next_log, start_logging, stop_logging},
        message::{Body, View},
        node::Node,
        run_command,
        sending::Sender,
        services::{Call, Client, Reply, Server},
        topics::{Publisher, Subscriber, Synchronizer},
        types::Type,
        values::Numbers,
        waiting::{Guard, Selector, Timer},
    };

    #[pymodule_init]
    fn init(module: &Bound<'_, PyModule>) -> PyResult<()> {
        super::fork::install_handlers();
        super::exit::install_handler();
        module.add("VERSION", env!("CARGO_PKG_VERSION"))
    }
}
