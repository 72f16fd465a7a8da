//! What a message is: a header, its kind's info, and a body.

mod cloud;
mod encoding;
mod header;
mod image;
mod kind;
mod message_type;
mod plain;
pub(crate) mod ros;
mod tensor;

pub use cloud::{FieldAccessor, PointCloud2, PointCloud2Info, PointField};
pub use encoding::Encoding;
pub use header::Header;
pub use image::has_own_planes;
pub use image::{Image, ImageInfo, Plane};
pub use kind::{Info, Kind, Untyped};
pub use message_type::MessageType;
pub use plain::{DataType, Message, Number, as_bytes, as_bytes_mut};
pub use tensor::{Tensor, TensorInfo};

use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Appends `value` in postcard's format, in which the built-in kinds' info travels.
#[inline]
fn put(value: &impl Serialize, out: &mut Vec<u8>) {
    postcard::serialize_with_flavor(value, Append(out)).expect("info has a known length");
}

/// Where postcard writes. Its pieces are of a few bytes, too short to be worth a call of `memcpy`.
struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline(always)]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Reads a value off the front of `bytes`.
fn take<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Result<T> {
    let (value, rest) = postcard::take_from_bytes(bytes)
        .map_err(|error| Error::invalid(format!("a message's info is damaged: {error}")))?;
    *bytes = rest;
    Ok(value)
}

/// A length that was computed wide, so that no info can make it wrap.
fn narrow(bytes: u128) -> Result<usize> {
    usize::try_from(bytes).map_err(|_| Error::invalid(format!("no body can have {bytes} bytes")))
}

#[inline]
fn check_len(what: impl Display, needed: usize, len: usize) -> Result<()> {
    if len < needed { Err(too_short(&what, needed, len)) } else { Ok(()) }
}

#[cold]
fn too_short(what: &dyn Display, needed: usize, len: usize) -> Error {
    Error::invalid(format!("{what} needs {needed} bytes, but the body has {len}"))
}
