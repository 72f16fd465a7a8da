//! Clocks, cores, descriptors and memory, as Linux reports them.

use std::collections::BTreeMap;
use std::fs;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

#[inline]
fn nanoseconds(clock: ClockId) -> u64 {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Nanoseconds on a clock that is the same in every process.
#[inline]
pub fn now() -> u64 {
    nanoseconds(ClockId::Monotonic)
}

/// Nanoseconds of CPU time used by all threads of this process.
pub fn process_cpu() -> u64 {
    nanoseconds(ClockId::ProcessCPUTime)
}

/// Nanoseconds of CPU time used by this thread.
pub fn thread_cpu() -> u64 {
    nanoseconds(ClockId::ThreadCPUTime)
}

pub fn sleep_until(time: u64) {
    std::thread::sleep(Duration::from_nanos(time.saturating_sub(now())));
}

/// The CPUs that this thread may run on.
pub fn allowed_cpus() -> Result<Vec<usize>> {
    let set = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

/// Whether two CPUs are known to be threads of one core.
pub fn share_a_core(a: usize, b: usize) -> bool {
    let siblings = |cpu| {
        fs::read(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")).ok()
    };
    siblings(a).is_some_and(|list| Some(list) == siblings(b))
}

/// Runs `work` with this thread, and no other, pinned to `cpu`.
pub fn pinned<R>(cpu: usize, work: impl FnOnce() -> Result<R>) -> Result<R> {
    let before = sched_getaffinity(None)?;
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only).with_context(|| format!("cannot pin to CPU {cpu}"))?;
    let result = work();
    sched_setaffinity(None, &before)?;
    result
}

/// Keeps every thread of this process on these CPUs from now on, with all that they start.
pub fn confine_process(cpus: &[usize]) -> Result<()> {
    let mut only = CpuSet::new();
    cpus.iter().for_each(|&cpu| only.set(cpu));
    for entry in fs::read_dir("/proc/self/task")? {
        let thread = Pid::from_raw(entry?.file_name().to_string_lossy().parse()?);
        match sched_setaffinity(thread, &only) {
            // That thread has ended meanwhile.
            Err(Errno::SRCH) => {}
            result => result.with_context(|| format!("cannot pin to the CPUs {cpus:?}"))?,
        }
    }
    Ok(())
}

/// Gives this thread, and no other, the policy SCHED_FIFO with this priority.
pub fn make_real_time(priority: i32) -> Result<()> {
    // SAFETY: `sched_param` is a C struct of integers, for which zeros are valid.
    let mut parameters: libc::sched_param = unsafe { std::mem::zeroed() };
    parameters.sched_priority = priority;
    // SAFETY: the thread is this one, so it exists, and `parameters` outlives the call.
    let error =
        unsafe { libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &parameters) };
    ensure!(
        error == 0,
        "cannot use SCHED_FIFO at priority {priority}: {}; run as root, or with CAP_SYS_NICE, or \
        with `ulimit -r` at {priority} or more, in a cgroup that allows real-time threads",
        std::io::Error::from_raw_os_error(error)
    );
    Ok(())
}

/// The first thread of another process, as the scheduler sees it.
pub struct MainThread(fs::File);

impl MainThread {
    pub fn of(process: i32) -> Result<Self> {
        let path = format!("/proc/{process}/task/{process}/stat");
        Ok(Self(fs::File::open(&path).with_context(|| format!("cannot open {path}"))?))
    }

    pub fn is_asleep(&self) -> Result<bool> {
        // The state follows the name, which has at most 15 bytes and is in brackets.
        let mut start = [0; 64];
        self.0.read_at(&mut start, 0)?;
        let name_end = start.iter().rposition(|&byte| byte == b')');
        Ok(*name_end.and_then(|at| start.get(at + 2)).context("/proc gives no state")? == b'S')
    }
}

pub fn send_fd(socket: &UnixStream, fd: BorrowedFd<'_>) -> Result<()> {
    let fds = [fd];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    ensure!(control.push(SendAncillaryMessage::ScmRights(&fds)), "no room for a descriptor");
    rustix::net::sendmsg(socket, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    Ok(())
}

pub fn receive_fd(socket: &UnixStream) -> Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::CMSG_CLOEXEC;
    rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
    let fd = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    });
    fd.context("the publisher sent no descriptor")
}

/// A shared mapping in this process.
pub struct Mapping {
    pub addresses: Range<usize>,
    pub writable: bool,
    /// The device and inode of what is mapped.
    file: (u64, u64),
    offset: u64,
}

pub fn shared_mappings() -> Result<Vec<Mapping>> {
    fn parse(line: &str) -> Option<Mapping> {
        let mut fields = line.split_whitespace();
        let hex = |text| u64::from_str_radix(text, 16).ok();
        let (start, end) = fields.next()?.split_once('-')?;
        let access = fields.next().filter(|access| access.ends_with('s'))?;
        let offset = hex(fields.next()?)?;
        let (major, minor) = fields.next()?.split_once(':')?;
        let device = rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32);
        Some(Mapping {
            addresses: hex(start)? as usize..hex(end)? as usize,
            writable: access.contains('w'),
            file: (device, fields.next()?.parse().ok()?),
            offset,
        })
    }
    Ok(String::from_utf8_lossy(&fs::read("/proc/self/maps")?).lines().filter_map(parse).collect())
}

/// The memory of one process, in bytes.
#[derive(Serialize, Deserialize)]
pub struct Memory {
    /// The proportional set size, shared memory included.
    pub pss: u64,
    /// The part of `pss` that is shared memory.
    shared_pss: u64,
    /// The part of `pss` that is files, such as the program's code.
    file_pss: u64,
    /// Each mapped object's device and inode, and the memory that is allocated to it.
    objects: Vec<((u64, u64), u64)>,
}

impl Memory {
    pub fn of_this_process() -> Result<Self> {
        let path = "/proc/self/smaps_rollup";
        let rollup = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
        let bytes = |name: &str| -> Result<u64> {
            let value = field(&rollup, name).with_context(|| format!("{path} has no {name}"))?;
            Ok(value.trim_end_matches(" kB").parse::<u64>()? * 1024)
        };
        let open: BTreeMap<_, _> = fs::read_dir("/proc/self/fd")?
            .filter_map(|entry| fs::metadata(entry.ok()?.path()).ok())
            .map(|file| ((file.dev(), file.ino()), file.blocks() * 512))
            .collect();
        // An object whose descriptor is closed counts as allocated for as far as it is mapped.
        let objects = shared_mappings()?.into_iter().map(|map| {
            let mapped = map.offset + map.addresses.len() as u64;
            (map.file, open.get(&map.file).copied().unwrap_or(mapped))
        });
        Ok(Self {
            pss: bytes("Pss")?,
            shared_pss: bytes("Pss_Shmem")?,
            file_pss: bytes("Pss_File")?,
            objects: objects.collect(),
        })
    }

    /// The PSS without files, whose share depends on what else is running.
    pub fn data(&self) -> u64 {
        self.pss - self.file_pss
    }

    /// The processes' PSS, plus the shared pages that PSS overlooks because they are allocated
    /// but nobody has touched them.
    pub fn allocated(processes: &[Self]) -> u64 {
        let mut objects = BTreeMap::new();
        for &(file, bytes) in processes.iter().flat_map(|process| &process.objects) {
            objects.entry(file).and_modify(|most| *most = bytes.max(*most)).or_insert(bytes);
        }
        let private = processes.iter().map(|process| process.pss - process.shared_pss);
        private.chain(objects.into_values()).sum()
    }
}

/// The value of the first `name: value` line in a file from `/proc`.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let mut pairs = text.lines().filter_map(|line| line.split_once(':'));
    pairs.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
}
