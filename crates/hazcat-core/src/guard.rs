//! Ending a wait from another thread, or by a signal.

use std::os::fd::{AsFd, BorrowedFd};

use crate::{
    Result,
    os::{event::Event, interrupt},
};

/// A flag that can be waited for. Clones are the same guard, and any thread may trigger it.
///
/// It is a member of a [`Selector`](crate::Selector), or [interrupts](Self::interrupting) any
/// blocking call.
///
/// ```
/// # let directory = tempfile::tempdir()?;
/// # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
/// let mut input = node.subscriber::<f32>("/silent").build()?;
/// let stop = hazcat::Guard::new()?;
/// let stopper = stop.clone();
/// std::thread::spawn(move || stopper.trigger());
///
/// let error = stop.interrupting(|| input.recv()).unwrap_err();
/// assert_eq!(error.kind(), hazcat::ErrorKind::Interrupted);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct Guard {
    pub(crate) event: Event,
    /// A selector lets go of it when the last clone of this is dropped.
    pub(crate) life: std::sync::Arc<()>,
}

impl Guard {
    /// A guard that is not triggered.
    ///
    /// # Errors
    ///
    /// If the process is out of descriptors.
    pub fn new() -> Result<Self> {
        Ok(Self { event: Event::new()?, life: <_>::default() })
    }

    /// Sets it, until someone [takes](Self::take) that. It is safe to call in a signal's handler.
    pub fn trigger(&self) {
        self.event.notify();
    }

    /// Whether it was triggered, once or more. Afterwards it is not.
    pub fn take(&self) -> bool {
        self.event.take() > 0
    }

    /// Runs `work`, in which any of Hazcat's calls that would block on this thread fails with
    /// [`Interrupted`](crate::Error::Interrupted) while the guard is triggered.
    ///
    /// A call that need not wait succeeds as usual. An interrupted receive has taken no message, and
    /// an interrupted `publish` gives its loan back. [`Client::call`](crate::Client::call) gives its
    /// call up, as at a time-out, though the server may run it. Drops, and waits that keep memory
    /// safe from a device, are not interrupted.
    pub fn interrupting<R>(&self, work: impl FnOnce() -> R) -> R {
        interrupt::with(|all| all.events.push(self.event.clone()), work)
    }
}

impl AsFd for Guard {
    /// It is readable while the guard is triggered.
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.event.as_fd()
    }
}

/// Runs `work`, in which a call of Hazcat's fails with [`Interrupted`](crate::Error::Interrupted) if
/// a signal's handler runs on this thread while it sleeps. Otherwise such a call sleeps on.
///
/// This suits an interpreter, which has handlers of its own. As with any system call, a signal just
/// before the sleep goes unnoticed, and so does one during a [`spin`](crate::SubscriberBuilder::spin).
/// A handler that triggers a [`Guard`] has no such gap.
pub fn return_on_signal<R>(work: impl FnOnce() -> R) -> R {
    interrupt::with(|all| all.on_signal = true, work)
}
