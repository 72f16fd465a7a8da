//! The pointers that ROS passes, checked as they are used.

use std::{
    ffi::{CStr, c_char, c_void},
    ptr::{self, NonNull},
};

use crate::{
    error::{Error, Result, invalid},
    ros::{self, rcutils_allocator_t},
};

/// An argument of an exported function.
pub(super) trait Argument {
    type Checked;

    /// # Safety
    ///
    /// A pointer is null, or valid for its type while the result lives. If it is `*mut`, nothing
    /// else uses its value meanwhile, unless that is a handle.
    unsafe fn adopt(self, name: &'static str) -> Self::Checked;
}

pub(super) struct In<T>(*const T, &'static str);
pub(super) struct Out<T>(*mut T, &'static str);

impl<T> Argument for *const T {
    type Checked = In<T>;

    unsafe fn adopt(self, name: &'static str) -> In<T> {
        In(self, name)
    }
}

impl<T> Argument for *mut T {
    type Checked = Out<T>;

    unsafe fn adopt(self, name: &'static str) -> Out<T> {
        Out(self, name)
    }
}

macro_rules! values {
    ($($(#[$when:meta])? $type:ty),*) => {$(
        $(#[$when])?
        impl Argument for $type {
            type Checked = Self;

            unsafe fn adopt(self, _: &'static str) -> Self {
                self
            }
        }
    )*};
}

values!(
    bool,
    usize,
    rcutils_allocator_t,
    ros::rmw_event_callback_t,
    ros::rmw_event_type_t,
    ros::rmw_log_severity_t,
    ros::rmw_qos_profile_t,
    ros::rmw_time_t,
    #[cfg(not(all(saved_bindings, ros = "humble")))]
    ros::rmw_feature_t,
    #[cfg(all(saved_bindings, ros = "humble"))]
    u32
);

#[cold]
fn is_null(name: &str) -> Error {
    invalid(format_args!("{name} is null"))
}

impl<T> In<T> {
    pub(super) fn name(&self) -> &'static str {
        self.1
    }

    pub(super) fn optional(&self) -> Option<&T> {
        // SAFETY: the promise of `adopt`.
        unsafe { self.0.as_ref() }
    }

    pub(super) fn get(&self) -> Result<&T> {
        self.optional().ok_or_else(|| is_null(self.1))
    }

    pub(super) fn pointer(&self) -> Result<*const T> {
        if self.0.is_null() { Err(is_null(self.1)) } else { Ok(self.0) }
    }
}

impl In<c_void> {
    /// For what is only passed on.
    pub(super) fn unchecked(&self) -> *const c_void {
        self.0
    }
}

impl<T> Out<T> {
    pub(super) fn optional<'a>(self) -> Option<&'a mut T> {
        // SAFETY: the promise of `adopt`. This consumes the one way to it, within the same call.
        unsafe { self.0.as_mut() }
    }

    pub(super) fn get<'a>(self) -> Result<&'a mut T> {
        let name = self.1;
        self.optional().ok_or_else(|| is_null(name))
    }

    /// For a value that may not be initialised, or of which other threads have pointers.
    pub(super) fn pointer(&self) -> Result<*mut T> {
        NonNull::new(self.0).map(NonNull::as_ptr).ok_or_else(|| is_null(self.1))
    }

    /// The way to set a result, which need not be initialised.
    pub(super) fn setter(self) -> Result<impl Fn(T)> {
        // SAFETY: the promise of `adopt`.
        self.pointer().map(|pointer| move |value| unsafe { pointer.write(value) })
    }

    pub(super) fn set(self, value: T) -> Result {
        self.setter().map(|set| set(value))
    }

    pub(super) fn shared(&self) -> In<T> {
        In(self.0, self.1)
    }
}

impl Out<rcutils_allocator_t> {
    pub(super) fn allocator(&self) -> Result<rcutils_allocator_t> {
        self.shared().get().copied().and_then(checked_allocator)
    }
}

pub(super) fn checked_allocator(it: rcutils_allocator_t) -> Result<rcutils_allocator_t> {
    let is_whole = it.allocate.is_some()
        && it.deallocate.is_some()
        && it.reallocate.is_some()
        && it.zero_allocate.is_some();
    if is_whole { Ok(it) } else { Err(invalid("the allocator lacks a function")) }
}

/// ROS's rules for one kind of name.
#[derive(Clone, Copy)]
pub(super) struct Rules(ros::Validator, ros::Explainer);

pub(super) const NODE: Rules =
    Rules(ros::rmw_validate_node_name, ros::rmw_node_name_validation_result_string);
pub(super) const NAMESPACE: Rules =
    Rules(ros::rmw_validate_namespace, ros::rmw_namespace_validation_result_string);
pub(super) const TOPIC: Rules =
    Rules(ros::rmw_validate_full_topic_name, ros::rmw_full_topic_name_validation_result_string);

impl In<c_char> {
    pub(super) fn text(&self) -> Result<&str> {
        // SAFETY: the promise of `adopt`. A string of C ends in a zero.
        let text = unsafe { CStr::from_ptr(self.pointer()?) }.to_str();
        text.map_err(|_| invalid(format_args!("{} is not UTF-8", self.1)))
    }

    pub(super) fn name_by(&self, Rules(validate, explain): Rules) -> Result<&str> {
        let (text, mut verdict) = (self.text()?, 0);
        // SAFETY: it reads the string, and writes the verdict. Any but zero has a static explanation.
        let reason = unsafe {
            validate(self.0, &mut verdict, ptr::null_mut());
            (verdict != 0).then(|| CStr::from_ptr(explain(verdict)).to_string_lossy())
        };
        reason.map_or(Ok(text), |reason| {
            Err(invalid(format_args!("{} is {text:?}: {reason}", self.1)))
        })
    }

    /// The name of a new endpoint's topic or service.
    pub(super) fn endpoint_name(&self, qos: &ros::rmw_qos_profile_t) -> Result<&str> {
        if qos.avoid_ros_namespace_conventions { self.text() } else { self.name_by(TOPIC) }
    }
}
