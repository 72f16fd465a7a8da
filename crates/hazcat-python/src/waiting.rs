//! The selector, and the members that exist only to be waited for.

use std::{
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    time::Duration,
};

use pyo3::prelude::*;

use crate::{
    error::{Failure, Result},
    fork::Origin,
    graph::Watcher,
    polled::Polled,
    services::{Call, Server},
    slot::{Patience, Slot},
    topics::{Subscriber, Synchronizer},
};

#[pyclass(module = "hazcat._native", frozen)]
pub struct Selector(Slot<hazcat::Selector<u64>>);

#[derive(FromPyObject)]
enum Member {
    Subscriber(Py<Subscriber>),
    Synchronizer(Py<Synchronizer>),
    Server(Py<Server>),
    Call(Py<Call>),
    Timer(Py<Timer>),
    Guard(Py<Guard>),
    Watcher(Py<Watcher>),
    Selector(Py<Selector>),
    Descriptor(RawFd),
}

#[pymethods]
impl Selector {
    #[new]
    fn new() -> Result<Self> {
        Ok(Self(Slot::new("selector", hazcat::Selector::new()?)))
    }

    fn add(&self, key: u64, member: Member) -> Result<()> {
        self.0.with(|selector| {
            Ok(match &member {
                Member::Subscriber(it) => it.get().slot.with(|it| selector.add(key, it)),
                Member::Synchronizer(it) => it.get().slot.with(|it| selector.add(key, it)),
                Member::Server(it) => it.get().slot.with(|it| selector.add(key, it)),
                Member::Call(it) => it.get().slot.with(|it| selector.add(key, &*it)),
                Member::Timer(it) => it.get().0.with(|it| selector.add(key, &it.source)),
                Member::Watcher(it) => it.get().0.with(|it| selector.add(key, it.source.as_fd())),
                Member::Selector(it) => it.get().0.with(|it| selector.add(key, it.as_fd())),
                Member::Guard(it) => Ok(selector.add(key, it.get().local()?)?),
                Member::Descriptor(..0) => Err(Failure::invalid("this file is closed")),
                Member::Descriptor(fd) => {
                    // SAFETY: it is not -1. It is only copied, which fails if it is not open.
                    Ok(selector.add(key, unsafe { BorrowedFd::borrow_raw(*fd) })?)
                }
            })
        })?
    }

    fn remove(&self, key: u64) -> Result<()> {
        self.0.with(|selector| {
            selector.remove(&key);
            Ok(())
        })
    }

    /// The keys of the members that are ready.
    fn recv(&self, py: Python<'_>, timeout: Option<f64>) -> Result<Option<Vec<u64>>> {
        self.0.look_or_wait(py, Patience::new(timeout, Duration::ZERO)?, |selector, time| {
            Ok(Some(selector.wait(Some(time))?.to_vec()).filter(|keys| !keys.is_empty()))
        })
    }

    fn fileno(&self) -> Result<RawFd> {
        self.0.with(|selector| Ok(selector.as_fd().as_raw_fd()))
    }

    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }
}

#[pyclass(module = "hazcat._native", frozen)]
pub struct Timer(pub Slot<Polled<hazcat::Timer>>);

#[pymethods]
impl Timer {
    /// The ticks since the last were taken.
    fn recv(&self, py: Python<'_>, timeout: Option<f64>) -> Result<Option<u64>> {
        Polled::recv(&self.0, py, timeout, |timer| Ok(Some(timer.try_tick()?).filter(|n| *n > 0)))
    }

    fn close(&self, py: Python<'_>) {
        self.0.close(py);
    }
}

#[pyclass(module = "hazcat._native", frozen)]
pub struct Guard(hazcat::Guard, Origin);

impl Guard {
    /// A child of `fork` would share it with its parent.
    fn local(&self) -> hazcat::Result<&hazcat::Guard> {
        self.1.check().map(|()| &self.0)
    }
}

#[pymethods]
impl Guard {
    #[new]
    fn new() -> Result<Self> {
        Ok(Self(hazcat::Guard::new()?, Origin::here()))
    }

    #[getter]
    fn is_inherited(&self) -> bool {
        self.1.is_inherited()
    }

    fn trigger(&self) -> Result<()> {
        self.local()?.trigger();
        Ok(())
    }

    fn take(&self) -> Result<bool> {
        Ok(self.local()?.take())
    }
}
