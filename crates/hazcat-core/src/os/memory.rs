//! Shared memory: sealed memfds and their mappings.

use std::{
    collections::HashMap,
    hint::black_box,
    ops::{Deref, Range},
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    ptr::NonNull,
    sync::{
        Arc, Weak,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use memmap2::{MmapOptions, MmapRaw};
use rustix::{
    fs::{
        FallocateFlags, MemfdFlags, Mode, OFlags, SealFlags, fallocate, fcntl_add_seals,
        fcntl_get_seals, fstat, ftruncate, memfd_create,
    },
    io::{Errno, retry_on_intr},
    param::page_size,
    process::{Resource, getrlimit},
};

use super::{Lock, fork::PerProcess, headroom::headroom};
use crate::{Error, Result, error::During};

/// What those who are handed a memfd may do with it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Peers {
    Read,
    Write,
}

/// Makes `len` bytes of zeroed shared memory, of which the first `backed` exist at once.
pub(crate) fn create(
    name: &str,
    len: usize,
    backed: usize,
    peers: Peers,
) -> Result<(MmapRaw, OwnedFd)> {
    let (map, fd) = create_unsealed(name, len, backed)?;
    seal(&fd, peers).map(|()| (map, fd))
}

/// Like `create`, but it can still be mapped for writing, until [`seal`].
pub(crate) fn create_unsealed(name: &str, len: usize, backed: usize) -> Result<(MmapRaw, OwnedFd)> {
    const ACTION: &str = "create shared memory";
    // Past this limit the kernel would send SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| len as u64 > limit) {
        return Err(Errno::FBIG).during(ACTION);
    }
    // A memfd has no size limit, so asking for too much would summon the OOM killer.
    if backed >= 16 << 20 && headroom().is_some_and(|free| backed > free) {
        return Err(Errno::NOMEM).during(ACTION);
    }
    let fd = memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING).during(ACTION)?;
    retry_on_intr(|| ftruncate(&fd, len as u64)).during(ACTION)?;
    back(&fd, 0..backed)?;
    let map = options(len, backed == len).map_raw(&fd).during(ACTION)?;
    fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW).during(ACTION)?;
    Ok((map, fd))
}

pub(crate) fn seal(fd: &OwnedFd, peers: Peers) -> Result<()> {
    let mut seals = SealFlags::SEAL;
    seals.set(SealFlags::FUTURE_WRITE, peers == Peers::Read);
    fcntl_add_seals(fd, seals).during("seal shared memory, which needs Linux 5.1")
}

/// Like `seal` for peers that read, but one that must can open the descriptor anew, for writing. Some
/// GPUs can use only pages that are mapped so.
pub(crate) fn share_read_only(fd: OwnedFd) -> Result<OwnedFd> {
    let path = format!("/proc/thread-self/fd/{}", fd.as_raw_fd());
    match rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()) {
        Ok(read_only) => seal(&fd, Peers::Write).map(|()| read_only),
        Err(error @ (Errno::MFILE | Errno::NFILE)) => Err(error).during("create shared memory"),
        // A sandbox may have no /proc.
        Err(_) => seal(&fd, Peers::Read).map(|()| fd),
    }
}

/// Gives a range real pages, so that a full machine is an error here and not a fault later.
pub(crate) fn back(fd: &OwnedFd, range: Range<usize>) -> Result<()> {
    // A signal undoes the call that it interrupts: small steps get past a fast timer.
    const STEP: usize = 1 << 20;
    for start in range.clone().step_by(STEP) {
        let len = STEP.min(range.end - start) as u64;
        retry_on_intr(|| fallocate(fd, FallocateFlags::empty(), start as u64, len))
            .during("back shared memory")?;
    }
    Ok(())
}

/// Takes the page faults of backed memory now, so that no message has to wait for one.
pub(crate) fn touch(words: &[AtomicU64]) {
    // Relaxed: the value is of no interest.
    words.iter().step_by(page_size() / 8).for_each(|word| _ = black_box(word.load(Relaxed)));
}

/// Maps a peer's memory, having checked that no access within `len` can ever raise SIGBUS.
pub(crate) fn open(fd: BorrowedFd<'_>, len: usize, we: Peers, populate: bool) -> Result<MmapRaw> {
    let sealed = fcntl_get_seals(fd).is_ok_and(|seals| seals.contains(SealFlags::SHRINK));
    let size = fstat(fd).during("map shared memory")?.st_size;
    if !sealed || len == 0 || usize::try_from(size).is_ok_and(|size| size < len) {
        return Err(Error::invalid("a peer's shared memory is too short, or could shrink"));
    }
    match we {
        Peers::Read => options(len, populate).map_raw_read_only(&fd),
        Peers::Write => options(len, populate).map_raw(&fd),
    }
    .during("map shared memory")
}

/// What tells shared mappings apart: the file, the length and the access. The file is its device,
/// its inode, and the endpoint or node that made it, since old kernels reuse inode numbers.
type MappingKey = ([u64; 3], usize, Peers);

static SHARED_MAPPINGS: PerProcess<Lock<HashMap<MappingKey, Weak<SharedMapping>>>> =
    PerProcess::new();

/// A mapping that all its users in this process share, so that a crowd of subscribers does not run
/// into Linux's limit on mappings.
pub(crate) struct SharedMapping {
    pub(crate) map: MmapRaw,
    key: MappingKey,
}

impl SharedMapping {
    /// Like [`open`], unless the memory that `maker` sent is mapped that way already.
    pub(crate) fn open(
        (fd, maker): (BorrowedFd<'_>, u64),
        len: usize,
        we: Peers,
        populate: bool,
    ) -> Result<Arc<Self>> {
        let key = Self::key((fd, maker), len, we)?;
        let known = SHARED_MAPPINGS.get().lock().get(&key).and_then(Weak::upgrade);
        known.map_or_else(|| Ok(Self::share(key, open(fd, len, we, populate)?)), Ok)
    }

    fn key((fd, maker): (BorrowedFd<'_>, u64), len: usize, we: Peers) -> Result<MappingKey> {
        let file = fstat(fd).during("map shared memory")?;
        Ok(([file.st_dev, file.st_ino, maker], len, we))
    }

    /// If another thread has just mapped the same, that mapping is used, and `map` is unmapped.
    fn share(key: MappingKey, map: MmapRaw) -> Arc<Self> {
        let new = Arc::new(Self { map, key });
        let mut all = SHARED_MAPPINGS.get().lock();
        let entry = all.entry(key).or_default();
        let shared = entry.upgrade().unwrap_or_else(|| new.clone());
        *entry = Arc::downgrade(&shared);
        drop(all);
        shared
    }
}

impl Drop for SharedMapping {
    fn drop(&mut self) {
        let mut all = SHARED_MAPPINGS.get().lock();
        if all.get(&self.key).is_some_and(|known| known.strong_count() == 0) {
            all.remove(&self.key);
        }
    }
}

fn options(len: usize, populate: bool) -> MmapOptions {
    let mut options = MmapOptions::new();
    options.len(len);
    if populate {
        options.populate();
    }
    options
}

/// Shared memory seen as atomic words, the only way in which control data is ever touched.
///
/// On a read-only mapping Rust allows relaxed loads and nothing else.
#[derive(Clone)]
pub(crate) struct Words {
    words: NonNull<[AtomicU64]>,
    _mapping: Arc<SharedMapping>,
}

// SAFETY: it is a shared slice of atomics, kept mapped by `_mapping`.
unsafe impl Send for Words {}
// SAFETY: as above.
unsafe impl Sync for Words {}

impl Words {
    /// `maker` is the identity that readers will give to `open`.
    pub(crate) fn create(
        (name, maker): (&str, u64),
        words: usize,
        backed: usize,
        peers: Peers,
    ) -> Result<(Self, Arc<OwnedFd>)> {
        let (map, fd) = create(name, words * 8, backed * 8, peers)?;
        let key = SharedMapping::key((fd.as_fd(), maker), words * 8, Peers::Write)?;
        Ok((Self::new(SharedMapping::share(key, map)), Arc::new(fd)))
    }

    pub(crate) fn open(file: (BorrowedFd<'_>, u64), words: usize, we: Peers) -> Result<Self> {
        // What we write is small and wholly backed. What we read is a sparse ring.
        SharedMapping::open(file, words * 8, we, we == Peers::Write).map(Self::new)
    }

    fn new(mapping: Arc<SharedMapping>) -> Self {
        let map = &mapping.map;
        let start = NonNull::new(map.as_mut_ptr().cast()).expect("mappings are not at zero");
        Self { words: NonNull::slice_from_raw_parts(start, map.len() / 8), _mapping: mapping }
    }
}

impl Deref for Words {
    type Target = [AtomicU64];
    #[inline]
    fn deref(&self) -> &[AtomicU64] {
        // SAFETY: the mapping is page-aligned, as long as the slice, sealed against shrinking and
        // alive while `_mapping` is. Any bits are a valid `AtomicU64`, and others may change them.
        unsafe { self.words.as_ref() }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    /// For each page of `words`, whether this process has it mapped.
    fn mapped(words: &[AtomicU64]) -> Vec<bool> {
        let (map, size) = (std::fs::File::open("/proc/self/pagemap").unwrap(), page_size());
        let is_present = |word: &AtomicU64| {
            let mut entry = [0; 8];
            map.read_exact_at(&mut entry, (word.as_ptr().addr() / size * 8) as u64).unwrap();
            u64::from_ne_bytes(entry) >> 63 == 1
        };
        words.iter().step_by(size / 8).map(is_present).collect()
    }

    #[test]
    fn touching_maps_every_page_for_the_owner_and_a_reader() {
        // More pages than the kernel maps around one fault, and a single word on the last.
        let backed = 40 * page_size() / 8 + 1;
        let (ours, fd) = Words::create(("test", 1), 2 * backed, backed, Peers::Read).unwrap();
        let theirs = Words::open((fd.as_fd(), 1), 2 * backed, Peers::Read).unwrap();
        for words in [&ours[..backed], &theirs[..backed]] {
            assert_eq!(mapped(words), [false; 41]);
            touch(words);
            assert_eq!(mapped(words), [true; 41]);
        }
    }
}
