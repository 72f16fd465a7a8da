//! Runs a function before each system call, to count them or to halt a process at one.
//!
//! A seccomp filter hands every call to a thread that is not filtered, which then lets it go ahead.
//! That needs Linux 5.5 and no privilege. A filter cannot be removed, so this is for children only.

use std::{
    io, mem,
    sync::atomic::{AtomicI32, Ordering::SeqCst},
    thread,
};

use hazcat::Node;

/// A system call that is about to be made.
pub struct Call {
    pub number: libc::c_long,
    /// Whether it is from the thread that called [`intercept`], and not one started since.
    pub is_callers: bool,
}

/// From now on, every system call of this thread and those that it starts waits for `before`,
/// which must not need a lock that the calling thread may have.
pub fn intercept(before: impl FnMut(Call) + Send + 'static) {
    intercept_all_but(&[], before);
}

/// Starts a node whose background threads wait for `before` at each system call. The calling
/// thread is not filtered.
///
/// The calls of locks and of the heap go ahead, so that a halted thread keeps no lock of the C
/// library's, and wakes whoever waits for one that it has let go.
pub fn intercepted_node(name: &str, mut before: impl FnMut() + Send + 'static) -> Node {
    let start = move || {
        let free = [libc::SYS_futex, libc::SYS_brk, libc::SYS_mprotect, libc::SYS_madvise];
        intercept_all_but(&free, move |call| {
            if !call.is_callers {
                before();
            }
        });
        Node::new(name).unwrap()
    };
    thread::scope(|scope| scope.spawn(start).join().unwrap())
}

fn intercept_all_but(free: &[libc::c_long], mut before: impl FnMut(Call) + Send + 'static) {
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

    let step = |code: u32, k, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    // The call's number is the first word of what a filter is given.
    let mut steps = vec![step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0)];
    for &number in free {
        steps.push(step(libc::BPF_JMP | libc::BPF_JEQ, number as u32, 1));
        steps.push(step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    }
    steps.push(step(libc::BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0));
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the first call takes integers, and the second copies a program that outlives it.
    let listener = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1usize, 0usize, 0usize, 0usize);
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program)
    };
    assert!(listener >= 0, "cannot install a seccomp filter: {}", io::Error::last_os_error());
    LISTENER.store(listener as i32, SeqCst);
}
