//! Where work runs, and whether there is a GPU to run it on.

use anyhow::{Context, Result, ensure};
use cudarc::driver::{result, sys};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Place {
    Cpu,
    Gpu,
}

/// The name of the first GPU, or why there is none. It makes no context.
pub fn gpu_name() -> Result<String> {
    // SAFETY: this only tries to load the driver's library, as any use of cudarc would.
    ensure!(unsafe { sys::is_culib_present() }, "the NVIDIA driver (libcuda) is not installed");
    result::init().context("the NVIDIA driver finds no usable GPU")?;
    Ok(result::device::get_name(result::device::get(0)?)?)
}
