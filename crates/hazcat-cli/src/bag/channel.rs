//! How a Hazcat type is kept in a channel, and comes back from one.

use std::{borrow::Cow, collections::BTreeMap};

use anyhow::{Context, Result, ensure};
use hazcat::{Image, Kind, MessageType, PointCloud2, limits::DEPTH};
use hazcat_cdr::{Catalog, Mapping, serialized_type};

use super::{qos, unpack};
use crate::output::{notice, notice_once};

const FORMAT_KEY: &str = "hazcat.format";
const FORMAT: &str = "1";
const TYPE_KEY: &str = "hazcat.type";
/// The topic of a channel that has another name in the file.
pub const TOPIC_KEY: &str = "hazcat.topic";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Schema {
    pub name: String,
    pub encoding: String,
    pub data: Vec<u8>,
}

/// A topic's messages of one type.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Channel {
    pub topic: String,
    /// That of its messages.
    pub encoding: String,
    pub schema: Option<Schema>,
    pub metadata: BTreeMap<String, String>,
    /// Whether `hazcat record` wrote it, and so meant exactly what it says.
    pub is_ours: bool,
}

impl Channel {
    /// With its topic's own name and, if another program wrote it, its type as ROS 2 spells and
    /// defines it.
    pub(super) fn completed(mut self) -> Self {
        let topic = self.metadata.get(TOPIC_KEY).unwrap_or(&self.topic);
        self.topic = format!("/{}", topic.strip_prefix('/').unwrap_or(topic));
        let is_exact = self.is_ours || self.metadata.contains_key(FORMAT_KEY);
        if let Some(schema) = self.schema.as_mut().filter(|_| !is_exact && self.encoding == "cdr") {
            schema.name = usual_spelling(&schema.name);
            if schema.data.trim_ascii().is_empty() {
                let known = Catalog::installed().schema(&schema.name);
                let known = known.map(|it| ("ros2msg".into(), it.to_string().into()));
                (schema.encoding, schema.data) = known.unwrap_or_default();
            }
        }
        self
    }

    /// How many of its messages a late subscriber gets.
    pub fn history(&self) -> usize {
        let history = qos::history(self.metadata.get(qos::KEY).map_or("", |text| text));
        let history = history.unwrap_or_else(|error| {
            notice(format_args!(
                "{:?} is not latched, since its QoS is damaged: {error}",
                self.topic
            ));
            0
        });
        // Each message has other transforms, and a recorder knows only of the earliest publishers.
        let has_transforms =
            self.schema.as_ref().is_some_and(|it| it.name == "tf2_msgs/msg/TFMessage");
        if history > 0 && has_transforms { DEPTH } else { history }
    }

    /// A message as it was published, which rosbag2 may have compressed.
    pub fn unpacked<'a>(&self, data: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        let is_packed =
            !self.is_ours && self.encoding == "cdr" && data.starts_with(&unpack::ZSTD_MAGIC);
        if is_packed { unpack::message(data).map(Cow::Owned) } else { Ok(data.into()) }
    }
}

/// Other programs write `sensor_msgs/Image`, `sensor_msgs.msg.Image` or `sensor_msgs::msg::dds_::Image_`.
fn usual_spelling(name: &str) -> String {
    let parts: Vec<_> = name.split(['/', ':', '.']).filter(|part| !part.is_empty()).collect();
    match parts[..] {
        [package, name] => format!("{package}/msg/{name}"),
        [package, folder, name] => format!("{package}/{folder}/{name}"),
        [package, folder, "dds_", name] => {
            format!("{package}/{folder}/{}", name.trim_end_matches('_'))
        }
        _ => name.into(),
    }
}

/// What a channel needs so that it comes back with its Hazcat type.
pub fn metadata(mapping: &Mapping) -> Result<BTreeMap<String, String>> {
    let mut metadata = BTreeMap::new();
    if *mapping.message_type() != serialized_type(mapping.ros_type()) {
        metadata.insert(FORMAT_KEY.into(), FORMAT.into());
        metadata.insert(TYPE_KEY.into(), serde_json::to_string(mapping.message_type())?);
    }
    Ok(metadata)
}

/// `None` if its messages are not ROS 2's, and so are mere bytes. A ROS type becomes what the topic's
/// endpoints have as their type, `in_use`, if it can.
pub fn mapping(channel: &Channel, in_use: Option<&MessageType>) -> Result<Option<Mapping>> {
    let Some(schema) =
        channel.schema.as_ref().filter(|it| channel.encoding == "cdr" && !it.name.is_empty())
    else {
        return Ok(None);
    };
    if let Some(format) = channel.metadata.get(FORMAT_KEY) {
        ensure!(
            format == FORMAT,
            "it is in Hazcat's recording format {format:?}, and this program reads {FORMAT}; \
             use the release that recorded it"
        );
        let text = channel.metadata.get(TYPE_KEY).map_or("", |text| text);
        let own: MessageType = serde_json::from_str(text).context("its type is damaged")?;
        let usual = Some(Mapping::for_recording(&own)).filter(|it| it.ros_type() == schema.name);
        return Ok(Some(usual.unwrap_or_else(|| Mapping::generated(&own))));
    }
    let (own, bare) = (Mapping::of_ros(&schema.name), serialized_type(&schema.name));
    let asked = in_use.and_then(|in_use| Mapping::new(in_use, &schema.name).ok());
    // A number without a schema was recorded from a topic that had it serialised.
    let is_bulk = [Image::message_type(), PointCloud2::message_type()].contains(own.message_type());
    let chosen = asked.or((is_bulk || !schema.encoding.is_empty()).then(|| own.clone()));
    let of = match chosen.filter(|it| *it.message_type() != bare) {
        // A number keeps its schema, so that it is recorded again as the ROS type that it was.
        Some(number) if number == own && !is_bulk => number.message_type().clone(),
        Some(other) => return Ok(Some(other)),
        None => bare,
    };
    let text = String::from_utf8_lossy(&schema.data);
    let described = of.clone().with_schema(&schema.encoding, &text).unwrap_or_else(|error| {
        notice_once(format!("{:?} plays without its schema: {error}", channel.topic));
        of
    });
    Ok(Some(Mapping::for_recording(&described)))
}
