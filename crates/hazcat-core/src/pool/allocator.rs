//! The contract between a pool and the strategy that divides it.

/// Divides a pool's segments into blocks. It deals in offsets and never touches the memory, so one
/// allocator serves every domain. It is called only by its publisher's own methods.
///
/// A pool gives back unused segments only if it has one of the allocators of this crate.
///
/// For the steady state to be real-time, `free` takes constant time, and neither it nor `allocate`
/// touches the heap once as many blocks have been out at once as ever will be.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// let ring = hazcat::RingAllocator::default();
/// let frames = node.publisher::<hazcat::Image>("/image").allocator(ring).build()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// # Safety
///
/// Each block from `allocate` is at least as long as asked, is aligned as asked, lies within one
/// segment given to `add`, and overlaps no other block that has not been freed.
pub unsafe trait Allocator: Send + 'static {
    /// Takes a new, empty segment. Its offset and length are multiples of 4,096, and it overlaps
    /// no other. The allocators of this crate panic on any other range, and on an empty one.
    fn add(&mut self, offset: usize, len: usize);

    /// A block of `len` bytes, if there is room. `align` is a power of two from 64 to 4,096, and
    /// `len` is a positive multiple of it. An empty segment must yield a block of its whole length.
    fn allocate(&mut self, len: usize, align: usize) -> Option<Block>;

    /// Takes back a block, exactly as `allocate` gave it.
    fn free(&mut self, block: Block);
}

/// Panics unless the range is as [`Allocator::add`] requires, beside these other segments.
pub(super) fn check_segment(
    offset: usize,
    len: usize,
    mut others: impl Iterator<Item = (usize, usize)>,
) {
    let end = offset.checked_add(len).filter(|&end| len > 0 && isize::try_from(end).is_ok());
    let is_valid = end.is_some_and(|end| {
        (offset | len).is_multiple_of(4096)
            && others.all(|(start, size)| size == 0 || start + size <= offset || end <= start)
    });
    assert!(is_valid, "{len} bytes at {offset} are no new segment: see `Allocator::add`");
}

/// A range of a pool, on loan from an [`Allocator`].
#[derive(Debug, PartialEq, Eq)]
pub struct Block {
    offset: usize,
    size: usize,
    key: usize,
}

impl Block {
    /// `key` is for the allocator alone, to find its own record of the block when it is freed.
    #[inline]
    pub fn new(offset: usize, size: usize, key: usize) -> Self {
        Self { offset, size, key }
    }

    /// Where it starts in the pool.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// Its length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The allocator's key.
    #[inline]
    pub fn key(&self) -> usize {
        self.key
    }
}
