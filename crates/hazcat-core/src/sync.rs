//! All that the [queue](crate::queue) takes from outside. The loom models compile the queue's own
//! source against their version of this module.

pub(crate) use std::sync::atomic::{AtomicU64, fence};

pub(crate) use crate::os::memory::Words;
