//! How each contender gets a message into and out of a node's memory.
//!
//! These calls are dynamic, which costs nanoseconds in frames of many microseconds.

use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut};
use hazcat::cuda::Cuda;
use hazcat::{Publisher, Subscriber};
use serde::{Deserialize, Serialize};

use super::Part;
use super::by_hand::{Copying, Shared};
use super::gpu::{Gpu, Span};
use crate::env::Env;
use crate::place::Place;
use crate::transport::hazcat::{Hazcat, publisher, subscriber};
use crate::transport::{Receiver, Sender, Transport, bare::Bare, iceoryx::Iceoryx};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Route {
    Hazcat,
    /// Shared device memory between two GPU nodes, else registered shared memory. Chains only.
    ByHand,
    /// The same, but it sleeps on a blocking event while the GPU works.
    Blocking,
    /// iceoryx2, with each GPU node copying straight from and to the samples.
    IceoryxPlain,
    /// The same, with iceoryx2's segments registered with the driver.
    IceoryxRegistered,
}

impl Route {
    pub fn name(self) -> &'static str {
        match self {
            Self::Hazcat => "Hazcat",
            Self::ByHand => "hand-written",
            Self::Blocking => "hand-written, blocking event",
            Self::IceoryxPlain => "iceoryx2, plain copies",
            Self::IceoryxRegistered => "iceoryx2, registered copies",
        }
    }
}

pub type Read<'a, B> = &'a mut dyn FnMut(&B) -> Result<()>;
pub type Write<'a, B> = &'a mut dyn FnMut(&mut B) -> Result<()>;

pub trait InputPort<B: ?Sized> {
    /// Waits for a message and holds it while `read` runs.
    fn take(&mut self, read: Read<'_, B>) -> Result<()>;
}

pub trait OutputPort<B: ?Sized> {
    /// Publishes what `write` makes, or what the work that it queues will make.
    fn give(&mut self, write: Write<'_, B>) -> Result<()>;
}

impl<R: Receiver> InputPort<[u8]> for R {
    fn take(&mut self, read: Read<'_, [u8]>) -> Result<()> {
        self.receive(read)
    }
}

impl<S: Sender> OutputPort<[u8]> for S {
    fn give(&mut self, write: Write<'_, [u8]>) -> Result<()> {
        self.send(write)
    }
}

/// A Hazcat endpoint in the CUDA domain. It never synchronises the stream.
struct OnDevice<P> {
    port: P,
    stream: Arc<CudaStream>,
    bytes: usize,
}

impl InputPort<Span> for OnDevice<Subscriber<[u8], Cuda>> {
    fn take(&mut self, read: Read<'_, Span>) -> Result<()> {
        let loan = self.port.recv()?;
        let (address, _in_use) = loan.device_ptr(&self.stream);
        // SAFETY: a dropped loan keeps its block until the work that is queued on it is done.
        read(&unsafe { Span::new(address, loan.len()) })
    }
}

impl OutputPort<Span> for OnDevice<Publisher<[u8], Cuda>> {
    fn give(&mut self, write: Write<'_, Span>) -> Result<()> {
        let mut loan = self.port.loan_slice(self.bytes)?;
        let (address, in_use) = loan.device_ptr_mut(&self.stream);
        // SAFETY: a loan is exclusive, and is published only once its queued work is done.
        write(&mut unsafe { Span::new(address, self.bytes) })?;
        drop(in_use);
        Ok(self.port.publish(loan)?)
    }
}

pub fn host_input(env: &Env, part: &Part, from: usize) -> Result<Box<dyn InputPort<[u8]>>> {
    let topic = &part.topic(from);
    Ok(match part.route {
        Route::Hazcat => Box::new(Hazcat::<[u8]>::receiver(env, topic)?),
        Route::ByHand | Route::Blocking => Box::new(Bare::receiver(env, topic)?),
        Route::IceoryxPlain | Route::IceoryxRegistered => {
            Box::new(Iceoryx::<[u8]>::receiver(env, topic)?)
        }
    })
}

pub fn host_output(env: &Env, part: &Part) -> Result<Box<dyn OutputPort<[u8]>>> {
    let topic = &part.topic(part.index);
    Ok(match part.route {
        Route::Hazcat => Box::new(Hazcat::<[u8]>::sender(env, topic)?),
        Route::ByHand | Route::Blocking => Box::new(Bare::sender(env, topic)?),
        Route::IceoryxPlain | Route::IceoryxRegistered => {
            Box::new(Iceoryx::<[u8]>::sender(env, topic)?)
        }
    })
}

pub fn gpu_input(env: &Env, part: &Part, from: usize) -> Result<Box<dyn InputPort<Span>>> {
    let (topic, gpu) = (&part.topic(from), Gpu::shared(env)?);
    Ok(match part.route {
        Route::Hazcat => {
            let port = subscriber::<[u8], _>(env, topic, &gpu.domain)?;
            Box::new(OnDevice { port, stream: gpu.stream.clone(), bytes: topic.bytes })
        }
        Route::ByHand | Route::Blocking if part.graph.nodes[from].place == Place::Gpu => {
            Box::new(Shared::join(env, topic)?)
        }
        Route::ByHand | Route::Blocking => {
            Copying::new(env, topic, Bare::receiver(env, topic)?, part.route)?
        }
        Route::IceoryxPlain | Route::IceoryxRegistered => {
            let port = Iceoryx::<[u8]>::receiver(env, topic)?;
            Copying::new(env, topic, port, part.route)?
        }
    })
}

pub fn gpu_output(env: &Env, part: &Part) -> Result<Box<dyn OutputPort<Span>>> {
    let (topic, gpu) = (&part.topic(part.index), Gpu::shared(env)?);
    Ok(match part.route {
        Route::Hazcat => {
            let port = publisher::<[u8], _>(env, topic, &gpu.domain)?;
            Box::new(OnDevice { port, stream: gpu.stream.clone(), bytes: topic.bytes })
        }
        Route::ByHand | Route::Blocking
            if part.graph.readers(part.index).all(|node| node.place == Place::Gpu) =>
        {
            Box::new(Shared::create(env, topic, part.route)?)
        }
        Route::ByHand | Route::Blocking => {
            Copying::new(env, topic, Bare::sender(env, topic)?, part.route)?
        }
        Route::IceoryxPlain | Route::IceoryxRegistered => {
            let port = Iceoryx::<[u8]>::sender(env, topic)?;
            Copying::new(env, topic, port, part.route)?
        }
    })
}
