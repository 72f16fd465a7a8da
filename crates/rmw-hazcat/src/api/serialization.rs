//! Serialised messages, and what ROS asks of types alone.

use std::{
    ffi::{c_char, c_void},
    slice,
};

use super::args::{In, checked_allocator};
use crate::{
    error::{Code, Error, Result, failure, no_memory},
    message::{Codec, Reserve, Serializer, support},
    qos::compatible,
    ros::*,
};

#[cfg(not(ros = "humble"))]
pub(super) fn no_dynamic_types() -> Error {
    Code::Unsupported.because("rmw_hazcat has no dynamic types; take serialised messages instead")
}

pub(super) fn no_network_flows() -> Error {
    Code::Unsupported.because("rmw_hazcat uses no network, and so has no network flows")
}

impl In<rosidl_message_type_support_t> {
    pub(super) fn codec(&self) -> Result<(Codec, support::TypeName)> {
        // SAFETY: the contract of `rmw.h`.
        let (introspection, name) = unsafe { support::of_message(self.get()?) }?;
        Ok((Codec::new(introspection)?, name))
    }

    fn serializer(&self) -> Result<Serializer> {
        // SAFETY: the contract of `rmw.h`.
        Serializer::new(unsafe { support::of_message(self.get()?) }?.0)
    }
}

impl In<rmw_serialized_message_t> {
    pub(super) fn bytes(&self) -> Result<&[u8]> {
        let rmw_serialized_message_t { buffer, buffer_length, .. } = *self.get()?;
        if buffer.is_null() {
            return Ok(&[]);
        }
        // SAFETY: the contract of `rmw.h`: it has so many bytes.
        Ok(unsafe { slice::from_raw_parts(buffer, buffer_length) })
    }
}

/// Room in a serialised message, which grows by its own allocator.
pub(super) fn room_in(message: &mut rmw_serialized_message_t) -> impl Reserve<'_> {
    |len| {
        // SAFETY: the contract of `rmw.h`: its buffer has its capacity, and is null or of its
        // allocator. All of the result is written before any is read.
        unsafe {
            if message.buffer_capacity < len || message.buffer.is_null() {
                let allocator = checked_allocator(message.allocator)?;
                let grow = allocator.reallocate.ok_or_else(no_memory)?;
                let grown = grow(message.buffer.cast(), len.max(1), allocator.state).cast::<u8>();
                if grown.is_null() {
                    return Err(no_memory());
                }
                (message.buffer, message.buffer_capacity) = (grown, len.max(1));
            }
            message.buffer_length = len;
            Ok(slice::from_raw_parts_mut(message.buffer, len))
        }
    }
}

export! {
    fn rmw_serialize(
        message: *const c_void,
        support: *const rosidl_message_type_support_t,
        out: *mut rmw_serialized_message_t,
    ) -> rmw_ret_t {
        let (message, out) = (message.pointer()?, out.get()?);
        // SAFETY: the contract of `rmw.h`.
        unsafe { support.serializer()?.serialize(message, room_in(out)) }
    }

    fn rmw_deserialize(
        serialized: *const rmw_serialized_message_t,
        support: *const rosidl_message_type_support_t,
        message: *mut c_void,
    ) -> rmw_ret_t {
        let (cdr, message) = (serialized.bytes()?, message.pointer()?);
        // SAFETY: the contract of `rmw.h`.
        unsafe { support.serializer()?.deserialize(cdr, message) }
    }

    fn rmw_get_serialized_message_size(
        support: *const rosidl_message_type_support_t,
        bounds: *const rosidl_runtime_c__Sequence__bound,
        size: *mut usize,
    ) -> rmw_ret_t {
        // ROS defines no form for the bounds, so only those of the type itself can count.
        let (_, set) = (bounds.pointer()?, size.setter()?);
        let most = support.serializer()?.most_bytes();
        most.map(set).ok_or_else(|| failure("this type has a string or sequence without a bound"))
    }

    #[cfg(not(ros = "humble"))]
    fn rmw_serialization_support_init(
        _library: *const c_char,
        _allocator: *mut rcutils_allocator_t,
        _support: *mut rosidl_dynamic_typesupport_serialization_support_t,
    ) -> rmw_ret_t {
        Err(no_dynamic_types())
    }

    fn rmw_qos_profile_check_compatible(
        publisher: rmw_qos_profile_t,
        subscription: rmw_qos_profile_t,
        verdict: *mut rmw_qos_compatibility_type_t,
        reason: *mut c_char,
        reason_size: usize,
    ) -> rmw_ret_t {
        let (set, (found, text)) = (verdict.setter()?, compatible::check(&publisher, &subscription));
        if let Some(room) = reason_size.checked_sub(1) {
            let (reason, len) = (reason.pointer()?.cast::<u8>(), text.len().min(room));
            // SAFETY: the contract of `rmw.h`: it has room for so many bytes and a zero.
            unsafe {
                reason.copy_from_nonoverlapping(text.as_ptr(), len);
                reason.add(len).write(0);
            }
        }
        set(found);
        Ok(())
    }
}
