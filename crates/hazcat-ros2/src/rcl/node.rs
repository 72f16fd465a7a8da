//! A context with one node in it.

use std::{
    ffi::CString,
    os::unix::ffi::OsStringExt,
    sync::{LazyLock, Mutex, MutexGuard, PoisonError},
};

use r2r_rcl::*;

use super::{allocator, c_string, check, text};
use crate::{Error, Result};

/// To DDS it is one participant.
pub(crate) struct Node {
    /// Locked, since rcl lets only one thread at a time use a node.
    handle: Mutex<Box<rcl_node_t>>,
    pub(super) context: Context,
}

// SAFETY: neither is tied to a thread. The node is used under its lock, and the context is only read.
unsafe impl Send for Node {}
// SAFETY: as above.
unsafe impl Sync for Node {}

/// From a `Box`, and initialised. Nodes and wait sets point to it.
pub(super) struct Context(pub(super) *mut rcl_context_t);

impl Context {
    /// Reads the program's `--ros-args`, as r2r's context does.
    fn new() -> Result<Self> {
        // No argument of a process can contain a NUL.
        let arguments = std::env::args_os().filter_map(|word| CString::new(word.into_vec()).ok());
        let arguments: Vec<_> = arguments.collect();
        let pointers: Vec<_> = arguments.iter().map(|word| word.as_ptr()).collect();
        // SAFETY: each struct is zeroed as its initialiser requires, and the arguments outlive the
        // call, which copies them and the options.
        unsafe {
            let mut options = rcl_get_zero_initialized_init_options();
            check(rcl_init_options_init(&mut options, allocator()), || "start ROS".into())?;
            let mut context = Box::new(rcl_get_zero_initialized_context());
            let started = rcl_init(pointers.len() as _, pointers.as_ptr(), &options, &mut *context);
            let started = check(started, || "start ROS".into());
            rcl_init_options_fini(&mut options);
            started.map(|()| Self(Box::into_raw(context)))
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: it is initialised, and its node is gone.
        unsafe {
            rcl_shutdown(self.0);
            rcl_context_fini(self.0);
            drop(Box::from_raw(self.0));
        }
    }
}

impl Node {
    /// A node of exactly this name, which no remapping changes.
    pub(crate) fn new(name: &str, namespace: &str) -> Result<Self> {
        let middleware = middleware();
        // Messages are told apart by their sender's identity, which others may not report.
        if !middleware.starts_with("rmw_fastrtps") && !is_on_hazcat() {
            let cure = "set RMW_IMPLEMENTATION to rmw_hazcat or rmw_fastrtps_cpp";
            return Err(Error::ros(format!("use the middleware {middleware:?}"), cure));
        }
        let context = Context::new()?;
        let (c_name, c_namespace) = (c_string(name)?, c_string(namespace)?);
        // SAFETY: the node is zeroed, and the context is initialised and outlives it.
        let handle = unsafe {
            let mut handle = Box::new(rcl_get_zero_initialized_node());
            let mut options = rcl_node_get_default_options();
            (options.use_global_arguments, options.enable_rosout) = (false, false);
            let parsed =
                rcl_parse_arguments(0, std::ptr::null(), allocator(), &mut options.arguments);
            check(parsed, || "start ROS".into())?;
            let (name, namespace) = (c_name.as_ptr(), c_namespace.as_ptr());
            let made = rcl_node_init(&mut *handle, name, namespace, context.0, &options);
            let made = check(made, || format!("make the ROS node {c_name:?}"));
            rcl_node_options_fini(&mut options);
            made?;
            handle
        };
        Ok(Self { handle: Mutex::new(handle), context })
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Box<rcl_node_t>> {
        self.handle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // SAFETY: all that was made from the node keeps it alive, and so is gone.
        unsafe { rcl_node_fini(&mut **self.lock()) };
    }
}

fn middleware() -> String {
    // SAFETY: it returns a static string.
    unsafe { text(rmw_get_implementation_identifier()) }
}

/// Whether ROS itself runs on Hazcat, so that most of its types meet native ones with no route.
pub(crate) fn is_on_hazcat() -> bool {
    // This is asked for each message, and a process keeps its middleware.
    static IS_ON_HAZCAT: LazyLock<bool> = LazyLock::new(|| middleware() == "rmw_hazcat");
    *IS_ON_HAZCAT
}
