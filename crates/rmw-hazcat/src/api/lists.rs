//! The lists that ROS asks for, in memory from its allocator. After a failure nothing is left.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::c_char,
    mem, ptr,
};

use crate::{
    error::{Result, helper, invalid, no_memory},
    graph::{
        cache::{Cache, Endpoint, Kind},
        keys::split_name,
    },
    ros::*,
};

/// `allocator` has all its functions, here and below.
pub(super) fn copy_text(
    text: impl AsRef<[u8]>,
    allocator: &rcutils_allocator_t,
) -> Result<*mut c_char> {
    let text = text.as_ref();
    // SAFETY: it gives null, or room for the text and its zero.
    unsafe {
        let copy = allocator
            .allocate
            .map_or(ptr::null_mut(), |it| it(text.len() + 1, allocator.state))
            .cast::<u8>();
        if copy.is_null() {
            return Err(no_memory());
        }
        ptr::copy_nonoverlapping(text.as_ptr(), copy, text.len());
        copy.add(text.len()).write(0);
        Ok(copy.cast())
    }
}

pub(super) fn check_empty(is_empty: bool) -> Result {
    if is_empty { Ok(()) } else { Err(invalid("the list to fill is not zero-initialised")) }
}

/// Sets each string of an array that has as many, all null.
fn set_strings<'a>(
    array: &mut rcutils_string_array_t,
    texts: impl Iterator<Item = &'a str>,
) -> Result {
    texts.take(array.size).enumerate().try_for_each(|(index, text)| {
        // SAFETY: the array has this index.
        copy_text(text, &array.allocator).map(|copy| unsafe { array.data.add(index).write(copy) })
    })
}

/// `array` is empty. After an error it must be freed.
pub(super) fn fill_strings<'a>(
    array: &mut rcutils_string_array_t,
    texts: impl ExactSizeIterator<Item = &'a str>,
    allocator: &rcutils_allocator_t,
) -> Result {
    // SAFETY: it allocates so many null strings, and keeps the allocator.
    helper(unsafe { rcutils_string_array_init(array, texts.len(), allocator) })
        .inspect_err(|_| array.size = 0)?;
    set_strings(array, texts)
}

/// `list` is empty.
pub(super) fn fill_names_and_types(
    list: &mut rmw_names_and_types_t,
    found: &BTreeMap<&str, BTreeSet<&str>>,
    mut allocator: rcutils_allocator_t,
) -> Result {
    if found.is_empty() {
        return Ok(());
    }
    // SAFETY: the list gets a null name and an empty array of types for each entry. It can be freed
    // with any of them still so, and zeros own nothing.
    unsafe {
        helper(rmw_names_and_types_init(list, found.len(), &mut allocator))
            .inspect_err(|_| *list = mem::zeroed())?;
        let filled = set_strings(&mut list.names, found.keys().copied()).and_then(|()| {
            let mut each = found.values().enumerate();
            each.try_for_each(|(index, types)| {
                fill_strings(&mut *list.types.add(index), types.iter().copied(), &allocator)
            })
        });
        filled.inspect_err(|_| {
            rmw_names_and_types_fini(list);
            *list = mem::zeroed();
        })
    }
}

/// The name and namespace of an endpoint's node, and its type, into the places for them.
fn set_names(
    cache: &Cache,
    endpoint: &Endpoint,
    places: [&mut *const c_char; 3],
    allocator: &rcutils_allocator_t,
) -> Result {
    let [name, namespace] = split_name(&endpoint.node);
    let texts = [name, namespace, cache.type_of(endpoint).map_or("", |it| &it.name)];
    places
        .into_iter()
        .zip(texts)
        .try_for_each(|(place, text)| copy_text(text, allocator).map(|copy| *place = copy))
}

/// That of an endpoint's type, or one that is unset.
#[cfg(not(ros = "humble"))]
fn type_hash(cache: &Cache, endpoint: &Endpoint) -> rosidl_type_hash_t {
    let parse = || {
        let digits = cache.type_of(endpoint)?.hash.as_ref()?.strip_prefix("RIHS01_")?;
        let bytes =
            (0..32).map(|index| u8::from_str_radix(digits.get(2 * index..2 * index + 2)?, 16).ok());
        Some(rosidl_type_hash_t {
            version: 1,
            value: bytes.collect::<Option<Vec<_>>>()?.try_into().ok()?,
        })
    };
    parse().unwrap_or(rosidl_type_hash_t { version: 0, value: [0; 32] })
}

/// `list` is empty.
pub(super) fn fill_topic_endpoints(
    list: &mut rmw_topic_endpoint_info_array_t,
    (cache, found): (&Cache, &[&Endpoint]),
    mut allocator: rcutils_allocator_t,
) -> Result {
    if found.is_empty() {
        return Ok(());
    }
    // SAFETY: the list gets an entry of nulls for each, and can be freed with any still so.
    unsafe {
        helper(rmw_topic_endpoint_info_array_init_with_size(list, found.len(), &mut allocator))?;
        let filled = found.iter().enumerate().try_for_each(|(index, endpoint)| {
            let info = &mut *list.info_array.add(index);
            (info.endpoint_gid, info.qos_profile) = (endpoint.gid.bytes(), endpoint.qos.profile());
            info.endpoint_type = match endpoint.kind {
                Kind::Publisher => rmw_endpoint_type_e::RMW_ENDPOINT_PUBLISHER,
                _ => rmw_endpoint_type_e::RMW_ENDPOINT_SUBSCRIPTION,
            };
            #[cfg(not(ros = "humble"))]
            (info.topic_type_hash = type_hash(cache, endpoint));
            set_names(
                cache,
                endpoint,
                [&mut info.node_name, &mut info.node_namespace, &mut info.topic_type],
                &allocator,
            )
        });
        filled.inspect_err(|_| _ = rmw_topic_endpoint_info_array_fini(list, &mut allocator))
    }
}

/// `list` is empty.
#[cfg(ros = "lyrical")]
pub(super) fn fill_service_endpoints(
    list: &mut rmw_service_endpoint_info_array_t,
    (cache, found): (&Cache, &[&Endpoint]),
    mut allocator: rcutils_allocator_t,
) -> Result {
    if found.is_empty() {
        return Ok(());
    }
    // SAFETY: as in `fill_topic_endpoints`. Each entry copies one identity and one profile.
    unsafe {
        helper(rmw_service_endpoint_info_array_init_with_size(list, found.len(), &mut allocator))?;
        let filled = found.iter().enumerate().try_for_each(|(index, endpoint)| {
            let (info, gid) = (&mut *list.info_array.add(index), endpoint.gid.bytes::<16>());
            (info.endpoint_count, info.service_type_hash) = (1, type_hash(cache, endpoint));
            info.endpoint_type = match endpoint.kind {
                Kind::Client => rmw_endpoint_type_e::RMW_ENDPOINT_CLIENT,
                _ => rmw_endpoint_type_e::RMW_ENDPOINT_SERVER,
            };
            helper(rmw_service_endpoint_info_set_gids(
                info,
                gid.as_ptr(),
                1,
                gid.len(),
                &mut allocator,
            ))?;
            helper(rmw_service_endpoint_info_set_qos_profiles(
                info,
                &endpoint.qos.profile(),
                1,
                &mut allocator,
            ))?;
            set_names(
                cache,
                endpoint,
                [&mut info.node_name, &mut info.node_namespace, &mut info.service_type],
                &allocator,
            )
        });
        filled.inspect_err(|_| _ = rmw_service_endpoint_info_array_fini(list, &mut allocator))
    }
}
