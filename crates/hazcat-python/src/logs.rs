//! Hazcat's warnings, on their way to `logging`.
//!
//! They are queued for a Python thread to fetch. Hazcat logs under locks and on threads of its own,
//! and taking the GIL there could deadlock, or meet an interpreter that is shutting down.

use std::sync::{
    Arc, Mutex, RwLock,
    mpsc::{Receiver, SyncSender, sync_channel},
};

use pyo3::prelude::*;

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
    hazcat::__internal::log_to(|level, text| {
        if let Some(queue) = queue() {
            let _ = queue.sender.try_send((level, text));
        }
    });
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
