//! The little of ROS's C library that a gateway needs, made safe.
//!
//! r2r keeps its own handles private, and tells neither who sent a message nor when the graph
//! changes. So a gateway has a context and a node of its own.

mod graph;
mod names;
mod node;
#[cfg(feature = "bridge")]
pub(crate) mod service;
mod topic;
mod types;

use std::ffi::{CStr, CString, c_char};

use r2r_rcl::{
    RCL_RET_OK, rcl_allocator_t, rcl_ret_t, rcutils_get_default_allocator,
    rcutils_get_error_string, rcutils_reset_error,
};

pub(crate) use self::{
    graph::{Gid, GraphWatch, Participant, Peer, Side, qos_conflict},
    node::{Node, is_on_hazcat},
    topic::{Buffer, Publisher, Subscription},
    types::{MessageSupport, name_of},
};
use crate::{Error, Result};

/// Turns a call's outcome into an error, with the words that it left on this thread.
fn check(outcome: rcl_ret_t, action: impl FnOnce() -> String) -> Result<()> {
    if outcome == RCL_RET_OK as rcl_ret_t {
        return Ok(());
    }
    // SAFETY: these use only the thread's own error state, whose text ends in NUL.
    let reason = unsafe {
        let error = rcutils_get_error_string();
        rcutils_reset_error();
        text(error.str_.as_ptr())
    };
    // It ends with a place in ROS's source.
    Err(Error::ros(action(), reason.split_once(", at ").map_or(&*reason, |(cause, _)| cause)))
}

/// # Safety
///
/// `pointer` is null, or points to a string that ends in NUL.
unsafe fn text(pointer: *const c_char) -> String {
    if pointer.is_null() {
        return String::new();
    }
    // SAFETY: the caller vouches for it.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::ros(format!("use {text:?}"), "it contains a NUL"))
}

fn allocator() -> rcl_allocator_t {
    // SAFETY: it only returns pointers to `malloc` and its kin.
    unsafe { rcutils_get_default_allocator() }
}
