//! Hazcat as its users see it. One binary, so that it is linked once.
//!
//! Tests with `gpu_` in their path need a GPU, and those with `data_` the public test data. Both
//! are ignored unless asked for.

mod devices;
mod gate;
mod harness;
mod intercept;
mod ros_shaped;
mod user;

mod any_domain;
mod clocks;
mod clouds;
mod conformance;
mod control;
mod copies;
mod crowds;
mod device_faults;
mod device_waits;
mod dma_bufs;
mod domains;
mod endings;
mod errors;
mod gpu_cudarc;
mod interrupts;
mod lending;
mod limits;
mod link_events;
mod messages;
mod namespaces;
mod ordered_copies;
mod ordering;
mod pools;
mod processes;
mod read_only;
mod real_time;
mod records;
mod responses;
mod ros_domains;
mod scale;
mod selecting;
mod services;
mod shared_copies;
mod shared_services;
mod small_pools;
mod stalls;
mod storm;
mod synchronizing;
mod threads;
mod time_outs;
mod topics;
mod unanswered;
mod waiting;
mod watching;

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}
