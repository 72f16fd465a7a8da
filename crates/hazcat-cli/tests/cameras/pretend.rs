//! Stands between this program and its drivers, to make `vivid` act as other cameras do.

use std::{
    cell::{Cell, RefCell},
    ffi::{c_int, c_ulong},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Pretence {
    None,
    /// Its grey frames are MJPEG, of [`JPEG_LEN`] bytes. Only for the single-planar API.
    Mjpeg,
    NoExport,
    /// Memory of the user's is not contiguous.
    ScatteredPages,
    FourBuffers,
    /// The next frame is damaged.
    Damage,
    DamageAll,
    /// Each frame is said to be in this buffer.
    Index(u32),
}

pub const JPEG_LEN: u32 = 12_345;

thread_local! {
    pub static PRETENCE: Cell<Pretence> = const { Cell::new(Pretence::None) };
    /// The flags of each `DMA_BUF_IOCTL_SYNC` that has succeeded.
    pub static SYNCS: RefCell<Vec<u32>> = const { RefCell::new(Vec::new()) };
}

const GREY: u32 = u32::from_le_bytes(*b"GREY");
const MJPG: u32 = u32::from_le_bytes(*b"MJPG");

/// Takes the place of the C library's. The indices are of words in the structs of `videodev2.h`.
#[unsafe(no_mangle)]
unsafe extern "C" fn ioctl(fd: c_int, request: c_ulong, argument: *mut u32) -> c_int {
    // SAFETY: each word lies within the struct of the request that it is used for.
    let word = |index| unsafe { &*argument.add(index).cast::<Cell<u32>>() };
    let fail = |errno| {
        // SAFETY: it is this thread's.
        unsafe { *libc::__errno_location() = errno };
        -1
    };
    let call = (PRETENCE.get(), (request >> 8) as u8, request as u8);
    match call {
        (Pretence::NoExport, b'V', 16) => return fail(libc::ENOTTY),
        (Pretence::ScatteredPages, b'V', 15) if word(15).get() == 2 => return fail(libc::ENOMEM),
        (Pretence::FourBuffers, b'V', 8) => word(0).set(4),
        (Pretence::Mjpeg, b'V', 5) if word(4).get() == MJPG => word(4).set(GREY),
        _ => {}
    }
    // SAFETY: it is the caller's own call.
    let outcome = unsafe { libc::syscall(libc::SYS_ioctl, fd, request, argument) } as c_int;
    match call {
        _ if outcome < 0 => {}
        (_, b'b', 0) => SYNCS.with_borrow_mut(|all| all.push(word(0).get())),
        (Pretence::Mjpeg, b'V', 2) if word(11).get() == GREY => {
            _ = (word(11).set(MJPG), word(2).set(1))
        }
        (Pretence::Mjpeg, b'V', 5) if word(4).get() == GREY => {
            _ = (word(4).set(MJPG), word(6).set(0))
        }
        (Pretence::Mjpeg, b'V', 17) => word(2).set(JPEG_LEN),
        (Pretence::Index(index), b'V', 17) => word(0).set(index),
        (Pretence::Damage | Pretence::DamageAll, b'V', 17) => {
            if call.0 == Pretence::Damage {
                PRETENCE.set(Pretence::None);
            }
            word(3).set(word(3).get() | 0x40);
        }
        _ => {}
    }
    outcome
}
