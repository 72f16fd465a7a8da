//! Writes a recording in whole chunks, so that a file which ends early is good up to there.

use std::{
    fs::{self, File},
    io::BufWriter,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use hazcat::{Loan, MessageType, Untyped};
use hazcat_cdr::{Catalog, Mapping, Schema, serialized_type, type_hash};
use mcap::{Compression, McapError, WriteOptions, records::MessageHeader};

use super::{
    LARGEST, channel,
    directory::{self, FileEntry, TopicEntry},
    qos,
};
use crate::output::notice;

/// When a bag's next file begins: before the bytes of messages, or the nanoseconds, pass these.
#[derive(Clone, Copy)]
pub struct Splits {
    pub size: u64,
    pub duration: u64,
}

pub struct Writer {
    file: Output,
    /// `None` for a single file.
    bag: Option<BagDirectory>,
    compression: Option<Compression>,
    /// A topic has several if its publishers differ.
    channels: Vec<Channel>,
    buffer: Vec<u8>,
}

struct BagDirectory {
    path: PathBuf,
    splits: Splits,
    /// The last is being written.
    files: Vec<FileEntry>,
    /// The bytes of that one's messages, and when it got its first.
    size: u64,
    began: Option<u64>,
}

struct Output {
    path: PathBuf,
    mcap: mcap::Writer<BufWriter<File>>,
}

struct Channel {
    topic: String,
    /// In the file. Other tools take a name to have one type, so a second type gets another.
    name: String,
    mapping: Mapping,
    /// Whether it is for the messages that their type's usual mapping cannot hold.
    is_spare: bool,
    /// The language and text of its definition.
    schema: (String, String),
    hash: String,
    /// What each publisher keeps for latecomers.
    histories: Vec<usize>,
    /// In the file that is being written.
    id: u16,
    messages: u64,
}

impl Writer {
    pub fn file(path: &Path, replace: bool, compression: Option<Compression>) -> Result<Self> {
        let file = Output::create(path, replace, compression)?;
        Ok(Self { file, bag: None, compression, channels: Vec::new(), buffer: Vec::new() })
    }

    pub fn directory(
        path: &Path,
        splits: Splits,
        replace: bool,
        compression: Option<Compression>,
    ) -> Result<Self> {
        fs::create_dir_all(path).with_context(|| format!("cannot make the directory {path:?}"))?;
        let mut bag = BagDirectory {
            path: path.canonicalize()?,
            splits,
            files: Vec::new(),
            size: 0,
            began: None,
        };
        bag.clear(replace).with_context(|| format!("cannot record to {path:?}"))?;
        let first = Self::file(&bag.next_file(), false, compression)?;
        let new = Self { bag: Some(bag), ..first };
        new.write_metadata().map(|()| new)
    }

    pub fn knows(&self, topic: &str) -> bool {
        self.channels.iter().any(|channel| channel.topic == topic)
    }

    /// Lists a topic in the file, whether or not a message comes, with its publishers' histories.
    pub fn announce(&mut self, topic: &str, of: &MessageType, histories: &[usize]) -> Result<()> {
        let index = self.channel(topic, of, false, histories)?;
        let channel = &mut self.channels[index];
        let [was, is] = [&channel.histories[..], histories].map(|all| all.iter().sum::<usize>());
        if is > was {
            channel.histories = histories.into();
            // A channel in the file cannot change, so this adds one.
            channel.id = self.file.add(channel)?;
        }
        Ok(())
    }

    /// The index of its channel.
    fn channel(
        &mut self,
        topic: &str,
        of: &MessageType,
        is_spare: bool,
        histories: &[usize],
    ) -> Result<usize> {
        let suits = |channel: &Channel| {
            let known = channel.mapping.message_type();
            channel.topic == topic
                && channel.is_spare == is_spare
                && known == of
                && known.schema() == of.schema()
        };
        if let Some(index) = self.channels.iter().position(suits) {
            return Ok(index);
        }
        let mapping = if is_spare { Mapping::generated(of) } else { Mapping::for_recording(of) };
        let siblings: Vec<_> = self.channels.iter().filter(|it| it.topic == topic).collect();
        let name = match siblings.iter().find(|it| it.mapping.ros_type() == mapping.ros_type()) {
            Some(same) => same.name.clone(),
            None if siblings.is_empty() => topic.into(),
            None => format!("{topic}/_type{}", siblings.len() + 1),
        };
        let histories =
            if histories.is_empty() { siblings.first().map(|it| &it.histories[..]) } else { None }
                .unwrap_or(histories)
                .into();
        let (schema, hash) = definition(topic, &mapping);
        let mut new = Channel {
            topic: topic.into(),
            name,
            mapping,
            is_spare,
            schema,
            hash,
            histories,
            id: 0,
            messages: 0,
        };
        new.id = self.file.add(&new)?;
        self.channels.push(new);
        Ok(self.channels.len() - 1)
    }

    /// The outer error is the file's. The inner one tells why it cannot hold this message.
    pub fn write(
        &mut self,
        topic: &str,
        message: &Loan<Untyped>,
        (log_time, publish_time): (u64, u64),
    ) -> Result<Result<()>> {
        let mut serialize = |is_spare| -> Result<_> {
            let index = self.channel(topic, message.message_type(), is_spare, &[])?;
            Ok(self.channels[index].mapping.serialize(message, &mut self.buffer).map(|()| index))
        };
        // A ROS cloud cannot have 16-bit floats, for one.
        let index = match serialize(false)? {
            Ok(index) => index,
            Err(error) => match serialize(true)? {
                Ok(index) => index,
                Err(_) => return Ok(Err(error.into())),
            },
        };
        // Its chunk may have others before it.
        let len = self.buffer.len() as u64;
        if len > LARGEST - 4 * WriteOptions::DEFAULT_CHUNK_SIZE {
            return Ok(Err(anyhow!("a recorded message must be under 2 GiB; send it in parts")));
        }
        if self.bag.as_ref().is_some_and(|bag| bag.is_full(len, log_time)) {
            self.split()?;
        }
        self.bag.iter_mut().for_each(|bag| bag.count(len, log_time));
        let (channel, sequence) = (&mut self.channels[index], message.header().sequence() as u32);
        channel.messages += 1;
        let header = MessageHeader { channel_id: channel.id, sequence, log_time, publish_time };
        let written = self.file.mcap.write_to_known_channel(&header, &self.buffer);
        written.map(Ok).map_err(|error| failure(&self.file.path, error))
    }

    fn split(&mut self) -> Result<()> {
        let Some(bag) = &mut self.bag else { return Ok(()) };
        let next = Output::create(&bag.next_file(), false, self.compression)?;
        // Waiting for the disk here would hold up every topic.
        std::mem::replace(&mut self.file, next).finish()?;
        for channel in &mut self.channels {
            channel.id = self.file.add(channel)?;
        }
        self.write_metadata()
    }

    fn write_metadata(&self) -> Result<()> {
        let Some(bag) = &self.bag else { return Ok(()) };
        let mut topics = Vec::<TopicEntry>::new();
        for Channel { name, mapping, hash, histories, messages, .. } in &self.channels {
            match topics.iter_mut().find(|known| known.name == *name) {
                Some(known) => known.messages += messages,
                None => topics.push(TopicEntry {
                    name: name.clone(),
                    ros_type: mapping.ros_type().into(),
                    hash: hash.clone(),
                    qos: qos::write(histories),
                    messages: *messages,
                }),
            }
        }
        directory::write(&bag.path, &bag.files, &topics)
    }

    /// Hands all to the kernel, where it survives this process.
    pub fn flush(&mut self) -> Result<()> {
        self.file.flush()
    }

    /// Adds the index, and waits for the disk, which may only now say that it is full.
    pub fn finish(self) -> Result<()> {
        let (described, path) = (self.write_metadata(), self.file.path.clone());
        let last = self.file.finish()?;
        let mut synced =
            last.metadata().and_then(|it| if it.is_file() { last.sync_data() } else { Ok(()) });
        for (bag, file) in self.bag.iter().flat_map(|bag| bag.files.iter().map(move |it| (bag, it)))
        {
            synced = synced.and_then(|()| File::open(bag.path.join(&file.name))?.sync_data());
        }
        synced.map_err(|error| failure(&path, error.into())).and(described)
    }
}

/// The language and text of a channel's definition, and ROS's hash of it. Each may be empty.
fn definition(topic: &str, mapping: &Mapping) -> ((String, String), String) {
    let of = mapping.message_type();
    // A number keeps its empty schema, by which `play` knows that it was serialised.
    let installed = || {
        let is_record = Mapping::of_ros(of.name()).message_type() == of;
        let schema = Catalog::installed().schema(of.name()).ok().filter(|_| is_record)?;
        Some(("ros2msg", schema.to_string()))
    };
    let (language, text) = mapping.schema().or_else(installed).unwrap_or_else(|| {
        notice(format_args!("{topic} has no schema, so readers will need its ROS package"));
        // As rosbag2 writes a type whose definition it cannot find.
        ("", String::new())
    });
    let described = serialized_type(mapping.ros_type()).with_schema(language, &text).ok();
    let schema = described.and_then(|it| Schema::of(&it)?.ok());
    ((language.into(), text), schema.as_ref().map(type_hash).unwrap_or_default())
}

impl BagDirectory {
    /// What its files' names start with.
    fn stem(&self) -> String {
        format!("{}_", self.path.file_name().unwrap_or_default().to_string_lossy())
    }

    /// Fails unless it is empty or, with `replace`, has nothing but an earlier recording.
    fn clear(&self, replace: bool) -> Result<()> {
        let paths: Vec<_> =
            fs::read_dir(&self.path)?.map(|it| Ok(it?.path())).collect::<Result<_>>()?;
        ensure!(
            paths.is_empty() || replace,
            "it is not empty; choose another name, or add --force"
        );
        for path in &paths {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let number = name.strip_prefix(&self.stem()).and_then(|it| it.strip_suffix(".mcap"));
            let is_ours =
                name == directory::METADATA || number.is_some_and(|it| it.parse::<u32>().is_ok());
            ensure!(is_ours, "{name:?} in it is no part of a recording; choose another name");
        }
        Ok(paths.iter().try_for_each(fs::remove_file)?)
    }

    fn next_file(&mut self) -> PathBuf {
        let name = format!("{}{}.mcap", self.stem(), self.files.len());
        (self.size, self.began) = (0, None);
        let path = self.path.join(&name);
        self.files.push(FileEntry { name, ..FileEntry::default() });
        path
    }

    fn is_full(&self, len: u64, time: u64) -> bool {
        let Splits { size, duration } = self.splits;
        self.began
            .is_some_and(|began| self.size + len > size || time.saturating_sub(began) >= duration)
    }

    fn count(&mut self, len: u64, time: u64) {
        (self.size, self.began) = (self.size + len, self.began.or(Some(time)));
        if let Some(file) = self.files.last_mut() {
            let [first, last] = file.span.unwrap_or([time; 2]);
            (file.span, file.messages) =
                (Some([first.min(time), last.max(time)]), file.messages + 1);
        }
    }
}

impl Output {
    fn create(path: &Path, replace: bool, compression: Option<Compression>) -> Result<Self> {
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
        let mut new = Self { path: path.into(), mcap: options.create(BufWriter::new(file))? };
        new.flush().map(|()| new)
    }

    /// Returns the channel's number in this file.
    fn add(&mut self, channel: &Channel) -> Result<u16> {
        let Channel { topic, name, mapping, schema: (language, text), hash, histories, .. } =
            channel;
        let mut metadata = channel::metadata(mapping)?;
        // rosbag2 looks these two up, and takes empty ones for its defaults.
        metadata.insert(qos::KEY.into(), qos::write(histories));
        metadata.insert("topic_type_hash".into(), hash.clone());
        metadata.extend((name != topic).then(|| (channel::TOPIC_KEY.into(), topic.clone())));
        (self.mcap.add_schema(mapping.ros_type(), language, text.as_bytes()))
            .and_then(|schema| self.mcap.add_channel(schema, name, "cdr", &metadata))
            .map_err(|error| failure(&self.path, error))
    }

    fn flush(&mut self) -> Result<()> {
        self.mcap.flush().map_err(|error| failure(&self.path, error))
    }

    fn finish(mut self) -> Result<File> {
        self.mcap.finish().map_err(|error| failure(&self.path, error))?;
        self.mcap
            .into_inner()
            .into_inner()
            .map_err(|error| failure(&self.path, error.into_error().into()))
    }
}

fn failure(path: &Path, error: McapError) -> anyhow::Error {
    let cause = anyhow::Error::from(error).root_cause().to_string();
    anyhow!("cannot write {path:?}: {cause}; what was written until now will play")
}
