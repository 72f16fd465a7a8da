//! The real-time publisher's subscribers, which have Hazcat's defaults and sleep in `recv`.

use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use hazcat::Image;
use serde::{Deserialize, Serialize};

use super::publisher::{BYTES, TOPIC, messages};
use crate::env::Env;
use crate::protocol::Outcome;
use crate::role::{Role, role};
use crate::transport::Receiver;
use crate::transport::hazcat_image::Reader;
use crate::{os, pattern};

/// How long a visitor's round waits for a message. None comes if the publisher's round is over.
const FIRST_MESSAGE: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub enum Part {
    /// Reads up to the round's last message. The sample is how many it missed.
    Steady { cpu: usize },
    /// Joins the workers of `directory`, and reads until it is killed. A round's sample is 1 if it
    /// has read a message, and else 0.
    Visitor { directory: PathBuf },
}

impl Part {
    pub fn open(self, env: &Env) -> Result<Box<dyn Role>> {
        match self {
            Self::Steady { cpu } => {
                os::confine_process(&[cpu])?;
                let mut viewer = Viewer::new(env)?;
                Ok(role(move |round| {
                    let sent = messages(round.count);
                    let (end, mut read) = (viewer.last + sent, 0);
                    // A full queue gives up its oldest message, so the last one does arrive.
                    while viewer.last < end {
                        viewer.read()?;
                        read += 1;
                    }
                    Ok(Outcome::of(vec![(sent - read) as f64]))
                }))
            }
            Self::Visitor { directory } => {
                let env = Env::new(&directory);
                let mut viewer = Viewer::new(&env)?;
                let (report, reports) = mpsc::channel();
                thread::spawn(move || {
                    let _ = report.send(viewer.read());
                    loop {
                        if let Err(error) = viewer.read() {
                            return report.send(Err(error));
                        }
                    }
                });
                let mut has_read = false;
                Ok(role(move |_| {
                    let _node = &env;
                    let wait = if has_read { Duration::ZERO } else { FIRST_MESSAGE };
                    if let Ok(result) = reports.recv_timeout(wait) {
                        result?;
                        has_read = true;
                    }
                    Ok(Outcome::of(vec![f64::from(u8::from(has_read))]))
                }))
            }
        }
    }
}

struct Viewer {
    input: Reader<Image>,
    /// The number of the last message that it read.
    last: u64,
}

impl Viewer {
    fn new(env: &Env) -> Result<Self> {
        let subscriber = env.hazcat()?.subscriber::<Image>(TOPIC).build()?;
        Ok(Self { input: Reader::new(subscriber, BYTES)?, last: 0 })
    }

    fn read(&mut self) -> Result<()> {
        self.input.receive(|body| {
            let number = pattern::number(body);
            ensure!(number > self.last, "message {number} came after {}", self.last);
            self.last = number;
            pattern::check(body, number, false)
        })
    }
}
