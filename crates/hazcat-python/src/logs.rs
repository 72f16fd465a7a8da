//! Hazcat's warnings, on their way to `logging`.
//!
//! They are queued for a Python thread to fetch. Hazcat logs under locks and on threads of its own,
//! and taking the GIL there could deadlock, or meet an interpreter that is shutting down.

use std::{
    fmt::{self, Write},
    sync::{
        Arc, Mutex, RwLock,
        mpsc::{Receiver, SyncSender, sync_channel},
    },
};

use pyo3::prelude::*;
use tracing::{Event, Level, Metadata, Subscriber, field::Field, span};

use crate::{fork::Local, lock};

/// More lines than this are not kept waiting.
const BACKLOG: usize = 1024;

/// A level as `logging` numbers it, and a text.
type Line = (u8, String);

struct Queue {
    sender: SyncSender<Line>,
    receiver: Mutex<Receiver<Line>>,
}

/// It is only ever tried, since a child of `fork` may inherit it locked.
static QUEUE: RwLock<Option<Arc<Local<Queue>>>> = RwLock::new(None);

fn queue() -> Option<Arc<Local<Queue>>> {
    QUEUE.try_read().ok()?.clone().filter(|queue| !queue.origin.is_inherited())
}

/// Starts to queue this process's lines. Returns whether that is new, and so needs a fetching thread.
#[pyfunction]
pub fn start_logging() -> bool {
    let Some(mut place) = queue().is_none().then(|| QUEUE.try_write().ok()).flatten() else {
        return false;
    };
    let (sender, receiver) = sync_channel(BACKLOG);
    *place = Some(Arc::new(Local::new(Queue { sender, receiver: receiver.into() })));
    // In a child of `fork` it is set already.
    let _ = tracing::subscriber::set_global_default(Logger);
    true
}

/// Waits for the next line, which is `None` once the lines before a `stop_logging` are all taken.
#[pyfunction]
pub fn next_log(py: Python<'_>) -> Option<Line> {
    let queue = queue()?;
    py.detach(|| lock(&queue.receiver).recv().ok()).filter(|(level, _)| *level > 0)
}

#[pyfunction]
pub fn stop_logging() {
    if let Some(queue) = queue() {
        let _ = queue.sender.try_send(Line::default());
    }
}

struct Logger;

impl Subscriber for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, event: &Event<'_>) {
        let (mut message, mut details) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(details, " {name}={value:?}"),
            };
        });
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            Level::INFO => 20,
            _ => 10,
        };
        if let Some(queue) = queue() {
            let _ = queue.sender.try_send((level, message + &details));
        }
    }

    fn new_span(&self, _span: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _span: &span::Id, _values: &span::Record<'_>) {}

    fn record_follows_from(&self, _span: &span::Id, _follows: &span::Id) {}

    fn enter(&self, _span: &span::Id) {}

    fn exit(&self, _span: &span::Id) {}
}
