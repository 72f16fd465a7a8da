//! OpenCV's `bilateralFilter(src, 5, 50, 50)` on RGB8, for the CPU and for CUDA.
//!
//! Each pixel becomes a weighted mean of the 13 pixels at most 2 away from it. A weight is a
//! Gaussian of the distance in the image times a Gaussian of the distance in colour, which is the
//! sum of the channels' absolute differences. Beyond an edge the image is mirrored without
//! repeating the edge pixel (`BORDER_REFLECT_101`).
//!
//! Source and destination have the same [`Shape`](crate::Shape), and row padding is left alone.
//! The two versions and OpenCV round their sums differently, so they can differ by one level.

mod cpu;
mod gpu;

pub use cpu::cpu;
pub use gpu::{Gpu, KERNEL, PTX, config};
