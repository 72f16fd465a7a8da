//! The `hazcat-ros2` program. This module is public only for its `main.rs`.

mod rules;
mod table;

use std::{
    ffi::OsString,
    io::{self, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    path::PathBuf,
    process::ExitCode,
    time::Instant,
};

use anyhow::{Result, ensure};
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};

use self::{
    rules::{Direction, Rule, Rules, Sort},
    table::Table,
};
use crate::{
    gateway::{Gateway, unique},
    route::RETRY,
};

const EXAMPLES: &str = r#"Examples:
  hazcat-ros2 --out '/camera/*' --rate 5    Show Hazcat's cameras in RViz, five times a second
  hazcat-ros2 --in /scan --out /map         Take one topic from ROS, and give it another
  hazcat-ros2 --both '/**'                  Join this machine to others that run the same
  hazcat-ros2 --service-in /reset           Let Hazcat's clients call a ROS service

In a pattern, * stands for any part of a name between slashes, and ** for any number of parts.

A file has a table for each rule. The first rule that fits a topic decides, and flags come first:
  [[topic]]
  name = "/camera/*"
  direction = "out"      # or "in", or "both"
  rate = 5               # optional, as are the next two
  depth = 2
  best_effort = true

  [[service]]
  name = "/reset"
  direction = "in"

What follows --ros-args is ROS's, and changes names on its side: `-r /here:=/there` renames a topic, and
`-r __ns:=/robot1` moves all that are named here without a leading slash."#;

/// Bridges topics and services between ROS 2 and the Hazcat nodes of this machine, as they come and go.
#[derive(Parser)]
#[command(name = "hazcat-ros2", version, after_help = EXAMPLES, arg_required_else_help = true)]
struct Args {
    /// Topics to carry from ROS to Hazcat, by name or pattern
    #[arg(long = "in", value_name = "TOPIC", num_args = 1..)]
    inward: Vec<String>,
    /// Topics to carry from Hazcat to ROS
    #[arg(long, value_name = "TOPIC", num_args = 1..)]
    out: Vec<String>,
    /// Topics to carry both ways
    #[arg(long, value_name = "TOPIC", num_args = 1..)]
    both: Vec<String>,
    /// ROS services to offer to Hazcat's clients, by name or pattern
    #[arg(long, value_name = "SERVICE", num_args = 1..)]
    service_in: Vec<String>,
    /// Hazcat's services to offer to ROS's clients
    #[arg(long, value_name = "SERVICE", num_args = 1..)]
    service_out: Vec<String>,
    /// The most messages a second on each of these topics; the newest are carried
    #[arg(long, value_name = "HZ")]
    rate: Option<f64>,
    /// How many of their messages to keep if they are latched, and to queue if over 100 [default: 10]
    #[arg(long, value_name = "MESSAGES")]
    depth: Option<usize>,
    /// Publish them to ROS as best-effort, and not reliably
    #[arg(long)]
    best_effort: bool,
    /// A TOML file with more rules
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Args {
    fn rules(self) -> Result<Rules> {
        let Self { rate, depth, best_effort, .. } = self;
        let flags = [
            (self.inward, Direction::In),
            (self.out, Direction::Out),
            (self.both, Direction::Both),
        ];
        let mut rules = Rules::default();
        for (names, direction) in flags {
            for name in names {
                rules.add(Sort::Topic, Rule { name, direction, rate, depth, best_effort })?;
            }
        }
        ensure!(
            !rules.is_empty() || (rate.is_none() && depth.is_none() && !best_effort),
            "--rate, --depth and --best-effort apply to --in, --out and --both; \
             for a file's topics, set them in the file"
        );
        for (names, direction) in
            [(self.service_in, Direction::In), (self.service_out, Direction::Out)]
        {
            names.into_iter().try_for_each(|name| rules.add_service(name, direction))?;
        }
        self.config.iter().try_for_each(|path| rules.read(path))?;
        ensure!(!rules.is_empty(), "no topic is named; see --help");
        Ok(rules)
    }
}

/// Runs the program.
pub fn main() -> ExitCode {
    let Err(error) = run(Args::parse_from(without_ros_args(std::env::args_os()))) else {
        return ExitCode::SUCCESS;
    };
    say(&format!("error: {error:#}"));
    ExitCode::FAILURE
}

/// ROS's arguments reach from `--ros-args` to `--` or the end.
fn without_ros_args(words: impl Iterator<Item = OsString>) -> impl Iterator<Item = OsString> {
    let mut is_ros = false;
    words.filter(move |word| {
        let was_ros = is_ros;
        is_ros = word == "--ros-args" || (is_ros && word != "--");
        !is_ros && !was_ros
    })
}

/// Writes a line in one piece. A closed pipe is no reason to stop bridging.
fn say(words: &str) {
    let _ = io::stderr().write_all(format!("hazcat-ros2: {words}\n").as_bytes());
}

fn run(args: Args) -> Result<()> {
    let rules = args.rules()?;
    if std::env::var_os("ROS_DISCOVERY_SERVER").is_some() {
        // A plain client of such a server hears only of the topics where it has an endpoint.
        // SAFETY: the process has no other thread yet.
        unsafe { std::env::set_var("ROS_SUPER_CLIENT", "TRUE") };
    }
    // Each route takes a few descriptors. If this is refused, running out of them says what to do.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    ensure!(
        !crate::rcl::is_on_hazcat(),
        "on rmw_hazcat, ROS nodes and Hazcat's meet without a bridge; \
         to reach DDS, run this with RMW_IMPLEMENTATION=rmw_fastrtps_cpp"
    );
    let (signalled, alarm) = UnixStream::pair()?;
    signalled.set_nonblocking(true)?;
    for signal in [SIGINT, SIGTERM] {
        signal_hook::low_level::pipe::register(signal, alarm.try_clone()?)?;
    }
    let node = crate::gateway::hazcat_node(table::NODE)?;
    let mut watcher = node.watch()?;
    // Each machine runs one, and ROS wants the names of nodes to differ.
    let name = format!("hazcat_ros2_{}", unique());
    let gateway = Gateway::open(node, (&name, "/"), true, say)?;
    say(&format!("bridging the nodes in {:?}", gateway.hazcat.directory()));

    let (bell, mut table) = (gateway.new_bell()?, Table::new(gateway, name, rules)?);
    while io::Read::read(&mut &signalled, &mut [0]).is_err() {
        if table.follow(watcher.survey()) {
            bell.sleep(&[watcher.as_fd(), signalled.as_fd()], None);
        } else {
            // The attempt that failed may itself have woken the watcher.
            bell.sleep(&[signalled.as_fd()], Some(Instant::now() + RETRY));
        }
    }
    for (topic, count) in table.end() {
        say(&format!("{topic}: lost in all: {count}"));
    }
    Ok(())
}
