//! Block matching, for the CPU and for CUDA. `matching.cu` is the same, step for step.
//!
//! Each window of the left image is compared with those on the same row of the right, by the sum
//! of absolute differences. A pixel gives a point only if its best match stands out from the mean.

use std::sync::Arc;

use anyhow::Result;
use hazcat::cuda::cudarc::{
    driver::{CudaFunction, CudaSlice, CudaStream, DeviceRepr, LaunchConfig, PushKernelArg},
    nvrtc::Ptx,
};
use hazcat::{
    DataType, Image, Loan, LoanMut, PointCloud2, PointCloud2Info, PointField, cuda::Cuda,
};

use crate::topics::Calibration;

/// Pixels from a window's middle to its edge.
const RADIUS: usize = 3;
/// Nothing nearer is looked for, in metres.
const NEAREST: f32 = 1.25;
const FIELDS: [&str; 4] = ["x", "y", "z", "intensity"];

/// A cloud with room for a point from every pixel.
pub fn cloud_info(rig: &Calibration) -> PointCloud2Info {
    let fields = (0..).zip(FIELDS).map(|(n, name)| PointField::new(name, 4 * n, DataType::F32));
    let mut info = PointCloud2Info::new(rig.width * rig.height, 16, Vec::from_iter(fields));
    info.dense = true;
    info
}

fn max_disparity(rig: &Calibration) -> u32 {
    ((rig.focal * rig.baseline / NEAREST) as u32).min(rig.width)
}

/// Writes the points of two images without row padding, and returns how many there are.
pub fn cpu(rig: &Calibration, left: &[u8], right: &[u8], cloud: &mut [u8]) -> Result<u32> {
    let info = cloud_info(rig);
    let fields = FIELDS.iter().map(|name| info.accessor::<f32>(name));
    let fields = fields.collect::<Result<Vec<_>, _>>()?;
    let (width, height) = (rig.width as usize, rig.height as usize);
    let reach = max_disparity(rig) as usize;
    let mut count = 0;
    for v in RADIUS..height.saturating_sub(RADIUS) {
        for u in RADIUS + reach..width.saturating_sub(RADIUS) {
            let cost = |disparity: usize| {
                let mut sum = 0;
                for row in v - RADIUS..=v + RADIUS {
                    for at in row * width + u - RADIUS..row * width + u + RADIUS + 1 {
                        sum += u32::from(left[at].abs_diff(right[at - disparity]));
                    }
                }
                sum
            };
            let Some(disparity) = best_disparity(cost, reach) else { continue };
            let z = rig.focal * rig.baseline / disparity;
            let across =
                |pixel: usize, size: usize| (pixel as f32 - size as f32 / 2.0) * z / rig.focal;
            let point = [across(u, width), across(v, height), z, left[v * width + u].into()];
            for (field, value) in fields.iter().zip(point) {
                field.set(cloud, count, value)?;
            }
            count += 1;
        }
    }
    Ok(count as u32)
}

fn best_disparity(cost: impl Fn(usize) -> u32, reach: usize) -> Option<f32> {
    let (mut best, mut least, mut total) = (0, u32::MAX, 0);
    for disparity in 0..=reach {
        let cost = cost(disparity);
        total += u64::from(cost);
        if cost < least {
            (best, least) = (disparity, cost);
        }
    }
    if best == 0 || best == reach || 4 * u64::from(least) * (reach as u64 + 1) >= total {
        return None;
    }
    // The tip of a V through the three costs. `before` is above `least`, which is the first least.
    let (before, after) = (cost(best - 1) as f32, cost(best + 1) as f32);
    Some(best as f32 + (before - after) / (2.0 * (before.max(after) - least as f32)))
}

// SAFETY: it is four 32-bit numbers in `repr(C)` order, as `matching.cu` declares it.
unsafe impl DeviceRepr for Calibration {}

/// The kernel, and the counter from which its threads take their points' places.
pub struct Gpu {
    kernel: CudaFunction,
    count: CudaSlice<u32>,
}

impl Gpu {
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self> {
        let module = stream.context().load_module(Ptx::from_src(include_str!("matching.ptx")))?;
        Ok(Self { kernel: module.load_function("match_blocks")?, count: stream.alloc_zeros(1)? })
    }

    /// Like [`cpu`], with the points in any order. It waits for the kernel, to read their number.
    ///
    /// # Safety
    ///
    /// Each image has a byte, and the cloud a point, for each of the rig's pixels. All three are in
    /// the domain whose stream this was made with.
    pub unsafe fn run(
        &mut self,
        rig: &Calibration,
        (left, right): (&Loan<Image, Cuda>, &Loan<Image, Cuda>),
        cloud: &mut LoanMut<PointCloud2, Cuda>,
    ) -> Result<u32> {
        let (stream, reach) = (self.count.stream().clone(), max_disparity(rig));
        let config = LaunchConfig {
            grid_dim: (rig.width.div_ceil(32), rig.height.div_ceil(8), 1),
            block_dim: (32, 8, 1),
            shared_mem_bytes: 0,
        };
        stream.memset_zeros(&mut self.count)?;
        let mut launch = stream.launch_builder(&self.kernel);
        launch.arg(left).arg(right).arg(cloud).arg(&mut self.count).arg(rig).arg(&reach);
        // SAFETY: these are the kernel's parameters. It reads only the rig's pixels, and writes at
        // most one point for each.
        unsafe { launch.launch(config) }?;
        let count = stream.clone_dtoh(&self.count)?;
        stream.synchronize()?;
        Ok(count[0])
    }
}
