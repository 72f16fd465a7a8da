//! A camera's publisher, which outlasts its device's coming and going.

use std::{
    fmt,
    path::PathBuf,
    time::{Duration, Instant},
};

use hazcat::{DmaBufPublisher, ErrorKind, Header, Image, Node, Selector};

use crate::{
    CameraBuilder, Counts, Error, Mode, Result, Route,
    error::is_unplugged,
    stream::{INTO_LOANS, Stream},
};

/// How often it tries a device that is lost.
const RETRY: Duration = Duration::from_millis(250);

/// A V4L2 device that is published on a topic, for as long as [`next_event`](Self::next_event) is
/// called. Subscribers that keep frames take no buffers from it, short of filling its pool of 4 GiB.
pub struct Camera {
    /// `None` while the device is lost.
    stream: Option<Stream>,
    frames: DmaBufPublisher<Image>,
    settings: CameraBuilder,
    header: Header,
    counts: Counts,
    /// Whether the stream's start has been told.
    has_told_start: bool,
    /// Whether the pool's being full has been told.
    is_full: bool,
    /// Those before it have failed in mid-stream.
    first_route: Route,
    /// While it is lost: when to try again, and why the last attempt has failed.
    retry: (Instant, String),
}

/// What has happened to a [`Camera`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// It captures: at first, and again after each loss.
    #[non_exhaustive]
    Started {
        /// What it captures, and how.
        mode: Mode,
    },
    /// A frame was published.
    #[non_exhaustive]
    Published {},
    /// Subscribers hold the whole pool, so frames are dropped until one is published again.
    #[non_exhaustive]
    Full {
        /// It names them.
        error: hazcat::Error,
    },
    /// The device was unplugged or has failed, and is tried until it works again. This comes once for
    /// each new cause.
    #[non_exhaustive]
    Lost {
        /// The cause.
        error: Error,
    },
}

impl CameraBuilder {
    /// Starts to capture.
    ///
    /// # Errors
    ///
    /// If the device is missing, is in use or lacks what was asked, or the topic cannot be joined.
    pub fn build(self, node: &Node) -> Result<Camera> {
        Camera::start(self, node)
    }
}

impl Camera {
    /// Settings for a device such as `/dev/video0`. One in `/dev/v4l/by-id` keeps its name when it is
    /// plugged in again.
    pub fn builder(device: impl Into<PathBuf>) -> CameraBuilder {
        CameraBuilder::new(device.into())
    }

    fn start(settings: CameraBuilder, node: &Node) -> Result<Self> {
        let mut header = Header::default();
        header.set_frame_id(&settings.frame_id)?;
        let frames = node.publisher(&settings.topic).build_for_dma_bufs()?;
        let mut camera = Self {
            stream: None,
            frames,
            settings,
            header,
            counts: Counts::default(),
            has_told_start: false,
            is_full: false,
            first_route: Route::Loans,
            retry: (Instant::now(), String::new()),
        };
        let Mode { info, format, rate, .. } = camera.open()?.mode.clone();
        // A device forgets these when it is unplugged.
        camera.settings = camera.settings.size(info.width, info.height).format(&format);
        camera.settings.first_rate = rate;
        Ok(camera)
    }

    /// Starts a stream by the first route that works.
    fn open(&mut self) -> Result<&Stream> {
        let mut route = self.settings.route.unwrap_or(self.first_route);
        loop {
            // It is opened again for each route, since closing it frees the last route's buffers.
            let device = self.settings.open()?;
            match (Stream::start(device, route, &mut self.frames), route) {
                (Ok(stream), _) => return Ok(self.stream.insert(stream)),
                (Err(error), _) if self.settings.route.is_some() => return Err(error),
                (Err(_), Route::Loans) => route = Route::DmaBufs,
                (Err(_), Route::DmaBufs) => route = Route::Copy,
                (Err(error), Route::Copy) => return Err(error),
            }
        }
    }

    /// Waits up to `timeout` for a frame and publishes it, or tells of a change.
    ///
    /// # Errors
    ///
    /// If the wait is [interrupted](hazcat::Guard::interrupting), or the machine is out of memory. It
    /// can be called again. A device's failure is no error but an [`Event::Lost`].
    pub fn next_event(&mut self, timeout: Duration) -> Result<Option<Event>> {
        let deadline = Instant::now().checked_add(timeout);
        loop {
            if let Some(event) = self.look()? {
                return Ok(Some(event));
            }
            let left = deadline.map(|end| end.saturating_duration_since(Instant::now()));
            match &mut self.stream {
                _ if left == Some(Duration::ZERO) => return Ok(None),
                Some(stream) => stream.wait(left)?,
                None => {
                    let pause = self.retry.0.saturating_duration_since(Instant::now());
                    Selector::<()>::new()?.wait(Some(pause.min(left.unwrap_or(pause))))?;
                }
            }
        }
    }

    fn look(&mut self) -> Result<Option<Event>> {
        if self.stream.is_none() && self.retry.0 <= Instant::now() {
            self.retry.0 = Instant::now() + RETRY;
            // This frees the last stream's buffers, whose memory the driver may need.
            self.frames.try_released()?;
            if let Err(error) = self.open() {
                if is_unplugged(&error) {
                    self.first_route = Route::Loans;
                }
                let last = std::mem::replace(&mut self.retry.1, error.to_string());
                return Ok((last != self.retry.1).then_some(Event::Lost { error }));
            }
        }
        let Some(stream) = &mut self.stream else { return Ok(None) };
        if !std::mem::replace(&mut self.has_told_start, true) {
            return Ok(Some(Event::Started { mode: stream.mode.clone() }));
        }
        match stream.publish_next(&mut self.frames, &mut self.header, &mut self.counts) {
            Ok(is_published) => {
                self.is_full &= !is_published;
                Ok(is_published.then_some(Event::Published {}))
            }
            Err(Error::Hazcat(error)) if error.kind() == ErrorKind::PoolFull => {
                Ok((!std::mem::replace(&mut self.is_full, true)).then_some(Event::Full { error }))
            }
            Err(error @ Error::Hazcat(_)) => Err(error),
            Err(error) => Ok(Some(self.lose(error))),
        }
    }

    fn lose(&mut self, error: Error) -> Event {
        // A driver that needs contiguous memory may take a few loans by luck.
        if matches!(error, Error::Device { action: INTO_LOANS, .. }) && !is_unplugged(&error) {
            self.first_route = Route::DmaBufs;
        }
        if let Some(stream) = self.stream.take() {
            stream.stop(&mut self.frames);
        }
        (self.has_told_start, self.retry.1) = (false, String::new());
        Event::Lost { error }
    }

    /// Its frames so far.
    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// The topic's full name.
    pub fn topic(&self) -> &str {
        self.frames.topic()
    }
}

impl fmt::Debug for Camera {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Camera").field(&self.settings).finish()
    }
}
