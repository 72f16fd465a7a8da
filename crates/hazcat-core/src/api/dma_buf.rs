//! Publishing memory that is not Hazcat's.

use std::{
    fmt,
    ops::{Deref, Range},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    ptr,
    sync::Arc,
    time::Duration,
};

use arrayvec::ArrayVec;
use memmap2::MmapRaw;

use super::{Lent, LoanMut, PublishError, Publisher};
use crate::{
    Error, Header, Kind, Result, as_bytes_mut,
    error::During,
    limits,
    os::{
        dma_buf::{self, MOST_FILES, ReadStep},
        event::{Deadline, Event},
    },
    pool::Extent,
    wire::LinkOffer,
};

/// Publishes buffers that a driver or another library has filled, without copying them, and tells
/// when each can be filled again. It is made by
/// [`build_for_dma_bufs`](crate::PublisherBuilder::build_for_dma_bufs).
///
/// Subscribers get ordinary loans, and those on a GPU get one upload. A message is copied into the
/// pool instead while the topic has a subscriber that cannot map a dma-buf: one of the first
/// release, or one whose domain neither is the host nor
/// [uploads from any memory](crate::Domain::uploads_from_any_memory).
///
/// Subscribers decide how long a buffer stays out. So when few are left,
/// [`publish_copy`](Self::publish_copy) keeps the driver supplied.
///
/// ```
/// # use std::os::fd::AsFd;
/// # use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// # let exported = memfd_create("doc", MemfdFlags::ALLOW_SEALING)?;
/// # ftruncate(&exported, 640 * 480)?;
/// # fcntl_add_seals(&exported, SealFlags::SHRINK | SealFlags::GROW)?;
/// use hazcat::{Encoding, Header, Image, ImageInfo};
///
/// let mut frames = node.publisher::<Image>("/image").build_for_dma_bufs()?;
/// let mut input = node.subscriber::<Image>("/image").build()?;
/// // SAFETY: the driver gets it back only when it has been released.
/// let buffer = unsafe { frames.register_dma_buf(&[exported.as_fd()]) }?;
///
/// let info = ImageInfo::new(640, 480, Encoding::MONO8);
/// frames.publish_dma_buf(&buffer, 0..640 * 480, info, &Header::default())?;
/// let frame = input.recv()?;
/// assert_eq!(frames.try_released()?, None);
/// drop(frame);
/// assert_eq!(frames.try_released()?, Some(buffer));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct DmaBufPublisher<T: ?Sized> {
    publisher: Publisher<T>,
    /// Is notified whenever a buffer may have been released.
    event: Event,
    buffers: Vec<Buffer>,
    /// Where the next buffer goes among the offsets of bodies.
    next_offset: u64,
    copies: u64,
}

/// Names a buffer that is [registered](DmaBufPublisher::register_dma_buf) with one publisher.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct DmaBuf {
    publisher: u64,
    offset: u64,
    starts: ArrayVec<usize, MOST_FILES>,
}

impl DmaBuf {
    /// For each of its descriptors, the buffer's byte at which that one's memory starts.
    pub fn starts(&self) -> &[usize] {
        &self.starts
    }
}

struct Buffer {
    name: DmaBuf,
    files: Vec<Arc<OwnedFd>>,
    map: MmapRaw,
    /// Whether it has been published, and the user has yet to be told of its release.
    is_out: bool,
    /// Its message's position in the ring, until no reader can have that.
    position: Option<u64>,
    is_unregistered: bool,
}

impl<T: Kind + ?Sized> DmaBufPublisher<T> {
    pub(super) fn new(publisher: Publisher<T>, event: Event) -> Self {
        let next_offset = LinkOffer::DMA_BUF_OFFSETS.start;
        Self { publisher, event, buffers: Vec::new(), next_offset, copies: 0 }
    }

    /// Makes one buffer of up to four descriptors, as for the planes of an image. Their memories
    /// follow one another, each from the [start](DmaBuf::starts) of a page.
    ///
    /// Each is a dma-buf that the CPU can map, or a memfd with `F_SEAL_SHRINK` and `F_SEAL_GROW`.
    /// They are duplicated, and subscribers map them for reading. Export them read-only, and no
    /// subscriber can do more.
    ///
    /// # Safety
    ///
    /// Nothing writes the bytes of a message from when it is published until its buffer is
    /// [released](Self::try_released). If this publisher is dropped first, or the buffer is
    /// unregistered, nothing writes them again.
    ///
    /// # Errors
    ///
    /// If a descriptor is of any other memory, or [`limits::DMA_BUFS`] are registered.
    pub unsafe fn register_dma_buf(&mut self, descriptors: &[BorrowedFd<'_>]) -> Result<DmaBuf> {
        self.publisher.sender().origin.check()?;
        self.collect();
        let count = self.buffers.len() + 1;
        limits::check("the dma-bufs of one publisher", count, 1, limits::DMA_BUFS)?;
        let (map, starts) = dma_buf::map(descriptors)?;
        let files = descriptors.iter().map(|file| file.try_clone_to_owned().map(Arc::new));
        let files = files.collect::<Result<Vec<_>, _>>().during("copy a descriptor")?;
        let extent = Extent { offset: self.next_offset, len: map.len() as u64 };
        extent.check(LinkOffer::DMA_BUF_OFFSETS.end)?;
        self.next_offset = extent.end();
        self.publisher.sender().add_dma_buf(extent, files.clone());
        let starts = starts.into_iter().collect();
        let name = DmaBuf { publisher: self.id(), offset: extent.offset, starts };
        let (is_out, position, is_unregistered) = (false, None, false);
        let buffer = Buffer { name: name.clone(), files, map, is_out, position, is_unregistered };
        self.buffers.push(buffer);
        Ok(name)
    }

    /// Lets go of a buffer, once its readers have. Its release is no longer told.
    ///
    /// # Errors
    ///
    /// If it is not registered here.
    pub fn unregister_dma_buf(&mut self, buffer: &DmaBuf) -> Result<()> {
        let index = self.find(buffer)?;
        (self.buffers[index].is_unregistered, self.buffers[index].is_out) = (true, false);
        self.collect();
        Ok(())
    }

    /// Publishes a range of a buffer's bytes, with the stamp and frame id of `header`. It first waits
    /// for any writes that the kernel has fences for. The buffer is then out, until it is
    /// [released](Self::try_released).
    ///
    /// A range that does not start at a multiple of 64, and of its type's alignment, is copied.
    ///
    /// # Errors
    ///
    /// If the buffer is out, the range leaves it, or the info does not suit the range. Also as for
    /// [`Publisher::publish`], and for a copy [`Publisher::loan_sized`]. Nothing has changed then.
    pub fn publish_dma_buf(
        &mut self,
        buffer: &DmaBuf,
        bytes: Range<usize>,
        info: T::Info,
        header: &Header,
    ) -> Result<()> {
        let index = self.prepare(buffer, &bytes)?;
        let outcome = match self.share(buffer, &bytes, &info, header) {
            Ok(None) => self.copy(index, bytes, info, header).map(|()| None),
            shared => shared,
        };
        self.finish(index, outcome)
    }

    /// Like [`publish_dma_buf`](Self::publish_dma_buf), but it copies the bytes into the pool. So the
    /// buffer is released at once, whatever subscribers do.
    ///
    /// # Errors
    ///
    /// As for `publish_dma_buf`.
    pub fn publish_copy(
        &mut self,
        buffer: &DmaBuf,
        bytes: Range<usize>,
        info: T::Info,
        header: &Header,
    ) -> Result<()> {
        let index = self.prepare(buffer, &bytes)?;
        let outcome = self.copy(index, bytes, info, header).map(|()| None);
        self.finish(index, outcome)
    }

    /// A buffer that no subscriber holds or can still take, and that is now the caller's to fill.
    /// A subscriber that dies lets go of all that it had.
    ///
    /// # Errors
    ///
    /// In a child of `fork`, or after a shutdown.
    pub fn try_released(&mut self) -> Result<Option<DmaBuf>> {
        self.publisher.sender().origin.check()?;
        // First, so that a release which the look below misses leaves the event set.
        self.event.clear();
        self.look();
        let released = self.buffers.iter_mut().find(|it| it.is_released()).map(|buffer| {
            buffer.is_out = false;
            buffer.name.clone()
        });
        self.notify_of_released();
        Ok(released)
    }

    /// Like [`try_released`](Self::try_released), but waits up to `timeout` for one.
    ///
    /// # Errors
    ///
    /// Also if it is [interrupted](crate::Guard::interrupting).
    pub fn wait_released(&mut self, timeout: Duration) -> Result<Option<DmaBuf>> {
        let deadline = Deadline::after(timeout);
        loop {
            match self.try_released()? {
                None if !deadline.passed() => self.event.wait(deadline)?,
                released => return Ok(released),
            }
        }
    }

    /// How many messages it has copied out of buffers.
    pub fn copies(&self) -> u64 {
        self.copies
    }

    /// A message in its own pool.
    ///
    /// # Errors
    ///
    /// As for [`Publisher::loan_sized`].
    pub fn loan_sized(&mut self, info: T::Info, len: usize) -> Result<LoanMut<T>> {
        let loan = self.publisher.loan_sized(info, len);
        // A full pool evicts messages.
        self.collect();
        loan
    }

    /// Sends such a message.
    ///
    /// # Errors
    ///
    /// As for [`Publisher::publish`].
    pub fn publish(&mut self, loan: LoanMut<T>) -> Result<(), PublishError<T>> {
        let outcome = self.publisher.publish(loan);
        // It may have overtaken a message in a buffer.
        self.collect();
        outcome
    }

    fn find(&self, buffer: &DmaBuf) -> Result<usize> {
        self.publisher.sender().origin.check()?;
        let found = self.buffers.iter().position(|it| it.name == *buffer && !it.is_unregistered);
        let cure = "use what its `register_dma_buf` has returned";
        found.ok_or_else(|| {
            Error::invalid(format!("this buffer is not registered for {}; {cure}", self.topic()))
        })
    }

    /// Checks that these bytes can be published, waits until they are written, and returns their
    /// buffer's index.
    fn prepare(&self, buffer: &DmaBuf, bytes: &Range<usize>) -> Result<usize> {
        let index = self.find(buffer)?;
        let Buffer { files, map, is_out, .. } = &self.buffers[index];
        if *is_out {
            return Err(Error::invalid("this buffer is still out; wait until it is released"));
        }
        limits::check("the end of a message in its buffer", bytes.end, bytes.start, map.len())?;
        if !bytes.len().is_multiple_of(size_of::<T::Element>()) {
            return Err(Error::invalid(format!("the bytes {bytes:?} end within an element")));
        }
        dma_buf::wait_for_writes(files).map(|()| index)
    }

    /// Returns the message's position, unless it has to be copied.
    fn share(
        &self,
        buffer: &DmaBuf,
        bytes: &Range<usize>,
        info: &T::Info,
        header: &Header,
    ) -> Result<Option<u64>> {
        self.publisher.check_body(info, bytes.len() / size_of::<T::Element>())?;
        let sender = self.publisher.sender();
        let mut lent = Lent { draft: None, sender: sender.clone() };
        let draft = lent.draft.insert(sender.loan(0, None)?);
        draft.header.clone_from(header);
        draft.encode_metadata(info)?;
        let body = Extent { offset: buffer.offset + bytes.start as u64, len: bytes.len() as u64 };
        sender.publish_dma_buf(draft, body)
    }

    fn finish(&mut self, index: usize, position: Result<Option<u64>>) -> Result<()> {
        let buffer = &mut self.buffers[index];
        let outcome = position.map(|position| (buffer.is_out, buffer.position) = (true, position));
        self.collect();
        outcome
    }

    fn copy(
        &mut self,
        index: usize,
        bytes: Range<usize>,
        info: T::Info,
        header: &Header,
    ) -> Result<()> {
        let mut loan = self.publisher.loan_sized(info, bytes.len() / size_of::<T::Element>())?;
        let (Buffer { files, map, .. }, body) =
            (&self.buffers[index], as_bytes_mut(loan.data_mut()));
        dma_buf::sync(files, ReadStep::Start)?;
        // SAFETY: `prepare` found the range within the mapping, and the loan is as long. The promise
        // of `register_dma_buf` is that nothing writes it now.
        unsafe {
            ptr::copy_nonoverlapping(map.as_ptr().add(bytes.start), body.as_mut_ptr(), body.len())
        };
        dma_buf::sync(files, ReadStep::End)?;
        loan.header_mut().clone_from(header);
        self.publisher.publish(loan)?;
        self.copies += 1;
        Ok(())
    }

    /// Finds the messages that readers have let go of, and forgets the unregistered buffers of those.
    fn look(&mut self) {
        let sender = self.publisher.sender();
        if self.buffers.iter().any(|it| it.position.is_some()) {
            sender.forget_released(self.buffers.iter_mut().map(|it| &mut it.position));
        }
        for gone in self.buffers.extract_if(.., |it| it.is_unregistered && it.position.is_none()) {
            sender.remove_dma_buf(gone.name.offset);
        }
    }

    fn notify_of_released(&self) {
        if self.buffers.iter().any(Buffer::is_released) {
            self.event.notify();
        }
    }

    /// Follows each call that can release a buffer without any reader's doing.
    fn collect(&mut self) {
        if self.publisher.sender().origin.check().is_ok() {
            self.look();
            self.notify_of_released();
        }
    }
}

impl Buffer {
    fn is_released(&self) -> bool {
        self.is_out && self.position.is_none()
    }
}

/// For its topic, identity, subscribers and counters.
impl<T: ?Sized> Deref for DmaBufPublisher<T> {
    type Target = Publisher<T>;

    fn deref(&self) -> &Publisher<T> {
        &self.publisher
    }
}

impl<T: ?Sized> AsFd for DmaBufPublisher<T> {
    /// It is readable when [`try_released`](Self::try_released) may have a buffer. Do not read from it.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

impl<T: ?Sized> fmt::Debug for DmaBufPublisher<T> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("DmaBufPublisher").field(&self.publisher).finish()
    }
}
