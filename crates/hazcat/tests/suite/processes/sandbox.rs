//! Namespaces, mounts and limits for a child. None of them reaches the rest of the machine.

use std::{
    env,
    ffi::{CStr, CString},
    fs::{self, File},
    io, iter,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::Path,
    process::Command,
    ptr,
};

use rustix::{
    fs::{Mode, OFlags, open},
    process::{
        Resource, Rlimit, Signal, getegid, geteuid, getrlimit, set_parent_process_death_signal,
        setrlimit,
    },
};

/// The namespaces that a child was given, so that nothing is changed in any others by mistake.
const NAMESPACES: &str = "HAZCAT_TEST_NAMESPACES";

/// Makes the child root of a user namespace, with mounts of its own.
pub fn isolate(command: &mut Command) {
    unshare(command, libc::CLONE_NEWUSER | libc::CLONE_NEWNS);
}

/// Like [`isolate`], and the child is PID 1 of its own PID, network and IPC namespaces.
pub fn contain(command: &mut Command) {
    let more = libc::CLONE_NEWPID | libc::CLONE_NEWNET | libc::CLONE_NEWIPC;
    unshare(command, libc::CLONE_NEWUSER | libc::CLONE_NEWNS | more);
}

/// Gives the child mounts of its own, and leaves it the real root that its parent must be.
pub fn isolate_mounts(command: &mut Command) {
    unshare(command, libc::CLONE_NEWNS);
}

fn check(outcome: libc::c_int) -> io::Result<libc::c_int> {
    if outcome < 0 { Err(io::Error::last_os_error()) } else { Ok(outcome) }
}

fn unshare(command: &mut Command, namespaces: libc::c_int) {
    let maps = [
        (c"/proc/self/setgroups", "deny".into()),
        (c"/proc/self/uid_map", format!("0 {} 1", geteuid().as_raw())),
        (c"/proc/self/gid_map", format!("0 {} 1", getegid().as_raw())),
    ];
    let enter = move || {
        // SAFETY: it takes an integer.
        check(unsafe { libc::unshare(namespaces) })?;
        for (path, text) in maps.iter().filter(|_| namespaces & libc::CLONE_NEWUSER != 0) {
            rustix::io::write(open(*path, OFlags::WRONLY, Mode::empty())?, text.as_bytes())?;
        }
        mount(c"", c"/", libc::MS_REC | libc::MS_PRIVATE, c"")?;
        if namespaces & libc::CLONE_NEWPID != 0 { become_init() } else { Ok(()) }
    };
    // SAFETY: the closure makes system calls, and neither allocates nor locks.
    unsafe { command.env(NAMESPACES, namespaces.to_string()).pre_exec(enter) };
}

/// Only a child enters a new PID namespace. So this forks, and the parent stays to pass on its end.
fn become_init() -> io::Result<()> {
    // SAFETY: this process has one thread.
    let init = check(unsafe { libc::fork() })?;
    if init == 0 {
        return Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
    }
    let mut status = -1;
    // SAFETY: no descriptor is used again, since this never returns; `status` outlives the wait.
    unsafe {
        libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0);
        libc::waitpid(init, &mut status, 0);
        libc::_exit((status != 0).into())
    }
}

fn mount(kind: &CStr, at: &CStr, flags: libc::c_ulong, options: &CStr) -> io::Result<()> {
    let (kind, at, options) = (kind.as_ptr(), at.as_ptr(), options.as_ptr().cast());
    // SAFETY: all the pointers are to C strings that outlive the call.
    check(unsafe { libc::mount(ptr::null(), at, kind, flags, options) }).map(drop)
}

fn assert_own(namespace: libc::c_int) {
    let given: libc::c_int = env::var(NAMESPACES).expect("not in a sandbox").parse().unwrap();
    assert_ne!(given & namespace, 0, "this namespace is shared with the machine");
}

/// Covers a directory with an empty file system, for this child alone.
pub fn mount_tmpfs(at: impl AsRef<Path>, options: &CStr) {
    assert_own(libc::CLONE_NEWNS);
    let at = CString::new(at.as_ref().as_os_str().as_bytes()).unwrap();
    mount(c"tmpfs", &at, 0, options).unwrap();
}

/// Sets one of the limits in `/proc/sys/user`, which each user namespace has for itself.
pub fn limit_user(name: &str, value: usize) {
    assert_own(libc::CLONE_NEWUSER);
    fs::write(Path::new("/proc/sys/user").join(name), value.to_string()).unwrap();
}

/// Lowers a soft limit of this process until the result is dropped.
pub fn ulimit(resource: Resource, value: u64) -> Lowered {
    let before = getrlimit(resource);
    setrlimit(resource, Rlimit { current: Some(value), ..before }).unwrap();
    Lowered(resource, before)
}

#[must_use]
pub struct Lowered(Resource, Rlimit);

impl Drop for Lowered {
    fn drop(&mut self) {
        setrlimit(self.0, self.1).unwrap();
    }
}

/// Sets `ulimit -n 64`, and uses up all but `spare` of those. The limit is dropped first, so that
/// the shortage ends at once: a node that tried again as the files closed would fail in a new way.
pub fn hoard_descriptors(spare: usize) -> (Lowered, Vec<File>) {
    let limit = ulimit(Resource::Nofile, 64);
    let mut hoard: Vec<_> = iter::from_fn(|| File::open("/dev/null").ok()).collect();
    hoard.truncate(hoard.len() - spare);
    (limit, hoard)
}
