//! `hazcat list`.

use anyhow::Result;

use crate::{
    output,
    topics::{Topic, topics, total},
};

/// List the topics, with their types, endpoints and domains
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat list
  hazcat list --json | jq -r '.[].topic'")]
pub struct Args {
    /// Include hidden topics, in whose names a part starts with `_`
    #[arg(short, long)]
    all: bool,
    /// Print JSON, with all that `info` tells of each topic
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let node = crate::node("hazcat_list")?;
        let survey = crate::topics::survey(&node)?;
        let topics = topics(&survey, self.all);
        if self.json {
            return output::print_json(&topics.iter().map(Topic::json).collect::<Vec<_>>());
        }
        if topics.is_empty() {
            let directory = node.directory();
            output::notice(format_args!(
                "no topics in {directory:?}; `hazcat doctor` may tell why"
            ));
            return Ok(());
        }
        let head = ["TOPIC", "TYPE", "PUBS", "SUBS", "MESSAGES", "DOMAINS"].map(String::from);
        let row = |topic: &Topic<'_>| {
            [
                topic.name.into(),
                topic.message_type().map(|it| it.name()).or(topic.offered()).unwrap_or("-").into(),
                topic.publishers.len().to_string(),
                topic.subscribers.len().to_string(),
                total(&topic.publishers, |it| it.messages).to_string(),
                topic.domains().into_iter().map(output::domain).collect::<Vec<_>>().join(", "),
            ]
        };
        output::print(output::table([head].into_iter().chain(topics.iter().map(row))))
    }
}
