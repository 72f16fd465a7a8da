//! The priority, the cores and the end of Hazcat's own threads.
//!
//! Their names start with `hazcat-`. No host message passes through them, but they make links, grow
//! pools and notice when a device has finished. Each starts with the scheduling of the thread that
//! started it, so a program that raises its own threads to `SCHED_FIFO` should raise these too.
//!
//! These settings hold for the whole process. The threads of an accelerator server are not among
//! them: they keep the scheduling of the thread that starts the server, and end when it is dropped.
//!
//! ```no_run
//! hazcat::threads::set_priority(40)?;
//! hazcat::threads::set_cores(&[0, 1])?;
//! // Make nodes, and run. Then, before the library is unloaded:
//! hazcat::threads::shutdown(std::time::Duration::from_secs(5))?;
//! # Ok::<(), hazcat::Error>(())
//! ```

use std::{mem, time::Duration};

use crate::{
    Error, Result,
    error::During,
    limits, node,
    os::{
        event::Deadline,
        fork::Origin,
        thread::{self, Scheduling},
    },
};

/// Runs them under `SCHED_FIFO` at a priority from 1 to 99, or with 0 under the normal scheduler.
/// It applies to those that are running, and to those that start later.
///
/// # Errors
///
/// If the process may not use that priority. Nothing has then changed.
pub fn set_priority(priority: u8) -> Result<()> {
    limits::check("a thread's priority", priority.into(), 0, 99)?;
    let scheduling = Scheduling { priority: Some(priority), cores: None };
    scheduling
        .set()
        .during("set a real-time priority, which `ulimit -r` or CAP_SYS_NICE must allow")
}

/// Keeps them on these cores, numbered as Linux does. It applies to those that are running, and to
/// those that start later.
///
/// # Errors
///
/// If the process may use none of those cores. Nothing has then changed.
pub fn set_cores(cores: &[usize]) -> Result<()> {
    const MOST: usize = libc::CPU_SETSIZE as usize;
    limits::check("the number of cores", cores.len(), 1, MOST)?;
    // SAFETY: the set is all integers, and zero means empty.
    let mut set: libc::cpu_set_t = unsafe { mem::zeroed() };
    for &core in cores {
        limits::check("the index of a core", core, 0, MOST - 1)?;
        // SAFETY: the index is within the set.
        unsafe { libc::CPU_SET(core, &mut set) };
    }
    let scheduling = Scheduling { priority: None, cores: Some(set) };
    scheduling.set().during("use those cores, of which this process must be allowed at least one")
}

/// Shuts down every node and simulated device of the process, and joins all of Hazcat's threads.
///
/// From now on, the calls of those nodes and their endpoints fail with [`Error::ShutDown`], blocked
/// ones too. Loans stay valid, everything can be dropped as usual, and new nodes can be made.
/// Messages that wait for a device are still delivered, unless that is an accelerator server.
///
/// Threads also end by themselves, soon after all that they serve is dropped. Call this when none
/// may be left, as before a library that contains Hazcat is unloaded.
///
/// # Errors
///
/// [`Error::Timeout`] if a thread is still at work after `timeout`. Call it again to wait longer.
pub fn shutdown(timeout: Duration) -> Result<()> {
    Origin::shut_down_all();
    node::wake_all_endpoints();
    thread::stop_and_join(Deadline::after(timeout))
        .map_err(|name| Error::Timeout { service: format!("the thread {name}"), waited: timeout })
}
