//! `hazcat foxglove`.
//!
//! Foxglove's server lets any web page in, and queues a count of messages for a viewer, whatever their
//! size. So each viewer gets a server of its own on a secret loopback address, behind a gate that
//! checks its origin and sees how far behind it is.

mod gate;
mod requests;
mod viewer;

use std::{net::TcpListener, os::fd::AsFd, sync::Arc, thread};

use anyhow::{Context, Result};
use hazcat::Node;

use crate::{interrupt::Interrupt, output, pattern::Pattern};

/// The most connections at once.
const VIEWERS: usize = 16;

/// Serve every topic to Foxglove and Lichtblick
#[derive(clap::Args)]
#[command(after_help = "Examples:
  hazcat foxglove                        # open ws://localhost:8765 in the desktop app
  hazcat foxglove --allow-origin https://app.foxglove.dev --allow-publish /cmd_vel")]
pub struct Args {
    /// Where viewers connect. Beyond loopback, whoever reaches it can read every topic
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:8765")]
    listen: String,
    /// A web page that may connect, such as https://app.foxglove.dev
    #[arg(long, value_name = "ORIGIN", value_parser = gate::origin)]
    allow_origin: Vec<String>,
    /// Topics that viewers may publish on [default: none]
    #[arg(long, value_name = "PATTERN", value_parser = Pattern::parse)]
    allow_publish: Vec<Pattern>,
}

struct Shared {
    node: Node,
    args: Args,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (interrupt, address) = (Interrupt::catch()?, &self.listen);
        let listener = TcpListener::bind(address).with_context(|| {
            format!("cannot listen on {address}; give --listen a free ADDRESS:PORT of this machine")
        })?;
        listener.set_nonblocking(true)?;
        let shared = Arc::new(Shared { node: crate::node("hazcat_foxglove")?, args: self });
        output::notice(format_args!("serving on ws://{}", listener.local_addr()?));
        while !interrupt.has_come() {
            interrupt.wait([listener.as_fd()], None)?;
            // Each connection's thread has a share.
            match listener.accept() {
                Ok(_) if Arc::strong_count(&shared) > VIEWERS => {
                    output::notice(format_args!(
                        "a viewer is refused, since {VIEWERS} are connected"
                    ));
                }
                Ok((stream, from)) => {
                    let shared = shared.clone();
                    let report = move |error| output::notice(format_args!("{from}: {error:#}"));
                    thread::Builder::new()
                        .spawn(move || viewer::serve(stream, &shared).unwrap_or_else(report))?;
                }
                Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {}
                Err(error) => {
                    output::notice(format_args!("cannot accept a viewer: {error}"));
                    thread::sleep(std::time::Duration::from_secs(1));
                }
            }
        }
        Ok(())
    }
}
