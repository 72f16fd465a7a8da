//! An endpoint that Python's threads share, and the one way in which they wait on it.
//!
//! A thread that waits has released the GIL, and holds the endpoint. Another that wants it for a
//! moment, to read a counter or to close it, interrupts that wait, which goes on afterwards.

use std::{
    cell::RefCell,
    hint,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use hazcat::{ErrorKind, Guard};
use pyo3::prelude::*;

use crate::{
    error::{Failure, Result},
    fork::Origin,
    lock,
};

/// A signal ends a sleep at once. This is how long one can go unnoticed that comes just before it.
pub const LONGEST_SLEEP: Duration = Duration::from_millis(100);
/// No signal ends a spin, so Python is asked for them this often.
const LONGEST_SPIN: Duration = Duration::from_millis(5);
/// Nor does one end the wait for another thread's turn.
pub const LONGEST_QUEUE: Duration = Duration::from_millis(20);

pub struct Slot<T> {
    /// What errors call it.
    what: &'static str,
    pub origin: Origin,
    /// `None` once it is closed.
    value: Mutex<Option<T>>,
    /// Held while taking `value`, so that an interrupted wait cannot take it straight back.
    next_in_line: Mutex<()>,
    waiters: Mutex<Waiters>,
    wait_ended: Condvar,
}

/// One thread at a time waits on the value, and the others wait for that.
#[derive(Default)]
struct Waiters {
    /// What interrupts that one thread.
    current: Option<Guard>,
    queued: usize,
}

/// How long a call may wait.
#[derive(Clone, Copy)]
pub struct Patience {
    pub timeout: Duration,
    /// For so much of that it polls, and does not sleep.
    pub spin: Duration,
}

impl Patience {
    /// `None` waits for ever.
    pub fn new(seconds: Option<f64>, spin: Duration) -> Result<Self> {
        Ok(Self { timeout: seconds.map_or(Ok(Duration::MAX), duration)?, spin })
    }
}

/// Less than nothing is nothing, since that is what is left of a deadline that has passed.
pub fn duration(seconds: f64) -> Result<Duration> {
    if seconds.is_nan() {
        return Err(Failure::invalid("a time must be a number of seconds, not NaN"));
    }
    Ok(Duration::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Duration::MAX))
}

impl<T: Send> Slot<T> {
    pub fn new(what: &'static str, value: T) -> Self {
        let (next_in_line, waiters, wait_ended) = <_>::default();
        let (origin, value) = (Origin::here(), Mutex::new(Some(value)));
        Self { what, origin, value, next_in_line, waiters, wait_ended }
    }

    /// Uses the value for something that does not wait.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> hazcat::Result<R>) -> Result<R> {
        Ok(work(self.lock()?.as_mut().ok_or_else(|| self.closed())?)?)
    }

    /// Takes the value out, which closes the slot.
    pub fn take(&self) -> Result<T> {
        self.lock()?.take().ok_or_else(|| self.closed())
    }

    /// Undoes `take`.
    pub fn put_back(&self, value: T) {
        *lock(&self.value) = Some(value);
    }

    /// Drops the value, if it is still there and this process's. That may wait for a device.
    pub fn close(&self, py: Python<'_>) {
        if let Ok(value) = self.take() {
            py.detach(|| drop(value));
        }
    }

    fn lock(&self) -> Result<MutexGuard<'_, Option<T>>> {
        // Before any lock, since a thread of the parent may have held that.
        self.origin.check()?;
        Ok(self.value.try_lock().unwrap_or_else(|_| {
            let _in_line = lock(&self.next_in_line);
            lock(&self.waiters).current.iter().for_each(Guard::trigger);
            lock(&self.value)
        }))
    }

    fn closed(&self) -> Failure {
        Failure::Closed(format!("this {} is closed; make a new one", self.what))
    }

    /// Like `wait`, but it first looks once with the GIL, which is slow to get back among threads.
    pub fn look_or_wait<R: Send>(
        &self,
        py: Python<'_>,
        patience: Patience,
        mut attempt: impl FnMut(&mut T, Duration) -> hazcat::Result<Option<R>> + Send,
    ) -> Result<Option<R>> {
        match self.with(|value| attempt(value, Duration::ZERO))? {
            None if !patience.timeout.is_zero() => self.wait(py, patience, attempt),
            found => Ok(found),
        }
    }

    /// Repeats `attempt` without the GIL, until it finds something or the time is up. It is told how
    /// long it may sleep. In between, Python's signal handlers run, and what they raise ends the wait.
    pub fn wait<R: Send>(
        &self,
        py: Python<'_>,
        Patience { timeout, spin }: Patience,
        mut attempt: impl FnMut(&mut T, Duration) -> hazcat::Result<Option<R>> + Send,
    ) -> Result<Option<R>> {
        self.origin.check()?;
        let (start, guard) = (Instant::now(), thread_guard()?);
        let mut waited = Duration::ZERO;
        loop {
            let (left, spin) = (timeout - waited, spin.saturating_sub(waited).min(LONGEST_SPIN));
            let outcome = py.detach(|| {
                let Some(_turn) = self.await_turn(&guard, left.min(LONGEST_QUEUE)) else {
                    return Ok(None);
                };
                if spin.is_zero() {
                    let sleep = || self.attempt_in_line(|it| attempt(it, left.min(LONGEST_SLEEP)));
                    return guard.interrupting(|| hazcat::return_on_signal(sleep));
                }
                let end = Instant::now() + spin.min(left);
                loop {
                    match self.attempt_in_line(|it| poll(|| attempt(it, Duration::ZERO)))? {
                        None if Instant::now() < end => {}
                        found => return Ok(found),
                    }
                }
            });
            match outcome {
                Ok(None) => {}
                Err(failure) if failure.is(ErrorKind::Interrupted) => _ = guard.take(),
                outcome => return outcome,
            }
            py.check_signals()?;
            waited = start.elapsed();
            if waited >= timeout {
                return Ok(None);
            }
        }
    }

    fn attempt_in_line<R>(&self, attempt: impl FnOnce(&mut T) -> hazcat::Result<R>) -> Result<R> {
        let mut value = {
            let _in_line = lock(&self.next_in_line);
            lock(&self.value)
        };
        Ok(attempt(value.as_mut().ok_or_else(|| self.closed())?)?)
    }

    /// Makes this thread the one that waits, unless another still does after `timeout`.
    fn await_turn(&self, guard: &Guard, timeout: Duration) -> Option<Turn<'_, T>> {
        let mut waiters = lock(&self.waiters);
        if waiters.current.is_some() {
            waiters.queued += 1;
            let is_taken = |waiters: &mut Waiters| waiters.current.is_some();
            let outcome = self.wait_ended.wait_timeout_while(waiters, timeout, is_taken);
            waiters = outcome.unwrap_or_else(PoisonError::into_inner).0;
            waiters.queued -= 1;
        }
        waiters.current.is_none().then(|| {
            waiters.current = Some(guard.clone());
            Turn(self)
        })
    }
}

/// Looks for a microsecond or so, with pauses in which the core's other thread runs at full speed.
fn poll<R>(mut look: impl FnMut() -> hazcat::Result<Option<R>>) -> hazcat::Result<Option<R>> {
    for _ in 0..32 {
        match look()? {
            None => hint::spin_loop(),
            found => return Ok(found),
        }
    }
    Ok(None)
}

/// A thread's turn to wait.
struct Turn<'a, T>(&'a Slot<T>);

impl<T> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        let mut waiters = lock(&self.0.waiters);
        waiters.current = None;
        if waiters.queued > 0 {
            self.0.wait_ended.notify_one();
        }
    }
}

/// What interrupts the waits of this thread.
fn thread_guard() -> Result<Guard> {
    thread_local! {
        static GUARD: RefCell<Option<(Origin, Guard)>> = const { RefCell::new(None) };
    }
    GUARD.with_borrow_mut(|known| match known {
        Some((origin, guard)) if !origin.is_inherited() => Ok(guard.clone()),
        _ => Ok(known.insert((Origin::here(), Guard::new()?)).1.clone()),
    })
}
