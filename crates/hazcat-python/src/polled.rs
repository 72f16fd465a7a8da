//! Waiting for a timer or a watcher, which cannot sleep by themselves.

use std::{os::fd::AsFd, time::Duration};

use pyo3::prelude::*;

use crate::{
    error::Result,
    slot::{Patience, Slot},
};

/// Something that has only a descriptor, with the means to sleep on that.
pub struct Polled<T> {
    pub source: T,
    selector: hazcat::Selector<()>,
}

impl<T: AsFd + Send> Polled<T> {
    pub fn slot(what: &'static str, source: T) -> Result<Slot<Self>> {
        let mut selector = hazcat::Selector::new()?;
        selector.add((), source.as_fd())?;
        Ok(Slot::new(what, Self { source, selector }))
    }

    /// Waits until `take` finds something.
    pub fn recv<R: Send>(
        slot: &Slot<Self>,
        py: Python<'_>,
        timeout: Option<f64>,
        take: impl Fn(&mut T) -> hazcat::Result<Option<R>> + Sync,
    ) -> Result<Option<R>> {
        slot.look_or_wait(py, Patience::new(timeout, Duration::ZERO)?, |polled, time| {
            match take(&mut polled.source)? {
                None if !time.is_zero() => polled.selector.wait(Some(time))?,
                found => return Ok(found),
            };
            take(&mut polled.source)
        })
    }
}
