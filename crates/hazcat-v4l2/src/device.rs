//! An open device, and its calls. They hide whether it has the single-planar or the multi-planar API.

use std::{
    ffi::c_int,
    io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    path::{Path, PathBuf},
    time::Duration,
};

use memmap2::{MmapOptions, MmapRaw};
use nix::errno::Errno;
use rustix::fs::{Mode, OFlags};

use crate::{Error, Result, sys};

/// One of nix's functions for a request.
type Request<T> = unsafe fn(c_int, *mut T) -> nix::Result<c_int>;

pub(crate) struct Device {
    pub(crate) path: PathBuf,
    fd: OwnedFd,
    /// The type of its buffers.
    kind: u32,
    /// Whether it is this program that captures.
    has_buffers: bool,
}

/// What is asked of a device, or what it has made of that.
#[derive(Clone)]
pub(crate) struct Format {
    pub(crate) fourcc: [u8; 4],
    pub(crate) size: [u32; 2],
    /// For each plane that has memory of its own: the bytes of a row, and of the whole.
    pub(crate) planes: Vec<(u32, usize)>,
}

/// A buffer that the driver has filled.
pub(crate) struct Frame {
    pub(crate) index: usize,
    pub(crate) sequence: u32,
    pub(crate) is_damaged: bool,
    /// On the monotonic clock, if the driver tells it.
    pub(crate) time: Option<Duration>,
    planes: [sys::Plane; sys::MAX_PLANES],
}

impl Frame {
    /// The bytes of a plane's memory that have the picture.
    pub(crate) fn bytes(&self, plane: usize) -> std::ops::Range<usize> {
        self.planes[plane].data_offset as usize..self.planes[plane].bytes_used as usize
    }
}

impl Device {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let flags = OFlags::RDWR | OFlags::NONBLOCK | OFlags::CLOEXEC | OFlags::NOCTTY;
        let failure = |action, error| Error::Device { path: path.into(), action, error };
        let fd = rustix::fs::open(path, flags, Mode::empty());
        let fd = fd.map_err(|error| failure("be opened", error.into()))?;
        let mut device =
            Self { path: path.into(), fd, kind: sys::BUF_TYPE_VIDEO_CAPTURE, has_buffers: false };
        let capabilities =
            device.ask(sys::query_cap, <_>::default()).map_or(0, |it| it.device_caps);
        let captures = sys::CAP_VIDEO_CAPTURE | sys::CAP_VIDEO_CAPTURE_MPLANE;
        if capabilities & captures == 0 || capabilities & sys::CAP_STREAMING == 0 {
            let reason = "it is no V4L2 camera, or only one's metadata; try another /dev/video*";
            return Err(failure("capture video", io::Error::other(reason)));
        }
        if capabilities & sys::CAP_VIDEO_CAPTURE == 0 {
            device.kind = sys::BUF_TYPE_VIDEO_CAPTURE_MPLANE;
        }
        Ok(device)
    }

    fn is_multi_planar(&self) -> bool {
        self.kind == sys::BUF_TYPE_VIDEO_CAPTURE_MPLANE
    }

    pub(crate) fn failure(&self, action: &'static str, error: impl Into<io::Error>) -> Error {
        Error::Device { path: self.path.clone(), action, error: error.into() }
    }

    /// Makes a request. Any address in `argument` is good for it, as its callers here argue.
    fn ask<T>(&self, request: Request<T>, mut argument: T) -> nix::Result<T> {
        loop {
            // SAFETY: the request's number has the size of `T`, and the kernel touches only that much.
            // Each `T` is plain numbers.
            match unsafe { request(self.fd.as_raw_fd(), &mut argument) } {
                Err(Errno::EINTR) => {}
                outcome => return outcome.map(|_| argument),
            }
        }
    }

    /// The answers to a request for the indices from zero on.
    fn list<T>(&self, request: Request<T>, argument: impl Fn(u32) -> T) -> Vec<T> {
        (0..1024).map_while(|index| self.ask(request, argument(index)).ok()).collect()
    }

    pub(crate) fn formats(&self) -> Vec<sys::FormatDescription> {
        let kind = self.kind;
        self.list(sys::enum_fmt, |index| sys::FormatDescription { index, kind, ..<_>::default() })
    }

    pub(crate) fn sizes(&self, pixel_format: [u8; 4]) -> Vec<sys::FrameSize> {
        let argument = |index| sys::FrameSize { index, pixel_format, ..<_>::default() };
        self.list(sys::enum_frame_sizes, argument)
    }

    pub(crate) fn intervals(
        &self,
        pixel_format: [u8; 4],
        size: [u32; 2],
    ) -> Vec<sys::FrameInterval> {
        let argument = |index| sys::FrameInterval { index, pixel_format, size, ..<_>::default() };
        self.list(sys::enum_frame_intervals, argument)
    }

    fn blank_format(&self) -> sys::Format {
        sys::Format { kind: self.kind, of: sys::FormatUnion { raw: [0; 25] } }
    }

    pub(crate) fn format(&self) -> Result<Format> {
        let format = self.ask(sys::g_fmt, self.blank_format());
        format.map(|it| self.read_format(&it)).map_err(|it| self.failure("tell its format", it))
    }

    /// Returns the nearest that the device has. A `step` of zero leaves the padding to it.
    pub(crate) fn set_format(
        &self,
        pixel_format: [u8; 4],
        size: [u32; 2],
        step: u32,
    ) -> Result<Format> {
        let (mut format, [width, height], field) = (self.blank_format(), size, sys::FIELD_NONE);
        if self.is_multi_planar() {
            let mut multi =
                sys::PixFormatMplane { width, height, pixel_format, field, ..<_>::default() };
            multi.planes[0].bytes_per_line = step;
            multi.num_planes = 1;
            format.of.multi = multi;
        } else {
            let (bytes_per_line, size_image) = (step, 0);
            format.of.single =
                sys::PixFormat { width, height, pixel_format, field, bytes_per_line, size_image };
        }
        let format = self.ask(sys::s_fmt, format);
        format.map(|it| self.read_format(&it)).map_err(|it| self.failure("set its format", it))
    }

    fn read_format(&self, format: &sys::Format) -> Format {
        // SAFETY: all of the union was zeroed, and any bytes are valid for each of its fields.
        let (single, multi) = unsafe { (format.of.single, format.of.multi) };
        let plane = |it: &sys::PlaneFormat| (it.bytes_per_line, it.size_image as usize);
        let planes = match self.is_multi_planar() {
            true => multi.planes.iter().take(multi.num_planes.max(1).into()).map(plane).collect(),
            false => vec![(single.bytes_per_line, single.size_image as usize)],
        };
        // The two begin alike.
        Format { fourcc: single.pixel_format, size: [single.width, single.height], planes }
    }

    /// Asks for a rate, if one is given, and returns that of the device if it tells it.
    pub(crate) fn rate(&self, wanted: Option<f64>) -> Option<f64> {
        let time_per_frame = wanted.map_or([0; 2], |rate| [1000, (rate * 1000.0).round() as u32]);
        let argument = sys::StreamParameters { kind: self.kind, time_per_frame, ..<_>::default() };
        let answer = self.ask(if wanted.is_some() { sys::s_parm } else { sys::g_parm }, argument);
        rate_of(answer.ok()?.time_per_frame)
    }

    /// Returns how many it has made.
    pub(crate) fn request_buffers(&mut self, memory: u32, count: u32) -> nix::Result<usize> {
        let argument = sys::RequestBuffers { count, kind: self.kind, memory, ..<_>::default() };
        let count = self.ask(sys::req_bufs, argument)?.count as usize;
        self.has_buffers = true;
        if count < 2 { Err(Errno::ENOMEM) } else { Ok(count) }
    }

    /// Makes a request about one buffer. `planes` goes in and comes out in either API.
    fn ask_of_buffer(
        &self,
        request: Request<sys::Buffer>,
        (memory, index): (u32, usize),
        planes: &mut [sys::Plane; sys::MAX_PLANES],
    ) -> nix::Result<sys::Buffer> {
        // The kernel reads and writes so many planes during the call, and keeps no pointer to them.
        let (place, length) = match self.is_multi_planar() {
            true => (planes.as_mut_ptr().expose_provenance() as u64, planes.len() as u32),
            false => (planes[0].place, planes[0].length),
        };
        let (index, kind) = (index as u32, self.kind);
        let buffer = self
            .ask(request, sys::Buffer { index, kind, memory, place, length, ..<_>::default() })?;
        if !self.is_multi_planar() {
            let sys::Buffer { bytes_used, length, place, .. } = buffer;
            planes[0] = sys::Plane { bytes_used, length, place, ..<_>::default() };
        }
        Ok(buffer)
    }

    /// Maps a plane of one of the driver's buffers, for reading.
    pub(crate) fn map(&self, index: usize, plane: usize) -> io::Result<MmapRaw> {
        let mut planes = <_>::default();
        self.ask_of_buffer(sys::query_buf, (sys::MEMORY_MMAP, index), &mut planes)?;
        let sys::Plane { length, place, .. } = planes[plane];
        MmapOptions::new()
            .offset((place as u32).into())
            .len(length as usize)
            .map_raw_read_only(&self.fd)
    }

    /// The same as a dma-buf, which cannot be mapped for writing.
    pub(crate) fn export(&self, index: usize, plane: usize) -> nix::Result<OwnedFd> {
        let (kind, index, plane) = (self.kind, index as u32, plane as u32);
        let flags = (OFlags::RDONLY | OFlags::CLOEXEC).bits();
        let exported = self
            .ask(sys::exp_buf, sys::ExportBuffer { kind, index, plane, flags, ..<_>::default() })?;
        // SAFETY: the call has opened it for us.
        Ok(unsafe { OwnedFd::from_raw_fd(exported.fd) })
    }

    /// Has the driver fill one of its own buffers.
    pub(crate) fn queue(&self, index: usize) -> nix::Result<()> {
        self.ask_of_buffer(sys::q_buf, (sys::MEMORY_MMAP, index), &mut <_>::default()).map(drop)
    }

    /// Has the driver fill this memory, one slice for each plane.
    ///
    /// # Safety
    ///
    /// The memory can be written, and nothing else uses it until the buffer is dequeued or this
    /// device is dropped.
    pub(crate) unsafe fn queue_memory(
        &self,
        index: usize,
        memory: impl Iterator<Item = *mut [u8]>,
    ) -> nix::Result<()> {
        let mut planes: [sys::Plane; _] = <_>::default();
        for (plane, bytes) in planes.iter_mut().zip(memory) {
            (plane.place, plane.length) = (bytes.expose_provenance() as u64, bytes.len() as u32);
        }
        self.ask_of_buffer(sys::q_buf, (sys::MEMORY_USERPTR, index), &mut planes).map(drop)
    }

    /// The oldest filled buffer, if there is one.
    pub(crate) fn dequeue(&self, memory: u32) -> nix::Result<Option<Frame>> {
        let mut planes = <_>::default();
        let buffer = match self.ask_of_buffer(sys::dq_buf, (memory, 0), &mut planes) {
            Err(Errno::EAGAIN) => return Ok(None),
            other => other?,
        };
        let sys::Buffer { index, flags, sequence, seconds, microseconds, .. } = buffer;
        let time = Duration::from_secs(seconds as u64)
            .checked_add(Duration::from_micros(microseconds as u64));
        let is_monotonic =
            flags & sys::BUF_FLAG_TIMESTAMP_MASK == sys::BUF_FLAG_TIMESTAMP_MONOTONIC;
        let time = time.filter(|time| is_monotonic && !time.is_zero());
        let is_damaged = flags & sys::BUF_FLAG_ERROR != 0;
        Ok(Some(Frame { index: index as usize, sequence, is_damaged, time, planes }))
    }

    pub(crate) fn start(&self) -> nix::Result<()> {
        // SAFETY: it passes on what `ask` gives.
        self.ask(|fd, kind| unsafe { sys::stream_on(fd, kind) }, self.kind).map(drop)
    }
}

/// Frames a second, for a frame's seconds as a fraction.
pub(crate) fn rate_of([numerator, denominator]: [u32; 2]) -> Option<f64> {
    (numerator > 0 && denominator > 0).then(|| f64::from(denominator) / f64::from(numerator))
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Device {
    /// Closing alone would not stop the driver while a copy of the descriptor is open.
    fn drop(&mut self) {
        if self.has_buffers {
            // It fails only if the device has gone, and then nothing writes our memory either.
            // SAFETY: it passes on what `ask` gives.
            let _ = self.ask(|fd, kind| unsafe { sys::stream_off(fd, kind) }, self.kind);
        }
    }
}
