//! What a service and a client have in common: messages that wait for ROS to take them.

use std::{
    os::fd::{AsFd, AsRawFd, RawFd},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use crate::{
    backlog::{Backlog, Next},
    context::Node,
    error::{Result, Unreadable},
    listener::{Listener, ListenerThread},
    lock,
    wait::{Bells, Source},
};

/// Gives requests or responses. Its descriptor is readable when it may have one.
pub(crate) trait Receiver: AsFd + Send + 'static {
    type Item: Send;

    fn next(&mut self) -> hazcat::Result<Next<Self::Item>>;
}

pub(crate) struct Inbox<R: Receiver> {
    name: String,
    pub(crate) state: Mutex<State<R>>,
    pub(crate) unreadable: Unreadable,
    bells: Bells,
    pub(crate) listener: Listener,
    listener_thread: Arc<ListenerThread>,
    this: Weak<Self>,
}

pub(crate) struct State<R: Receiver> {
    pub(crate) receiver: R,
    backlog: Backlog<R::Item>,
}

impl<R: Receiver> Inbox<R> {
    pub(crate) fn new(node: &Node, name: &str, receiver: R) -> Arc<Self> {
        Arc::new_cyclic(|this| Self {
            name: name.into(),
            state: Mutex::new(State { receiver, backlog: Backlog::new(usize::MAX) }),
            unreadable: Unreadable::new(name),
            bells: Bells::default(),
            listener: Listener::default(),
            listener_thread: node.listeners(),
            this: this.clone(),
        })
    }

    pub(crate) fn receive(&self, State { receiver, backlog }: &mut State<R>) {
        if backlog.fill(&self.name, || receiver.next()).has_changed {
            self.bells.ring();
        }
    }

    pub(crate) fn take(&self) -> Option<R::Item> {
        let mut state = lock(&self.state);
        if state.backlog.first().is_none() {
            self.receive(&mut state);
        }
        let item = state.backlog.pop()?;
        if state.backlog.is_paused {
            self.receive(&mut state);
        }
        Some(item)
    }

    pub(crate) fn is_ready(&self) -> bool {
        lock(&self.state).backlog.first().is_some()
    }

    pub(crate) fn follow(&self) -> Result {
        self.listener_thread.follow(self.this.clone())
    }
}

impl<R: Receiver> Source for Inbox<R> {
    fn bells(&self) -> &Bells {
        &self.bells
    }

    fn watch(&self, _: bool, fds: &mut Vec<RawFd>) -> Option<Duration> {
        let state = lock(&self.state);
        fds.extend((!state.backlog.is_paused).then(|| state.receiver.as_fd().as_raw_fd()));
        None
    }

    fn update(&self, _: bool) {
        self.receive(&mut lock(&self.state));
    }

    fn call_listeners(&self) {
        self.listener.call(|| lock(&self.state).backlog.take_untold());
    }

    fn listens(&self) -> Option<bool> {
        self.listener.is_set().then_some(false)
    }
}
