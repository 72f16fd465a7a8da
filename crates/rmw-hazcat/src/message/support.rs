//! Finding a type's introspection, for C or for C++, in the type support that ROS gives.

use std::ffi::{CStr, c_void};

use super::{Codec, containers::Language, plan::Introspection};
use crate::{
    error::{Result, failure},
    ros::{self, rosidl_message_type_support_t, rosidl_service_type_support_t},
};

const INTROSPECTIONS: [(Language, &CStr); 2] = [
    (Language::C, c"rosidl_typesupport_introspection_c"),
    (Language::Cpp, c"rosidl_typesupport_introspection_cpp"),
];

/// A type as the graph shows it.
#[derive(Clone)]
pub(crate) struct TypeName {
    pub(crate) name: String,
    /// Such as `RIHS01_9c45...`. Humble has none.
    pub(crate) hash: Option<String>,
}

/// Messages and services have two structs for this, which start alike.
macro_rules! find {
    ($support:ident) => {{
        let mut found = None::<(Language, *const c_void)>;
        for (language, identifier) in INTROSPECTIONS {
            if let (None, Some(find)) = (found, $support.func) {
                // SAFETY: a support's function gives null, with an error, or another that is static.
                unsafe {
                    found = find($support, identifier.as_ptr()).as_ref().map(|it| (language, it.data));
                    ros::rcutils_reset_error();
                }
            }
        }
        #[cfg(ros = "humble")]
        let hash = None;
        #[cfg(not(ros = "humble"))]
        // SAFETY: it gives null or a static hash.
        let hash = $support.get_type_hash_func.and_then(|get| unsafe { get($support).as_ref() }).map(hash_text);
        let cure = "this type has no introspection; source its package, or rebuild that with it";
        found.map(|(language, data)| (language, data, hash)).ok_or_else(|| failure(cure))
    }};
}

#[cfg(not(ros = "humble"))]
fn hash_text(hash: &ros::rosidl_type_hash_t) -> String {
    let start = format!("RIHS{:02x}_", hash.version);
    hash.value.iter().fold(start, |text, byte| format!("{text}{byte:02x}"))
}

/// # Safety
///
/// ROS generated `support`, and keeps its library loaded while the result lives.
pub(crate) unsafe fn of_message(
    support: &rosidl_message_type_support_t,
) -> Result<(Introspection<'_>, TypeName)> {
    let (language, data, hash) = find!(support)?;
    // SAFETY: the caller's promise.
    let introspection = unsafe { Introspection::new(language, data.cast()) };
    Ok((introspection, TypeName { name: introspection.name(), hash }))
}

/// The codecs of its requests and its responses.
///
/// # Safety
///
/// As for [`of_message`].
pub(crate) unsafe fn of_service(
    support: &rosidl_service_type_support_t,
) -> Result<([Codec; 2], TypeName)> {
    let (language, data, hash) = find!(support)?;
    // SAFETY: the caller's promise.
    let [request, response] = unsafe {
        let members = &*data.cast::<ros::ServiceMembers>();
        [members.request, members.response].map(|half| Introspection::new(language, half))
    };
    let name = request.name();
    let name = name.strip_suffix("_Request").unwrap_or(&name).into();
    Ok(([Codec::new(request)?, Codec::new(response)?], TypeName { name, hash }))
}
