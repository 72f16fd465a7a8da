//! Hazcat's C interface. `include/hazcat/hazcat.h` is generated from it, and `docs/cpp.md` is its
//! manual.
//!
//! Handles arrive as `Option<&T>`, so that null is an error. Every `unsafe` block rests on what that
//! header asks of its callers: any other pointer is to what its type says, for the whole call.

#![allow(non_camel_case_types, reason = "each type has the name that it has in C")]

mod arguments;
mod body;
mod dma_buf;
mod domain;
mod image_cache;
mod info;
mod lend;
mod loan;
mod memory;
mod node;
mod process;
mod selector;
mod services;
mod status;
mod storage;
mod synchronizer;
mod topics;
mod types;
mod wakers;
