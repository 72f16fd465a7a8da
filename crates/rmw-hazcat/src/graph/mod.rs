//! The graph as one context knows it. Nothing is watched until somebody asks or waits for it.

pub(crate) mod cache;
pub(crate) mod keys;

use std::{
    os::fd::{AsFd, AsRawFd, RawFd},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use hazcat::{LinkEvents, Watcher, monotonic_now};

use self::cache::{Cache, Kind};
use crate::{
    error::{Result, warn},
    lock,
    qos::Qos,
    wait::{Bells, GuardCondition, Source},
};

/// When to try again after a watcher could not be made.
const RETRY: Duration = Duration::from_secs(1);

pub(crate) struct Graph {
    pub(crate) node: hazcat::Node,
    /// Those of all clients. A service is available only once it is linked, which is a moment after
    /// it has come into the graph, and ROS waits for that on the graph's guard condition.
    pub(crate) client_links: LinkEvents,
    state: Mutex<State>,
    guards: Mutex<Vec<Weak<GuardCondition>>>,
    bells: Bells,
}

#[derive(Default)]
struct State {
    watcher: Option<Watcher>,
    /// When to make one, if there is none.
    start_at: Duration,
    cache: Cache,
}

impl Graph {
    pub(crate) fn new(node: hazcat::Node) -> Result<Self> {
        let (state, guards, bells) = <_>::default();
        Ok(Self { node, client_links: LinkEvents::new()?, state, guards, bells })
    }

    pub(crate) fn new_guard(self: &Arc<Self>) -> Arc<GuardCondition> {
        let (guard, mut guards) = (Arc::new(GuardCondition::of(self.clone())), lock(&self.guards));
        guards.retain(|guard| guard.strong_count() > 0);
        guards.push(Arc::downgrade(&guard));
        guard
    }

    /// Answers a question about the graph as it is now.
    pub(crate) fn query<R>(&self, ask: impl FnOnce(&Cache) -> Result<R>) -> Result<R> {
        let (mut state, mut has_changed) = (lock(&self.state), false);
        let outcome = self.catch_up(&mut state, &mut has_changed);
        if has_changed {
            lock(&self.guards).iter().filter_map(Weak::upgrade).for_each(|guard| guard.trigger());
        }
        outcome.and_then(|()| ask(&state.cache))
    }

    fn catch_up(
        &self,
        State { watcher, start_at, cache }: &mut State,
        has_changed: &mut bool,
    ) -> Result {
        let watcher = match watcher {
            Some(watcher) => watcher,
            None => {
                *start_at = monotonic_now() + RETRY;
                watcher.insert(self.node.watch()?)
            }
        };
        while self.client_links.try_recv()?.is_some() {
            *has_changed = true;
        }
        while let Some(change) = watcher.try_recv()? {
            *has_changed |= cache.apply(change);
        }
        Ok(())
    }

    pub(crate) fn profiles(&self, topic: &str, kind: Kind) -> Result<Vec<Qos>> {
        self.query(|cache| Ok(cache.on(topic, kind).map(|endpoint| endpoint.qos).collect()))
    }
}

impl Source for Graph {
    fn bells(&self) -> &Bells {
        &self.bells
    }

    fn watch(&self, _: bool, fds: &mut Vec<RawFd>) -> Option<Duration> {
        let state = lock(&self.state);
        let Some(watcher) = &state.watcher else { return Some(state.start_at) };
        fds.extend([watcher.as_fd(), self.client_links.as_fd()].map(|fd| fd.as_raw_fd()));
        None
    }

    fn update(&self, _: bool) {
        if let Err(error) = self.query(|_| Ok(())) {
            warn(format_args!("changes of the graph are delayed: {}", error.message));
        }
    }
}
