//! Nodes.

use std::{
    ffi::{CStr, OsStr, c_char},
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
};

use hazcat::Node;

use crate::{
    arguments::{give, given, list, make, optional_text, read_options, text},
    info::{HAZCAT_NAME_SIZE, name_field},
    process::start_logging,
    status::{free, hazcat_status},
};

/// One participant. Any thread may use it. Its endpoints keep it going after it is freed.
pub struct hazcat_node(pub(crate) Node);

/// A rule that gives a topic or a service another name.
#[repr(C)]
pub struct hazcat_remap {
    pub from: *const c_char,
    pub to: *const c_char,
}

/// A node's options. Those that are not given come from the environment.
#[repr(C)]
pub struct hazcat_node_options {
    pub struct_size: usize,
    /// Where nodes meet.
    pub directory: *const c_char,
    /// The namespace of relative names.
    pub node_namespace: *const c_char,
    pub remaps: *const hazcat_remap,
    pub remap_count: usize,
    /// The number that keeps nodes apart, as `ROS_DOMAIN_ID` does.
    pub ros_domain: *const u32,
    /// Whether its clock follows `/clock`.
    pub use_sim_time: *const bool,
}

/// Makes a node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_node_new(
    name: *const c_char,
    options: *const hazcat_node_options,
    out: Option<&mut MaybeUninit<*mut hazcat_node>>,
) -> hazcat_status {
    // SAFETY: see the crate.
    make(out, || unsafe {
        start_logging();
        let (mut builder, options) = (Node::builder(text(name, "name")?), read_options(options)?);
        if !options.directory.is_null() {
            builder =
                builder.directory(OsStr::from_bytes(CStr::from_ptr(options.directory).to_bytes()));
        }
        if let Some(namespace) = optional_text(options.node_namespace, "node_namespace")? {
            builder = builder.namespace(namespace);
        }
        for rule in list(options.remaps, options.remap_count, "remaps")? {
            builder = builder.remap(text(rule.from, "from")?, text(rule.to, "to")?);
        }
        if let Some(&id) = options.ros_domain.as_ref() {
            builder = builder.ros_domain(id);
        }
        if let Some(&is_simulated) = options.use_sim_time.as_ref() {
            builder = builder.use_sim_time(is_simulated);
        }
        Ok(hazcat_node(builder.build()?))
    })
}

/// The time on a node's clock, in nanoseconds: the system's, or the simulation's.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_node_now(
    node: Option<&hazcat_node>,
    out: Option<&mut MaybeUninit<i64>>,
) -> hazcat_status {
    give(out, || Ok(given(node, "node")?.0.clock().now()))
}

/// The full name that a topic has for this node.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn hazcat_node_resolve(
    node: Option<&hazcat_node>,
    topic: *const c_char,
    out: Option<&mut MaybeUninit<[c_char; HAZCAT_NAME_SIZE]>>,
) -> hazcat_status {
    give(out, || {
        // SAFETY: see the crate.
        let topic = unsafe { text(topic, "topic") }?;
        name_field(&given(node, "node")?.0.resolve(topic)?, "topic")
    })
}

/// Frees a node.
#[unsafe(no_mangle)]
pub extern "C" fn hazcat_node_free(node: Option<Box<hazcat_node>>) {
    free(node);
}
