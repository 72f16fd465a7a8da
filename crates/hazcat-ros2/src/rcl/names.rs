//! ROS's rules for relative and private names, and the program's remappings.

use std::{ffi::c_char, ptr};

use r2r_rcl::*;

use super::{Node, allocator, c_string, check, text};
use crate::Result;

// From `rcl/expand_topic_name.h` and `rcl/remap.h`, which r2r's bindings leave out.
unsafe extern "C" {
    fn rcl_get_default_topic_name_substitutions(map: *mut rcutils_string_map_t) -> rcl_ret_t;

    fn rcl_expand_topic_name(
        name: *const c_char,
        node: *const c_char,
        namespace: *const c_char,
        substitutions: *const rcutils_string_map_t,
        allocator: rcl_allocator_t,
        expanded: *mut *mut c_char,
    ) -> rcl_ret_t;

    fn rcl_remap_topic_name(
        local: *const rcl_arguments_t,
        global: *const rcl_arguments_t,
        name: *const c_char,
        node: *const c_char,
        namespace: *const c_char,
        allocator: rcl_allocator_t,
        remapped: *mut *mut c_char,
    ) -> rcl_ret_t;

    #[cfg(feature = "bridge")]
    fn rcl_remap_node_namespace(
        local: *const rcl_arguments_t,
        global: *const rcl_arguments_t,
        node: *const c_char,
        allocator: rcl_allocator_t,
        remapped: *mut *mut c_char,
    ) -> rcl_ret_t;
}

/// A string that rcl has allocated, or null.
struct Allocated(*mut c_char);

impl Drop for Allocated {
    fn drop(&mut self) {
        let allocator = allocator();
        if let Some(free) = allocator.deallocate {
            // SAFETY: it came from this allocator, or is null, which `free` accepts.
            unsafe { free(self.0.cast(), allocator.state) };
        }
    }
}

impl Node {
    /// The namespace that the program's `__ns` gives a node of this name.
    #[cfg(feature = "bridge")]
    pub(crate) fn namespace_of(&self, node: &str) -> Result<String> {
        let (node, mut remapped) = (c_string(node)?, Allocated(ptr::null_mut()));
        // SAFETY: the name and the context outlive the call, whose result is null or from `allocator`.
        unsafe {
            let rules = &raw const (*self.context.0).global_arguments;
            let done = rcl_remap_node_namespace(
                ptr::null(),
                rules,
                node.as_ptr(),
                allocator(),
                &mut remapped.0,
            );
            check(done, || "find the namespace".into())?;
            Ok(if remapped.0.is_null() { "/".into() } else { text(remapped.0) })
        }
    }

    /// The full name that a node of this process, with this name and namespace, means by `topic`.
    pub(crate) fn resolve(&self, topic: &str, (node, namespace): (&str, &str)) -> Result<String> {
        let action = || format!("resolve the name {topic:?}");
        let (name, node, namespace) = (c_string(topic)?, c_string(node)?, c_string(namespace)?);
        let (node, namespace) = (node.as_ptr(), namespace.as_ptr());
        let [mut full, mut remapped] = [(); 2].map(|()| Allocated(ptr::null_mut()));
        // SAFETY: the map is zeroed before it is initialised, the strings and the context outlive
        // the calls, and each result is null or a string from `allocator`.
        unsafe {
            let mut map = rcutils_get_zero_initialized_string_map();
            check(rcutils_string_map_init(&mut map, 0, allocator()), action)?;
            let expanded = check(rcl_get_default_topic_name_substitutions(&mut map), action);
            let expanded = expanded.and_then(|()| {
                let name = name.as_ptr();
                let done =
                    rcl_expand_topic_name(name, node, namespace, &map, allocator(), &mut full.0);
                check(done, action)
            });
            rcutils_string_map_fini(&mut map);
            expanded?;
            let rules = &raw const (*self.context.0).global_arguments;
            let to = &mut remapped.0;
            check(
                rcl_remap_topic_name(ptr::null(), rules, full.0, node, namespace, allocator(), to),
                action,
            )?;
            Ok(text(if remapped.0.is_null() { full.0 } else { remapped.0 }))
        }
    }
}
