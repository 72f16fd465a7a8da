//! Memory that a driver or another library has made: dma-bufs, and memfds of a fixed size.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use memmap2::{MmapOptions, MmapRaw};
use rustix::{
    event::{PollFd, PollFlags},
    fs::{SealFlags, SeekFrom, fcntl_get_seals, fstat, fstatfs, seek},
    io::Errno,
    mm::{MapFlags, ProtFlags, mmap},
    param::page_size,
};

use super::event::{Deadline, wait_any};
use crate::{Error, Result, error::During, limits};

/// The most files in one buffer: one for each plane of an image.
pub(crate) const MOST_FILES: usize = 4;

/// From `linux/magic.h` and `linux/dma-buf.h`.
const DMA_BUF_MAGIC: u64 = 0x444d_4142;
const DMA_BUF_IOCTL_SYNC: u32 = 0x4008_6200;

/// The flags of `DMA_BUF_IOCTL_SYNC`.
#[derive(Clone, Copy)]
pub(crate) enum ReadStep {
    Start = 1,
    End = 1 | 4,
}

/// A file's length, having checked that that can never change.
fn fixed_len(file: BorrowedFd<'_>) -> Result<usize> {
    const ACTION: &str = "measure a dma-buf";
    let len = if fstatfs(file).during(ACTION)?.f_type as u64 == DMA_BUF_MAGIC {
        seek(file, SeekFrom::End(0)).during(ACTION)? as usize
    } else if fcntl_get_seals(file).is_ok_and(|it| it.contains(SealFlags::SHRINK | SealFlags::GROW))
    {
        fstat(file).during(ACTION)?.st_size as usize
    } else {
        return Err(Error::invalid(
            "this descriptor is of memory that could shrink or grow under a reader; give a dma-buf, on \
             Linux 5.3 or later, or a memfd with F_SEAL_SHRINK and F_SEAL_GROW",
        ));
    };
    limits::check("the bytes of a dma-buf", len, 1, limits::POOL / MOST_FILES).map(|()| len)
}

/// Maps files for reading, one after another, each from the start of a page. Returns the mapping,
/// and where each file starts in it.
pub(crate) fn map(files: &[impl AsFd]) -> Result<(MmapRaw, Vec<usize>)> {
    const ACTION: &str = "map a dma-buf";
    limits::check("the descriptors of one buffer", files.len(), 1, MOST_FILES)?;
    let whole_pages = |len: usize| len.next_multiple_of(page_size());
    let lens = files.iter().map(|file| fixed_len(file.as_fd()).map(whole_pages));
    let lens = lens.collect::<Result<Vec<_>>>()?;
    // Each by itself first, since a failure below cannot be undone.
    let alone = files.iter().zip(&lens).map(|(file, &len)| {
        MmapOptions::new().len(len).populate().map_raw_read_only(&file.as_fd()).during(ACTION)
    });
    if let Ok([only]) = <[_; 1]>::try_from(alone.collect::<Result<Vec<_>>>()?) {
        return Ok((only, vec![0]));
    }
    let addresses = MmapOptions::new().len(lens.iter().sum()).no_reserve_swap().map_anon();
    let (whole, mut starts) = (MmapRaw::from(addresses.during(ACTION)?), vec![0]);
    for (file, len) in files.iter().zip(lens) {
        let start = starts[starts.len() - 1];
        let flags = MapFlags::SHARED | MapFlags::FIXED | MapFlags::POPULATE;
        // SAFETY: it replaces a part of `whole`, which nothing refers to yet and which unmaps it.
        let mapped = unsafe {
            mmap(whole.as_mut_ptr().add(start).cast(), len, ProtFlags::READ, flags, file, 0)
        };
        if let Err(error) = mapped {
            // The kernel may have left a hole, where another thread may map what we must not unmap.
            std::mem::forget(whole);
            return Err(error).during(ACTION);
        }
        starts.push(start + len);
    }
    starts.pop();
    Ok((whole, starts))
}

/// Waits for the writes that the kernel knows of, so that no reader has to.
pub(crate) fn wait_for_writes(files: &[impl AsFd]) -> Result<()> {
    for file in files {
        let mut fds = [PollFd::new(file, PollFlags::IN)];
        wait_any(&mut fds, Deadline::after(<_>::default()))?;
        while fds[0].revents().is_empty() {
            wait_any(&mut fds, Deadline::NEVER)?;
        }
    }
    Ok(())
}

/// Tells the driver that the CPU starts or ends reading, so that it can keep the caches right. The
/// files are ones that [`map`] has accepted.
pub(crate) fn sync(files: &[impl AsFd], step: ReadStep) -> Result<()> {
    let flags = step as u64;
    for file in files {
        // SAFETY: a dma-buf reads these eight bytes, and a memfd refuses the request.
        while unsafe { libc::ioctl(file.as_fd().as_raw_fd(), DMA_BUF_IOCTL_SYNC as _, &flags) } < 0
        {
            let error = std::io::Error::last_os_error();
            match Errno::from_io_error(&error) {
                Some(Errno::INTR | Errno::AGAIN) => {}
                Some(Errno::NOTTY) => break,
                _ => return Err(error).during("prepare a dma-buf for the CPU"),
            }
        }
    }
    Ok(())
}
