//! rosbag2's compression of a whole file, and of each message. Both are zstd.

use std::{
    fs::File,
    io::{self, Read, Write},
};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::LARGEST;

/// No message in CDR starts so.
pub const ZSTD_MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];

/// The most that so many bytes may unpack to. Only blank images come near that.
fn limit(packed: u64) -> u64 {
    packed.saturating_mul(1000).max(128 << 20)
}

/// Also returns why it could not go on, if `from` is damaged or cut short.
fn unpack(from: impl Read, to: &mut impl Write, limit: u64) -> Result<Option<io::Error>> {
    let (mut from, mut buffer, mut len) = (zstd::Decoder::new(from)?, vec![0; 128 << 10], 0);
    loop {
        let count = match from.read(&mut buffer) {
            Ok(0) => return Ok(None),
            Ok(count) => count,
            Err(damage) => return Ok(Some(damage)),
        };
        len += count as u64;
        ensure!(len <= limit, "it unpacks to over {limit} bytes, which is absurd for its size");
        to.write_all(&buffer[..count])?;
    }
}

/// A temporary file with all that could be unpacked, and whether that is everything.
pub fn file(packed: &File) -> Result<(NamedTempFile, bool)> {
    let cure = || "cannot unpack it in $TMPDIR; if it is sound, run `zstd -d` on it";
    let mut unpacked = NamedTempFile::with_prefix("hazcat-bag-").with_context(cure)?;
    let limit = limit(packed.metadata()?.len());
    let damage = unpack(packed, &mut unpacked, limit).with_context(cure)?;
    Ok((unpacked, damage.is_none()))
}

pub fn message(packed: &[u8]) -> Result<Vec<u8>> {
    let mut unpacked = Vec::new();
    match unpack(packed, &mut unpacked, limit(packed.len() as u64).min(LARGEST))? {
        Some(damage) => Err(damage).context("its compression is damaged"),
        None => Ok(unpacked),
    }
}
