//! The structs by which ROS knows our entities.

use std::{
    any::Any,
    ffi::{CStr, c_char, c_void},
    mem,
    sync::{Arc, Mutex},
};

use super::args::{In, Out};
use crate::{
    client::Client,
    context::Node,
    error::{Code, Result, c_text, invalid},
    graph::keys::Gid,
    publisher::Publisher,
    ros::{self, rmw_gid_t},
    service::Service,
    subscription::Subscription,
    wait::{GuardCondition, Sleeper},
};

pub(super) static IDENTIFIER: &CStr = c"rmw_hazcat";

/// Fails unless this is our identifier. `name` is that of the argument that has it.
///
/// # Safety
///
/// It is null, or a string of C.
#[inline]
pub(super) unsafe fn check_identifier(identifier: *const c_char, name: &str) -> Result {
    // SAFETY: the caller's promise.
    let is_copy = || !identifier.is_null() && unsafe { CStr::from_ptr(identifier) } == IDENTIFIER;
    if identifier == IDENTIFIER.as_ptr() || is_copy() {
        return Ok(());
    }
    Err(Code::IncorrectImplementation.because(format_args!("{name} is not of rmw_hazcat")))
}

pub(super) fn gid(gid: Gid) -> rmw_gid_t {
    rmw_gid_t { implementation_identifier: IDENTIFIER.as_ptr(), data: gid.bytes() }
}

/// One of ROS's structs, whose `data` is ours.
///
/// # Safety
///
/// All zeros are a valid one.
pub(super) unsafe trait Handle: Sized {
    type Data: Any;
    fn parts(&self) -> (*const c_char, *mut c_void);
    fn set_parts(&mut self, data: *mut c_void);
}

macro_rules! handles {
    ($($handle:ident: $data:ty,)*) => {$(
        // SAFETY: it has only pointers, booleans, and enums that have a zero.
        unsafe impl Handle for ros::$handle {
            type Data = $data;

            fn parts(&self) -> (*const c_char, *mut c_void) {
                (self.implementation_identifier, self.data)
            }

            fn set_parts(&mut self, data: *mut c_void) {
                (self.implementation_identifier, self.data) = (IDENTIFIER.as_ptr(), data);
            }
        }
    )*};
}

handles! {
    rmw_client_t: Client,
    rmw_guard_condition_t: GuardCondition,
    rmw_node_t: Node,
    rmw_publisher_t: Publisher,
    rmw_service_t: Service,
    rmw_subscription_t: Subscription,
    rmw_wait_set_t: Mutex<Sleeper>,
}

/// A handle with all that it points to. It comes first, so a pointer to it is one to the whole.
#[repr(C)]
pub(super) struct Owned<H: Handle> {
    pub(super) handle: H,
    /// Dropped before `data`, which they may point into.
    parts: Vec<Box<dyn Any>>,
    data: Arc<H::Data>,
}

impl<H: Handle> Owned<H> {
    pub(super) fn new(data: impl Into<Arc<H::Data>>) -> Box<Self> {
        // SAFETY: the promise of `Handle`.
        let (data, mut handle) = (data.into(), unsafe { mem::zeroed::<H>() });
        handle.set_parts(Arc::as_ptr(&data).cast_mut().cast());
        Box::new(Self { handle, parts: Vec::new(), data })
    }

    /// Keeps a value for as long as the handle.
    pub(super) fn keep<T: Any>(&mut self, value: Box<T>) {
        self.parts.push(value);
    }

    pub(super) fn keep_text(&mut self, text: &str) -> *const c_char {
        let text = c_text(text);
        let address = text.as_ptr();
        self.keep(Box::new(text));
        address
    }

    pub(super) fn into_raw(self: Box<Self>) -> *mut H {
        Box::into_raw(self).cast()
    }
}

impl<H: Handle> In<H> {
    #[inline]
    pub(super) fn data(&self) -> Result<&H::Data> {
        let (identifier, data) = self.get()?.parts();
        // SAFETY: the contract of `rmw.h`. With our identifier, its data is null or what we set.
        unsafe {
            check_identifier(identifier, self.name())?;
            data.cast::<H::Data>()
                .as_ref()
                .ok_or_else(|| invalid(format_args!("{} has no data", self.name())))
        }
    }

    /// The first value of this type that it [keeps](Owned::keep).
    pub(super) fn kept<T: Any>(&self) -> Result<&T> {
        self.data()?;
        // SAFETY: it has our identifier, so it is the start of an `Owned`.
        let owned = unsafe { &*self.pointer()?.cast::<Owned<H>>() };
        owned
            .parts
            .iter()
            .find_map(|part| part.downcast_ref())
            .ok_or_else(|| invalid("a handle is damaged"))
    }
}

impl<H: Handle> Out<H> {
    /// Frees the handle, after `last` has seen its data.
    pub(super) fn destroy(self, last: impl FnOnce(&H::Data)) -> Result {
        last(self.shared().data()?);
        // SAFETY: it has our identifier, so it came from `into_raw`. ROS does not use it again.
        drop(unsafe { Box::from_raw(self.pointer()?.cast::<Owned<H>>()) });
        Ok(())
    }
}
