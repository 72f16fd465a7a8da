//! `hazcat record`.

use std::{
    collections::{BTreeMap, HashMap},
    os::fd::AsFd,
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result};
use hazcat::{Node, Role, Subscriber, Survey, Untyped, monotonic_now};
use serde_json::json;

use crate::{
    bag::writer::{Splits, Writer},
    interrupt::Interrupt,
    options,
    output::{self, notice, plural},
    pattern::Pattern,
    topics::{is_hidden, topics},
};

/// The longest that a message stays in this process, and so what a kill can lose.
const FLUSH: Duration = Duration::from_millis(250);
/// At the end, the time for a new link or a download from a device to come through.
const SETTLE: Duration = Duration::from_millis(50);
/// At the start, the time for all publishers to answer. A stopped one holds up no topic for longer.
const START: Duration = Duration::from_millis(200);
/// How many messages of one topic are written before the others get a turn.
const TURN: usize = 16;

/// Record topics to an MCAP file or a ROS 2 bag, which ROS 2's tools and Foxglove can open
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat record -o run.mcap
  hazcat record -o frames.mcap /camera/image /pose --count 300
  hazcat record -d run '/camera/**' --exclude '/camera/*/raw' --max-size 2G

In a pattern, * stands for any part of a name between slashes, and ** for any number of parts.")]
pub struct Args {
    /// The file to write
    #[arg(short, long, value_name = "FILE", required_unless_present = "directory")]
    output: Option<PathBuf>,
    /// Write a directory instead, as `ros2 bag record` does
    #[arg(short, long, value_name = "DIR", conflicts_with = "output")]
    directory: Option<PathBuf>,
    /// Names or patterns of topics, which may appear later. The default is all
    #[arg(value_name = "TOPIC", value_parser = Pattern::parse)]
    topics: Vec<Pattern>,
    /// Leave out a topic, or those that fit a pattern. It may be repeated
    #[arg(short = 'x', long, value_name = "TOPIC", value_parser = Pattern::parse)]
    exclude: Vec<Pattern>,
    /// Begin the directory's next file before one has more messages than this, such as 500M
    #[arg(long, value_name = "SIZE", value_parser = options::size, conflicts_with = "output")]
    max_size: Option<u64>,
    /// Begin the directory's next file after so long
    #[arg(long, value_name = "SECONDS", value_parser = options::positive, conflicts_with = "output")]
    max_duration: Option<f64>,
    /// Stop after so many messages in all
    #[arg(short = 'n', long, value_name = "N", value_parser = options::count)]
    count: Option<u64>,
    /// Record every topic, the hidden ones too
    #[arg(short, long, conflicts_with = "topics")]
    all: bool,
    /// How many messages of each publisher may wait for the disk
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = options::depth)]
    depth: usize,
    /// Make publishers that agree to it wait, rather than miss their messages
    #[arg(long)]
    lossless: bool,
    /// Compress the file, which takes more of the processor
    #[arg(long, value_enum)]
    compression: Option<Compression>,
    /// Replace the recording if it exists
    #[arg(short, long)]
    force: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Compression {
    Zstd,
    Lz4,
}

/// One topic's subscriber and its accounts.
struct Tap {
    input: Subscriber<Untyped>,
    /// When it subscribed, on the monotonic clock.
    since: Duration,
    /// For a topic that was found under way: how many messages each publisher has published.
    published: Option<HashMap<u64, u64>>,
    written: u64,
    /// Messages that were taken, but that the file cannot hold.
    unfit: u64,
    has_complained: bool,
}

struct Recorder {
    node: Node,
    writer: Writer,
    /// The time since 1970 at which the monotonic clock was zero. Taken once, so that setting the
    /// clock does not disturb a recording's timing.
    epoch: Duration,
    left: u64,
    flush_at: Option<Instant>,
}

type Taps = BTreeMap<String, Tap>;

impl Args {
    pub fn run(self) -> Result<()> {
        let interrupt = Interrupt::catch()?;
        // A limit on the file's size is then an error like a full disk, and no sudden death.
        signal_hook::flag::register(signal_hook::consts::SIGXFSZ, <_>::default())?;
        let (node, mut taps) = (crate::node("hazcat_record")?, Taps::new());
        let linked = Instant::now() + START;
        for Pattern { text, .. } in
            self.topics.iter().filter(|it| it.is_name() && self.selects(&it.text))
        {
            taps.insert(text.clone(), self.tap(&node, text, Some(linked))?);
        }
        let compression = self.compression.map(|choice| match choice {
            Compression::Zstd => mcap::Compression::Zstd,
            Compression::Lz4 => mcap::Compression::Lz4,
        });
        let splits = Splits {
            size: self.max_size.unwrap_or(u64::MAX),
            duration: self.max_duration.map_or(u64::MAX, |seconds| (seconds * 1e9) as u64),
        };
        let path =
            self.output.as_ref().or(self.directory.as_ref()).context("name a file with -o")?;
        let mut recorder = Recorder {
            node: node.clone(),
            writer: match self.directory {
                Some(_) => Writer::directory(path, splits, self.force, compression)?,
                None => Writer::file(path, self.force, compression)?,
            },
            epoch: SystemTime::UNIX_EPOCH.elapsed()?.saturating_sub(monotonic_now()),
            left: self.count.unwrap_or(u64::MAX),
            flush_at: None,
        };

        let (mut watcher, mut is_late, mut refused) = (node.watch()?, false, Vec::new());
        while recorder.left > 0 && !interrupt.has_come() {
            let fds = [watcher.as_fd()].into_iter().chain(taps.values().map(|it| it.input.as_fd()));
            let ready = interrupt.wait(fds, recorder.flush_at)?;
            for (tap, _) in taps.values_mut().zip(&ready[1..]).filter(|(_, is_ready)| **is_ready) {
                recorder.take(tap, TURN, Duration::MAX)?;
            }
            if ready[0] {
                let survey = watcher.survey()?;
                self.discover(
                    &node,
                    &survey,
                    (!is_late).then_some(linked),
                    &mut taps,
                    &mut refused,
                );
                recorder.announce(&survey, |topic| taps.contains_key(topic))?;
                if !std::mem::replace(&mut is_late, true) && !self.json {
                    notice(format_args!("recording to {path:?}; Ctrl-C ends it"));
                }
            }
            if recorder.flush_at.take_if(|at| *at <= Instant::now()).is_some() {
                recorder.writer.flush()?;
            }
        }
        let end = monotonic_now();
        let has_late = recorder.left > 0 && taps.values().any(|tap| tap.published.is_some());
        let last_survey = has_late.then(|| crate::topics::survey(&node).ok()).flatten();
        for pause in [Duration::ZERO, SETTLE] {
            std::thread::sleep(pause);
            taps.values_mut().try_for_each(|tap| recorder.take(tap, usize::MAX, end))?;
        }
        recorder.writer.finish()?;
        if let Some(survey) = last_survey {
            taps.values_mut().for_each(|tap| tap.count_unheard(&survey));
        }
        self.report(&taps)?;
        anyhow::ensure!(refused.is_empty(), "could not record {}", refused.join(", "));
        Ok(())
    }

    /// A topic that was there at the start is given until `linked` to link.
    fn tap(&self, node: &Node, topic: &str, linked: Option<Instant>) -> Result<Tap> {
        let (input, since) = (node.subscriber(topic).depth(self.depth), monotonic_now());
        let input = input.link_timeout(linked.map_or(Duration::ZERO, |at| at - Instant::now()));
        let input = if self.lossless { input.lossless() } else { input };
        let input = input.build().with_context(|| format!("cannot record {topic}"))?;
        let published = linked.is_none().then(HashMap::new);
        Ok(Tap { input, since, published, written: 0, unfit: 0, has_complained: false })
    }

    fn selects(&self, topic: &str) -> bool {
        let is_chosen = match self.topics.is_empty() {
            true => self.all || !is_hidden(topic),
            false => self.topics.iter().any(|pattern| pattern.selects(topic)),
        };
        is_chosen && !self.exclude.iter().any(|pattern| pattern.fits(topic))
    }

    /// Subscribes to new topics. One that fails does not end the recording.
    fn discover(
        &self,
        node: &Node,
        survey: &Survey,
        linked: Option<Instant>,
        taps: &mut Taps,
        refused: &mut Vec<String>,
    ) {
        for topic in topics(survey, true).iter().filter(|it| self.selects(it.name)) {
            let name = topic.name.to_owned();
            if !taps.contains_key(&name) && !refused.contains(&name) {
                match self.tap(node, &name, linked) {
                    Ok(tap) => _ = taps.insert(name, tap),
                    Err(error) => {
                        notice(format_args!("{error:#}"));
                        refused.push(name);
                    }
                }
            }
        }
    }

    fn report(&self, taps: &Taps) -> Result<()> {
        let written: u64 = taps.values().map(|tap| tap.written).sum();
        let missed = taps.values().fold(0, |sum, tap| tap.missed().saturating_add(sum));
        if self.json {
            let topic = |(topic, tap): (_, &Tap)| json!({ "topic": topic, "messages": tap.written, "missed": tap.missed() });
            let topics: Vec<_> = taps.iter().map(topic).collect();
            output::print_json(
                &json!({ "messages": written, "missed": missed, "topics": topics }),
            )?;
        } else {
            let head = ["TOPIC", "MESSAGES", "MISSED"].map(String::from);
            let rows = taps.iter().map(|(topic, tap)| {
                [topic.clone(), tap.written.to_string(), tap.missed().to_string()]
            });
            output::print(output::table([head].into_iter().chain(rows)))?;
        }
        if missed > 0 {
            notice(format_args!(
                "missed {}; name the topics before they start, raise --depth, or use a faster disk",
                plural(missed, "message")
            ));
        }
        Ok(())
    }
}

impl Recorder {
    fn announce(&mut self, survey: &Survey, is_recorded: impl Fn(&str) -> bool) -> Result<()> {
        for topic in topics(survey, true).iter().filter(|topic| is_recorded(topic.name)) {
            let histories = Vec::from_iter(topic.publishers.iter().map(|(_, it)| it.depth));
            for of in topic.publishers.iter().filter_map(|(_, it)| it.message_type.as_ref()) {
                self.writer.announce(topic.name, of, &histories)?;
            }
        }
        Ok(())
    }

    /// Writes up to `most` of the messages that wait, and stops after one published past `end`.
    fn take(&mut self, tap: &mut Tap, most: usize, end: Duration) -> Result<()> {
        for _ in 0..most {
            if self.left == 0 {
                break;
            }
            let message = match tap.input.try_recv() {
                Ok(Some(message)) => message,
                Ok(None) => break,
                Err(error) => {
                    tap.complain(error.into());
                    break;
                }
            };
            let (header, at) = (message.header(), message.header().published());
            if let Some(published) = &mut tap.published {
                published.insert(header.publisher(), header.sequence().saturating_add(1));
            }
            if !self.writer.knows(tap.input.topic()) {
                // Its publisher, which may be about to end, tells whether it is latched.
                let survey = self.node.watch()?.survey()?;
                self.announce(&survey, |topic| topic == tap.input.topic())?;
            }
            // History is logged as of now, or a replay would start with a long silence.
            let times = [at.max(tap.since), at].map(|time| (self.epoch + time).as_nanos() as u64);
            match self.writer.write(tap.input.topic(), &message, times.into())? {
                Ok(()) => (tap.written, self.left) = (tap.written + 1, self.left - 1),
                Err(error) => {
                    tap.unfit += 1;
                    tap.complain(error);
                }
            }
            self.flush_at.get_or_insert_with(|| Instant::now() + FLUSH);
            if at > end {
                break;
            }
        }
        Ok(())
    }
}

impl Tap {
    /// Only once, since the report counts the rest.
    fn complain(&mut self, error: anyhow::Error) {
        if !std::mem::replace(&mut self.has_complained, true) {
            notice(format_args!("missed a message on {}: {error:#}", self.input.topic()));
        }
    }

    /// Accounts for the publishers of a new topic that said all that they had before it was found.
    fn count_unheard(&mut self, survey: &Survey) {
        let (Some(published), topic) = (&mut self.published, self.input.topic()) else { return };
        for (_, peer) in survey.endpoints(topic).filter(|(_, it)| it.role == Role::Publisher) {
            published.entry(peer.id).or_insert(peer.messages);
        }
        if published.is_empty() {
            notice(format_args!("nothing came on {topic}; name a topic to get its first messages"));
        }
    }

    /// With what a new topic published before it was found.
    fn missed(&self) -> u64 {
        let published = self.published.iter().flat_map(HashMap::values);
        let published = published.fold(0, |sum, count| count.saturating_add(sum));
        self.input.missed().saturating_add(self.unfit).max(published.saturating_sub(self.written))
    }
}
