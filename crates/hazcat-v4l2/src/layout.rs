//! Where a frame's planes lie in a message, and the info that says so.

use std::ops::Range;

use hazcat::{Image, ImageInfo, Kind, Plane};

use crate::{Result, device::Format, formats::encoding_of};

/// Drivers want a plane in our memory to start on a cache line.
const PLANE_ALIGN: usize = 128;

pub(crate) struct Layout {
    pub(crate) format: Format,
    is_compressed: bool,
    /// As it is when the planes follow one another without a gap.
    pub(crate) info: ImageInfo,
    /// Where each plane's memory starts in a loan.
    pub(crate) starts: Vec<usize>,
    /// The bytes of a loan. They are whole pages, so that every loan starts on one.
    pub(crate) loan_len: usize,
}

impl Layout {
    pub(crate) fn new(format: Format, is_compressed: bool) -> Result<Self> {
        let ([width, height], step) = (format.size, format.planes[0].0);
        let info = ImageInfo::new(width, height, encoding_of(format.fourcc).parse()?);
        let info = if is_compressed || step == 0 { info } else { info.with_step(step) };
        let mut end = 0usize;
        let place = |&(_, len): &(u32, usize)| {
            let start = end.next_multiple_of(PLANE_ALIGN);
            end = start + len;
            start
        };
        let starts = format.planes.iter().map(place).collect();
        // A loan is made with that info, though a driver may pad only the first plane.
        let loan_len =
            end.max(Image::len(&info).unwrap_or(0)).next_multiple_of(rustix::param::page_size());
        Ok(Self { format, is_compressed, info, starts, loan_len })
    }

    /// A frame's info, and its bytes within memory whose planes have these `starts`. `filled` tells
    /// the bytes that the driver has filled of each. `None` if they are too few for the picture.
    pub(crate) fn describe(
        &self,
        starts: &[usize],
        filled: impl Fn(usize) -> Range<usize>,
    ) -> Option<(ImageInfo, Range<usize>)> {
        let memories = &self.format.planes;
        let within = |index: usize| {
            let bytes = filled(index);
            starts[index] + bytes.start..starts[index] + bytes.end.min(memories[index].1)
        };
        let (packed, first) = (self.info.planes(), within(0));
        let mut planes = [Plane::new(0, 0, 0); 4];
        let planes = match memories.len() {
            1 if self.is_compressed || packed.len() == 0 => {
                return (!first.is_empty()).then(|| (self.info.clone(), first));
            }
            1 => {
                let planes = &mut planes[..packed.len()];
                for (plane, Plane { offset, step, rows, .. }) in planes.iter_mut().zip(packed) {
                    *plane = Plane::new(offset + first.start as u64, step, rows);
                }
                planes
            }
            count => {
                let planes = planes.get_mut(..count)?;
                for (index, (plane, &(step, _))) in planes.iter_mut().zip(memories).enumerate() {
                    let all_rows = within(index).len().checked_div(step as usize)? as u32;
                    let rows = self.info.planes().nth(index).map_or(all_rows, |it| it.rows);
                    *plane = Plane::new(within(index).start as u64, step, rows);
                }
                planes
            }
        };
        let is_filled = |(index, plane): (usize, &Plane)| {
            let end = plane.offset + u64::from(plane.step) * u64::from(plane.rows);
            end <= within(index.min(memories.len() - 1)).end as u64
        };
        let info = match self.info.planes().eq(planes.iter().copied()) {
            true => self.info.clone(),
            false => self.info.clone().with_planes(planes).ok()?,
        };
        let len = Image::len(&info).ok()?;
        planes.iter().enumerate().all(is_filled).then_some((info, 0..len))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(fourcc: &[u8; 4], planes: &[(u32, usize)]) -> Layout {
        let format = Format { fourcc: *fourcc, size: [16, 8], planes: planes.into() };
        Layout::new(format, fourcc == b"MJPG").unwrap()
    }

    #[test]
    fn planes_are_listed_only_where_the_encoding_would_not_put_them() {
        let two = layout(b"NM12", &[(16, 128), (16, 64)]);
        let filled = |index| 0..[128, 64][index];
        assert_eq!(two.describe(&two.starts, filled), Some((two.info.clone(), 0..192)));
        let (info, bytes) = two.describe(&[0, 4096], filled).unwrap();
        assert_eq!(Vec::from_iter(info.planes()), [Plane::new(0, 16, 8), Plane::new(4096, 16, 4)]);
        assert_eq!(bytes, 0..4160);

        let (info, bytes) = layout(b"NV12", &[(32, 512)]).describe(&[0], |_| 128..512).unwrap();
        assert_eq!(Vec::from_iter(info.planes()), [Plane::new(128, 32, 8), Plane::new(384, 32, 4)]);
        assert_eq!(bytes, 0..512);
    }

    #[test]
    fn a_short_frame_is_refused_unless_it_is_compressed() {
        assert_eq!(layout(b"YUYV", &[(32, 256)]).describe(&[0], |_| 0..255), None);
        assert_eq!(layout(b"NM12", &[(16, 128), (16, 64)]).describe(&[0, 128], |_| 0..64), None);
        let jpeg = layout(b"MJPG", &[(0, 256)]);
        assert_eq!(jpeg.describe(&[0], |_| 4..9).unwrap().1, 4..9);
        assert_eq!(jpeg.describe(&[0], |_| 0..999).unwrap().1, 0..256);
        assert_eq!(jpeg.describe(&[0], |_| 0..0), None);
    }
}
