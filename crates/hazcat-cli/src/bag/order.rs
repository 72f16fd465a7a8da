//! A file's messages in time order, with only those blocks in memory whose times overlap.

use std::{collections::BTreeMap, fs::File, ops::Range};

use anyhow::Result;
use mcap::{
    parse_record,
    records::{Record, op},
};

use super::{
    contents::Contents,
    records::{self, Block},
};

/// Past this many bytes, blocks that are due last are dropped, to be read again.
const BUDGET: usize = 256 << 20;

/// A block that has messages left.
struct Open<'a> {
    block: &'a Block,
    records: Option<Vec<u8>>,
    /// The time, channel and data of each, the next one last.
    messages: Vec<(u64, u16, Range<usize>)>,
}

/// Calls `play` with the time, channel and data of each message. Equal times keep the file's order.
pub fn each_message(
    file: &File,
    contents: &Contents,
    is_wanted: impl Fn(u16) -> bool,
    mut play: impl FnMut(u64, u16, &[u8]) -> Result<()>,
) -> Result<()> {
    let mut blocks = contents.blocks.iter().peekable();
    // By the time of the next message, and the place in the file.
    let mut open = BTreeMap::<(u64, u64), Open<'_>>::new();
    loop {
        let next = open.first_key_value().map_or((u64::MAX, u64::MAX), |(key, _)| *key);
        let current = match blocks.next_if(|block| (block.start_time, block.bytes.start) <= next) {
            Some(block) => {
                make_room(&mut open);
                Open::new(block, file, &is_wanted)?
            }
            None => {
                let Some((_, mut current)) = open.pop_first() else { return Ok(()) };
                let records = match current.records.take() {
                    Some(records) => records,
                    None => {
                        make_room(&mut open);
                        current.block.load(file)?
                    }
                };
                if let Some((time, channel, data)) = current.messages.pop() {
                    let data = records.get(data).ok_or(anyhow::anyhow!("it changed meanwhile"))?;
                    play(time, channel, data)?;
                }
                Open { records: Some(records), ..current }
            }
        };
        if let Some(&(time, ..)) = current.messages.last() {
            open.insert((time, current.block.bytes.start), current);
        }
    }
}

fn make_room(open: &mut BTreeMap<(u64, u64), Open<'_>>) {
    let mut kept = 0;
    for block in open.values_mut() {
        kept += block.records.as_ref().map_or(0, Vec::len);
        block.records.take_if(|_| kept > BUDGET);
    }
}

impl<'a> Open<'a> {
    fn new(block: &'a Block, file: &File, is_wanted: impl Fn(u16) -> bool) -> Result<Self> {
        let (records, mut messages) = (block.load(file)?, Vec::new());
        for (opcode, body) in records::each(&records).filter(|(opcode, _)| *opcode == op::MESSAGE) {
            let record =
                parse_record(opcode, &records[body.clone()]).map_err(anyhow::Error::msg)?;
            if let Record::Message { header, data } = record
                && is_wanted(header.channel_id)
            {
                messages.push((
                    header.log_time,
                    header.channel_id,
                    body.end - data.len()..body.end,
                ));
            }
        }
        messages.sort_unstable_by_key(|(time, _, data)| std::cmp::Reverse((*time, data.start)));
        Ok(Self { block, records: Some(records), messages })
    }
}
