//! A device while it captures by one route.

use std::{
    fmt, io,
    ops::Range,
    os::fd::{AsFd, OwnedFd},
    ptr,
    time::{Duration, Instant},
};

use hazcat::{DmaBuf, DmaBufPublisher, Header, Image, ImageInfo, LoanMut, Selector};
use memmap2::MmapRaw;

use crate::{
    Result, Route,
    device::{Device, Frame},
    formats::{name_of, rounded},
    layout::Layout,
    stamp::stamp,
    sys,
};

/// The buffers that the driver has, to ride out a delay of this process.
const QUEUED: u32 = 4;
/// How many it is asked for when subscribers hold some of them.
const SHARED: u32 = 12;
/// For so long a camera may give only damaged frames. Some drivers show an unplugged one in no other way.
const MOST_DAMAGE: Duration = Duration::from_secs(2);
/// What a device cannot do, in the error for a loan that it has refused.
pub(crate) const INTO_LOANS: &str = "capture into loans";

type Frames = DmaBufPublisher<Image>;

/// What a camera captures, and how.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Mode {
    /// Its size, encoding and step.
    pub info: ImageInfo,
    /// V4L2's name for its format.
    pub format: String,
    /// Frames a second, if the device tells that.
    pub rate: Option<f64>,
    /// How they become messages.
    pub route: Route,
}

impl fmt::Display for Mode {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { info: ImageInfo { width, height, .. }, format, rate, route } = self;
        let rate = rate.map(|rate| format!(" at {} Hz", rounded(rate))).unwrap_or_default();
        write!(out, "{width}x{height} {format}{rate}, {route}")
    }
}

/// A camera's frames so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Those that became messages.
    pub published: u64,
    /// Those of them that the CPU copied.
    pub copied: u64,
    /// Those that the driver skipped or damaged, or that the pool had no room for.
    pub dropped: u64,
}

pub(crate) struct Stream {
    /// These two have the device open. They come first, so that the driver has stopped when the
    /// buffers are dropped.
    selector: Selector<()>,
    device: Device,
    buffers: Buffers,
    layout: Layout,
    pub(crate) mode: Mode,
    /// The driver's number for the last frame.
    sequence: Option<u32>,
    /// For each buffer, whether the driver has it.
    is_queued: Vec<bool>,
    /// Set while every frame is damaged.
    damaged_since: Option<Instant>,
}

/// By the driver's indices.
enum Buffers {
    Loans(Vec<LoanMut<Image>>),
    DmaBufs(Vec<DmaBuf>),
    /// A mapping for each plane.
    Mapped(Vec<Vec<MmapRaw>>),
}

impl Stream {
    pub(crate) fn start(
        (device, layout, rate): (Device, Layout, Option<f64>),
        route: Route,
        frames: &mut Frames,
    ) -> Result<Self> {
        let mode =
            Mode { info: layout.info.clone(), format: name_of(layout.format.fourcc), rate, route };
        let buffers = match route {
            Route::Loans => Buffers::Loans(Vec::new()),
            Route::DmaBufs => Buffers::DmaBufs(Vec::new()),
            Route::Copy => Buffers::Mapped(Vec::new()),
        };
        let (selector, (sequence, is_queued, damaged_since)) = (Selector::new()?, <_>::default());
        let mut stream =
            Self { selector, device, buffers, layout, mode, sequence, is_queued, damaged_since };
        match stream.begin(frames) {
            Ok(()) => Ok(stream),
            Err(error) => {
                stream.stop(frames);
                Err(error)
            }
        }
    }

    fn begin(&mut self, frames: &mut Frames) -> Result<()> {
        let (memory, count) =
            (self.memory(), if self.mode.route == Route::DmaBufs { SHARED } else { QUEUED });
        let count = self.device.request_buffers(memory, count).map_err(|it| self.refusal(it))?;
        if self.mode.route == Route::DmaBufs && count <= QUEUED as usize {
            return Err(self.refusal(io::Error::other(format!("it has only {count}"))));
        }
        self.is_queued = vec![false; count];
        for index in 0..count {
            let (device, planes) = (&self.device, 0..self.layout.starts.len());
            let added = match &mut self.buffers {
                Buffers::Loans(loans) => {
                    loans.push(frames.loan_sized(self.layout.info.clone(), self.layout.loan_len)?);
                    Ok(())
                }
                Buffers::DmaBufs(buffers) => {
                    match planes.map(|it| device.export(index, it)).collect::<Result<Vec<_>, _>>() {
                        Ok(files) => {
                            let files = Vec::from_iter(files.iter().map(OwnedFd::as_fd));
                            // SAFETY: only the driver can write it, which gets it again only once it is
                            // released. After `stop` or a drop, that driver has stopped for good.
                            buffers.push(unsafe { frames.register_dma_buf(&files) }?);
                            Ok(())
                        }
                        Err(error) => Err(error.into()),
                    }
                }
                Buffers::Mapped(maps) => planes
                    .map(|it| device.map(index, it))
                    .collect::<io::Result<_>>()
                    .map(|it| maps.push(it)),
            };
            added.map_err(|it| self.refusal(it))?;
            self.queue(index)?;
        }
        self.device.start().map_err(|it| self.device.failure("start", it))?;
        self.selector.add((), self.device.as_fd())?;
        Ok(self.selector.add((), frames.as_fd())?)
    }

    pub(crate) fn stop(self, frames: &mut Frames) {
        drop((self.selector, self.device));
        if let Buffers::DmaBufs(buffers) = &self.buffers {
            // It fails only once the publisher is of no more use.
            buffers.iter().for_each(|buffer| _ = frames.unregister_dma_buf(buffer));
        }
    }

    fn memory(&self) -> u32 {
        if self.mode.route == Route::Loans { sys::MEMORY_USERPTR } else { sys::MEMORY_MMAP }
    }

    fn refusal(&self, error: impl Into<io::Error>) -> crate::Error {
        let action = match self.mode.route {
            Route::Loans => INTO_LOANS,
            Route::DmaBufs => "share its buffers",
            Route::Copy => "capture",
        };
        self.device.failure(action, error)
    }

    /// Gives a buffer to the driver.
    fn queue(&mut self, index: usize) -> Result<()> {
        let queued = match &mut self.buffers {
            Buffers::Loans(loans) => {
                let Layout { starts, format, .. } = &self.layout;
                let body = loans[index].data_mut().as_mut_ptr();
                let planes = starts.iter().zip(&format.planes);
                let planes = planes.map(|(&start, &(_, len))| {
                    ptr::slice_from_raw_parts_mut(body.wrapping_add(start), len)
                });
                // SAFETY: the planes lie within the loan, which is left alone in `buffers` until it is
                // dequeued, and is dropped after the device.
                unsafe { self.device.queue_memory(index, planes) }
            }
            _ => self.device.queue(index),
        };
        self.is_queued[index] = true;
        queued.map_err(|it| self.refusal(it))
    }

    pub(crate) fn wait(&mut self, timeout: Option<Duration>) -> Result<()> {
        Ok(self.selector.wait(timeout).map(drop)?)
    }

    /// Deals with the next frame, and returns whether one was published.
    pub(crate) fn publish_next(
        &mut self,
        frames: &mut Frames,
        header: &mut Header,
        counts: &mut Counts,
    ) -> Result<bool> {
        self.take_back(frames)?;
        let frame = self.device.dequeue(self.memory());
        let Some(frame) = frame.map_err(|it| self.device.failure("capture", it))? else {
            return Ok(false);
        };
        if !self.is_queued.get_mut(frame.index).is_some_and(std::mem::take) {
            return Err(self.failure("it has returned a buffer that it did not have"));
        }
        // Some drivers do not count, or begin again.
        let last = self.sequence.replace(frame.sequence);
        let step = last.map_or(1, |last| frame.sequence.wrapping_sub(last));
        counts.dropped += (step as i32).saturating_sub(1).max(0) as u64;
        header.set_stamp(stamp(frame.time));
        let outcome = self.publish(&frame, frames, header);
        counts.published += u64::from(matches!(outcome, Ok(Some(_))));
        counts.copied += u64::from(matches!(outcome, Ok(Some(Sent::Copied))));
        counts.dropped += u64::from(!matches!(outcome, Ok(Some(_))));
        // A dma-buf that was published goes back when it is released.
        if self.mode.route != Route::DmaBufs || !matches!(outcome, Ok(Some(_))) {
            self.queue(frame.index)?;
        }
        if outcome?.is_some() {
            self.damaged_since = None;
        } else if self.damaged_since.get_or_insert_with(Instant::now).elapsed() > MOST_DAMAGE {
            return Err(self.failure("it gives only damaged frames; check its cable"));
        }
        Ok(self.damaged_since.is_none())
    }

    fn failure(&self, reason: &str) -> crate::Error {
        self.device.failure("capture", io::Error::other(reason))
    }

    /// Gives the driver the buffers that subscribers have let go of.
    fn take_back(&mut self, frames: &mut Frames) -> Result<()> {
        while let Some(released) = frames.try_released()? {
            if let Buffers::DmaBufs(buffers) = &self.buffers
                && let Some(index) = buffers.iter().position(|it| *it == released)
            {
                self.queue(index)?;
            }
        }
        Ok(())
    }

    /// `None` if the frame is damaged.
    fn publish(
        &mut self,
        frame: &Frame,
        frames: &mut Frames,
        header: &Header,
    ) -> Result<Option<Sent>> {
        let Self { buffers, layout, is_queued, .. } = self;
        let starts = match buffers {
            Buffers::DmaBufs(buffers) => buffers[frame.index].starts(),
            Buffers::Loans(_) | Buffers::Mapped(_) => &layout.starts,
        };
        let described = layout.describe(starts, |plane| frame.bytes(plane));
        let Some((info, bytes)) = described.filter(|_| !frame.is_damaged) else { return Ok(None) };
        let (mut loan, mut sent) = match buffers {
            Buffers::DmaBufs(buffers) => {
                let (buffer, copies) = (&buffers[frame.index], frames.copies());
                match is_queued.iter().filter(|&&it| it).count() >= QUEUED as usize {
                    true => frames.publish_dma_buf(buffer, bytes, info, header)?,
                    false => frames.publish_copy(buffer, bytes, info, header)?,
                }
                return Ok(Some(if frames.copies() > copies {
                    Sent::Copied
                } else {
                    Sent::InPlace
                }));
            }
            // Its successor first, so that a full pool loses one frame and not a buffer.
            Buffers::Loans(loans) => {
                let next = frames.loan_sized(layout.info.clone(), layout.loan_len)?;
                (std::mem::replace(&mut loans[frame.index], next), Sent::InPlace)
            }
            Buffers::Mapped(maps) => {
                let mut loan = frames.loan_sized(layout.info.clone(), layout.loan_len)?;
                for (plane, (map, start)) in
                    maps[frame.index].iter().zip(&layout.starts).enumerate()
                {
                    let len =
                        frame.bytes(plane).end.min(layout.format.planes[plane].1).min(map.len());
                    // SAFETY: so many bytes are mapped, and the driver does not have this buffer.
                    let from = unsafe { std::slice::from_raw_parts(map.as_ptr(), len) };
                    loan.data_mut()[*start..][..len].copy_from_slice(from);
                }
                (loan, Sent::Copied)
            }
        };
        let Range { start, end } = bytes;
        if start > 0 {
            loan.data_mut().copy_within(start..end, 0);
            sent = Sent::Copied;
        }
        loan.truncate(end - start);
        (*loan.info_mut(), *loan.header_mut()) = (info, header.clone());
        frames.publish(loan).map_err(hazcat::Error::from)?;
        Ok(Some(sent))
    }
}

enum Sent {
    InPlace,
    Copied,
}
