//! `hazcat play`.

mod keys;
mod pacer;
mod player;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use self::{
    keys::Keys,
    pacer::Pacer,
    player::{Player, Voice},
};
use crate::{
    bag::reader::Bag,
    interrupt::Interrupt,
    options,
    outlet::{self, Stage},
    output::{self, notice, plural},
    pattern::Pattern,
};

/// In nanoseconds, a day. A longer gap between two messages means that the recorder's clock was set.
const JUMP: u64 = 24 * 3600 * 1_000_000_000;

/// Replay an MCAP recording or a ROS 2 bag, with its timing
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat play run.mcap --wait-for-subscribers
  hazcat play run.mcap --rate 0.5 --loop --domain cuda --topics /camera/image
  hazcat play rosbag2_2026_05_04 --clock --start 30 --duration 10 --remap /scan:=/front/scan

On a terminal, the space bar pauses and resumes, and s or the right arrow then plays one message.")]
pub struct Args {
    /// Files, or the directories of bags. They play together, in time order
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// How many times as fast as it was recorded
    #[arg(short, long, default_value = "1", value_parser = options::positive)]
    rate: f64,
    /// Start again at the end
    #[arg(short, long = "loop")]
    looping: bool,
    /// Play only these, by name or pattern
    #[arg(long, value_name = "TOPIC", num_args = 1.., value_parser = Pattern::parse)]
    topics: Vec<Pattern>,
    /// Leave out a topic, or those that fit a pattern. It may be repeated
    #[arg(short = 'x', long, value_name = "TOPIC", value_parser = Pattern::parse)]
    exclude: Vec<Pattern>,
    /// Begin so far into the recording. Latched topics get their earlier messages
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = options::nanoseconds)]
    start: u64,
    /// Play so much of it
    #[arg(long, value_name = "SECONDS", value_parser = options::nanoseconds)]
    duration: Option<u64>,
    /// Play a topic under another name. It may be repeated
    #[arg(long, value_name = "FROM:=TO", value_parser = remapping)]
    remap: Vec<(String, String)>,
    /// Publish the recording's time on /clock, for nodes that use simulated time
    #[arg(long)]
    clock: bool,
    /// How often to do that between messages
    #[arg(long, value_name = "HZ", default_value = "100", value_parser = options::positive, requires = "clock")]
    clock_rate: f64,
    /// Begin paused
    #[arg(short, long)]
    paused: bool,
    #[command(flatten)]
    outlet: outlet::Options,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

fn remapping(text: &str) -> Result<(String, String), &'static str> {
    let (from, to) = text.split_once(":=").ok_or("give two topics, as in /scan:=/front/scan")?;
    let (Ok(from), Ok(to)) = (options::topic(from), options::topic(to));
    Ok((from, to))
}

/// A name that ROS 2 allows, and that is none of those `taken`.
fn mend(name: &str, taken: &BTreeSet<String>) -> String {
    let part = |part: &str| {
        let start =
            if part.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') { "" } else { "x" };
        format!("/{start}{}", part.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
    };
    let mut mended: String = name.split('/').filter(|it| !it.is_empty()).map(part).collect();
    // With room for a number.
    mended.truncate(200);
    let mended = if mended.is_empty() { "/x" } else { mended.trim_end_matches('/') };
    let numbered = (2..).map(|number| format!("{mended}_{number}"));
    let mut names = [mended.to_owned()].into_iter().chain(numbered);
    names.find(|name| !taken.contains(name)).unwrap_or_default()
}

impl Args {
    pub fn run(self) -> Result<()> {
        let bag = Bag::open(&self.paths)?;
        let (interrupt, stage) = (Interrupt::catch()?, self.outlet.open("hazcat_play")?);
        let names = self.names(&bag, &stage)?;
        let [first, last] = bag.span().unwrap_or_default();
        let length = output::time(Duration::from_nanos(last - first));
        ensure!(self.start <= last - first, "--start is past the end, since it lasts {length}");
        let keys = Keys::open();
        ensure!(keys.is_some() || !self.paused, "--paused needs a terminal, on which to resume");
        let period = Duration::try_from_secs_f64(self.clock_rate.recip()).unwrap_or(Duration::MAX);
        let clock = self.clock.then(|| stage.clock().map(|it| (it, period))).transpose()?;

        let mut player = Player::start(&bag, &names, &stage, &interrupt)?;
        if keys.is_some() && !self.json {
            notice("the space bar pauses and resumes, and s then plays one message");
        }
        let mut pacer = Pacer::new(&interrupt, self.rate, (keys, self.paused), clock);
        let total = player.voices.values().fold(0, |sum, it| it.expected.saturating_add(sum));
        let bar = ProgressBar::new(total)
            .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} {elapsed}")?)
            .with_finish(ProgressFinish::AndClear);
        while let Some(end) = self.play_once(&bag, &mut player, &mut pacer, &bar)?
            && self.looping
        {
            pacer.wait_for(end)?;
            bar.reset();
        }
        drop(bar);
        self.report(&player.voices, &bag)
    }

    /// The topic on which each channel plays, if it does.
    fn names(&self, bag: &Bag, stage: &Stage) -> Result<BTreeMap<usize, String>> {
        let recorded = BTreeSet::from_iter(bag.channels.iter().map(|(it, _)| it.topic.clone()));
        let (mut taken, mut played) = (recorded.clone(), BTreeMap::new());
        let mut known = Vec::from_iter(recorded.iter().cloned());
        taken.extend(self.remap.iter().map(|(_, to)| to.clone()));
        for topic in &recorded {
            let own = if stage.accepts(topic) { topic.clone() } else { mend(topic, &taken) };
            taken.insert(own.clone());
            known.extend((own != *topic).then(|| own.clone()));
            let fits = |pattern: &Pattern| pattern.fits(topic) || pattern.fits(&own);
            if self.exclude.iter().any(fits)
                || !(self.topics.is_empty() || self.topics.iter().any(fits))
            {
                continue;
            }
            let remapped = self.remap.iter().find(|(from, _)| from == topic || *from == own);
            if remapped.is_none() && own != *topic {
                notice(format_args!("{topic:?} is not a valid name, so it plays as {own}"));
            }
            let name = remapped.map_or(own, |(_, to)| to.clone());
            match self.clock && name == "/clock" {
                true => notice("the recorded /clock is left out, since --clock takes its place"),
                false => _ = played.insert(topic, name),
            }
        }
        for pattern in &self.topics {
            let is_there = known.iter().any(|topic| pattern.fits(topic));
            ensure!(is_there, "the recording has no {:?}, only {known:?}", pattern.text);
        }
        for (from, to) in &self.remap {
            ensure!(known.contains(from), "the recording has no {from:?}, only {known:?}");
            ensure!(stage.accepts(to), "{to:?} is not a valid name; use letters, digits and `_`");
        }
        let channels = bag.channels.iter().enumerate();
        Ok(channels
            .filter_map(|(at, (it, _))| Some((at, played.get(&it.topic)?.clone())))
            .collect())
    }

    /// Returns the time at which a loop starts again, unless nothing was played.
    fn play_once(
        &self,
        bag: &Bag,
        player: &mut Player<'_>,
        pacer: &mut Pacer<'_>,
        bar: &ProgressBar,
    ) -> Result<Option<u64>> {
        let [first, last] = bag.span().unwrap_or_default();
        let histories =
            Vec::from_iter((0..bag.channels.len()).map(|at| Some(player.voice(at)?.history)));
        // With a jump in between, only reading the messages tells where the start is.
        let from = if last - first > JUMP { 0 } else { first + self.start };
        let wanted =
            |channel: usize| histories[channel].map(|history| if history > 0 { 0 } else { from });
        // The latched messages from before the start, for each channel.
        let mut earlier = BTreeMap::<usize, VecDeque<(u64, Vec<u8>)>>::new();
        let (mut previous, mut position, mut played) = (first, 0u64, None);
        pacer.restart();
        bag.each_message(wanted, |time, channel, data| {
            match time.saturating_sub(std::mem::replace(&mut previous, time)) {
                gap @ ..=JUMP => position = position.saturating_add(gap),
                gap => {
                    let days = plural(gap / JUMP, "day");
                    bar.suspend(|| {
                        notice(format_args!("passing over a gap of {days}, where a clock was set"))
                    });
                    pacer.restart();
                }
            }
            let Some(offset) = position.checked_sub(self.start) else {
                let kept = earlier.entry(channel).or_default();
                kept.push_back((time, data.to_vec()));
                kept.drain(..kept.len().saturating_sub(histories[channel].unwrap_or(0)));
                return Ok(true);
            };
            if self.duration.is_some_and(|duration| offset > duration) {
                return Ok(false);
            }
            send_earlier(&mut earlier, player, bar)?;
            pacer.wait_for(time)?;
            let (began, _, count) = played.unwrap_or((position, 0, 0u64));
            played = Some((began, position, count + 1));
            bar.inc(1);
            player.send(channel, data, bar).map(|()| true)
        })?;
        send_earlier(&mut earlier, player, bar)?;
        // The first message follows the last by a mean gap, or a second if they are one.
        Ok(played.map(|(began, ended, count)| {
            let gap = (ended - began).checked_div(count - 1).filter(|_| ended > began);
            previous.saturating_sub(position - ended).saturating_add(gap.unwrap_or(1_000_000_000))
        }))
    }

    fn report(&self, voices: &BTreeMap<String, Voice>, bag: &Bag) -> Result<()> {
        let played: u64 = voices.values().map(|voice| voice.played).sum();
        let cut = Vec::from_iter(bag.parts.iter().filter(|part| part.is_cut));
        if self.json {
            let topic = |(topic, Voice { played, skipped, .. }): (_, &Voice)| json!({ "topic": topic, "messages": played, "skipped": skipped });
            let topics: Vec<_> = voices.iter().map(topic).collect();
            output::print_json(
                &json!({ "messages": played, "cut_short": !cut.is_empty(), "topics": topics }),
            )?;
        } else {
            let topics = plural(voices.values().filter(|it| it.played > 0).count() as u64, "topic");
            output::print(format_args!("played {} on {topics}", plural(played, "message")))?;
        }
        for part in cut {
            notice(format_args!(
                "{:?} is cut short; all that is complete was played",
                part.file.path
            ));
        }
        let skipped = voices.values().fold(0, |sum, voice| voice.skipped.saturating_add(sum));
        ensure!(skipped == 0, "{} could not be played", plural(skipped, "message"));
        Ok(())
    }
}

fn send_earlier(
    earlier: &mut BTreeMap<usize, VecDeque<(u64, Vec<u8>)>>,
    player: &mut Player<'_>,
    bar: &ProgressBar,
) -> Result<()> {
    let by_channel = std::mem::take(earlier).into_iter();
    let mut all =
        Vec::from_iter(by_channel.flat_map(|(at, kept)| kept.into_iter().map(move |it| (at, it))));
    all.sort_by_key(|(_, (time, _))| *time);
    all.iter().try_for_each(|(channel, (_, data))| player.send(*channel, data, bar))
}
