//! How a Hazcat type is kept in an MCAP channel, and comes back from one.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use hazcat::{Image, Kind, MessageType, PointCloud2};
use hazcat_cdr::{Mapping, serialized_type};
use mcap::records::Channel;

use super::contents::Schema;
use crate::output::notice;

const FORMAT_KEY: &str = "hazcat.format";
const FORMAT: &str = "1";
const TYPE_KEY: &str = "hazcat.type";

pub fn metadata(mapping: &Mapping) -> Result<BTreeMap<String, String>> {
    // rosbag2 looks this up, and takes an empty one for its defaults.
    let mut metadata = BTreeMap::from([("offered_qos_profiles".into(), String::new())]);
    if *mapping.message_type() != serialized_type(mapping.ros_type()) {
        metadata.insert(FORMAT_KEY.into(), FORMAT.into());
        metadata.insert(TYPE_KEY.into(), serde_json::to_string(mapping.message_type())?);
    }
    Ok(metadata)
}

/// `None` if its messages are not ROS 2's, and so are mere bytes. A ROS type becomes what the topic's
/// endpoints have as their type, `in_use`, if it can.
pub fn mapping(
    channel: &Channel,
    schema: Option<&Schema>,
    in_use: Option<&MessageType>,
) -> Result<Option<Mapping>> {
    let Some(schema) = schema.filter(|it| channel.message_encoding == "cdr" && !it.name.is_empty())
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
        notice(format_args!("{:?} plays without its schema: {error}", channel.topic));
        of
    });
    Ok(Some(Mapping::for_recording(&described)))
}
