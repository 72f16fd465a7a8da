//! The accelerator server: nodes stay separate processes, but the GPU sees one, and the most urgent
//! chain goes first. It follows PAAM, by Enright, Xiang, Choi and Kim.
//!
//! A [`Server`] owns the [accelerators](Accelerator). A node uses one through the [`Served`] domain,
//! without loading its driver. [`admission`] bounds each chain's latency, live or offline.
//!
//! ```
//! use std::time::Duration;
//! use hazcat::paam::{LaunchConfig, Operand, Sequential, Served, Server, admission::*};
//! # let directory = tempfile::tempdir()?;
//! # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
//!
//! // One process, or `hazcat serve`. For CUDA, the accelerator is `Gpu::open(0)?`.
//! let cpu = Sequential::new(0)?.operation("fill", |operands| {
//!     if let [Operand::Write(bytes), Operand::Read([value])] = operands {
//!         bytes.fill(*value);
//!     }
//! });
//! let server = Server::builder(&node).accelerator("cpu", cpu).start()?;
//!
//! // Another. Without a chain its work is best-effort.
//! let ms = Duration::from_millis;
//! let chain = Chain::new("brake", 9, ms(20), [Callback::new(ms(1), [ms(2)])]);
//! let served = Served::builder(&node).chain(chain).connect()?;
//! let fill = served.operation("fill")?; // Or `served.load(ptx, "fill")?`.
//! let mut out = node.publisher::<[u8]>("/bytes").domain(&served).build()?;
//! let mut on_host = node.subscriber::<[u8]>("/bytes").build()?;
//!
//! let mut bytes = out.loan_slice(3)?;
//! let config = LaunchConfig::for_num_elems(3);
//! unsafe { served.launch_builder(&fill).arg(&mut bytes).value(&7u8).launch(config) }?;
//! out.publish(bytes)?;
//! assert_eq!(*on_host.recv()?, [7, 7, 7]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! **The clients of one server trust each other's kernels.** Arguments are checked, but what a
//! kernel does with them is not, and all run in one address space.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod accelerator;
pub mod admission;
mod client;
mod protocol;
mod scheduler;
mod server;

use std::sync::{Mutex, MutexGuard, PoisonError};

#[cfg(feature = "cuda")]
pub use accelerator::Gpu;
pub use {
    accelerator::{Accelerator, Operand, Operation, Sequential},
    client::{Kernel, KernelArg, LaunchBuilder, Served, ServedBuilder},
    protocol::{Argument, ChainStatus, Launch, LaunchConfig},
    server::{Server, ServerBuilder},
};

/// Locks a mutex and ignores poisoning: no lock in this crate guards state that a panic could leave
/// inconsistent.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
