//! The keys that pause and step a replay on a terminal.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
};

use rustix::{
    process::getpgrp,
    termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcgetpgrp, tcsetattr},
};

pub enum Key {
    Pause,
    Step,
}

/// While it lives, the terminal gives each key at once and does not show it. Ctrl-C works as ever.
pub struct Keys {
    input: io::Stdin,
    before: Termios,
}

/// In the background, a process that touches its terminal is stopped.
fn is_in_front(input: &io::Stdin) -> bool {
    tcgetpgrp(input) == Ok(getpgrp())
}

impl Keys {
    /// `None` unless this process is in the foreground of a terminal.
    pub fn open() -> Option<Self> {
        let input = Some(io::stdin()).filter(is_in_front)?;
        let before = tcgetattr(&input).ok()?;
        let mut modes = before.clone();
        modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        tcsetattr(&input, OptionalActions::Now, &modes).ok()?;
        Some(Self { input, before })
    }

    /// What is readable when there are keys, unless they are now another program's.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        is_in_front(&self.input).then(|| self.input.as_fd())
    }

    /// Those that were typed, once the descriptor is readable.
    pub fn read(&self) -> Vec<Key> {
        let mut bytes = [0; 64];
        let len = self.descriptor().and_then(|fd| rustix::io::read(fd, &mut bytes).ok());
        let key = |at: usize| match bytes[..=at] {
            [.., b' '] => Some(Key::Pause),
            // The second is the right arrow.
            [.., b's'] | [.., 0x1b, b'[' | b'O', b'C'] => Some(Key::Step),
            _ => None,
        };
        (0..len.unwrap_or(0)).filter_map(key).collect()
    }
}

impl Drop for Keys {
    fn drop(&mut self) {
        if is_in_front(&self.input) {
            let _ = tcsetattr(&self.input, OptionalActions::Now, &self.before);
        }
    }
}
