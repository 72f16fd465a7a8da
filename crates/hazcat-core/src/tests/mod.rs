//! The tests that need the crate's insides, with all their scaffolding. Those that use only the
//! public API are in the `hazcat` crate.

mod corners;
pub(crate) mod format;
mod garbage;
mod model;
mod nodes;
mod pool;
