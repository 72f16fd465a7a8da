//! What a message is: a header, its kind's info, and a body.

mod cloud;
mod header;
mod image;
mod kind;
mod message_type;
mod plain;
mod tensor;

pub use cloud::{FieldAccessor, PointCloud2, PointCloud2Info, PointField};
pub use header::Header;
pub use image::{Encoding, Image, ImageInfo, Plane};
pub use kind::{Info, Kind, Untyped};
pub use message_type::MessageType;
pub use plain::{DataType, Message, Number};
pub use tensor::{Tensor, TensorInfo};

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Appends `value` in postcard's format, in which the built-in kinds' info travels.
fn put(value: &impl Serialize, out: &mut Vec<u8>) {
    *out = postcard::to_extend(value, std::mem::take(out)).expect("info has a known length");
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

fn check_len(what: impl std::fmt::Display, needed: usize, len: usize) -> Result<()> {
    if len < needed {
        return Err(Error::invalid(format!("{what} needs {needed} bytes, but the body has {len}")));
    }
    Ok(())
}
