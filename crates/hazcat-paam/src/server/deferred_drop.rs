//! Moves the dropping of device resources to a thread of its own.

use std::{
    ops::Deref,
    sync::{
        Arc,
        mpsc::{self, Sender},
    },
};

/// The queue of the thread that drops values.
pub(super) type DropQueue = Sender<Box<dyn Send>>;

/// Waits until everything that is in the queue now has been dropped.
pub(super) fn wait_for_drops(queue: &DropQueue) {
    // Values are dropped in order, and dropping the sender ends the wait.
    let (sender, receiver) = mpsc::channel::<()>();
    drop(queue.send(Box::new(sender)));
    let _ = receiver.recv();
}

/// A value that is sent to the `DropQueue` when it is dropped. A driver may wait for running
/// kernels before it frees anything, and the dispatcher must not wait.
pub(super) struct DeferredDrop<T: Send + 'static>(Option<T>, DropQueue);

impl<T: Send> DeferredDrop<T> {
    pub(super) fn new(value: T, drop_queue: &DropQueue) -> Arc<Self> {
        Arc::new(Self(Some(value), drop_queue.clone()))
    }
}

impl<T: Send> Deref for DeferredDrop<T> {
    type Target = T;
    fn deref(&self) -> &T {
        self.0.as_ref().expect("it is there until dropped")
    }
}

impl<T: Send> Drop for DeferredDrop<T> {
    fn drop(&mut self) {
        let _ = self.1.send(Box::new(self.0.take()));
    }
}
