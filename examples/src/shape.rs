//! Where the pixels of an image are.

/// The layout of an RGB8 image whose rows may be padded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)] // `bilateral.cu` declares the same struct.
pub struct Shape {
    /// Pixels in a row.
    pub width: u32,
    /// Rows.
    pub height: u32,
    /// Bytes from the start of one row to the start of the next: at least `3 * width`.
    pub step: u32,
}

impl Shape {
    /// Rows without padding.
    ///
    /// # Panics
    /// If a row has more than `u32::MAX` bytes.
    pub fn packed(width: u32, height: u32) -> Self {
        Self { width, height, step: width.checked_mul(3).expect("a row must be under 4 GiB") }
    }

    /// Whether the image has no pixel.
    pub fn is_empty(&self) -> bool {
        self.width == 0 || self.height == 0
    }

    /// Bytes from the first pixel to the end of the last. The last row needs no padding.
    pub fn bytes(&self) -> usize {
        if self.is_empty() {
            return 0;
        }
        (self.height as usize - 1) * self.step as usize + self.row_bytes()
    }

    /// Whether a buffer of `len` bytes holds this image, with rows that do not overlap.
    pub fn fits(&self, len: usize) -> bool {
        self.step as usize >= self.row_bytes() && len >= self.bytes()
    }

    pub(crate) fn row_bytes(&self) -> usize {
        3 * self.width as usize
    }
}
