//! The part of `linux/videodev2.h` that capturing needs, for 64-bit machines.

use nix::{ioctl_read, ioctl_readwrite, ioctl_write_ptr};

pub const CAP_VIDEO_CAPTURE: u32 = 0x1;
pub const CAP_VIDEO_CAPTURE_MPLANE: u32 = 0x1000;
pub const CAP_STREAMING: u32 = 0x400_0000;
pub const BUF_TYPE_VIDEO_CAPTURE: u32 = 1;
pub const BUF_TYPE_VIDEO_CAPTURE_MPLANE: u32 = 9;
pub const MEMORY_MMAP: u32 = 1;
pub const MEMORY_USERPTR: u32 = 2;
pub const FIELD_NONE: u32 = 1;
pub const FMT_FLAG_COMPRESSED: u32 = 0x1;
pub const BUF_FLAG_ERROR: u32 = 0x40;
pub const BUF_FLAG_TIMESTAMP_MASK: u32 = 0xe000;
pub const BUF_FLAG_TIMESTAMP_MONOTONIC: u32 = 0x2000;
/// Of a frame size or a frame interval. The other types are ranges.
pub const TYPE_DISCRETE: u32 = 1;
pub const MAX_PLANES: usize = 8;

#[derive(Default)]
#[repr(C)]
pub struct Capability {
    pub driver: [u8; 16],
    pub card: [u8; 32],
    pub bus_info: [u8; 32],
    pub version: u32,
    pub capabilities: u32,
    pub device_caps: u32,
    pub reserved: [u32; 3],
}

#[derive(Default)]
#[repr(C)]
pub struct FormatDescription {
    pub index: u32,
    pub kind: u32,
    pub flags: u32,
    pub description: [u8; 32],
    pub pixel_format: [u8; 4],
    pub reserved: [u32; 4],
}

#[repr(C)]
pub struct Format {
    pub kind: u32,
    pub of: FormatUnion,
}

/// Each field is plain numbers without padding.
#[repr(C)]
pub union FormatUnion {
    pub single: PixFormat,
    pub multi: PixFormatMplane,
    pub raw: [u64; 25],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct PixFormat {
    pub width: u32,
    pub height: u32,
    pub pixel_format: [u8; 4],
    pub field: u32,
    pub bytes_per_line: u32,
    pub size_image: u32,
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct PixFormatMplane {
    pub width: u32,
    pub height: u32,
    pub pixel_format: [u8; 4],
    pub field: u32,
    pub colorspace: u32,
    pub planes: [PlaneFormat; MAX_PLANES],
    pub num_planes: u8,
    pub rest: [u8; 11],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct PlaneFormat {
    pub size_image: u32,
    pub bytes_per_line: u32,
    pub reserved: [u16; 6],
}

#[derive(Default)]
#[repr(C)]
pub struct RequestBuffers {
    pub count: u32,
    pub kind: u32,
    pub memory: u32,
    pub rest: [u32; 2],
}

#[derive(Default)]
#[repr(C)]
pub struct Buffer {
    pub index: u32,
    pub kind: u32,
    pub bytes_used: u32,
    pub flags: u32,
    pub field: u32,
    pub seconds: i64,
    pub microseconds: i64,
    pub timecode: [u32; 4],
    pub sequence: u32,
    pub memory: u32,
    /// As for a [`Plane`], or with several the address of an array of those.
    pub place: u64,
    /// Its bytes, or with several planes their number.
    pub length: u32,
    pub reserved: [u32; 2],
}

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Plane {
    pub bytes_used: u32,
    pub length: u32,
    /// An address of ours, or in its lower half the offset at which to map it.
    pub place: u64,
    pub data_offset: u32,
    pub reserved: [u32; 11],
}

#[derive(Default)]
#[repr(C)]
pub struct ExportBuffer {
    pub kind: u32,
    pub index: u32,
    pub plane: u32,
    pub flags: u32,
    pub fd: i32,
    pub reserved: [u32; 11],
}

#[derive(Default)]
#[repr(C)]
pub struct StreamParameters {
    pub kind: u32,
    pub capability: u32,
    pub capture_mode: u32,
    /// Seconds, as a numerator and a denominator.
    pub time_per_frame: [u32; 2],
    pub rest: [[u32; 23]; 2],
}

#[derive(Default)]
#[repr(C)]
pub struct FrameSize {
    pub index: u32,
    pub pixel_format: [u8; 4],
    pub kind: u32,
    /// A width and a height. For a range: the least, the most and the step of each.
    pub values: [u32; 6],
    pub reserved: [u32; 2],
}

#[derive(Default)]
#[repr(C)]
pub struct FrameInterval {
    pub index: u32,
    pub pixel_format: [u8; 4],
    pub size: [u32; 2],
    pub kind: u32,
    /// A fraction of seconds. For a range: the least, the most and the step.
    pub values: [[u32; 2]; 3],
    pub reserved: [u32; 2],
}

ioctl_read!(query_cap, b'V', 0, Capability);
ioctl_readwrite!(enum_fmt, b'V', 2, FormatDescription);
ioctl_readwrite!(g_fmt, b'V', 4, Format);
ioctl_readwrite!(s_fmt, b'V', 5, Format);
ioctl_readwrite!(req_bufs, b'V', 8, RequestBuffers);
ioctl_readwrite!(query_buf, b'V', 9, Buffer);
ioctl_readwrite!(q_buf, b'V', 15, Buffer);
ioctl_readwrite!(exp_buf, b'V', 16, ExportBuffer);
ioctl_readwrite!(dq_buf, b'V', 17, Buffer);
ioctl_write_ptr!(stream_on, b'V', 18, u32);
ioctl_write_ptr!(stream_off, b'V', 19, u32);
ioctl_readwrite!(g_parm, b'V', 21, StreamParameters);
ioctl_readwrite!(s_parm, b'V', 22, StreamParameters);
ioctl_readwrite!(enum_frame_sizes, b'V', 74, FrameSize);
ioctl_readwrite!(enum_frame_intervals, b'V', 75, FrameInterval);

// A request's number has the size of its struct, so the kernel refuses any other.
const _: () = {
    assert!(size_of::<Capability>() == 104 && size_of::<FormatDescription>() == 64);
    assert!(size_of::<Format>() == 208 && size_of::<PixFormatMplane>() == 192);
    assert!(size_of::<RequestBuffers>() == 20 && size_of::<ExportBuffer>() == 64);
    assert!(size_of::<Buffer>() == 88 && size_of::<Plane>() == 64);
    assert!(size_of::<StreamParameters>() == 204);
    assert!(size_of::<FrameSize>() == 44 && size_of::<FrameInterval>() == 52);
};
