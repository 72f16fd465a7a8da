//! A file's messages in time order, with only those blocks in memory whose times overlap.

use std::{collections::BTreeMap, fs::File, ops::Range};

use anyhow::{Context, Result};
use mcap::{
    parse_record,
    records::{Record, op},
};

use super::{
    Contents,
    records::{self, Block},
};
use crate::bag::file::{Cursor, Wanted};

/// Past this many bytes, blocks that are due last are dropped, to be read again.
const BUDGET: usize = 256 << 20;

/// Equal times keep the file's order.
pub struct Messages<'a> {
    file: File,
    contents: &'a Contents,
    wanted: Wanted,
    /// Those that have not been opened.
    blocks: &'a [Block],
    /// By the time of the next message, and the place in the file.
    open: BTreeMap<(u64, u64), Open<'a>>,
    /// The records of a block whose last message has been taken, and may still be in use.
    ended: Vec<u8>,
}

/// A block that has messages left.
struct Open<'a> {
    block: &'a Block,
    records: Option<Vec<u8>>,
    /// The time, channel and data of each, the next one last.
    messages: Vec<(u64, u16, Range<usize>)>,
}

impl<'a> Messages<'a> {
    pub fn new(file: File, contents: &'a Contents, wanted: Wanted) -> Self {
        let (open, ended) = <_>::default();
        Self { file, contents, wanted, blocks: &contents.blocks, open, ended }
    }

    fn make_room(&mut self) {
        let mut kept = 0;
        for block in self.open.values_mut() {
            kept += block.records.as_ref().map_or(0, Vec::len);
            block.records.take_if(|_| kept > BUDGET);
        }
    }

    fn is_wanted(&self, block: &Block) -> bool {
        let wants = |channel: &u16| self.wanted.has((*channel).into(), block.end_time);
        // The list of a file's last chunk may have been cut.
        match block.channels.is_empty() || self.contents.is_cut {
            true => self.contents.channels.keys().any(wants),
            false => block.channels.iter().any(wants),
        }
    }
}

impl Cursor for Messages<'_> {
    fn next_time(&mut self) -> Result<Option<u64>> {
        self.ended = Vec::new();
        while let Some((block, rest)) = self.blocks.split_first()
            && self
                .open
                .keys()
                .next()
                .is_none_or(|next| (block.start_time, block.bytes.start) <= *next)
        {
            self.blocks = rest;
            if self.is_wanted(block) {
                self.make_room();
                let new = Open::new(block, &self.file, &self.wanted)?;
                if let Some(&(time, ..)) = new.messages.last() {
                    self.open.insert((time, block.bytes.start), new);
                }
            }
        }
        Ok(self.open.keys().next().map(|(time, _)| *time))
    }

    fn take(&mut self) -> Result<(i64, &[u8])> {
        let (_, mut current) = self.open.pop_first().context("it has no more messages")?;
        let (_, channel, data) = current.messages.pop().context("it has no more messages")?;
        let records = match current.records.take() {
            Some(records) => records,
            None => {
                self.make_room();
                current.block.load(&self.file)?
            }
        };
        let records = match current.messages.last() {
            Some(&(time, ..)) => {
                let current = self.open.entry((time, current.block.bytes.start)).or_insert(current);
                current.records.insert(records)
            }
            None => {
                self.ended = records;
                &self.ended
            }
        };
        Ok((channel.into(), records.get(data).context("it changed meanwhile")?))
    }
}

impl<'a> Open<'a> {
    fn new(block: &'a Block, file: &File, wanted: &Wanted) -> Result<Self> {
        let (records, mut messages) = (block.load(file)?, Vec::new());
        for (opcode, body) in records::each(&records).filter(|(opcode, _)| *opcode == op::MESSAGE) {
            let record =
                parse_record(opcode, &records[body.clone()]).map_err(anyhow::Error::msg)?;
            if let Record::Message { header, data } = record
                && wanted.has(header.channel_id.into(), header.log_time)
            {
                let data = body.end - data.len()..body.end;
                messages.push((header.log_time, header.channel_id, data));
            }
        }
        messages.sort_unstable_by_key(|(time, _, data)| std::cmp::Reverse((*time, data.start)));
        Ok(Self { block, records: Some(records), messages })
    }
}
