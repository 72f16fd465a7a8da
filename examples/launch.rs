//! Starts an example's roles and sees that they end together. This is a convenience and no part of
//! the example: the roles share no memory or connection through it.

use std::os::unix::process::CommandExt;
use std::process::{self, Child, Command};
use std::{env, io, thread, time::Duration};

use anyhow::{Context, Result, bail};
use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};

/// Runs `PROGRAM ROLE NAMESPACE ARGUMENTS...` for each role, until all have ended or one has failed.
pub fn run(example: &str, roles: impl IntoIterator<Item: Into<String>>) -> Result<()> {
    // Containers that share a directory can repeat a process id, but not at the same instant.
    let namespace = format!("/{example}_{}_{}", process::id(), hazcat::monotonic_now().as_nanos());
    let mut running = Vec::new();
    for role in roles.into_iter().map(Into::into) {
        let child = spawn(&role, &namespace).with_context(|| format!("cannot start {role}"))?;
        running.push(Running { role, child });
    }

    loop {
        let mut all_done = true;
        for Running { role, child } in &mut running {
            match child.try_wait()? {
                None => all_done = false,
                Some(status) if status.success() => {}
                Some(status) => bail!("{role} failed ({status})"),
            }
        }
        if all_done {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(20));
    }
}

/// Runs this program again in one role. The kernel kills it if this process dies, for any reason.
fn spawn(role: &str, namespace: &str) -> io::Result<Child> {
    let mut command = Command::new(env::current_exe()?);
    command.args([role, namespace]).args(env::args_os().skip(1));
    let launcher = getpid();
    let die_with_launcher = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(launcher) { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    };
    // SAFETY: the closure makes two system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(die_with_launcher) }.spawn()
}

/// A role that is killed when dropped. Hazcat needs no clean-up after that.
struct Running {
    role: String,
    child: Child,
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
