//! What an MCAP file has, and where.
//!
//! The `mcap` crate plays in time order only by an index, which a killed recorder never writes and
//! other writers need not. So this steps from each record's header to the next, and makes its own.

mod order;
mod records;

use std::{
    collections::BTreeMap,
    fs::File,
    io::{BufReader, Read, Seek},
};

use anyhow::{Context, Result, ensure};
use mcap::{
    parse_record,
    records::{Channel, ChunkHeader, Record, Statistics, op},
};

pub use self::order::Messages;
use self::records::{Block, PREFIX, Packing, check_size, split_prefix};
use super::{
    channel::{self, Schema},
    file::Listing,
};

/// The size at which a run of records outside chunks ends.
const RUN: u64 = 1 << 20;
/// A message's channel, sequence number and two times.
const MESSAGE_HEADER: u64 = 22;
/// More than any chunk's header whose compression is known.
const CHUNK_HEADER: u64 = 256;

#[derive(Default)]
pub struct Contents {
    schemas: BTreeMap<u16, Schema>,
    channels: BTreeMap<u16, Channel>,
    /// Messages, by channel.
    counts: BTreeMap<u16, u64>,
    /// The times of the first message and the last.
    span: Option<[u64; 2]>,
    /// Whether `hazcat record` wrote it.
    is_ours: bool,
    /// Whether the file ends before its writer finished it.
    is_cut: bool,
    /// By the time of their earliest messages.
    blocks: Vec<Block>,
    statistics: Option<Statistics>,
}

impl Contents {
    /// The file starts with MCAP's magic.
    pub fn read(file: &File) -> Result<Self> {
        let mut contents = Self::default();
        contents.is_cut = !contents.scan(file)?;
        match contents.statistics.take().filter(|summary| contents.is_summed_up_by(summary)) {
            Some(summary) => {
                let span = [summary.message_start_time, summary.message_end_time];
                contents.span = (summary.message_count > 0).then_some(span);
                contents.counts = summary.channel_message_counts;
            }
            None => contents.read_chunks(file)?,
        }
        contents.blocks.sort_by_key(|block| block.start_time);
        Ok(contents)
    }

    pub fn listing(&self) -> Result<Listing> {
        let orphan = self.counts.keys().find(|id| !self.channels.contains_key(id));
        ensure!(orphan.is_none(), "it has messages on a channel that it does not define");
        let channels = self.channels.iter().map(|(&id, it)| {
            let channel = channel::Channel {
                topic: it.topic.clone(),
                encoding: it.message_encoding.clone(),
                schema: self.schemas.get(&it.schema_id).cloned(),
                metadata: it.metadata.clone(),
                is_ours: self.is_ours,
            };
            (id.into(), channel, self.counts.get(&id).copied().unwrap_or(0))
        });
        Ok(Listing { channels: channels.collect(), span: self.span, is_cut: self.is_cut })
    }

    /// Goes over the outermost records, and returns whether they end with the footer.
    fn scan(&mut self, file: &File) -> Result<bool> {
        let (end, mut from, mut body) = (file.metadata()?.len(), BufReader::new(file), Vec::new());
        let mut at = from.seek(std::io::SeekFrom::Start(mcap::MAGIC.len() as u64))?;
        while at + PREFIX as u64 <= end {
            let mut prefix = [0; PREFIX];
            from.read_exact(&mut prefix)?;
            let ((opcode, len), start) = (split_prefix(prefix), at + PREFIX as u64);
            let is_whole = len <= end - start;
            let wanted = match opcode {
                // No record has this opcode: it is the zeros that a power cut leaves.
                0 => return Ok(false),
                op::CHUNK => CHUNK_HEADER.min(len),
                op::MESSAGE => check_size(len).map(|()| MESSAGE_HEADER.min(len))?,
                // It starts with its channel.
                op::MESSAGE_INDEX => check_size(len).map(|()| len.min(2))?,
                op::HEADER | op::SCHEMA | op::CHANNEL | op::STATISTICS => {
                    check_size(len).map(|()| len)?
                }
                _ if is_whole => 0,
                _ => return check_size(len).map(|()| false),
            };
            if !is_whole && opcode != op::CHUNK {
                return Ok(false);
            }
            body.clear();
            from.by_ref().take(wanted).read_to_end(&mut body)?;
            let damaged = || format!("its record at byte {at} is damaged");
            match opcode {
                op::FOOTER => return Ok(true),
                op::MESSAGE_INDEX => {
                    if let Some((block, id)) = self.blocks.last_mut().zip(body.first_chunk()) {
                        block.channels.push(u16::from_le_bytes(*id));
                    }
                }
                op::CHUNK => self.note_chunk(&body, start, len, end).with_context(damaged)?,
                _ => {
                    if let Some(time) = self.note(opcode, &body).with_context(damaged)? {
                        self.note_loose(time, at..start + len);
                    }
                }
            }
            if !is_whole {
                break;
            }
            from.seek_relative((len - wanted) as i64)?;
            at = start + len;
        }
        Ok(false)
    }

    /// Returns the record's time, if it is a message.
    fn note(&mut self, opcode: u8, body: &[u8]) -> Result<Option<u64>> {
        if ![op::HEADER, op::SCHEMA, op::CHANNEL, op::STATISTICS, op::MESSAGE].contains(&opcode) {
            return Ok(None);
        }
        match parse_record(opcode, body).map_err(anyhow::Error::msg)? {
            Record::Header(header) => self.is_ours = header.library.starts_with("hazcat "),
            Record::Schema { header, data } => {
                let (name, encoding, data) = (header.name, header.encoding, data.into_owned());
                self.schemas.insert(header.id, Schema { name, encoding, data });
            }
            Record::Channel(channel) => _ = self.channels.insert(channel.id, channel),
            Record::Statistics(statistics) => self.statistics = Some(statistics),
            Record::Message { header, .. } => {
                *self.counts.entry(header.channel_id).or_default() += 1;
                let time = header.log_time;
                let [first, last] = self.span.unwrap_or([time; 2]);
                self.span = Some([first.min(time), last.max(time)]);
                return Ok(Some(time));
            }
            _ => {}
        }
        Ok(None)
    }

    fn note_loose(&mut self, time: u64, record: std::ops::Range<u64>) {
        match self.blocks.last_mut() {
            Some(Block { start_time, end_time, bytes, packing: Packing::Loose, .. })
                if record.end - bytes.start <= RUN =>
            {
                (*start_time, *end_time) = (time.min(*start_time), time.max(*end_time));
                bytes.end = record.end;
            }
            _ => self.blocks.push(Block {
                start_time: time,
                end_time: time,
                channels: Vec::new(),
                bytes: record,
                packing: Packing::Loose,
            }),
        }
    }

    /// A chunk of `len` bytes at `start`, which begins with `head`, in a file that has `end`.
    fn note_chunk(&mut self, head: &[u8], start: u64, len: u64, end: u64) -> Result<()> {
        let is_whole = len <= end - start;
        let Some((header, header_len)) = chunk_header(head) else {
            ensure!(!is_whole, "it has no chunk's header");
            return if len == u64::MAX && head.len() < CHUNK_HEADER as usize {
                Ok(())
            } else {
                check_size(len)
            };
        };
        // Some writers leave all of these so until the chunk is done.
        if [len, header.compressed_size, header.uncompressed_size] != [u64::MAX; 3] {
            [len, header.compressed_size, header.uncompressed_size]
                .into_iter()
                .try_for_each(check_size)?;
            ensure!(header_len + header.compressed_size <= len, "its data is longer than it is");
        }
        let data = start + header_len;
        self.blocks.push(Block {
            start_time: header.message_start_time,
            end_time: if is_whole { header.message_end_time } else { u64::MAX },
            channels: Vec::new(),
            bytes: data..data.saturating_add(header.compressed_size).min(end),
            packing: Packing::of(&header, is_whole)?,
        });
        Ok(())
    }

    /// Whether the chunks have no channel, schema or count that is still unknown.
    fn is_summed_up_by(&self, summary: &Statistics) -> bool {
        let counted = summary.channel_message_counts.values().map(|&count| u128::from(count));
        let has_schema =
            |it: &Channel| it.schema_id == 0 || self.schemas.contains_key(&it.schema_id);
        counted.sum::<u128>() == summary.message_count.into()
            && self.channels.len() >= summary.channel_count as usize
            && summary.channel_message_counts.keys().all(|id| self.channels.contains_key(id))
            && self.channels.values().all(has_schema)
    }

    fn read_chunks(&mut self, file: &File) -> Result<()> {
        let mut blocks = std::mem::take(&mut self.blocks);
        // A power cut leaves zeros from some point within the last chunk.
        blocks.pop_if(|last| self.is_cut && last.load(file).is_err());
        for block in blocks.iter().filter(|block| !matches!(block.packing, Packing::Loose)) {
            let records = block.load(file)?;
            for (opcode, body) in records::each(&records) {
                self.note(opcode, &records[body])?;
            }
        }
        self.blocks = blocks;
        Ok(())
    }
}

/// The header and its length. The crate parses one only along with all of its chunk.
fn chunk_header(head: &[u8]) -> Option<(ChunkHeader, u64)> {
    let word = |at: usize| Some(u64::from_le_bytes(*head.get(at..)?.first_chunk()?));
    let (crc, name_len) = word(24).map(|both| (both as u32, (both >> 32) as usize))?;
    let header = ChunkHeader {
        message_start_time: word(0)?,
        message_end_time: word(8)?,
        uncompressed_size: word(16)?,
        uncompressed_crc: crc,
        compression: String::from_utf8_lossy(head.get(32..32 + name_len)?).into(),
        compressed_size: word(32 + name_len)?,
    };
    Some((header, 40 + name_len as u64))
}
