//! Reads the records in one stretch of a file, trusting none of the sizes that it declares.

use std::{
    fs::File,
    io::{BufReader, Read, Seek, SeekFrom},
    ops::Range,
};

use anyhow::{Result, bail, ensure};
use mcap::records::ChunkHeader;

use crate::bag::LARGEST;

/// An opcode and a length.
pub const PREFIX: usize = 9;

/// A chunk, or a run of records outside any.
pub struct Block {
    /// The times of its earliest message and its latest.
    pub start_time: u64,
    pub end_time: u64,
    /// Those that it has messages of, or none if the file does not say.
    pub channels: Vec<u16>,
    /// Where its records are in the file.
    pub bytes: Range<u64>,
    pub packing: Packing,
}

#[derive(Clone, Copy)]
pub enum Packing {
    Loose,
    /// `size` is `None` if the file ends within it.
    Chunk {
        compression: Compression,
        size: Option<u32>,
        crc: u32,
    },
}

#[derive(Clone, Copy)]
pub enum Compression {
    None,
    Zstd,
    Lz4,
}

pub fn check_size(size: u64) -> Result<()> {
    ensure!(size <= LARGEST, "it declares a record of {size} bytes, and the limit is 2 GiB");
    Ok(())
}

pub fn split_prefix([opcode, len @ ..]: [u8; PREFIX]) -> (u8, u64) {
    (opcode, u64::from_le_bytes(len))
}

impl Packing {
    pub fn of(header: &ChunkHeader, is_whole: bool) -> Result<Self> {
        let compression = match &*header.compression {
            "" => Compression::None,
            "zstd" => Compression::Zstd,
            "lz4" => Compression::Lz4,
            other => bail!("its compression is {other:?}; convert it to zstd, lz4 or none"),
        };
        let size = is_whole.then_some(header.uncompressed_size as u32);
        Ok(Self::Chunk { compression, size, crc: header.uncompressed_crc })
    }
}

impl Block {
    /// Its records, decompressed. Memory is taken as they turn out to be there.
    pub fn load(&self, mut file: &File) -> Result<Vec<u8>> {
        let (mut records, len) = (Vec::new(), self.bytes.end - self.bytes.start);
        file.seek(SeekFrom::Start(self.bytes.start))?;
        let stored = file.take(len);
        let (compression, size, crc) = match self.packing {
            Packing::Loose => (Compression::None, Some(len as u32), 0),
            Packing::Chunk { compression, size, crc } => (compression, size, crc),
        };
        let source: Box<dyn Read> = match compression {
            Compression::None => Box::new(stored),
            Compression::Zstd => Box::new(zstd::Decoder::new(stored)?),
            Compression::Lz4 => Box::new(lz4::Decoder::new(BufReader::new(stored))?),
        };
        records.try_reserve_exact(len.min(LARGEST) as usize)?;
        let outcome = source.take(size.map_or(LARGEST, u64::from)).read_to_end(&mut records);
        let at = self.bytes.start;
        match size {
            None => records.truncate(each(&records).last().map_or(0, |(_, body)| body.end)),
            Some(size) => {
                outcome
                    .map_err(|error| anyhow::anyhow!("it is damaged after byte {at}: {error}"))?;
                let end = each(&records).last().map_or(0, |(_, body)| body.end);
                let is_sound =
                    end == size as usize && (crc == 0 || crc == crc32fast::hash(&records));
                ensure!(is_sound, "its chunk at byte {at} is damaged");
            }
        }
        Ok(records)
    }
}

/// The opcode and body of each record that is whole.
pub fn each(records: &[u8]) -> impl Iterator<Item = (u8, Range<usize>)> {
    let mut at = 0;
    std::iter::from_fn(move || {
        let (opcode, len) = split_prefix(*records[at..].first_chunk()?);
        let start = at + PREFIX;
        at = start.checked_add(len as usize).filter(|&end| end <= records.len())?;
        Some((opcode, start..at))
    })
}
