//! A bag: some files, read as one.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, Result};

use super::{
    channel::Channel,
    directory,
    file::{BagFile, Cursor, Wanted},
};

#[derive(Default)]
pub struct Bag {
    /// Those that are the same in several files are here once. Each has its count of messages.
    pub channels: Vec<(Channel, u64)>,
    /// By the time of their first messages.
    pub parts: Vec<Part>,
}

pub struct Part {
    pub file: BagFile,
    /// The times of the first message and the last.
    pub span: Option<[u64; 2]>,
    pub is_cut: bool,
    /// From a channel's number in the file to its index in the bag.
    channels: BTreeMap<i64, usize>,
}

impl Bag {
    /// Each path is a file, or a bag's directory.
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        let (mut bag, mut known) = (Self::default(), BTreeMap::new());
        for path in directory::files(paths)? {
            let (file, listing) =
                BagFile::open(&path).with_context(|| format!("cannot read {path:?}"))?;
            let mut channels = BTreeMap::new();
            for (number, channel, count) in listing.channels {
                let index = *known.entry(channel.clone()).or_insert_with(|| {
                    bag.channels.push((channel.completed(), 0));
                    bag.channels.len() - 1
                });
                bag.channels[index].1 = bag.channels[index].1.saturating_add(count);
                channels.insert(number, index);
            }
            bag.parts.push(Part { file, span: listing.span, is_cut: listing.is_cut, channels });
        }
        bag.parts.sort_by_key(|part| part.span);
        Ok(bag)
    }

    /// The times of the first message and the last.
    pub fn span(&self) -> Option<[u64; 2]> {
        let times = || self.parts.iter().filter_map(|part| part.span).flatten();
        times().min().zip(times().max()).map(Into::into)
    }

    /// Calls `play` with the time, channel and data of each message, in time order, until it
    /// returns false. `wanted` gives the time from which a channel is read, if at all.
    pub fn each_message(
        &self,
        wanted: impl Fn(usize) -> Option<u64>,
        mut play: impl FnMut(u64, usize, &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let mut parts = self.parts.iter().filter_map(|part| Some((part, part.span?))).peekable();
        // Only those whose times overlap.
        let mut open = Vec::<(&Part, Box<dyn Cursor>)>::new();
        let failure = |part: &Part| format!("cannot read {:?}", part.file.path);
        loop {
            let (mut next, mut at) = (None::<(u64, usize)>, 0);
            while let Some((part, cursor)) = open.get_mut(at) {
                match cursor.next_time().with_context(|| failure(part))? {
                    Some(time) => {
                        next = Some(next.map_or((time, at), |other| other.min((time, at))));
                        at += 1;
                    }
                    None => drop(open.remove(at)),
                }
            }
            let is_due =
                |(_, [first, _]): &(_, [u64; 2])| next.is_none_or(|(time, _)| *first < time);
            if let Some((part, [_, last])) = parts.next_if(is_due) {
                let channels = part.channels.iter();
                let channels =
                    channels.filter_map(|(&number, &index)| Some((number, wanted(index)?)));
                let wanted = Wanted(channels.filter(|(_, from)| *from <= last).collect());
                if !wanted.0.is_empty() {
                    open.push((part, part.file.messages(wanted).with_context(|| failure(part))?));
                }
                continue;
            }
            let Some((time, at)) = next else { return Ok(()) };
            let (part, cursor) = &mut open[at];
            let (number, data) = cursor.take().with_context(|| failure(part))?;
            if !play(time, part.channels[&number], data)? {
                return Ok(());
            }
        }
    }
}
