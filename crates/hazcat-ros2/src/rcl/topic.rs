//! Publishers and subscriptions of serialised messages.

use std::{ffi::c_void, ptr, slice, sync::Arc, time::Duration};

use r2r::QosProfile;
use r2r_rcl::*;

use super::{Gid, MessageSupport, Node, allocator, c_string, check};
use crate::{Result, bell::Bell};

pub(crate) struct Publisher {
    handle: Box<rcl_publisher_t>,
    node: Arc<Node>,
}

// SAFETY: it is not tied to a thread.
unsafe impl Send for Publisher {}

impl Publisher {
    pub(crate) fn new(
        node: &Arc<Node>,
        topic: &str,
        support: MessageSupport,
        qos: &QosProfile,
    ) -> Result<Self> {
        let name = c_string(topic)?;
        // SAFETY: the handle is zeroed, and keeps its node alive. The call copies name and options.
        unsafe {
            let mut handle = Box::new(rcl_get_zero_initialized_publisher());
            let mut options = rcl_publisher_get_default_options();
            options.qos = qos.clone().into();
            let made = rcl_publisher_init(
                &mut *handle,
                &**node.lock(),
                support.0,
                name.as_ptr(),
                &options,
            );
            check(made, || "make a ROS publisher".into())?;
            Ok(Self { handle, node: node.clone() })
        }
    }

    pub(crate) fn gid(&self) -> Result<Gid> {
        // SAFETY: the handle is initialised, and zeros are a valid identifier for it to overwrite.
        unsafe {
            let mut gid: rmw_gid_t = std::mem::zeroed();
            let found =
                rmw_get_gid_for_publisher(rcl_publisher_get_rmw_handle(&*self.handle), &mut gid);
            check(found, || "identify a ROS publisher".into()).map(|()| Gid::new(&gid.data))
        }
    }

    /// How many subscriptions DDS has paired it with.
    pub(crate) fn matched(&self) -> Result<usize> {
        let mut count = 0;
        // SAFETY: the handle is initialised, and the call writes the count.
        let counted = unsafe { rcl_publisher_get_subscription_count(&*self.handle, &mut count) };
        check(counted, || "count ROS subscriptions".into()).map(|()| count)
    }

    pub(crate) fn publish(&mut self, cdr: &[u8]) -> Result<()> {
        let message = rcl_serialized_message_t {
            buffer: cdr.as_ptr().cast_mut(),
            buffer_length: cdr.len(),
            buffer_capacity: cdr.len(),
            allocator: allocator(),
        };
        // SAFETY: the handle is initialised. The bytes are only read, and only during the call.
        let sent =
            unsafe { rcl_publish_serialized_message(&*self.handle, &message, ptr::null_mut()) };
        check(sent, || "publish to ROS".into())
    }

    /// Waits until reliable subscriptions have all that was published, or for `timeout`.
    pub(crate) fn linger(&self, timeout: Duration) {
        // SAFETY: the handle is initialised. A failure leaves words, which nobody wants.
        unsafe {
            rcl_publisher_wait_for_all_acked(&*self.handle, timeout.as_nanos() as _);
            rcutils_reset_error();
        }
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        // SAFETY: it was made from this node, and is not used again.
        unsafe { rcl_publisher_fini(&mut *self.handle, &mut **self.node.lock()) };
    }
}

pub(crate) struct Subscription {
    handle: Box<rcl_subscription_t>,
    node: Arc<Node>,
    bell: Arc<Bell>,
}

// SAFETY: it is not tied to a thread.
unsafe impl Send for Subscription {}

impl Subscription {
    /// It rings `bell` when a message has come.
    pub(crate) fn new(
        node: &Arc<Node>,
        topic: &str,
        support: MessageSupport,
        qos: &QosProfile,
        bell: &Arc<Bell>,
    ) -> Result<Self> {
        let (name, action) = (c_string(topic)?, || "make a ROS subscription".into());
        // SAFETY: the handle is zeroed, and keeps its node alive. The call copies name and options.
        // The bell outlives the callback, which ends with the subscription.
        unsafe {
            let mut handle = Box::new(rcl_get_zero_initialized_subscription());
            let mut options = rcl_subscription_get_default_options();
            options.qos = qos.clone().into();
            let name = name.as_ptr();
            let made =
                rcl_subscription_init(&mut *handle, &**node.lock(), support.0, name, &options);
            check(made, action)?;
            let new = Self { handle, node: node.clone(), bell: bell.clone() };
            let bell = Arc::as_ptr(&new.bell).cast();
            check(
                rcl_subscription_set_on_new_message_callback(&*new.handle, Some(ring), bell),
                action,
            )?;
            Ok(new)
        }
    }

    /// Takes the next message, if there is one. Returns its sender, and its number in what that sent.
    pub(crate) fn take(&mut self, into: &mut Buffer) -> Result<Option<(Gid, u64)>> {
        let mut info = rmw_message_info_t::default();
        // SAFETY: the handle is initialised. The call grows the buffer with its own allocator.
        let taken = unsafe {
            rcl_take_serialized_message(&*self.handle, &mut into.0, &mut info, ptr::null_mut())
        };
        if taken == RCL_RET_SUBSCRIPTION_TAKE_FAILED as rcl_ret_t {
            return Ok(None);
        }
        check(taken, || "take a ROS message".into())?;
        Ok(Some((Gid::new(&info.publisher_gid.data), info.publication_sequence_number)))
    }
}

/// # Safety
///
/// `bell` points to a living [`Bell`].
unsafe extern "C" fn ring(bell: *const c_void, _messages: usize) {
    // SAFETY: the caller vouches for it.
    unsafe { &*bell.cast::<Bell>() }.ring();
}

impl Drop for Subscription {
    fn drop(&mut self) {
        // SAFETY: it was made from this node, and is not used again. No callback runs after this.
        unsafe { rcl_subscription_fini(&mut *self.handle, &mut **self.node.lock()) };
    }
}

/// Room for a serialised message, which grows as needed.
pub(crate) struct Buffer(pub(super) rcl_serialized_message_t);

// SAFETY: it owns its bytes, which are `malloc`'s.
unsafe impl Send for Buffer {}

impl Buffer {
    pub(crate) fn new() -> Self {
        Self(rcl_serialized_message_t {
            buffer: ptr::null_mut(),
            buffer_length: 0,
            buffer_capacity: 0,
            allocator: allocator(),
        })
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        if self.0.buffer.is_null() {
            return &[];
        }
        // SAFETY: the last take wrote so many bytes, and the next needs a `&mut`.
        unsafe { slice::from_raw_parts(self.0.buffer, self.0.buffer_length) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: its bytes are null or its allocator's.
        unsafe { rcutils_uint8_array_fini(&mut self.0) };
    }
}
