//! The process that owns a loop's memory and its kernel.

use std::{
    fmt, hint,
    os::fd::OwnedFd,
    sync::{
        Arc, Weak,
        atomic::Ordering::Relaxed,
        mpsc::{self, Receiver},
    },
    thread::Thread,
};

use rustix::event::{PollFd, PollFlags};

use super::{
    Application, Verdict,
    block::{Block, OVERRUN, STOP, TAKEN},
    service,
};
use crate::{
    Error, Kind, Message, MessageType, Node, Reply, Result, Server,
    domain::{CpuRead, CpuWrite, PoolSpec, fence_thread::Device, flush_writes},
    handoff::log_later,
    os::{
        self,
        event::{Deadline, Event, wait_any},
        fork::Local,
        thread::Purpose,
    },
    service::encoded,
    wire,
};

/// Owns a loop whose kernel turns samples of `I` into samples of `O`.
///
/// Launch the kernel on the input domain's stream, with [`channel`](Self::channel) as an argument.
/// Dropping the controller tells the kernel to return, and its sensor and actuators that it is gone.
/// The memory is freed once the kernel has returned.
///
/// The [module's page](super) has an example.
pub struct Controller<I: Message, O: Message>(Local<Running<I, O>>);

struct Running<I: Message, O: Message> {
    blocks: Arc<Blocks<I, O>>,
    /// The input's, unless that is the host.
    device: Option<Device>,
    has_port: bool,
    /// Ends the thread that admits sensors and actuators, which then hangs up on `ended`.
    stop: Event,
    ended: Receiver<()>,
}

struct Blocks<I, O> {
    input: Block<I>,
    output: Block<O>,
}

/// Where a loop's blocks are: the kernel's argument, `hazcat::Channel` in CUDA.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Channel {
    input: u64,
    output: u64,
}

// SAFETY: it is two addresses, as `hazcat_loop.cuh` declares it.
#[cfg(feature = "cudarc")]
unsafe impl cudarc::driver::DeviceRepr for Channel {}

/// What a loop's kernel has counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Samples that it answered.
    pub taken: u64,
    /// Samples that a newer one replaced before it could take them.
    pub overtaken: u64,
}

impl<I: Message, O: Message> Controller<I, O> {
    /// Makes the loop with this name, which is named as a topic is.
    ///
    /// On a GPU, `Mapped` for the input and `Pinned` for the output are fastest. `Pinned` serves
    /// for both too. The two domains must be of one context.
    ///
    /// # Errors
    ///
    /// If the name is not valid or has a living controller, or a sample is over
    /// [`limits::SAMPLE`](crate::limits::SAMPLE).
    pub fn new(
        node: &Node,
        name: &str,
        input: &(impl CpuWrite + Clone),
        output: &(impl CpuRead + Clone),
    ) -> Result<Self> {
        let server = node.server(&service(node, name)?).build()?;
        let device = node.device(&(Arc::new(input.clone()) as _))?;
        let (input, input_fd) = Block::<I>::create(input, true)?;
        let (output, output_fd) = Block::<O>::create(output, false)?;
        let admission = Admission {
            server,
            blocks: [
                (O::message_type(), output.pool, output_fd.into()),
                (I::message_type(), input.pool, input_fd.into()),
            ],
            sensor: Weak::new(),
        };
        let (stop, (hang_up, ended)) = (Event::new()?, mpsc::channel());
        let (theirs, at_shutdown) = (stop.clone(), Arc::downgrade(&stop.0));
        let at_shutdown = move |_: &Thread| _ = at_shutdown.upgrade().map(|fd| Event(fd).notify());
        os::thread::spawn("hazcat-loop", Purpose::Service, at_shutdown, move || {
            admission.run(&theirs);
            drop(hang_up);
        })?;
        let blocks = Arc::new(Blocks { input, output });
        Ok(Self(Local::new(Running { blocks, device, has_port: false, stop, ended })))
    }

    /// The argument for its one kernel.
    pub fn channel(&self) -> Channel {
        Channel { input: self.0.blocks.input.address, output: self.0.blocks.output.address }
    }

    /// The kernel's side for a thread of the CPU, to run the loop without a GPU.
    ///
    /// # Errors
    ///
    /// If it has been taken before.
    pub fn port(&mut self) -> Result<Port<I, O>> {
        if std::mem::replace(&mut self.0.has_port, true) {
            return Err(Error::invalid("a loop has one port, and this one's has been taken"));
        }
        Ok(Port {
            blocks: self.0.blocks.clone(),
            sequence: 0,
            is_due: false,
            counts: Counts::default(),
        })
    }

    /// What the kernel has counted so far.
    pub fn counts(&self) -> Counts {
        let words = self.0.blocks.output.words();
        Counts { taken: words[TAKEN].load(Relaxed), overtaken: words[OVERRUN].load(Relaxed) }
    }
}

impl<I: Message, O: Message> Drop for Running<I, O> {
    fn drop(&mut self) {
        self.blocks.input.words()[STOP].store(1, Relaxed);
        flush_writes();
        self.stop.notify();
        let _ = self.ended.recv();
        if let Some(device) = &self.device {
            let blocks = self.blocks.clone();
            device.fence_thread.after(vec![device.domain.fence()], None, |_| drop(blocks));
        }
    }
}

/// The service that hands out the blocks.
struct Admission {
    server: Server<[u8], [u8]>,
    /// The output's, then the input's.
    blocks: [(MessageType, PoolSpec, Arc<OwnedFd>); 2],
    /// The session of the one sensor. Two would tear each other's samples.
    sensor: Weak<()>,
}

impl Admission {
    fn run(mut self, stop: &Event) {
        loop {
            let mut fds =
                [PollFd::new(stop, PollFlags::IN), PollFd::new(&self.server, PollFlags::IN)];
            if wait_any(&mut fds, Deadline::NEVER).is_err() || !fds[0].revents().is_empty() {
                return;
            }
            let served = self.server.try_recv().and_then(|request| {
                request
                    .map_or(Ok(()), |(request, reply)| self.admit(&wire::decode(&request)?, reply))
            });
            match served {
                Ok(()) => {}
                Err(Error::ShutDown) => return,
                Err(error) => {
                    let service = self.server.service().to_owned();
                    log_later(move || tracing::warn!(service, %error, "a peer was not admitted"));
                }
            }
        }
    }

    fn admit(&mut self, applicant: &Application, reply: Reply<[u8]>) -> Result<()> {
        let (ours, pool, fd) = &self.blocks[usize::from(applicant.is_sensor)];
        let verdict = if applicant.sample != *ours {
            Verdict::Refused(format!("its samples there are {ours}, not {}", applicant.sample))
        } else if applicant.is_sensor && self.sensor.strong_count() > 0 {
            Verdict::Taken
        } else {
            Verdict::Admitted(*pool)
        };
        let response = encoded(&verdict, |len| reply.loan_slice(len))?;
        if !matches!(verdict, Verdict::Admitted(_)) {
            return Ok(reply.send(response)?);
        } else if applicant.is_sensor {
            self.sensor = Arc::downgrade(&reply.session());
        }
        Ok(reply.send_with(response, fd.clone())?)
    }
}

/// The kernel's side of a loop, for a thread of the CPU, from [`Controller::port`].
pub struct Port<I, O> {
    blocks: Arc<Blocks<I, O>>,
    sequence: u32,
    /// Whether that sample is still to be answered.
    is_due: bool,
    counts: Counts,
}

impl<I: Message, O: Message> Port<I, O> {
    /// Spins until there is a new sample, or returns `None` once the controller is dropped.
    pub fn recv(&mut self) -> Option<I> {
        let input = &self.blocks.input;
        while input.words()[STOP].load(Relaxed) == 0 {
            if let Some((sequence, sample)) = input.read(self.sequence) {
                self.counts.overtaken += u64::from(sequence.wrapping_sub(self.sequence) - 1);
                (self.sequence, self.is_due) = (sequence, true);
                return Some(sample);
            }
            hint::spin_loop();
        }
        None
    }

    /// Answers the last sample. A second answer to it is ignored.
    pub fn send(&mut self, sample: &O) {
        if std::mem::take(&mut self.is_due) {
            self.blocks.output.write(self.sequence, sample);
            self.counts.taken += 1;
            let words = self.blocks.output.words();
            words[TAKEN].store(self.counts.taken, Relaxed);
            words[OVERRUN].store(self.counts.overtaken, Relaxed);
        }
    }
}

impl<I: Message, O: Message> fmt::Debug for Controller<I, O> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Controller").field(&self.counts()).finish()
    }
}

impl<I, O> fmt::Debug for Port<I, O> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Port").field(&self.counts).finish()
    }
}
