//! The server, which has three threads. The dispatcher schedules launches and copies. The set-up
//! thread handles requests that may take long. The third frees memory, which a driver may hold up
//! behind running kernels.

mod chains;
mod deferred_drop;
mod dispatch;
mod running;
mod session;
mod setup;

use std::{
    fmt,
    os::fd::OwnedFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc,
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use hazcat_core::{__internal::SPIN, Error, Node, Reply, Result};
use serde::Serialize;

use self::{chains::Chains, dispatch::Dispatcher, setup::SetupWorker};
use crate::{
    Accelerator,
    accelerator::AnyAccelerator,
    admission::{Costs, System},
    protocol::{self, DEFAULT_NAME},
};

/// The costs that are assumed when none are given: the worst that the PAAM paper measured.
const PREEMPTION: Duration = Duration::from_micros(130);
const OVERHEAD: Duration = Duration::from_micros(150);
/// The assumed length of a best-effort thread block. It is generous, because a chain that waits
/// longer than this for one is counted as overrunning.
const BLOCK: Duration = Duration::from_millis(1);

/// Settings for a [`Server`].
#[must_use]
pub struct ServerBuilder {
    node: Node,
    name: String,
    accelerators: Vec<(String, Arc<dyn AnyAccelerator>)>,
    system: Option<System>,
    spin: Duration,
}

/// A running server. Dropping it waits for the requests that have started, and fails all others.
///
/// The [crate's page](crate) has an example.
pub struct Server {
    /// Tells the dispatcher to stop. Relaxed: it guards no other memory.
    stop: Arc<AtomicBool>,
    dispatcher: Option<JoinHandle<Result<()>>>,
}

impl ServerBuilder {
    /// The name by which clients ask for it. The default is `default`.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Adds an accelerator. The first is the one that clients get unless they name another.
    pub fn accelerator(mut self, name: impl Into<String>, accelerator: impl Accelerator) -> Self {
        self.accelerators.push((name.into(), Arc::new(accelerator)));
        self
    }

    /// Gives the accelerators' measured costs, and chains to admit at the start, for clients to
    /// [join](crate::ServedBuilder::join). No accelerator gets more buckets than it has levels for.
    ///
    /// Without costs, a preemption is taken to cost 130 µs, a request 150 µs, and a thread
    /// block of best-effort work 1 ms.
    pub fn system(self, system: System) -> Self {
        Self { system: Some(system), ..self }
    }

    /// Makes it poll for so long after a request has come or ended, before it sleeps. The default is
    /// 100 µs.
    pub fn spin(self, spin: Duration) -> Self {
        Self { spin, ..self }
    }

    /// The system for admission: one entry for each accelerator, with the given costs or the
    /// assumed ones, and no more buckets than it has.
    fn real_system(&mut self) -> Result<System> {
        let mut system =
            self.system.take().unwrap_or(System { accelerators: vec![], chains: vec![] });
        let mut given = std::mem::take(&mut system.accelerators);
        for (index, (name, accelerator)) in self.accelerators.iter().enumerate() {
            let buckets = (accelerator.levels() - 1).max(1);
            let (preemption, block) =
                if accelerator.levels() > 1 { (PREEMPTION, BLOCK) } else { <_>::default() };
            let assumed = Costs { block, ..Costs::new(buckets, preemption, OVERHEAD) };
            let found =
                given.iter().position(|it| it.name == *name || (index == 0 && it.name.is_empty()));
            let costs = found.map_or(assumed, |at| given.remove(at));
            system.accelerators.push(Costs {
                name: name.clone(),
                buckets: costs.buckets.min(buckets),
                ..costs
            });
        }
        given.first().map_or(Ok(system), |Costs { name, .. }| {
            Err(Error::invalid(format!("there are costs for {name:?}, but no such accelerator")))
        })
    }

    /// Starts to serve, on threads of its own.
    ///
    /// # Errors
    ///
    /// If it has no accelerator, a server of its name is running, or a chain cannot be admitted.
    pub fn start(mut self) -> Result<Server> {
        let chains = Chains::new(self.real_system()?)?;
        let accelerators: Vec<_> = self.accelerators.into_iter().map(|(_, it)| it).collect();
        let (setup_jobs, job_receiver) = mpsc::channel();
        let (drop_queue, drop_receiver) = mpsc::channel();
        // The server needs its own node. A `Served` endpoint in this process can block its node's
        // thread while it waits for the server.
        let node = protocol::sibling(&self.node)?;
        let fault = node.publisher(&protocol::fault_topic(&self.name)).build()?;
        let calls = node.server(&protocol::service(&self.name)).build()?;
        let dispatcher = Dispatcher::new(calls, fault, &accelerators, setup_jobs, self.spin)?;
        let free = |it| {
            _ = setup::catch_panic(|| {
                drop(it);
                Ok(())
            })
        };
        spawn("hazcat-free", move || drop_receiver.into_iter().for_each(free))?;
        spawn("hazcat-setup", move || {
            SetupWorker { accelerators, chains, drop_queue }.run(job_receiver)
        })?;
        let stop = Arc::<AtomicBool>::default();
        let theirs = stop.clone();
        let dispatcher = spawn("hazcat-dispatch", move || dispatcher.run(&theirs))?;
        Ok(Server { stop, dispatcher: Some(dispatcher) })
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let thread = thread::Builder::new().name(name.into()).spawn(work);
    thread.map_err(|error| {
        Error::invalid(format!("cannot start a thread: {error}; raise `ulimit -u`"))
    })
}

/// The text of an error for a client. The device's name is left out, since the client adds it.
fn reason(error: Error) -> String {
    match error {
        Error::Device { reason, .. } => reason,
        other => other.to_string(),
    }
}

/// Sends the outcome of a call.
fn answer(reply: Reply<[u8]>, outcome: Result<impl Serialize>, fd: Option<OwnedFd>) {
    let outcome = outcome.map_err(reason);
    let sent = protocol::encode(&outcome, |len| reply.loan_slice(len)).and_then(|response| {
        Ok(match fd {
            Some(fd) => reply.send_with(response, fd),
            None => reply.send(response),
        }?)
    });
    if let Err(error) = sent {
        tracing::warn!(%error, "a client could not be answered");
    }
}

impl Server {
    /// Settings for a server in this node.
    pub fn builder(node: &Node) -> ServerBuilder {
        let (node, name, spin) = (node.clone(), DEFAULT_NAME.into(), SPIN);
        ServerBuilder { node, name, accelerators: Vec::new(), system: None, spin }
    }

    /// Whether it has not met a fault.
    pub fn is_running(&self) -> bool {
        self.dispatcher.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    /// Serves until a fault, and returns that. A GPU's context is then of no more use, so let the
    /// process exit and be started again.
    ///
    /// # Errors
    ///
    /// The fault, which every client has been told.
    pub fn wait(mut self) -> Result<()> {
        self.join()
    }

    fn join(&mut self) -> Result<()> {
        let ended = self.dispatcher.take().map_or(Ok(Ok(())), JoinHandle::join);
        ended.unwrap_or_else(|_| Err(Error::invalid("an accelerator panicked as it was dropped")))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        let _ = self.join();
    }
}

impl fmt::Debug for ServerBuilder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("ServerBuilder").field(&self.name).finish()
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Server").field("is_running", &self.is_running()).finish()
    }
}
