//! Runs a function before each system call, to count them or to halt a process at one.
//!
//! A seccomp filter hands every call to a thread that is not filtered, which then lets it go ahead.
//! That needs Linux 5.5 and no privilege. A filter cannot be removed, so this is for children only.

use std::{
    io, mem,
    sync::atomic::{AtomicI32, Ordering::SeqCst},
    thread,
};

/// A system call that is about to be made.
pub struct Call {
    pub number: libc::c_long,
    /// Whether it is from the thread that called [`intercept`], and not one started since.
    pub is_callers: bool,
}

/// From now on, every system call of this thread and those that it starts waits for `before`,
/// which must not need a lock that the calling thread may have.
pub fn intercept(mut before: impl FnMut(Call) + Send + 'static) {
    // Polled, because waking the other thread would be a system call that waits for it.
    static LISTENER: AtomicI32 = AtomicI32::new(-2);
    // SAFETY: it takes no arguments.
    let caller = unsafe { libc::gettid() } as u32;
    thread::spawn(move || {
        LISTENER.store(-1, SeqCst);
        while LISTENER.load(SeqCst) < 0 {
            thread::yield_now();
        }
        let listener = LISTENER.load(SeqCst);
        loop {
            // SAFETY: the struct is all integers, and the kernel wants it zeroed.
            let mut call: libc::seccomp_notif = unsafe { mem::zeroed() };
            // SAFETY: the request fills a struct of this type.
            if unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } != 0 {
                continue;
            }
            before(Call { number: call.data.nr.into(), is_callers: call.pid == caller });
            let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
            let mut answer = libc::seccomp_notif_resp { id: call.id, val: 0, error: 0, flags };
            // SAFETY: the request reads a struct of this type.
            unsafe { libc::ioctl(listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut answer) };
        }
    });
    while LISTENER.load(SeqCst) == -2 {
        thread::yield_now();
    }

    let code = (libc::BPF_RET | libc::BPF_K) as u16;
    let mut every_call = libc::sock_filter { code, jt: 0, jf: 0, k: libc::SECCOMP_RET_USER_NOTIF };
    let program = libc::sock_fprog { len: 1, filter: &mut every_call };
    // SAFETY: the first call takes integers, and the second copies a program that outlives it.
    let listener = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize);
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
    };
    assert!(listener >= 0, "cannot install a seccomp filter: {}", io::Error::last_os_error());
    LISTENER.store(listener as i32, SeqCst);
}
