//! What can happen to a process, and what its peers must see when it does.
//!
//! Namespaces are made inside a user namespace, which needs no privilege. Tests that need several
//! real users have `root_` in their name, and are ignored unless asked for.

mod sandbox;

mod compatibility;
mod containers;
mod crashes;
mod delivery;
mod directory;
mod exit;
mod fork;
mod names;
mod shortages;
mod signals;
mod stops;
mod users;
mod wake_ups;

use std::{fs, path::Path};

use hazcat::{Node, Publisher, Subscriber};

use crate::harness::{eventually, next, send_number};

/// The names in a directory.
fn listing(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// Sends back each number on `/ping`, plus one, on `/pong`.
struct Echo(Subscriber<u64>, Publisher<u64>);

impl Echo {
    fn new(node: &Node) -> hazcat::Result<Self> {
        Ok(Self(node.subscriber("/ping").build()?, node.publisher("/pong").build()?))
    }

    fn answer(&mut self) {
        let number = *next(&mut self.0);
        send_number(&mut self.1, number + 1);
    }
}

/// The other side of an [`Echo`].
struct Caller(Subscriber<u64>, Publisher<u64>);

impl Caller {
    fn new(node: &Node) -> hazcat::Result<Self> {
        Ok(Self(node.subscriber("/pong").build()?, node.publisher("/ping").build()?))
    }

    /// Waits for a link each way, and checks that both carry a message.
    #[track_caller]
    fn call(&mut self, number: u64) {
        let Self(pongs, pings) = self;
        eventually("an echo is linked", || {
            pongs.publisher_count() > 0 && pings.subscriber_count() > 0
        });
        send_number(pings, number);
        assert_eq!((*next(pongs), pongs.missed()), (number + 1, 0));
    }
}
