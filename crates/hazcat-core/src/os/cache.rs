//! Prefetch hints, and a barrier for writes to a device's memory.
//!
//! Passing a message moves several cache lines between cores, at 40 to 100 ns each. Prefetching
//! lets those moves overlap. A prefetch reads nothing and never faults, whatever the address.

use std::arch::asm;

macro_rules! hint {
    ($(#[$doc:meta])* $name:ident, $x86_64:literal, $aarch64:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub(crate) fn $name(address: u64) {
            #[cfg(target_arch = "x86_64")]
            // SAFETY: it changes no register, flag or memory, and cannot fault.
            unsafe { asm!($x86_64, in(reg) address, options(nostack, readonly, preserves_flags)) };
            #[cfg(target_arch = "aarch64")]
            // SAFETY: as above.
            unsafe { asm!($aarch64, in(reg) address, options(nostack, readonly, preserves_flags)) };
            let _ = address;
        }
    };
}

hint!(
    /// Fetches a line to read.
    will_read, "prefetcht0 [{}]", "prfm pldl1keep, [{}]"
);
hint!(
    /// Takes a line from the cores that have read it.
    will_write, "prefetchw [{}]", "prfm pstl1keep, [{}]"
);

/// Sends on the writes that the CPU has gathered for a device's memory, ahead of any later ones.
/// Rust's fences do not order such writes.
#[inline]
pub fn flush_writes() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it only orders stores.
    unsafe {
        asm!("sfence", options(nostack, preserves_flags))
    };
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        asm!("dsb st", options(nostack, preserves_flags))
    };
}
