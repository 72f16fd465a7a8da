//! Questions about the graph. Names are never mangled here, so the options for that change nothing.

use std::{ffi::c_char, mem};

use super::{
    args::{In, NAMESPACE, NODE, Out, TOPIC},
    lists::{self, check_empty, fill_names_and_types, fill_strings},
};
use crate::{
    error::{Code, Result},
    graph::{
        cache::{Cache, Endpoint, Kind},
        keys,
    },
    ros::*,
};

type Allocator = Out<rcutils_allocator_t>;

/// Fills the lists of names, of namespaces and, if there is a third, of enclaves.
fn node_names<const N: usize>(
    node: In<rmw_node_t>,
    lists: [Out<rcutils_string_array_t>; N],
) -> Result {
    let node = node.data()?;
    let mut lists = lists.into_iter().map(Out::get).collect::<Result<Vec<_>>>()?;
    check_empty(lists.iter().all(|list| list.size == 0 && list.data.is_null()))?;
    // SAFETY: it takes nothing.
    let allocator = unsafe { rcutils_get_default_allocator() };
    let filled = node.graph.query(|cache| {
        let rows = Vec::from_iter(cache.nodes().map(|(full_name, enclave)| {
            let [name, namespace] = keys::split_name(full_name);
            [name, namespace, enclave]
        }));
        let mut columns = lists.iter_mut().enumerate();
        columns.try_for_each(|(column, list)| {
            fill_strings(list, rows.iter().map(|row| row[column]), &allocator)
        })
    });
    // SAFETY: each is empty, or has strings that are null or its own. Zeros own nothing.
    filled.inspect_err(|_| unsafe {
        for list in lists {
            rcutils_string_array_fini(list);
            *list = mem::zeroed();
        }
    })
}

fn count(node: In<rmw_node_t>, name: In<c_char>, kind: Kind, count: Out<usize>) -> Result {
    let (node, name, set) = (node.data()?, name.name_by(TOPIC)?, count.setter()?);
    node.graph.query(|cache| Ok(cache.on(name, kind).count())).map(set)
}

/// Lists the endpoints of these kinds, of all nodes or of the one with this full name.
fn names_and_types(
    (node, allocator): (In<rmw_node_t>, Allocator),
    (kinds, owner): (&[Kind], Option<&str>),
    list: Out<rmw_names_and_types_t>,
) -> Result {
    let (node, allocator, list) = (node.data()?, allocator.allocator()?, list.get()?);
    check_empty(list.names.size == 0 && list.names.data.is_null() && list.types.is_null())?;
    node.graph.query(|cache| {
        if let Some(owner) = owner.filter(|owner| cache.nodes().all(|(name, _)| name != *owner)) {
            return Err(Code::NoSuchNode.because(format_args!("there is no node {owner}")));
        }
        let is_chosen =
            |it: &Endpoint| kinds.contains(&it.kind) && owner.is_none_or(|owner| it.node == owner);
        fill_names_and_types(list, &cache.names_and_types(is_chosen), allocator)
    })
}

fn by_node(
    asker: (In<rmw_node_t>, Allocator),
    [name, namespace]: [In<c_char>; 2],
    kind: Kind,
    list: Out<rmw_names_and_types_t>,
) -> Result {
    let owner = keys::full_name(name.name_by(NODE)?, namespace.name_by(NAMESPACE)?);
    names_and_types(asker, (&[kind], Some(&owner)), list)
}

/// Has `fill` list the endpoints of one kind on a topic or a service.
fn endpoints(
    (node, allocator): (In<rmw_node_t>, Allocator),
    (name, kind): (In<c_char>, Kind),
    fill: impl FnOnce((&Cache, &[&Endpoint]), rcutils_allocator_t) -> Result,
) -> Result {
    let (node, allocator, name) = (node.data()?, allocator.allocator()?, name.text()?);
    node.graph.query(|cache| fill((cache, &Vec::from_iter(cache.on(name, kind))), allocator))
}

fn topic_endpoints(
    asker: (In<rmw_node_t>, Allocator),
    of: (In<c_char>, Kind),
    list: Out<rmw_topic_endpoint_info_array_t>,
) -> Result {
    let list = list.get()?;
    check_empty(list.size == 0 && list.info_array.is_null())?;
    endpoints(asker, of, |found, allocator| lists::fill_topic_endpoints(list, found, allocator))
}

#[cfg(ros = "lyrical")]
fn service_endpoints(
    asker: (In<rmw_node_t>, Allocator),
    of: (In<c_char>, Kind),
    list: Out<rmw_service_endpoint_info_array_t>,
) -> Result {
    let list = list.get()?;
    check_empty(list.size == 0 && list.info_array.is_null())?;
    endpoints(asker, of, |found, allocator| lists::fill_service_endpoints(list, found, allocator))
}

export! {
    fn rmw_get_node_names(
        node: *const rmw_node_t,
        names: *mut rcutils_string_array_t,
        namespaces: *mut rcutils_string_array_t,
    ) -> rmw_ret_t {
        node_names(node, [names, namespaces])
    }

    fn rmw_get_node_names_with_enclaves(
        node: *const rmw_node_t,
        names: *mut rcutils_string_array_t,
        namespaces: *mut rcutils_string_array_t,
        enclaves: *mut rcutils_string_array_t,
    ) -> rmw_ret_t {
        node_names(node, [names, namespaces, enclaves])
    }

    fn rmw_count_publishers(
        node: *const rmw_node_t,
        topic: *const c_char,
        out: *mut usize,
    ) -> rmw_ret_t {
        count(node, topic, Kind::Publisher, out)
    }

    fn rmw_count_subscribers(
        node: *const rmw_node_t,
        topic: *const c_char,
        out: *mut usize,
    ) -> rmw_ret_t {
        count(node, topic, Kind::Subscription, out)
    }

    #[cfg(not(ros = "humble"))]
    fn rmw_count_clients(
        node: *const rmw_node_t,
        service: *const c_char,
        out: *mut usize,
    ) -> rmw_ret_t {
        count(node, service, Kind::Client, out)
    }

    #[cfg(not(ros = "humble"))]
    fn rmw_count_services(
        node: *const rmw_node_t,
        service: *const c_char,
        out: *mut usize,
    ) -> rmw_ret_t {
        count(node, service, Kind::Service, out)
    }

    fn rmw_get_topic_names_and_types(
        node: *const rmw_node_t,
        allocator: *mut rcutils_allocator_t,
        _no_demangle: bool,
        list: *mut rmw_names_and_types_t,
    ) -> rmw_ret_t {
        names_and_types((node, allocator), (&[Kind::Publisher, Kind::Subscription], None), list)
    }

    (saved_bindings)
    fn rmw_get_service_names_and_types(
        node: *const rmw_node_t,
        allocator: *mut rcutils_allocator_t,
        list: *mut rmw_names_and_types_t,
    ) -> rmw_ret_t {
        names_and_types((node, allocator), (&[Kind::Service, Kind::Client], None), list)
    }

    (saved_bindings)
    fn rmw_get_publisher_names_and_types_by_node(
        node: *const rmw_node_t,
        allocator: *mut rcutils_allocator_t,
        name: *const c_char,
        namespace: *const c_char,
        _no_demangle: bool,
        list: *mut rmw_names_and_types_t,
    ) -> rmw_ret_t {
        by_node((node, allocator), [name, namespace], Kind::Publisher, list)
    }

    (saved_bindings)
    fn rmw_get_subscriber_names_and_types_by_node(
        node: *const rmw_node_t,
        allocator: *mut rcutils_allocator_t,
        name: *const c_char,
        namespace: *const c_char,
        _no_demangle: bool,
        list: *mut rmw_names_and_types_t,
    ) -> rmw_ret_t {
        by_node((node, allocator), [name, namespace], Kind::Subscription, list)
    }

    (saved_bindings)
    fn rmw_get_service_names_and_types_by_node(
        node: *const rmw_node_t,
        allocator: *mut rcutils_allocator_t,
        name: *const c_char,
        namespace: *const c_char,
        list: *mut rmw_names_and_types_t,
    ) -> rmw_ret_t {
        by_node((node, allocator), [name, namespace], Kind::Service, list)
    }

    (saved_bindings)
    fn rmw_get_client_names_and_types_by_node(
        node: *const rmw_node_t,
        allocator: *mut rcutils_allocator_t,
        name: *const c_char,
        namespace: *const c_char,
        list: *mut rmw_names_and_types_t,
    ) -> rmw_ret_t {
        by_node((node, allocator), [name, namespace], Kind::Client, list)
    }

    (saved_bindings)
    fn rmw_get_publishers_info_by_topic(
        node: *const rmw_node_t,
        allocator: *mut rcutils_allocator_t,
        topic: *const c_char,
        _no_mangle: bool,
        list: *mut rmw_topic_endpoint_info_array_t,
    ) -> rmw_ret_t {
        topic_endpoints((node, allocator), (topic, Kind::Publisher), list)
    }

    (saved_bindings)
    fn rmw_get_subscriptions_info_by_topic(
        node: *const rmw_node_t,
        allocator: *mut rcutils_allocator_t,
        topic: *const c_char,
        _no_mangle: bool,
        list: *mut rmw_topic_endpoint_info_array_t,
    ) -> rmw_ret_t {
        topic_endpoints((node, allocator), (topic, Kind::Subscription), list)
    }

    #[cfg(ros = "lyrical")]
    (saved_bindings)
    fn rmw_get_clients_info_by_service(
        node: *const rmw_node_t,
        allocator: *mut rcutils_allocator_t,
        service: *const c_char,
        _no_mangle: bool,
        list: *mut rmw_service_endpoint_info_array_t,
    ) -> rmw_ret_t {
        service_endpoints((node, allocator), (service, Kind::Client), list)
    }

    #[cfg(ros = "lyrical")]
    (saved_bindings)
    fn rmw_get_servers_info_by_service(
        node: *const rmw_node_t,
        allocator: *mut rcutils_allocator_t,
        service: *const c_char,
        _no_mangle: bool,
        list: *mut rmw_service_endpoint_info_array_t,
    ) -> rmw_ret_t {
        service_endpoints((node, allocator), (service, Kind::Service), list)
    }
}
