//! Listener callbacks, and the one thread that calls them. It starts when the first is set.

use std::{
    ffi::c_void,
    sync::{
        Arc, Mutex, Weak,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use crate::{
    error::{Result, failure, warn},
    lock,
    ros::rmw_event_callback_t,
    wait::{Bell, Sleeper, Source},
};

/// A user's function, with the data to give it.
pub(crate) struct Callback(unsafe extern "C" fn(*const c_void, usize), *const c_void);

// SAFETY: `rmw.h` says that a callback may be called on any thread.
unsafe impl Send for Callback {}

impl Callback {
    /// # Safety
    ///
    /// The function can be called with that data until another callback takes its place.
    pub(crate) unsafe fn new(function: rmw_event_callback_t, data: *const c_void) -> Option<Self> {
        function.map(|function| Self(function, data))
    }
}

/// The place for one callback.
#[derive(Default)]
pub(crate) struct Listener {
    /// Locked during a call, so that none is under way once another is set.
    callback: Mutex<Option<Callback>>,
    /// SeqCst: see [`Bell`].
    is_set: AtomicBool,
}

impl Listener {
    pub(crate) fn set(&self, callback: Option<Callback>) {
        let mut place = lock(&self.callback);
        self.is_set.store(callback.is_some(), SeqCst);
        *place = callback;
    }

    pub(crate) fn is_set(&self) -> bool {
        self.is_set.load(SeqCst)
    }

    /// If there is a callback, tells it the number that `take_count` gives, unless that is zero.
    pub(crate) fn call(&self, take_count: impl FnOnce() -> usize) {
        if self.is_set()
            && let Some(Callback(function, data)) = *lock(&self.callback)
            && let count @ 1.. = take_count()
        {
            // SAFETY: the promise of `Callback::new`. It is still in place, since that is locked.
            unsafe { function(data, count) };
        }
    }
}

/// A context's thread for callbacks.
#[derive(Default)]
pub(crate) struct ListenerThread {
    shared: Arc<Mutex<Shared>>,
    running: Mutex<Option<(Arc<Bell>, JoinHandle<()>)>>,
}

#[derive(Default)]
struct Shared {
    /// Weak, so that an entity leaves its topic when it is destroyed.
    sources: Vec<Weak<dyn Source>>,
    has_stopped: bool,
}

impl ListenerThread {
    /// For a source whose callback has just been set. What came before is told at once.
    pub(crate) fn follow(&self, weak: Weak<dyn Source>) -> Result {
        let Some(source) = weak.upgrade() else { return Ok(()) };
        let Some(for_events) = source.listens() else { return Ok(()) };
        source.update(for_events);
        source.call_listeners();
        let (mut running, mut shared) = (lock(&self.running), lock(&self.shared));
        if running.is_none() && !shared.has_stopped {
            let (sleeper, shared) = (Sleeper::new()?, self.shared.clone());
            let (bell, thread) =
                (sleeper.bell.clone(), thread::Builder::new().name("hazcat-listen".into()));
            let thread = thread.spawn(move || listen(&shared, sleeper));
            *running = Some((
                bell,
                thread.map_err(|error| failure(format!("cannot start a thread: {error}")))?,
            ));
        }
        if !shared.sources.iter().any(|known| known.ptr_eq(&weak)) {
            shared.sources.push(weak);
        }
        if let Some((bell, _)) = &*running {
            source.bells().add(bell);
            bell.ring();
        }
        Ok(())
    }

    pub(crate) fn stop(&self) {
        lock(&self.shared).has_stopped = true;
        let running = lock(&self.running).take();
        if let Some((bell, thread)) = running {
            bell.ring();
            // A callback may be what ends the context.
            if thread.thread().id() != thread::current().id() {
                let _ = thread.join();
            }
        }
    }
}

fn listen(shared: &Mutex<Shared>, mut sleeper: Sleeper) {
    let mut sources = Vec::new();
    loop {
        sleeper.prepare();
        let mut known = lock(shared);
        if known.has_stopped {
            return;
        }
        known.sources.retain(|source| source.strong_count() > 0);
        sources.clone_from(&known.sources);
        drop(known);
        for source in sources.iter().map(Weak::upgrade) {
            let for_events = source.as_ref().and_then(|source| source.listens());
            let source = source.filter(|_| for_events.is_some());
            source.iter().for_each(|source| source.call_listeners());
            sleeper.watch(source.as_deref(), for_events == Some(true));
        }
        if let Err(error) = sleeper.sleep(None) {
            warn(format_args!("callbacks are delayed: {}", error.message));
            thread::sleep(Duration::from_secs(1));
        }
        for (_, source) in sources.iter().enumerate().filter(|(index, _)| sleeper.has_news(*index))
        {
            if let Some(source) = source.upgrade() {
                source.update(source.listens() == Some(true));
                source.call_listeners();
            }
        }
    }
}
