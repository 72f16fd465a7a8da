//! `hazcat play`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    path::PathBuf,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use hazcat::{Error, Header, Kind, MessageType, Survey};
use hazcat_cdr::Mapping;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use crate::{
    bag::{channel, contents::Contents, order},
    interrupt::Interrupt,
    options,
    outlet::{self, Outlet, Stage},
    output::{self, notice, plural},
    topics,
};

/// Replay an MCAP recording or a ROS 2 bag, with its timing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat play run.mcap --wait-for-subscribers
  hazcat play run.mcap --rate 0.5 --loop --domain cuda --topics /camera/image")]
pub struct Args {
    file: PathBuf,
    /// How many times as fast as it was recorded
    #[arg(short, long, default_value = "1", value_parser = options::positive)]
    rate: f64,
    /// Start again at the end
    #[arg(short, long = "loop")]
    looping: bool,
    /// Play only these
    #[arg(long, value_name = "TOPIC", num_args = 1.., value_parser = options::topic)]
    topics: Vec<String>,
    #[command(flatten)]
    outlet: outlet::Options,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

/// A channel that is played.
struct Track {
    topic: String,
    /// `None` for plain bytes.
    mapping: Option<Mapping>,
    message_type: MessageType,
}

/// A topic that is played. Its publisher changes if its channels' types differ.
struct Voice {
    outlet: Option<(Outlet, MessageType)>,
    /// How many messages the file has for it.
    expected: u64,
    played: u64,
    skipped: u64,
}

struct Player {
    stage: Stage,
    interrupt: Interrupt,
    tracks: BTreeMap<u16, Track>,
    voices: BTreeMap<String, Voice>,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let context = || format!("cannot play {:?}", self.file);
        let (file, contents) = Contents::open(&self.file).with_context(context)?;
        let (interrupt, stage) = (Interrupt::catch()?, self.outlet.open("hazcat_play")?);
        let survey = stage.survey()?;
        let mut tracks = self.tracks(&contents, &survey).with_context(context)?;
        let mut player =
            Player { stage, interrupt, tracks: BTreeMap::new(), voices: BTreeMap::new() };
        // A number from a ROS bag can also be played serialised. If the player is to wait for
        // subscribers anyway, it lets them choose.
        let is_open = |(id, track): &(&u16, &Track)| {
            let is_number = track.message_type.is_single() && track.message_type.schema().is_some();
            let is_free = topics::type_of(&survey, &track.topic).is_none();
            is_number
                && is_free
                && player.stage.waits
                && contents.counts.get(id).is_some_and(|&it| it > 0)
        };
        let open =
            BTreeSet::from_iter(tracks.iter().filter(is_open).map(|(_, it)| it.topic.clone()));
        tracks.retain(|_, track| !open.contains(&track.topic));
        player.advertise(tracks, &contents)?;
        if !open.is_empty() {
            let _placeholders = player.stage.await_choice(&open, &player.interrupt)?;
            let mut tracks =
                self.tracks(&contents, &player.stage.survey()?).with_context(context)?;
            tracks.retain(|_, track| open.contains(&track.topic));
            player.advertise(tracks, &contents)?;
        }

        let heard = player.voices.values().filter(|voice| voice.expected > 0);
        let outlets = heard.filter_map(|voice| Some(&voice.outlet.as_ref()?.0)).collect();
        player.stage.await_subscribers(outlets, &player.interrupt)?;
        self.play(&mut player, &file, &contents).with_context(context)?;
        self.report(&player.voices, contents.is_cut)
    }

    fn tracks(&self, contents: &Contents, survey: &Survey) -> Result<BTreeMap<u16, Track>> {
        let (mut tracks, mut known) = (BTreeMap::new(), Vec::new());
        for (&id, channel) in &contents.channels {
            let Ok(topic) = options::topic(&channel.topic);
            known.push(topic.clone());
            if !self.topics.is_empty() && !self.topics.contains(&topic) {
                continue;
            }
            let (schema, in_use) =
                (contents.schemas.get(&channel.schema_id), topics::type_of(survey, &topic));
            let mapping = channel::mapping(channel, schema, in_use.as_ref())
                .with_context(|| format!("{topic:?}"))?;
            let message_type = mapping.as_ref().map(|it| it.message_type().clone());
            let message_type = message_type.unwrap_or_else(|| {
                notice(format_args!("{topic:?} has no ROS 2 type, so it plays as [u8]"));
                <[u8]>::message_type()
            });
            tracks.insert(id, Track { topic, mapping, message_type });
        }
        for topic in &self.topics {
            ensure!(known.contains(topic), "it has no {topic:?}, only {known:?}");
        }
        let orphan = contents.counts.keys().find(|id| !contents.channels.contains_key(id));
        ensure!(orphan.is_none(), "it has messages on a channel that it does not define");
        Ok(tracks)
    }

    fn play(&self, player: &mut Player, file: &File, contents: &Contents) -> Result<()> {
        let total = player.voices.values().fold(0, |sum, it| it.expected.saturating_add(sum));
        let bar = ProgressBar::new(total)
            .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} {elapsed}")?)
            .with_finish(ProgressFinish::AndClear);
        let wanted: Vec<_> = player.tracks.keys().copied().collect();
        loop {
            let (mut origin, mut count, mut latest) = (None, 0u64, 0.0);
            bar.reset();
            let is_wanted = |channel| wanted.binary_search(&channel).is_ok();
            order::each_message(file, contents, is_wanted, |time, channel, data| {
                let (start, first) = *origin.get_or_insert_with(|| (Instant::now(), time));
                latest = time.saturating_sub(first) as f64 / 1e9 / self.rate;
                player.interrupt.sleep_until(start, latest)?;
                count += 1;
                bar.inc(1);
                player.send(channel, data, &bar)
            })?;
            let Some((start, _)) = origin.filter(|_| self.looping) else { return Ok(()) };
            // The first message follows the last by a mean gap, or a second if they are one.
            let gap = if latest > 0.0 { latest / (count - 1) as f64 } else { 1.0 / self.rate };
            player.interrupt.sleep_until(start, latest + gap)?;
        }
    }

    fn report(&self, voices: &BTreeMap<String, Voice>, is_cut: bool) -> Result<()> {
        let played: u64 = voices.values().map(|voice| voice.played).sum();
        if self.json {
            let topic = |(topic, voice): (_, &Voice)| json!({ "topic": topic, "messages": voice.played, "skipped": voice.skipped });
            let topics: Vec<_> = voices.iter().map(topic).collect();
            output::print_json(
                &json!({ "messages": played, "cut_short": is_cut, "topics": topics }),
            )?;
        } else {
            let topics = plural(voices.values().filter(|it| it.played > 0).count() as u64, "topic");
            output::print(format_args!("played {} on {topics}", plural(played, "message")))?;
        }
        if is_cut {
            notice(format_args!("{:?} is cut short; all that is complete was played", self.file));
        }
        let skipped = voices.values().fold(0, |sum, voice| voice.skipped.saturating_add(sum));
        ensure!(skipped == 0, "{} could not be played", plural(skipped, "message"));
        Ok(())
    }
}

impl Player {
    fn advertise(&mut self, mut new: BTreeMap<u16, Track>, contents: &Contents) -> Result<()> {
        let count = |id: &u16| contents.counts.get(id).copied().unwrap_or(0);
        for (id, track) in &new {
            let silent = Voice { outlet: None, expected: 0, played: 0, skipped: 0 };
            let voice = self.voices.entry(track.topic.clone()).or_insert(silent);
            voice.expected = voice.expected.saturating_add(count(id));
        }
        // Topics without messages come first, so that a recorder which has found the others has
        // found them too.
        let mut tracks: Vec<_> = new.iter().collect();
        tracks.sort_by_key(|(id, track)| (self.voices[&track.topic].expected > 0, count(id) == 0));
        let mut refused = Vec::new();
        for (id, Track { topic, message_type, .. }) in tracks {
            let voice = self.voices.get_mut(topic).expect("each track has a voice");
            match voice.outlet.is_none().then(|| self.stage.outlet(topic, message_type)) {
                Some(Err(error @ Error::Name { .. })) => {
                    notice(format_args!("skipping a topic: {error}"));
                    (voice.expected, voice.skipped) = (0, voice.skipped.saturating_add(count(id)));
                    refused.push(*id);
                }
                Some(outlet) => voice.outlet = Some((outlet?, message_type.clone())),
                None => {}
            }
        }
        new.retain(|id, _| !refused.contains(id));
        self.tracks.extend(new);
        Ok(())
    }

    fn send(&mut self, channel: u16, data: &[u8], bar: &ProgressBar) -> Result<()> {
        let Track { topic, mapping, message_type } = &self.tracks[&channel];
        let voice = self.voices.get_mut(topic).expect("each track has a voice");
        let parts = match mapping.as_ref().map(|mapping| mapping.read(data)).transpose() {
            Ok(parts) => parts,
            Err(error) => {
                if voice.skipped == 0 {
                    bar.suspend(|| notice(format_args!("skipping a message on {topic}: {error}")));
                }
                voice.skipped += 1;
                return Ok(());
            }
        };
        voice.outlet.take_if(|(_, known)| {
            (&*known, known.schema()) != (message_type, message_type.schema())
        });
        let (outlet, _) = match &mut voice.outlet {
            Some(outlet) => outlet,
            none => none.insert((self.stage.outlet(topic, message_type)?, message_type.clone())),
        };
        let message = match &parts {
            Some(parts) => (parts.header.clone(), parts.info.clone(), &*parts.body),
            None => (Header::default(), Vec::new(), data),
        };
        outlet.send(message, &self.interrupt).map(|()| voice.played += 1)
    }
}
