//! The sensor and the actuator.

use std::{
    fmt, hint,
    os::fd::AsFd,
    thread,
    time::{Duration, Instant},
};

use super::{Application, Verdict, block::Block, service};
use crate::{
    Call, Client, Error, Host, Kind, Message, Node, Result,
    domain::CpuWrite,
    os::interrupt,
    os::{event::Deadline, fork::Origin},
    service::encoded,
    wire,
};

/// A block, and the call by which it was got, which lasts as long as its controller.
struct End<T> {
    block: Block<T>,
    sequence: u32,
    call: Call<[u8]>,
    client: Client<[u8], [u8]>,
    origin: Origin,
}

impl<T: Message> End<T> {
    fn open(
        (node, name): (&Node, &str),
        is_sensor: bool,
        domain: &(impl CpuWrite + Clone),
        timeout: Duration,
    ) -> Result<Self> {
        let (client, start) =
            (node.client::<[u8], [u8]>(&service(node, name)?).build()?, Instant::now());
        let left = || timeout.saturating_sub(start.elapsed());
        let refuse =
            |reason: &str| Error::invalid(format!("cannot join the loop {name}: {reason}"));
        let application = Application { is_sensor, sample: T::message_type() };
        loop {
            client.wait_for_server(left())?;
            let mut call = client.send(encoded(&application, |len| client.loan_slice(len))?)?;
            let response = match call.wait(left()) {
                // It was a controller that had just died.
                Err(Error::NoServer { .. }) => continue,
                response => response?,
            };
            match wire::decode(&response)? {
                Verdict::Admitted(pool) if pool.writable == is_sensor => {
                    let fd = response.take_descriptor().ok_or_else(|| refuse("no block came"))?;
                    let block = Block::open(domain, pool, fd.as_fd())?;
                    let (sequence, origin) = (block.newest(), Origin::here());
                    return Ok(Self { block, sequence, call, client, origin });
                }
                Verdict::Admitted(_) => return Err(refuse("the wrong block came")),
                Verdict::Refused(reason) => return Err(refuse(&reason.escape_debug().to_string())),
                // The controller may not yet have heard that the last sensor died.
                Verdict::Taken if left() > 4 * RETRY => thread::sleep(RETRY),
                Verdict::Taken => return Err(refuse("it has a sensor already; stop that one")),
            }
        }
    }

    #[inline]
    fn check_controller(&self) -> Result<()> {
        self.origin.check()?;
        let gone =
            || Error::NoServer { service: self.client.service().trim_end_matches("/_loop").into() };
        self.call.has_server().then_some(()).ok_or_else(gone)
    }
}

const RETRY: Duration = Duration::from_millis(10);

/// Writes a loop's input. A loop has one sensor at a time, which may restart while it runs.
///
/// The [module's page](super) has an example.
pub struct Sensor<I>(End<I>);

impl<I: Message> Sensor<I> {
    /// Joins the loop, waiting up to `timeout` for its controller, and for any other sensor to go.
    ///
    /// The domain is that of the controller's input, except that [`Host`] serves for `Pinned`.
    ///
    /// # Errors
    ///
    /// If that does not come about, or the loop has other samples or another domain.
    pub fn open(
        node: &Node,
        name: &str,
        domain: &(impl CpuWrite + Clone),
        timeout: Duration,
    ) -> Result<Self> {
        End::open((node, name), true, domain, timeout).map(Self)
    }

    /// Replaces the sample, without waiting, and returns the new one's number. Numbers wrap.
    ///
    /// # Errors
    ///
    /// [`Error::NoServer`] once the controller has stopped or died. Open the loop again.
    #[inline]
    pub fn send(&mut self, sample: &I) -> Result<u32> {
        let end = &mut self.0;
        end.origin.check()?;
        end.sequence = end.sequence.wrapping_add(1);
        end.block.write(end.sequence, sample);
        end.check_controller().map(|()| end.sequence)
    }
}

/// Reads a loop's output, from the next sample on. A loop can have several.
///
/// The [module's page](super) has an example.
pub struct Actuator<O> {
    end: End<O>,
    missed: u64,
}

impl<O: Message> Actuator<O> {
    /// Joins the loop, waiting up to `timeout` for its controller. It never loads CUDA.
    ///
    /// # Errors
    ///
    /// If none comes, or the loop has other samples.
    pub fn open(node: &Node, name: &str, timeout: Duration) -> Result<Self> {
        End::open((node, name), false, &Host, timeout).map(|end| Self { end, missed: 0 })
    }

    /// The newest answer, with the number of the input that it answers, unless that has been read.
    ///
    /// # Errors
    ///
    /// [`Error::NoServer`] once the controller has stopped or died. Open the loop again.
    #[inline]
    pub fn try_recv(&mut self) -> Result<Option<(u32, O)>> {
        if let Some(new) = self.read() {
            return Ok(Some(new));
        }
        // The last answer may have come between that look and the controller's end.
        self.end.check_controller().map(|()| None).or_else(|gone| self.read().map(Some).ok_or(gone))
    }

    /// Spins until there is a new answer, or returns `None` after `timeout`.
    ///
    /// # Errors
    ///
    /// As for [`try_recv`](Self::try_recv).
    #[inline]
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Option<(u32, O)>> {
        let (mut deadline, mut rounds) = (None, 0u8);
        loop {
            for _ in 0..256 {
                match self.read() {
                    None => hint::spin_loop(),
                    found => return Ok(found),
                }
            }
            let found = self.try_recv()?;
            if found.is_some() || deadline.get_or_insert_with(|| Deadline::after(timeout)).passed()
            {
                return Ok(found);
            }
            // Seldom, since it may take a system call.
            rounds = rounds.wrapping_add(1);
            if rounds == 0 {
                interrupt::check()?;
            }
        }
    }

    /// How many inputs it got no answer to, because the kernel or it was overrun.
    pub fn missed(&self) -> u64 {
        self.missed
    }

    #[inline]
    fn read(&mut self) -> Option<(u32, O)> {
        let (sequence, sample) = self.end.block.read(self.end.sequence)?;
        self.missed += u64::from(sequence.wrapping_sub(self.end.sequence) - 1);
        self.end.sequence = sequence;
        Some((sequence, sample))
    }
}

impl<I> fmt::Debug for Sensor<I> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Sensor").field(&self.0.client.service()).finish()
    }
}

impl<O> fmt::Debug for Actuator<O> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Actuator").field(&self.end.client.service()).finish()
    }
}
