//! Asking a device for its formats, sizes and rates.

use std::path::Path;

use crate::{
    Formats, Result,
    device::{Device, rate_of},
    formats::{encoding_of, name_of, rounded},
    sys,
};

impl Formats {
    /// Asks a device, which may be in use.
    ///
    /// # Errors
    ///
    /// If it cannot be opened, or is no camera.
    pub fn of(path: impl AsRef<Path>) -> Result<Self> {
        Device::open(path.as_ref()).map(|device| Self::read(&device))
    }

    pub(crate) fn read(device: &Device) -> Self {
        let mut groups: Vec<(Vec<_>, _)> = Vec::new();
        for fourcc in device.formats().iter().map(|it| it.pixel_format) {
            let (name, encoding) = (name_of(fourcc), encoding_of(fourcc));
            let is_same = name.eq_ignore_ascii_case(&encoding);
            let name = if is_same { name } else { format!("{name} ({encoding})") };
            let sizes = Vec::from_iter(device.sizes(fourcc).iter().map(|it| describe(device, it)));
            match groups.iter_mut().find(|(_, known)| *known == sizes) {
                Some((names, _)) => names.push(name),
                None => groups.push((vec![name], sizes)),
            }
        }
        Self(groups)
    }
}

/// A size with its rates, such as `640x480 at 15, 30 Hz`.
fn describe(device: &Device, size: &sys::FrameSize) -> String {
    let (text, largest) = match (size.kind, size.values) {
        (sys::TYPE_DISCRETE, [width, height, ..]) => (format!("{width}x{height}"), [width, height]),
        (_, [least_width, width, _, least_height, height, _]) => {
            (format!("{least_width}x{least_height} to {width}x{height}"), [width, height])
        }
    };
    let rate = |fraction| rate_of(fraction).map(rounded);
    let rates = device.intervals(size.pixel_format, largest);
    let rates = Vec::from_iter(rates.iter().filter_map(|it| match (it.kind, it.values) {
        (sys::TYPE_DISCRETE, [one, ..]) => Some(rate(one)?.to_string()),
        (_, [shortest, longest, _]) => Some(format!("{} to {}", rate(longest)?, rate(shortest)?)),
    }));
    if rates.is_empty() { text } else { format!("{text} at {} Hz", rates.join(", ")) }
}
