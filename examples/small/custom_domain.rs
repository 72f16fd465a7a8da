//! A memory domain for an imaginary accelerator, and a message that goes there and back.
//!
//! Its memory is memfds, and its work is done when a call returns. A real one would ask its driver
//! for memory that exports as a descriptor, queue its copies, and poll an event in its fence.

use std::fs::File;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::{io, ptr, slice};

use hazcat::domain::{Fence, HostPages, PoolSpec, Reservation, Segment, Transfer};
use hazcat::{Domain, DomainId, Error, Kind, Loan, LoanMut, Node, Result};
use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat, memfd_create};

#[derive(Clone)]
struct Npu;

// SAFETY: a segment is a mapping that it owns, of a file that cannot shrink and that any process
// can map. All work is done when its call returns, so every fence has passed.
unsafe impl Domain for Npu {
    fn id(&self) -> DomainId {
        DomainId::new("npu", *b"its serial no. 1")
    }

    fn granularity(&self) -> usize {
        64 * 1024
    }

    fn reserve(&self, pool: PoolSpec) -> Result<Box<dyn Reservation>> {
        Ok(Box::new(Pool(pool)))
    }

    unsafe fn register(&self, pages: HostPages<'_>) -> Result<Box<dyn Segment>> {
        Ok(Box::new(Registered(pages.bytes.cast::<u8>().expose_provenance().get() as u64)))
    }

    unsafe fn copy(&self, Transfer { from, to, len, .. }: Transfer) -> Result<Box<dyn Fence>> {
        // SAFETY: the caller gives two mapped ranges, and has the second to itself.
        unsafe { ptr::copy_nonoverlapping(pointer(from), pointer(to), len) };
        Ok(self.fence())
    }

    fn fence(&self) -> Box<dyn Fence> {
        Box::new(Passed)
    }
}

/// The accelerator's own way to a loan's bytes. Since `Npu` is not `CpuRead`, there is no other.
impl Npu {
    fn input<'a, T: Kind<Element = u8> + ?Sized>(&self, loan: &'a Loan<T, Npu>) -> &'a [u8] {
        // SAFETY: the loan keeps so many bytes mapped at that address, and nobody writes them.
        unsafe { slice::from_raw_parts(pointer(loan.body().address()), loan.len()) }
    }

    fn output<'a, T: Kind<Element = u8> + ?Sized>(
        &self,
        loan: &'a mut LoanMut<T, Npu>,
    ) -> &'a mut [u8] {
        // SAFETY: the loan keeps so many bytes mapped at that address, for itself alone.
        unsafe { slice::from_raw_parts_mut(pointer(loan.body().address()), loan.len()) }
    }
}

fn pointer(address: u64) -> *mut u8 {
    ptr::with_exposed_provenance_mut(address as usize)
}

struct Pool(PoolSpec);

impl Reservation for Pool {
    fn create(&self, _offset: usize, len: usize) -> Result<(Box<dyn Segment>, OwnedFd)> {
        let create = || -> io::Result<(Box<dyn Segment>, OwnedFd)> {
            let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
            let file = File::from(memfd_create("npu", flags)?);
            file.set_len(len as u64)?;
            fcntl_add_seals(&file, SealFlags::SHRINK)?;
            Ok((Box::new(Mapped(MmapOptions::new().len(len).map_raw(&file)?)), file.into()))
        };
        create().map_err(|error| Error::device(Npu.id(), error))
    }

    fn open(&self, _offset: usize, len: usize, fd: BorrowedFd<'_>) -> Result<Box<dyn Segment>> {
        let open = || -> io::Result<Box<dyn Segment>> {
            // The arguments come from another process, so nothing is taken on trust.
            if !fcntl_get_seals(fd)?.contains(SealFlags::SHRINK) || fstat(fd)?.st_size < len as i64
            {
                return Err(io::Error::other("a peer's segment is too short, or could become so"));
            }
            let mut options = MmapOptions::new();
            let map = match self.0.writable {
                true => options.len(len).map_raw(&fd)?,
                false => options.len(len).map_raw_read_only(&fd)?,
            };
            Ok(Box::new(Mapped(map)))
        };
        open().map_err(|error| Error::device(Npu.id(), error))
    }
}

struct Mapped(MmapRaw);

impl Segment for Mapped {
    fn address(&self) -> u64 {
        self.0.as_ptr().expose_provenance() as u64
    }
}

/// Host memory, which this accelerator knows by the CPU's own addresses.
struct Registered(u64);

impl Segment for Registered {
    fn address(&self) -> u64 {
        self.0
    }
}

struct Passed;

impl Fence for Passed {
    fn poll(&mut self) -> Result<bool> {
        Ok(true)
    }
}

fn main() -> anyhow::Result<()> {
    let node = Node::new("npu")?;
    let mut words = node.publisher::<[u8]>("/words").build()?;
    let mut input = node.subscriber::<[u8]>("/words").domain(&Npu).build()?;
    let mut output = node.publisher::<[u8]>("/shouts").domain(&Npu).build()?;
    let mut shouts = node.subscriber::<[u8]>("/shouts").build()?;

    let mut word = words.loan_slice(5)?;
    word.copy_from_slice(b"hello");
    words.publish(word)?;

    let word = input.recv()?;
    let mut shout = output.loan_slice(word.len())?;
    Npu.output(&mut shout).copy_from_slice(&Npu.input(&word).to_ascii_uppercase());
    output.publish(shout)?;

    let shout = shouts.recv()?;
    let (up, down) = (input.status().copies.uploads, output.status().copies.downloads);
    println!("{}, after {up} upload and {down} download", shout.escape_ascii());
    Ok(())
}

/// The conformance suite, which the feature `conformance` adds.
#[cfg(test)]
mod tests {
    use super::*;

    hazcat::conformance!(npu, Npu);

    impl hazcat::conformance::Subject for Npu {
        type Domain = Self;

        fn domain(&self) -> &Self {
            self
        }

        fn write<T: Kind<Element = u8> + ?Sized>(&self, to: &mut LoanMut<T, Self>, bytes: &[u8]) {
            self.output(to).copy_from_slice(bytes);
        }

        fn read<T: Kind<Element = u8> + ?Sized>(&self, from: &Loan<T, Self>) -> Vec<u8> {
            self.input(from).to_vec()
        }

        fn copy(&self, from: &Loan<[u8], Self>, to: &mut LoanMut<[u8], Self>) {
            self.output(to).copy_from_slice(self.input(from));
        }

        fn stall(&self, _duration: std::time::Duration) {}
    }
}
