//! ROS's C interface.

#![allow(non_camel_case_types)]

use std::ffi::{c_char, c_int, c_void};

pub(crate) use self::generated::*;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks, rustdoc::all)]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub(crate) type Members = rosidl_typesupport_introspection_c__MessageMembers;
/// C++ has the same layout, though its `resize_function` returns nothing.
pub(crate) type Member = rosidl_typesupport_introspection_c__MessageMember;

#[cfg(saved_bindings)]
pub(crate) type rmw_network_flow_endpoint_array_t = c_void;

// What follows is the same in every release, and is not in the saved bindings of all.

/// How the introspection of a service starts, in C and C++.
#[repr(C)]
pub(crate) struct ServiceMembers {
    pub(crate) namespace: *const c_char,
    pub(crate) name: *const c_char,
    pub(crate) request: *const Members,
    pub(crate) response: *const Members,
}

/// How every string and sequence of C starts.
#[repr(C)]
pub(crate) struct Sequence {
    pub(crate) data: *mut u8,
    pub(crate) size: usize,
    pub(crate) capacity: usize,
}

pub(crate) type Validator =
    unsafe extern "C" fn(*const c_char, *mut c_int, *mut usize) -> rmw_ret_t;
pub(crate) type Explainer = unsafe extern "C" fn(c_int) -> *const c_char;

#[cfg_attr(saved_bindings, allow(clashing_extern_declarations))]
unsafe extern "C" {
    pub(crate) fn rosidl_runtime_c__String__assignn(
        to: *mut Sequence,
        from: *const u8,
        len: usize,
    ) -> bool;
    pub(crate) fn rosidl_runtime_c__U16String__assignn(
        to: *mut Sequence,
        from: *const u16,
        len: usize,
    ) -> bool;
    pub(crate) fn rmw_validate_node_name(
        name: *const c_char,
        verdict: *mut c_int,
        at: *mut usize,
    ) -> rmw_ret_t;
    pub(crate) fn rmw_validate_namespace(
        name: *const c_char,
        verdict: *mut c_int,
        at: *mut usize,
    ) -> rmw_ret_t;
    pub(crate) fn rmw_validate_full_topic_name(
        name: *const c_char,
        verdict: *mut c_int,
        at: *mut usize,
    ) -> rmw_ret_t;
    pub(crate) fn rmw_node_name_validation_result_string(verdict: c_int) -> *const c_char;
    pub(crate) fn rmw_namespace_validation_result_string(verdict: c_int) -> *const c_char;
    pub(crate) fn rmw_full_topic_name_validation_result_string(verdict: c_int) -> *const c_char;
    pub(crate) fn rcutils_log(
        at: *const c_void,
        severity: c_int,
        logger: *const c_char,
        format: *const c_char,
        ...
    );
    pub(crate) fn rcutils_logging_set_logger_level(logger: *const c_char, level: c_int) -> c_int;
}
