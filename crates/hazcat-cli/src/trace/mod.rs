//! `hazcat trace`.

mod chain;
mod perfetto;

use std::{
    collections::BTreeSet,
    fs::File,
    os::fd::AsFd,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hazcat::{
    __internal::marks::MACHINE, InfoOnly, Node, Role, Subscriber, Untyped, monotonic_now,
};
use serde_json::{Value, json};

use self::chain::{Chain, Sighting, Summary};
use crate::{interrupt::Interrupt, options, output};

/// Enough to ride out a pause. The publisher keeps as many bodies while this process is stopped.
const DEPTH: usize = 256;
/// The least time that it waits at the end for messages that are still on their way.
const GRACE: Duration = Duration::from_secs(1);
/// The most messages that it keeps of one topic.
const MOST: usize = 2_000_000;

/// Follow messages along a chain of topics by their stamps, and show where the time goes
#[derive(clap::Args)]
#[command(after_help = "Each node of the chain must give its output the stamp of its input.

Examples:
  hazcat trace /camera/image /detections /tracks
  hazcat trace /camera/image /tracks --seconds 60 -o trace.json    # for ui.perfetto.dev")]
pub struct Args {
    /// The topics, in the order that a message passes them
    #[arg(value_parser = options::topic, num_args = 2.., required = true)]
    topics: Vec<String>,
    /// For how long to follow the first topic. Ctrl-C ends it sooner
    #[arg(long, default_value = "10", value_parser = options::interval)]
    seconds: Duration,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also write each message's way to a trace that Perfetto opens
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

type Input = Subscriber<Untyped, InfoOnly>;

impl Args {
    pub fn run(self) -> Result<()> {
        let distinct = BTreeSet::from_iter(&self.topics).len();
        ensure!(distinct == self.topics.len(), "a topic is given twice; name each once");
        // Opened first, so that a wrong path is found before the wait. It is emptied only at the end.
        let open = |path| File::options().append(true).create(true).open(path);
        let file =
            self.output.as_ref().map(|it| open(it).with_context(|| format!("cannot write {it:?}")));
        let (file, interrupt) = (file.transpose()?, Interrupt::catch()?);
        let node = crate::node("hazcat_trace")?;
        let subscribe =
            |topic: &String| node.subscriber(topic).info_only().skip_history().depth(DEPTH).build();
        // The first topic comes last, so that whatever is seen there is seen further on too.
        let mut inputs =
            self.topics.iter().rev().map(subscribe).collect::<Result<Vec<Input>, _>>()?;
        inputs.reverse();

        let mut chain = Chain::new(inputs.len());
        let end = Instant::now() + self.seconds;
        listen(&mut inputs, &mut chain, (Some(&interrupt), end), |chain| chain.seen(0) >= MOST)?;
        chain.close(monotonic_now());
        let linked = self.linked(&node)?;
        let end = Instant::now() + chain.longest().saturating_mul(2).clamp(GRACE, 30 * GRACE);
        // Also after Ctrl-C, or what is on its way would count as dropped.
        listen(&mut inputs, &mut chain, (None, end), Chain::is_complete)?;

        self.explain(&chain, &inputs, &linked);
        if let Some(file) = file {
            perfetto::write(&file, &self.topics, &chain).context("cannot write the trace")?;
        }
        if self.json {
            output::print_json(&self.json(&chain))
        } else {
            output::print(self.table(&chain))
        }
    }

    /// The topics that come from other machines, each with its machine.
    fn linked(&self, node: &Node) -> Result<BTreeSet<(String, String)>> {
        let survey = node.watch()?.survey()?;
        let endpoints = self.topics.iter().flat_map(|topic| survey.endpoints(topic));
        let publishers = endpoints.map(|(_, it)| it).filter(|it| it.role == Role::Publisher);
        Ok(publishers
            .filter_map(|it| Some((it.topic.clone(), it.attributes.get(MACHINE)?.clone())))
            .collect())
    }

    /// Says what a reader of the figures must know.
    fn explain(&self, chain: &Chain, inputs: &[Input], linked: &BTreeSet<(String, String)>) {
        for (topic, machine) in linked {
            output::notice(format_args!(
                "{topic} comes from {machine}. Clocks differ, so its times are those of its arrival here"
            ));
        }
        for (index, (topic, input)) in self.topics.iter().zip(inputs).enumerate() {
            let problem = match (chain.seen(index), chain.repeated(index)) {
                (0, _) => "had no messages; `hazcat doctor` may say why",
                (seen, repeated) if repeated > seen => {
                    "has no stamps, or repeats them; give each message its own"
                }
                _ if index > 0 && chain.seen(index - 1) > 0 && chain.hop(index - 1).count == 0 => {
                    "has none of the stamps of the topic before it; have its node copy its input's header"
                }
                _ if input.missed() > 0 => {
                    "had messages that never came here, which count as dropped"
                }
                _ => continue,
            };
            output::notice(format_args!("{topic} {problem}"));
        }
    }

    fn json(&self, chain: &Chain) -> Value {
        let describe = |it: Summary| {
            let [p50, p99, worst] = it.times.map(|time| time.map(|it| it.as_nanos() as f64 / 1e3));
            json!({"p50_us": p50, "p99_us": p99, "worst_us": worst, "messages": it.count, "dropped": it.dropped})
        };
        let hop = |(index, pair): (usize, &[String])| {
            let mut hop = describe(chain.hop(index));
            (hop["from"], hop["to"]) = (json!(pair[0]), json!(pair[1]));
            hop
        };
        let hops: Value = self.topics.windows(2).enumerate().map(hop).collect();
        json!({"hops": hops, "total": describe(chain.total())})
    }

    fn table(&self, chain: &Chain) -> String {
        let row = |from: &str, to: &str, it: Summary| {
            let [p50, p99, worst] = it.times.map(|time| time.map_or("-".into(), output::time));
            [from.into(), to.into(), it.count.to_string(), it.dropped.to_string(), p50, p99, worst]
        };
        let head = ["FROM", "TO", "MESSAGES", "DROPPED", "P50", "P99", "WORST"].map(String::from);
        let hops =
            self.topics.windows(2).enumerate().map(|(at, it)| row(&it[0], &it[1], chain.hop(at)));
        output::table([head].into_iter().chain(hops).chain([row("total", "", chain.total())]))
    }
}

fn listen(
    inputs: &mut [Input],
    chain: &mut Chain,
    (interrupt, end): (Option<&Interrupt>, Instant),
    is_done: impl Fn(&Chain) -> bool,
) -> Result<()> {
    loop {
        for (index, input) in inputs.iter_mut().enumerate() {
            let next = || input.try_recv().inspect_err(|it| output::notice(it)).ok().flatten();
            for message in std::iter::from_fn(next).take(DEPTH) {
                let header = message.header();
                if chain.seen(index) < 2 * MOST {
                    chain.add(
                        index,
                        Sighting { stamp: header.stamp(), published: header.published() },
                    );
                }
            }
        }
        if Instant::now() >= end || interrupt.is_some_and(Interrupt::has_come) || is_done(chain) {
            return Ok(());
        }
        match interrupt {
            Some(interrupt) => _ = interrupt.wait(inputs.iter().map(AsFd::as_fd), Some(end))?,
            None => std::thread::sleep(Duration::from_millis(1)),
        }
    }
}
