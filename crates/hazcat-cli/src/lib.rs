//! The `hazcat` command. It is a library only so that Python's package can have it too.

// Each subcommand is a module with an `Args` and its `run`.
mod admit;
mod bag;
mod call;
mod camera;
mod completions;
mod definition;
mod doctor;
mod echo;
#[cfg(feature = "foxglove")]
mod foxglove;
mod graph;
mod hz;
mod info;
mod interrupt;
#[cfg(feature = "link")]
mod link;
mod list;
mod nodes;
mod options;
mod outlet;
mod output;
mod pattern;
mod picture;
mod play;
mod publish;
mod record;
mod serve;
mod services;
mod summary;
mod top;
mod topics;
mod trace;
mod values;

use std::{ffi::OsString, process::ExitCode};

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// See, diagnose, record and replay Hazcat's topics.
///
/// It looks where nodes meet: in $HAZCAT_DIR, or else /tmp/hazcat-<uid>.
#[derive(Parser)]
#[command(
    name = "hazcat",
    version,
    after_help = "Examples:
  hazcat list
  hazcat doctor /camera/image
  hazcat help record"
)]
enum Command {
    List(list::Args),
    Nodes(nodes::Args),
    Services(services::Args),
    Info(info::Args),
    Echo(echo::Args),
    Pub(publish::Args),
    Call(call::Args),
    Type(definition::Args),
    Hz(hz::Args),
    Trace(trace::Args),
    Top(top::Args),
    Graph(graph::Args),
    Doctor(doctor::Args),
    Record(record::Args),
    Play(play::Args),
    Summary(summary::Args),
    Camera(camera::Args),
    #[cfg(feature = "link")]
    Link(link::Args),
    #[cfg(feature = "foxglove")]
    Foxglove(foxglove::Args),
    Serve(serve::Args),
    Admit(admit::Args),
    Completions(completions::Args),
}

/// The command deals in full names and real time, whatever its shell sets for a robot's nodes.
fn node(name: &str) -> hazcat::Result<hazcat::Node> {
    hazcat::Node::builder(name).use_global_settings(false).build()
}

/// Runs the command line that `arguments` is, with the program's name first. It may end the process.
#[doc(hidden)]
pub fn run(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let command = Command::parse_from(arguments);
    // The doctor reports the limit that the user's other programs have.
    if !matches!(command, Command::Doctor(_)) {
        // Each topic takes a few descriptors. If this is refused, running out of them says what to do.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    }
    let outcome = match command {
        Command::List(args) => args.run(),
        Command::Nodes(args) => args.run(),
        Command::Services(args) => args.run(),
        Command::Info(args) => args.run(),
        Command::Echo(args) => args.run(),
        Command::Pub(args) => args.run(),
        Command::Call(args) => args.run(),
        Command::Type(args) => args.run(),
        Command::Hz(args) => args.run(),
        Command::Trace(args) => args.run(),
        Command::Top(args) => args.run(),
        Command::Graph(args) => args.run(),
        Command::Doctor(args) => args.run(),
        Command::Record(args) => args.run(),
        Command::Play(args) => args.run(),
        Command::Summary(args) => args.run(),
        Command::Camera(args) => args.run(),
        #[cfg(feature = "link")]
        Command::Link(args) => args.run(),
        #[cfg(feature = "foxglove")]
        Command::Foxglove(args) => args.run(),
        Command::Serve(args) => args.run(),
        Command::Admit(args) => args.run(),
        Command::Completions(args) => args.run(),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    match error.downcast_ref::<interrupt::Signalled>() {
        Some(signalled) => signalled.die(),
        None => {
            // An error of Hazcat's has its source in its own message.
            let own = error.chain().position(|cause| cause.is::<hazcat::Error>());
            let causes = error.chain().take(own.map_or(usize::MAX, |index| index + 1));
            output::notice(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "));
        }
    }
    ExitCode::FAILURE
}
