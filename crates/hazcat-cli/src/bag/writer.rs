//! Writes a recording in whole chunks, so that a file which ends early is good up to there.

use std::{
    collections::HashMap,
    fs::File,
    io::BufWriter,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use hazcat::{Loan, MessageType, Untyped};
use hazcat_cdr::{Catalog, Mapping};
use mcap::{Compression, McapError, WriteOptions, records::MessageHeader};

use super::{LARGEST, channel};
use crate::output::notice;

pub struct Writer {
    path: PathBuf,
    mcap: mcap::Writer<BufWriter<File>>,
    /// By topic. It has several if its publishers differ.
    channels: HashMap<String, Vec<Channel>>,
    buffer: Vec<u8>,
}

struct Channel {
    id: u16,
    mapping: Mapping,
    /// Whether it is for the messages that their type's usual mapping cannot hold.
    is_spare: bool,
}

impl Writer {
    pub fn create(path: &Path, replace: bool, compression: Option<Compression>) -> Result<Self> {
        let file = File::options().write(true).create(true).truncate(replace).open(path);
        let file = file.with_context(|| format!("cannot write {path:?}"))?;
        ensure!(
            file.metadata()?.len() == 0,
            "{path:?} exists; choose another name, or add --force"
        );
        let options = WriteOptions::new()
            .profile("ros2")
            .library(concat!("hazcat ", env!("CARGO_PKG_VERSION")))
            .compression(compression)
            .disable_seeking(true)
            // Each chunk has its own.
            .calculate_data_section_crc(false);
        let mcap = options.create(BufWriter::new(file))?;
        let mut new =
            Self { path: path.into(), mcap, channels: HashMap::new(), buffer: Vec::new() };
        new.flush().map(|()| new)
    }

    /// Lists a topic in the file, whether or not a message comes.
    pub fn announce(&mut self, topic: &str, of: &MessageType) -> Result<()> {
        self.channel(topic, of, false).map(drop)
    }

    /// The index of its channel among the topic's.
    fn channel(&mut self, topic: &str, of: &MessageType, is_spare: bool) -> Result<usize> {
        let suits = |channel: &Channel| {
            let known = channel.mapping.message_type();
            channel.is_spare == is_spare && known == of && known.schema() == of.schema()
        };
        if let Some(index) = self.channels.get(topic).and_then(|all| all.iter().position(suits)) {
            return Ok(index);
        }
        let mapping = if is_spare { Mapping::generated(of) } else { Mapping::for_recording(of) };
        // A number keeps its empty schema, by which `play` knows that it was serialised.
        let installed = || {
            let is_record = *Mapping::of_ros(of.name()).message_type() == *of;
            let schema = Catalog::installed().schema(of.name()).ok().filter(|_| is_record)?;
            Some(("ros2msg", schema.to_string()))
        };
        let (language, text) = mapping.schema().or_else(installed).unwrap_or_else(|| {
            notice(format_args!("{topic} has no schema, so readers will need its ROS package"));
            // As rosbag2 writes a type whose definition it cannot find.
            ("", String::new())
        });
        let metadata = channel::metadata(&mapping)?;
        let id = (self.mcap.add_schema(mapping.ros_type(), language, text.as_bytes()))
            .and_then(|schema| self.mcap.add_channel(schema, topic, "cdr", &metadata))
            .map_err(|error| self.failure(error))?;
        let channels = self.channels.entry(topic.into()).or_default();
        channels.push(Channel { id, mapping, is_spare });
        Ok(channels.len() - 1)
    }

    /// The outer error is the file's. The inner one tells why it cannot hold this message.
    pub fn write(
        &mut self,
        topic: &str,
        message: &Loan<Untyped>,
        (log_time, publish_time): (u64, u64),
    ) -> Result<Result<()>> {
        let mut serialize = |is_spare| -> Result<_> {
            let index = self.channel(topic, message.message_type(), is_spare)?;
            let Channel { id, mapping, .. } = &self.channels[topic][index];
            Ok(mapping.serialize(message, &mut self.buffer).map(|()| *id))
        };
        // A ROS cloud cannot have 64-bit integers, for one.
        let channel_id = match serialize(false)? {
            Ok(id) => id,
            Err(error) => match serialize(true)? {
                Ok(id) => id,
                Err(_) => return Ok(Err(error.into())),
            },
        };
        // Its chunk may have others before it.
        if self.buffer.len() as u64 > LARGEST - 4 * WriteOptions::DEFAULT_CHUNK_SIZE {
            return Ok(Err(anyhow!("a recorded message must be under 2 GiB; send it in parts")));
        }
        let sequence = message.header().sequence() as u32;
        let header = MessageHeader { channel_id, sequence, log_time, publish_time };
        let written = self.mcap.write_to_known_channel(&header, &self.buffer);
        written.map(Ok).map_err(|error| self.failure(error))
    }

    /// Hands all to the kernel, where it survives this process.
    pub fn flush(&mut self) -> Result<()> {
        self.mcap.flush().map_err(|error| self.failure(error))
    }

    /// Adds the index, and waits for the disk, which may only now say that it is full.
    pub fn finish(mut self) -> Result<()> {
        self.mcap.finish().map_err(|error| self.failure(error))?;
        let file = self.mcap.into_inner().into_inner().map_err(|error| error.into_error());
        let synced =
            file.and_then(|it| if it.metadata()?.is_file() { it.sync_data() } else { Ok(()) });
        synced.map_err(|error| failure(&self.path, error.into()))
    }

    fn failure(&self, error: McapError) -> anyhow::Error {
        failure(&self.path, error)
    }
}

fn failure(path: &Path, error: McapError) -> anyhow::Error {
    let cause = anyhow::Error::from(error).root_cause().to_string();
    anyhow!("cannot write {path:?}: {cause}; what was written until now will play")
}
