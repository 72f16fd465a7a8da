//! The computations that the examples and the benchmarks share. None of it uses Hazcat.

pub mod control;
pub mod filter;
pub mod scene;
mod shape;

pub use shape::Shape;
