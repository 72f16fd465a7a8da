//! `hazcat summary`.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    bag::reader::{Bag, Part},
    output::{self, plural},
};

/// Tell what a recording or a ROS 2 bag has: its files, its length and its topics
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat summary run.mcap
  hazcat summary rosbag2_2026_05_04 --json")]
pub struct Args {
    /// Files, or the directories of bags
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let bag = Bag::open(&self.paths)?;
        // For each topic and type: its messages, and whether it is latched.
        let mut topics = BTreeMap::<(&str, &str), (u64, bool)>::new();
        for (channel, count) in &bag.channels {
            let name = channel.schema.as_ref().map_or("-", |schema| &schema.name);
            let entry = topics.entry((&channel.topic, name)).or_default();
            *entry = (entry.0.saturating_add(*count), entry.1 || channel.history() > 0);
        }
        let messages = topics.values().fold(0, |sum, (count, _)| count.saturating_add(sum));
        let [first, last] = bag.span().unwrap_or_default();
        let length = Duration::from_nanos(last - first);
        let size = |part: &Part| part.file.path.metadata().map_or(0, |it| it.len());
        if self.json {
            let file = |part: &Part| {
                json!({
                    "path": part.file.path.to_string_lossy(),
                    "format": part.file.format(),
                    "compressed": part.file.is_compressed,
                    "bytes": size(part),
                    "cut_short": part.is_cut,
                })
            };
            let topic = |((topic, of), (count, is_latched)): (_, &(u64, bool))| {
                json!({
                    "topic": topic,
                    "type": of,
                    "messages": count,
                    "latched": is_latched,
                })
            };
            return output::print_json(&json!({
                "files": Value::from_iter(bag.parts.iter().map(file)),
                "start_ns": bag.span().map(|_| first),
                "duration_s": length.as_secs_f64(),
                "messages": messages,
                "topics": Value::from_iter(topics.iter().map(|(key, value)| topic((*key, value)))),
            }));
        }
        let files = bag.parts.iter().map(|part| {
            let packing = if part.file.is_compressed { ", zstd" } else { "" };
            let end = if part.is_cut { ", cut short" } else { "" };
            let format = format!("{}{packing}{end}", part.file.format());
            [part.file.path.to_string_lossy().into(), output::bytes(size(part) as f64), format]
        });
        let files =
            output::table([["FILE", "SIZE", "FORMAT"].map(String::from)].into_iter().chain(files));
        let rows = topics.iter().map(|(&(topic, of), &(count, is_latched))| {
            let rate = (count > 1 && last > first)
                .then(|| output::number(count as f64 / length.as_secs_f64()));
            let latched = if is_latched { "yes" } else { "no" };
            [topic.into(), of.into(), count.to_string(), rate.unwrap_or("-".into()), latched.into()]
        });
        let head = ["TOPIC", "TYPE", "MESSAGES", "HZ", "LATCHED"].map(String::from);
        output::print(format_args!(
            "{files}\n\n{} in {}, from {:.3} s after 1970\n\n{}",
            plural(messages, "message"),
            output::time(length),
            first as f64 / 1e9,
            output::table([head].into_iter().chain(rows))
        ))
    }
}
