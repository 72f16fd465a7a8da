//! A control loop through a kernel that never ends: no launch, driver call or copy for a sample.
//!
//! A [`Controller`] owns the kernel and two small blocks of memory. A [`Sensor`], in another
//! process, writes samples into one, and an [`Actuator`], in a third, reads the kernel's answers
//! from the other. Each block holds only the newest sample. `hazcat::cuda::LOOP_HEADER` is the
//! kernel's side in CUDA, and [`Port`] is the same for a thread.
//!
//! ```
//! # use std::time::Duration;
//! # let directory = tempfile::tempdir()?;
//! # let node = hazcat::Node::builder("doc").directory(&directory).build()?;
//! use hazcat::{Host, control::{Actuator, Controller, Sensor}};
//! let patience = Duration::from_secs(5);
//!
//! let mut controller = Controller::<i32, i32>::new(&node, "/loop", &Host, &Host)?;
//! let mut port = controller.port()?;
//! std::thread::spawn(move || {
//!     while let Some(error) = port.recv() {
//!         port.send(&(-2 * error));
//!     }
//! });
//!
//! let mut sensor = Sensor::<i32>::open(&node, "/loop", &Host, patience)?;
//! let mut actuator = Actuator::<i32>::open(&node, "/loop", patience)?;
//! let sequence = sensor.send(&21)?;
//! assert_eq!(actuator.recv_timeout(patience)?, Some((sequence, -42)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod block;
mod controller;
mod ends;

use serde::{Deserialize, Serialize};

pub use self::{
    controller::{Channel, Controller, Counts, Port},
    ends::{Actuator, Sensor},
};
use crate::{MessageType, Node, Result, domain::PoolSpec};

/// What a sensor or an actuator asks the controller's service for.
#[derive(Serialize, Deserialize)]
struct Application {
    is_sensor: bool,
    sample: MessageType,
}

#[derive(Serialize, Deserialize)]
enum Verdict {
    /// With the descriptor of the block, which is this whole pool.
    Admitted(PoolSpec),
    /// Another sensor has the block.
    Taken,
    Refused(String),
}

fn service(node: &Node, name: &str) -> Result<String> {
    Ok(format!("{}/_loop", node.resolve_service(name)?))
}
