//! Closes the endpoints that the interpreter leaves open, as it does those of daemon threads. A
//! publisher's last messages may still wait for a device, and a node has files to remove.

use std::sync::{Arc, Mutex, Weak};

use crate::{lock, slot::Slot};

/// It is locked only with the GIL, so never at a `fork`.
static OPEN: Mutex<Vec<Weak<dyn Close>>> = Mutex::new(Vec::new());

trait Close: Send + Sync {
    fn close(&self);
}

impl<T: Send> Close for Slot<T> {
    fn close(&self) {
        drop(self.take());
    }
}

/// A slot for `value`, which is emptied at exit.
pub fn closed_at_exit<T: Send + 'static>(what: &'static str, value: T) -> Arc<Slot<T>> {
    let slot = Arc::new(Slot::new(what, value));
    let mut open = lock(&OPEN);
    if open.len() == open.capacity() {
        open.retain(|slot| slot.strong_count() > 0);
    }
    open.push(Arc::downgrade(&slot) as _);
    slot
}

/// It runs after all Python code, so users' own exit handlers can still publish.
extern "C" fn close_all() {
    let open = std::mem::take(&mut *lock(&OPEN));
    open.iter().rev().filter_map(Weak::upgrade).for_each(|slot| slot.close());
}

pub fn install_handler() {
    // SAFETY: the handler calls nothing of Python's. If there is no room for it, peers see this
    // process end as a killed one does.
    unsafe { pyo3::ffi::Py_AtExit(Some(close_all)) };
}
