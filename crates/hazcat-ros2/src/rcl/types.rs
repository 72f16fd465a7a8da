//! Type support, found by name while running, so that any installed type can be carried.

use r2r::WrappedTypesupport;
use r2r_rcl::{
    rosidl_message_type_support_t, rosidl_typesupport_introspection_c__MessageMembers as Members,
};

use super::text;
use crate::{Error, Result};

/// What the middleware needs to know of a message type.
#[derive(Clone, Copy)]
pub(crate) struct MessageSupport(pub(super) &'static rosidl_message_type_support_t);

// SAFETY: it is constant data of a library that is never unloaded.
unsafe impl Send for MessageSupport {}

impl MessageSupport {
    /// `name` is like `sensor_msgs/msg/Image`, and may be a peer's.
    pub(crate) fn load(name: &str) -> Result<Self> {
        type Get = unsafe extern "C" fn() -> Option<&'static rosidl_message_type_support_t>;
        let prefix = "rosidl_typesupport_c__get_message_type_support_handle__";
        // SAFETY: ROS's generator gives such a function this type.
        let support = unsafe { function::<Get>(name, "typesupport_c", [prefix, ""])?() };
        support.map(Self).ok_or_else(|| refuse(name, "its package gives no type support"))
    }
}

pub(super) fn refuse(name: &str, reason: impl std::fmt::Display) -> Error {
    Error::ros(format!("load the type {name:?}"), reason)
}

/// The function that one of a package's libraries has for the type `name`, whose symbol has this
/// beginning and this end.
///
/// # Safety
///
/// `F` is that function's type.
pub(super) unsafe fn function<F: Copy>(
    name: &str,
    library: &str,
    [prefix, suffix]: [&str; 2],
) -> Result<F> {
    let is_word = |part: &&str| {
        !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
    };
    let parts: Vec<_> = name.split('/').collect();
    let (true, [package, folder, message]) = (parts.iter().all(is_word), &parts[..]) else {
        return Err(refuse(name, "a ROS type is named like `sensor_msgs/msg/Image`"));
    };
    let missing = |_| refuse(name, format!("install or source a package {package} that has it"));
    let symbol = format!("{prefix}{package}__{folder}__{message}{suffix}");
    // SAFETY: the name has no slash, so this is a library on the search path, named as ROS's
    // generator names those that have this function. It is never unloaded.
    unsafe {
        let library = libloading::Library::new(format!("lib{package}__rosidl_{library}.so"));
        let library = std::mem::ManuallyDrop::new(library.map_err(missing)?);
        Ok(*library.get::<F>(symbol.as_str()).map_err(missing)?)
    }
}

/// The name of one of r2r's types, such as `sensor_msgs/msg/Image`. It is empty if ROS cannot tell.
pub(crate) fn name_of<M: WrappedTypesupport>() -> String {
    let support = M::get_ts();
    // SAFETY: type support is constant data. Its function gives that of another kind or null, and
    // the data of this kind is a `Members`.
    unsafe {
        let kind = c"rosidl_typesupport_introspection_c".as_ptr();
        let found = support.func.and_then(|find| find(support, kind).as_ref());
        found.and_then(|found| found.data.cast::<Members>().as_ref()).map_or_else(
            String::new,
            |it| {
                format!(
                    "{}/{}",
                    text(it.message_namespace_).replace("__", "/"),
                    text(it.message_name_)
                )
            },
        )
    }
}
