//! The middleware itself, its options, contexts and nodes.

use std::{
    env,
    ffi::{CStr, c_char},
    mem, ptr,
    sync::Arc,
};

use super::{
    args::{In, NAMESPACE, NODE, checked_allocator},
    handles::{IDENTIFIER, Owned, check_identifier},
    lists::copy_text,
};
use crate::{
    context::{Context, Node},
    error::{Code, LOGGER, Result, failure, helper, invalid},
    ros::{self, *},
};

/// `RMW_DEFAULT_DOMAIN_ID`.
const DEFAULT_DOMAIN: usize = usize::MAX;

#[cfg(all(saved_bindings, ros = "humble"))]
#[allow(non_camel_case_types)]
type rmw_feature_t = u32;

fn check_initialised(identifier: *const c_char, name: &str) -> Result {
    if identifier.is_null() {
        return Err(invalid(format_args!("{name} is not initialised")));
    }
    // SAFETY: it is the identifier of an initialised struct.
    unsafe { check_identifier(identifier, name) }
}

fn check_unused(identifier: *const c_char, name: &str) -> Result {
    if identifier.is_null() {
        Ok(())
    } else {
        Err(invalid(format_args!("{name} is not zero-initialised")))
    }
}

impl In<rmw_context_t> {
    pub(super) fn context(&self) -> Result<&Arc<Context>> {
        let context = self.get()?;
        // SAFETY: with our identifier, it points to the box of `rmw_init`, or is null.
        unsafe {
            check_initialised(context.implementation_identifier, "context")?;
            context
                .impl_
                .cast::<Arc<Context>>()
                .as_ref()
                .ok_or_else(|| invalid("context is not initialised"))
        }
    }
}

/// A copy that owns its memory.
fn copy_options(from: &rmw_init_options_t) -> Result<rmw_init_options_t> {
    let mut allocator = checked_allocator(from.allocator)?;
    // SAFETY: these are plain structs, of which zeros own nothing. The helpers copy into such ones.
    unsafe {
        let mut to = rmw_init_options_t {
            enclave: ptr::null_mut(),
            security_options: mem::zeroed(),
            ..*from
        };
        #[cfg(not(ros = "humble"))]
        (to.discovery_options = mem::zeroed());
        let mut copy = || {
            if !from.enclave.is_null() {
                to.enclave = copy_text(CStr::from_ptr(from.enclave).to_bytes(), &allocator)?;
            }
            #[cfg(not(ros = "humble"))]
            helper(rmw_discovery_options_copy(
                &from.discovery_options,
                &mut allocator,
                &mut to.discovery_options,
            ))?;
            helper(rmw_security_options_copy(
                &from.security_options,
                &raw mut allocator,
                &mut to.security_options,
            ))
        };
        copy().inspect_err(|_| free_options(&mut to)).map(|()| to)
    }
}

/// The options own their memory, and have a whole allocator.
fn free_options(options: &mut rmw_init_options_t) {
    let allocator = options.allocator;
    // SAFETY: each part came from that allocator or is null, and the options are zeroed afterwards.
    unsafe {
        if let Some(free) = allocator.deallocate {
            free(options.enclave.cast(), allocator.state);
        }
        rmw_security_options_fini(&mut options.security_options, &allocator);
        #[cfg(not(ros = "humble"))]
        if !options.discovery_options.static_peers.is_null() {
            rmw_discovery_options_fini(&mut options.discovery_options);
        }
        *options = rmw_get_zero_initialized_init_options();
    }
}

fn check_release() -> Result {
    let built_for = env!("BUILT_FOR");
    match env::var("ROS_DISTRO") {
        Ok(sourced) if !sourced.is_empty() && sourced != built_for => Err(failure(format_args!(
            "this rmw_hazcat was built for {built_for}, and ROS_DISTRO is {sourced:?}; build it again for that"
        ))),
        _ => Ok(()),
    }
}

export! {
    fn rmw_get_implementation_identifier() -> *const c_char {
        Ok(IDENTIFIER.as_ptr())
    }

    fn rmw_get_serialization_format() -> *const c_char {
        Ok(c"cdr".as_ptr())
    }

    (saved_bindings)
    fn rmw_feature_supported(feature: rmw_feature_t) -> bool {
        // SAFETY: the enum is a number of this size.
        let number = unsafe { mem::transmute_copy::<rmw_feature_t, u32>(&feature) };
        // The two kinds of sequence number. The rest are of dynamic types.
        Ok(number < 2)
    }

    fn rmw_set_log_severity(severity: rmw_log_severity_t) -> rmw_ret_t {
        // SAFETY: the enum is a number of this size, which is a level of rcutils.
        let level = unsafe { mem::transmute_copy::<rmw_log_severity_t, i32>(&severity) };
        // SAFETY: the name ends in a zero.
        match unsafe { ros::rcutils_logging_set_logger_level(LOGGER.as_ptr(), level) } {
            0 => Ok(()),
            _ => Err(failure(format_args!("cannot log at the level {level}"))),
        }
    }

    fn rmw_init_options_init(options: *mut rmw_init_options_t, allocator: rcutils_allocator_t) -> rmw_ret_t {
        let (options, allocator) = (options.get()?, checked_allocator(allocator)?);
        check_unused(options.implementation_identifier, "options")?;
        // Before any struct is written, since they differ between releases.
        check_release()?;
        // SAFETY: it takes nothing, and gives the defaults.
        *options = unsafe { rmw_get_zero_initialized_init_options() };
        options.implementation_identifier = IDENTIFIER.as_ptr();
        (options.allocator, options.domain_id) = (allocator, DEFAULT_DOMAIN);
        #[cfg(not(ros = "humble"))]
        // SAFETY: they are zeroed, and get no peers to allocate.
        helper(unsafe { rmw_discovery_options_init(&mut options.discovery_options, 0, &mut options.allocator) })?;
        Ok(())
    }

    fn rmw_init_options_copy(from: *const rmw_init_options_t, to: *mut rmw_init_options_t) -> rmw_ret_t {
        let from = *from.get()?;
        let to = to.get()?;
        check_initialised(from.implementation_identifier, "the source")?;
        check_unused(to.implementation_identifier, "the destination")?;
        copy_options(&from).map(|copy| *to = copy)
    }

    fn rmw_init_options_fini(options: *mut rmw_init_options_t) -> rmw_ret_t {
        let options = options.get()?;
        check_initialised(options.implementation_identifier, "options")?;
        checked_allocator(options.allocator).map(|_| free_options(options))
    }

    fn rmw_init(options: *const rmw_init_options_t, context: *mut rmw_context_t) -> rmw_ret_t {
        let (options, context) = (options.get()?, context.get()?);
        check_initialised(options.implementation_identifier, "options")?;
        check_unused(context.implementation_identifier, "context")?;
        if options.enclave.is_null() {
            return Err(invalid("the options have no enclave"));
        }
        if options.security_options.enforce_security == rmw_security_enforcement_policy_e::RMW_SECURITY_ENFORCEMENT_ENFORCE {
            return Err(Code::Unsupported.because(
                "rmw_hazcat has no SROS2, and only its directory's permissions keep others out; \
                 unset ROS_SECURITY_STRATEGY, or use another middleware",
            ));
        }
        let domain = if options.domain_id == DEFAULT_DOMAIN { 0 } else { options.domain_id };
        let ros_domain = domain.try_into().map_err(|_| invalid(format_args!("{domain} is too large for a domain")))?;
        #[cfg(ros = "humble")]
        let is_alone = false;
        #[cfg(not(ros = "humble"))]
        let is_alone = options.discovery_options.automatic_discovery_range
            == rmw_automatic_discovery_range_e::RMW_AUTOMATIC_DISCOVERY_RANGE_OFF;
        // SAFETY: it is a string of C.
        let enclave = unsafe { CStr::from_ptr(options.enclave) }.to_string_lossy();
        *context = rmw_context_t {
            instance_id: options.instance_id,
            implementation_identifier: IDENTIFIER.as_ptr(),
            options: copy_options(options)?,
            actual_domain_id: domain,
            impl_: Box::into_raw(Box::new(Arc::new(Context::new(ros_domain, &enclave, is_alone)))).cast(),
        };
        Ok(())
    }

    fn rmw_shutdown(context: *mut rmw_context_t) -> rmw_ret_t {
        context.shared().context().map(|context| context.shut_down())
    }

    fn rmw_context_fini(context: *mut rmw_context_t) -> rmw_ret_t {
        if !context.shared().context()?.is_shut_down() {
            return Err(invalid("the context has not been shut down"));
        }
        let context = context.get()?;
        free_options(&mut context.options);
        // SAFETY: it is the box of `rmw_init`, and the context is zeroed afterwards.
        unsafe {
            drop(Box::from_raw(context.impl_.cast::<Arc<Context>>()));
            *context = rmw_get_zero_initialized_context();
        }
        Ok(())
    }

    fn rmw_create_node(context: *mut rmw_context_t, name: *const c_char, namespace: *const c_char) -> *mut rmw_node_t {
        let ours = context.shared().context()?.clone();
        let (name, namespace) = (name.name_by(NODE)?, namespace.name_by(NAMESPACE)?);
        let node = Node::new(ours, name, namespace)?;
        let mut guard = Owned::<rmw_guard_condition_t>::new(node.graph_guard.clone());
        guard.handle.context = context.pointer()?;
        let mut node = Owned::<rmw_node_t>::new(node);
        node.keep(guard);
        (node.handle.name, node.handle.namespace_) = (node.keep_text(name), node.keep_text(namespace));
        node.handle.context = context.pointer()?;
        Ok(node.into_raw())
    }

    fn rmw_destroy_node(node: *mut rmw_node_t) -> rmw_ret_t {
        node.destroy(|_| ())
    }

    fn rmw_node_get_graph_guard_condition(node: *const rmw_node_t) -> *const rmw_guard_condition_t {
        node.kept::<Owned<rmw_guard_condition_t>>().map(|guard| &raw const guard.handle)
    }
}
