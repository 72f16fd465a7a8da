//! `hazcat echo`.

mod body;
pub mod text;

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use hazcat::{Image, Info, Kind, Loan, Subscriber, Untyped};
use hazcat_cdr::Value;

use self::{
    body::Decoder,
    text::{Printer, SHOWN},
};
use crate::{options, output, picture};

/// Print a topic's messages by their layout, wherever their bodies are
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat echo /pose
  hazcat echo /pose --count 10 --json | jq .data.yaw
  hazcat echo /camera/image --save frame.png")]
pub struct Args {
    #[arg(value_parser = options::topic)]
    topic: String,
    /// Stop after so many messages
    #[arg(short = 'n', long, value_name = "N", value_parser = options::count)]
    count: Option<u64>,
    /// Write one image as a PNG. With --count, each replaces the last
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Print headers and info alone, which causes no copy from a GPU
    #[arg(long, conflicts_with = "save")]
    info_only: bool,
    /// Print long lists in full
    #[arg(long)]
    full: bool,
    /// Print each message in full, as a line of JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let node = crate::node("hazcat_echo")?;
        let input = node.subscriber::<Untyped>(&self.topic).depth(64);
        let decoder = &mut None;
        if self.info_only {
            let input = input.info_only().build()?;
            return self.each(input, |message| self.print(decoder, message, None));
        }
        self.each(input.build()?, |message| {
            let Some(file) = &self.save else {
                return self.print(decoder, message, Some(message.data()));
            };
            let found = message.message_type();
            ensure!(*found == Image::message_type(), "--save needs an image, and not {found}");
            picture::save(&Info::decode(message.info())?, message.data(), file)
                .with_context(|| format!("cannot write {file:?}"))?;
            self.print(decoder, message, None)
        })
    }

    fn each<D>(
        &self,
        mut input: Subscriber<Untyped, D>,
        mut show: impl FnMut(&Loan<Untyped, D>) -> Result<()>,
    ) -> Result<()> {
        let mut left = self.count.unwrap_or(if self.save.is_some() { 1 } else { u64::MAX });
        // Ctrl-C is not caught, so that it works even while a full pipe holds up the output.
        let (mut missed, mut is_first) = (0, true);
        while left > 0 {
            let next = match std::mem::take(&mut is_first) {
                true => input.recv_timeout(Duration::from_secs(3)),
                false => input.recv().map(Some),
            };
            match next {
                Ok(Some(message)) => {
                    if input.missed() > missed {
                        let more = output::plural(input.missed() - missed, "message");
                        output::notice(format_args!("missed {more}"));
                    }
                    show(&message)?;
                    (left, missed) = (left - 1, input.missed());
                }
                Ok(None) => output::notice(format_args!(
                    "nothing yet; `hazcat doctor {}` may tell why",
                    self.topic
                )),
                Err(error) => output::notice(error),
            }
        }
        Ok(())
    }

    /// `decoder` is kept from one message to the next.
    fn print<D>(
        &self,
        decoder: &mut Option<Decoder>,
        message: &Loan<Untyped, D>,
        bytes: Option<&[u8]>,
    ) -> Result<()> {
        let (header, of) = (message.header(), message.message_type());
        decoder.take_if(|decoder| !decoder.is_for(of));
        let decoder = decoder.get_or_insert_with(|| Decoder::new(of));
        let mut fields = vec![
            ("type", of.name().into()),
            ("sequence", header.sequence().into()),
            ("stamp", Value::Signed(header.stamp())),
            ("frame_id", header.frame_id().into()),
            ("bytes", (message.len() as u64).into()),
        ];
        let limit = if self.full || self.json { usize::MAX } else { SHOWN };
        let (more, left_out) = decoder.describe(message.info(), bytes, limit);
        fields.extend(more);
        if self.json {
            return output::print_json(&Value::record(fields));
        }
        let mut printer = Printer { limit, out: String::new() };
        for (key, value) in &fields {
            printer.field(key, value, if *key == "data" { left_out } else { 0 });
        }
        output::print(printer.out + "---")
    }
}
