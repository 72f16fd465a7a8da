//! A device while it captures by one route.

use std::{
    fmt, io,
    ops::Range,
    os::fd::{AsFd, OwnedFd},
    ptr,
    time::Duration,
};

use hazcat::{DmaBuf, DmaBufPublisher, ErrorKind, Header, Image, ImageInfo, LoanMut, Selector};
use memmap2::MmapRaw;
use nix::errno::Errno;

use crate::{
    CameraBuilder, Counts, Result, Route,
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
}

/// By the driver's indices.
enum Buffers {
    /// The driver has each of them.
    Loans(Vec<LoanMut<Image>>),
    /// With how many subscribers have. The driver has the rest.
    DmaBufs(Vec<DmaBuf>, usize),
    /// A mapping for each plane.
    Mapped(Vec<Vec<MmapRaw>>),
}

impl Stream {
    pub(crate) fn start(
        settings: &CameraBuilder,
        route: Route,
        frames: &mut Frames,
    ) -> Result<Self> {
        let (device, layout, rate) = settings.open()?;
        let mode =
            Mode { info: layout.info.clone(), format: name_of(layout.format.fourcc), rate, route };
        let buffers = match route {
            Route::Loans => Buffers::Loans(Vec::new()),
            Route::DmaBufs => Buffers::DmaBufs(Vec::new(), 0),
            Route::Copy => Buffers::Mapped(Vec::new()),
        };
        let mut stream =
            Self { device, buffers, selector: Selector::new()?, layout, mode, sequence: None };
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
        for index in 0..count {
            let (device, planes) = (&self.device, 0..self.layout.starts.len());
            let added = match &mut self.buffers {
                Buffers::Loans(loans) => {
                    loans.push(frames.loan_sized(self.layout.info.clone(), self.layout.loan_len)?);
                    Ok(())
                }
                Buffers::DmaBufs(buffers, _) => {
                    match planes.map(|it| device.export(index, it)).collect::<Result<Vec<_>, _>>() {
                        Ok(files) => {
                            let files = Vec::from_iter(files.iter().map(OwnedFd::as_fd));
                            // SAFETY: only the driver can write it, which gets it again only once it is
                            // released. After `stop` or a drop, that driver has stopped for good.
                            buffers.push(unsafe { frames.register(&files) }?);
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
        if let Buffers::DmaBufs(buffers, _) = &self.buffers {
            // It fails only once the publisher is of no more use.
            buffers.iter().for_each(|buffer| _ = frames.unregister(buffer));
        }
    }

    fn memory(&self) -> u32 {
        if self.mode.route == Route::Loans { sys::MEMORY_USERPTR } else { sys::MEMORY_MMAP }
    }

    fn refusal(&self, error: impl Into<io::Error>) -> crate::Error {
        let action = match self.mode.route {
            Route::Loans => "capture into loans",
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
        queued.map_err(|it| self.refusal(it))
    }

    pub(crate) fn wait(&mut self, timeout: Option<Duration>) -> Result<()> {
        Ok(self.selector.wait(timeout).map(drop)?)
    }

    /// Publishes the next frame, and returns whether there was one.
    pub(crate) fn publish_next(
        &mut self,
        frames: &mut Frames,
        header: &mut Header,
        counts: &mut Counts,
    ) -> Result<bool> {
        loop {
            self.take_back(frames)?;
            let frame = self
                .device
                .dequeue(self.memory())
                .map_err(|it| self.device.failure("capture", it))?;
            let Some(frame) = frame else { return Ok(false) };
            // Some drivers do not count, or begin again.
            let step = self
                .sequence
                .replace(frame.sequence)
                .map_or(1, |last| frame.sequence.wrapping_sub(last));
            counts.dropped += (step as i32).saturating_sub(1).max(0) as u64;
            header.set_stamp(stamp(frame.time));
            let outcome = self.publish(&frame, frames, header);
            if !matches!(outcome, Ok(Some(Sent::Shared | Sent::CopiedFromShared))) {
                self.queue(frame.index)?;
            }
            match outcome {
                Ok(Some(sent)) => {
                    counts.published += 1;
                    counts.copied +=
                        u64::from(matches!(sent, Sent::Copied | Sent::CopiedFromShared));
                    return Ok(true);
                }
                Ok(None) => counts.dropped += 1,
                Err(crate::Error::Hazcat(error)) if error.kind() == ErrorKind::PoolFull => {
                    counts.dropped += 1
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Gives the driver the buffers that subscribers have let go of.
    fn take_back(&mut self, frames: &mut Frames) -> Result<()> {
        while let Some(released) = frames.try_released()? {
            if let Buffers::DmaBufs(buffers, out) = &mut self.buffers
                && let Some(index) = buffers.iter().position(|it| *it == released)
            {
                *out -= 1;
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
        let Self { device, buffers, layout, .. } = self;
        let starts = match buffers {
            Buffers::Loans(loans) => loans.get(frame.index).map(|_| &layout.starts[..]),
            Buffers::DmaBufs(buffers, _) => buffers.get(frame.index).map(DmaBuf::starts),
            Buffers::Mapped(maps) => maps.get(frame.index).map(|_| &layout.starts[..]),
        };
        let starts = starts.ok_or_else(|| device.failure("capture", Errno::EINVAL))?;
        let described = layout.describe(starts, |plane| frame.bytes(plane));
        let Some((info, bytes)) = described.filter(|_| !frame.is_damaged) else { return Ok(None) };
        let (mut loan, mut sent) = match buffers {
            Buffers::DmaBufs(buffers, out) => {
                let (buffer, copies) = (&buffers[frame.index], frames.copies());
                match buffers.len() - *out > QUEUED as usize {
                    true => frames.publish_dma_buf(buffer, bytes, info, header)?,
                    false => frames.publish_copy(buffer, bytes, info, header)?,
                }
                *out += 1;
                return Ok(Some(if frames.copies() > copies {
                    Sent::CopiedFromShared
                } else {
                    Sent::Shared
                }));
            }
            // Its successor first, so that a full pool loses one frame and not a buffer.
            Buffers::Loans(loans) => {
                let next = frames.loan_sized(layout.info.clone(), layout.loan_len)?;
                (std::mem::replace(&mut loans[frame.index], next), Sent::Loaned)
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

/// How a frame was published. The last two leave its buffer out until it is released.
enum Sent {
    Loaned,
    Copied,
    Shared,
    CopiedFromShared,
}
