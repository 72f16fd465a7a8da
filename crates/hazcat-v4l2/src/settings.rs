//! What a user asks of a camera, and setting the device to that.

use std::{fmt, path::PathBuf};

use crate::{
    Error, Formats, Result,
    device::Device,
    formats::{self, name_of},
    layout::Layout,
    sys,
};

/// How frames get from the driver into messages. They are tried in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Route {
    /// The driver writes into loans (`V4L2_MEMORY_USERPTR`).
    Loans,
    /// The driver's own buffers are the messages (`VIDIOC_EXPBUF`).
    DmaBufs,
    /// Each frame is copied once, from the driver's buffer into a loan.
    Copy,
}

impl fmt::Display for Route {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Loans => "captured into loans",
            Self::DmaBufs => "published in the driver's buffers",
            Self::Copy => "copied once",
        })
    }
}

/// Settings for a [`Camera`](crate::Camera), from its `builder`. Where they are silent, the device stays
/// as it is.
#[derive(Clone, Debug)]
#[must_use]
pub struct CameraBuilder {
    pub(crate) path: PathBuf,
    pub(crate) topic: String,
    pub(crate) frame_id: String,
    pub(crate) route: Option<Route>,
    size: Option<[u32; 2]>,
    format: Option<String>,
    rate: Option<f64>,
    /// The rate that the device had at first. It is asked for after a loss, but not insisted on.
    pub(crate) first_rate: Option<f64>,
    step: u32,
}

impl CameraBuilder {
    pub(crate) fn new(path: PathBuf) -> Self {
        let (topic, frame_id) = ("camera/image".into(), "camera".into());
        let (route, size, format, rate, first_rate, step) = <_>::default();
        Self { path, topic, frame_id, route, size, format, rate, first_rate, step }
    }

    /// The default is `camera/image`, in the node's namespace.
    pub fn topic(self, topic: &str) -> Self {
        Self { topic: topic.into(), ..self }
    }

    /// The default is `camera`.
    pub fn frame_id(self, frame_id: &str) -> Self {
        Self { frame_id: frame_id.into(), ..self }
    }

    /// In pixels.
    pub fn size(self, width: u32, height: u32) -> Self {
        Self { size: Some([width, height]), ..self }
    }

    /// V4L2's four characters, such as `YUYV` or `MJPG`, or an encoding, such as `rgb8`.
    pub fn format(self, name: &str) -> Self {
        Self { format: Some(name.into()), ..self }
    }

    /// Frames a second. One of the device's that is within 1% will do.
    pub fn rate(self, hertz: f64) -> Self {
        Self { rate: Some(hertz), ..self }
    }

    /// Asks for rows that are padded to so many bytes. The driver may choose otherwise, and each
    /// image has the step that it chose.
    pub fn step(self, bytes: u32) -> Self {
        Self { step: bytes, ..self }
    }

    /// Uses this route alone, and not the first that works.
    pub fn route(self, route: Route) -> Self {
        Self { route: Some(route), ..self }
    }

    /// Opens the device and sets it. Also returns its rate, if it tells that.
    pub(crate) fn open(&self) -> Result<(Device, Layout, Option<f64>)> {
        let device = Device::open(&self.path)?;
        let lacks = |wanted| Error::Unsupported {
            path: self.path.clone(),
            wanted,
            formats: Formats::read(&device),
        };
        let (all, current) = (device.formats(), device.format()?);
        let name = self.format.clone().unwrap_or_else(|| name_of(current.fourcc));
        let chosen = formats::find(&all, &name).ok_or_else(|| lacks(format!("format {name:?}")))?;
        let (name, size) = (name_of(chosen.pixel_format), self.size.unwrap_or(current.size));
        // Setting a format may change the rate too.
        let first_rate = self.first_rate.or_else(|| device.rate(None));
        let format = device.set_format(chosen.pixel_format, size, self.step)?;
        if format.fourcc != chosen.pixel_format || self.size.is_some_and(|it| it != format.size) {
            return Err(lacks(format!("{}x{} in {name}", size[0], size[1])));
        }
        let rate = device.rate(self.rate.or(first_rate)).or_else(|| device.rate(None));
        if let Some(wanted) = self.rate
            && !rate.is_some_and(|rate| (rate / wanted - 1.0).abs() <= 0.01)
        {
            return Err(lacks(format!(
                "{wanted} Hz at {}x{} in {name}",
                format.size[0], format.size[1]
            )));
        }
        let layout = Layout::new(format, chosen.flags & sys::FMT_FLAG_COMPRESSED != 0)?;
        Ok((device, layout, rate))
    }
}
