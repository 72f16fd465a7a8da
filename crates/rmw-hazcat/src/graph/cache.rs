//! ROS's view of Hazcat's graph. Native nodes and endpoints are in it too.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use hazcat::{__internal::marks, Change, EndpointStatus, MessageType, Role};
use hazcat_cdr::{Catalog, Mapping, Schema, type_hash};

use super::keys::{self, Gid};
use crate::{message::support::TypeName, qos::Qos};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Publisher,
    Subscription,
    Service,
    Client,
}

pub(crate) struct Endpoint {
    pub(crate) kind: Kind,
    /// Its topic's or its service's.
    pub(crate) name: String,
    /// The full name of its node.
    pub(crate) node: String,
    /// `None` for a tool that takes any type.
    pub(crate) type_name: Option<TypeName>,
    pub(crate) gid: Gid,
    pub(crate) qos: Qos,
}

/// A Hazcat node: a ROS context, or a native node.
struct Participant {
    name: String,
    /// Only a context has one.
    enclave: Option<String>,
    /// The full names of a context's nodes, by their keys.
    nodes: BTreeMap<String, String>,
    endpoints: BTreeMap<u64, Endpoint>,
}

#[derive(Default)]
pub(crate) struct Cache {
    participants: BTreeMap<u64, Participant>,
    /// What ROS calls each native type that has been seen, by its schema too.
    native_types: HashMap<(MessageType, Option<String>), TypeName>,
}

impl Cache {
    /// Returns whether ROS can see the change.
    pub(super) fn apply(&mut self, change: Change) -> bool {
        match change {
            Change::NodeAdded { node, name, .. } => {
                let name = format!("/{}", name.trim_start_matches('/'));
                let (enclave, nodes, endpoints) = <_>::default();
                self.participants.insert(node, Participant { name, enclave, nodes, endpoints });
                true
            }
            Change::NodeRemoved { node, .. } => self.participants.remove(&node).is_some(),
            Change::AttributeSet { node, key, value, .. } => {
                let Some(participant) = self.participants.get_mut(&node) else { return false };
                match value {
                    _ if key == keys::ENCLAVE => participant.enclave = value,
                    _ if !key.starts_with(keys::NODES) => return false,
                    Some(name) => _ = participant.nodes.insert(key, name),
                    None => _ = participant.nodes.remove(&key),
                }
                true
            }
            Change::EndpointAdded { node, endpoint, .. } => {
                let described =
                    self.describe(node, &endpoint).zip(self.participants.get_mut(&node));
                described
                    .map(|(it, participant)| participant.endpoints.insert(endpoint.id, it))
                    .is_some()
            }
            Change::EndpointRemoved { node, endpoint, .. } => self
                .participants
                .get_mut(&node)
                .and_then(|it| it.endpoints.remove(&endpoint))
                .is_some(),
            _ => false,
        }
    }

    fn describe(&mut self, node: u64, it: &EndpointStatus) -> Option<Endpoint> {
        let (kind, name) = match it.service() {
            // The far machine's own endpoints are shown instead.
            _ if it.tags.has(marks::CARRIER) => return None,
            Some(service) if it.is_server() => (Kind::Service, service),
            Some(service) if it.is_client() => (Kind::Client, service),
            Some(_) => return None,
            None if it.topic.starts_with(keys::OWN_TOPICS) => return None,
            None if it.role == Role::Publisher => (Kind::Publisher, &*it.topic),
            None => (Kind::Subscription, &*it.topic),
        };
        let (attributes, is_topic) = (&it.attributes, it.service().is_none());
        let mut qos = Qos::of_peer(attributes);
        let type_name = match attributes.get(keys::TYPE) {
            Some(name) => {
                Some(TypeName { name: name.clone(), hash: attributes.get(keys::HASH).cloned() })
            }
            None => {
                (qos.depth, qos.is_durable) = (it.depth, kind == Kind::Publisher && it.depth > 0);
                it.message_type.as_ref().map(|native| self.name_of(native, is_topic))
            }
        };
        let own_name = self.participants.get(&node).map(|participant| &participant.name);
        let node = attributes.get(keys::NODE).or(own_name)?.clone();
        let gid = if is_topic { Gid::of(it.id, attributes) } else { Gid::bare(it.id) };
        Some(Endpoint { kind, name: name.into(), node, type_name, gid, qos })
    }

    /// The ROS type that meets a native one. If none does, it is one that no ROS has installed.
    fn name_of(&mut self, native: &MessageType, is_topic: bool) -> TypeName {
        let key = (native.clone(), native.schema().map(|(_, text)| text.into()));
        let found = self.native_types.entry(key).or_insert_with(|| {
            let meets = |it: &Mapping| Mapping::of_ros(it.ros_type()).message_type() == native;
            let Some(mapping) = Mapping::of_hazcat(native).ok().filter(meets) else {
                return TypeName { name: Mapping::generated(native).ros_type().into(), hash: None };
            };
            let schema = Schema::of(native)
                .unwrap_or_else(|| Catalog::standard().schema(mapping.ros_type()));
            TypeName { name: mapping.ros_type().into(), hash: schema.ok().as_ref().map(type_hash) }
        });
        match found.name.strip_suffix("_Request").filter(|_| !is_topic) {
            Some(service) => TypeName { name: service.into(), hash: None },
            None => found.clone(),
        }
    }

    /// The full name and the enclave of each node.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = (&str, &str)> {
        self.participants.values().flat_map(|it| {
            let native = it.enclave.is_none().then_some(&it.name);
            let names = it.nodes.values().chain(native);
            names.map(|name| (&**name, it.enclave.as_deref().unwrap_or("/")))
        })
    }

    pub(crate) fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.participants.values().flat_map(|participant| participant.endpoints.values())
    }

    pub(crate) fn on<'a>(
        &'a self,
        name: &'a str,
        kind: Kind,
    ) -> impl Iterator<Item = &'a Endpoint> {
        self.endpoints().filter(move |it| it.kind == kind && it.name == name)
    }

    /// An endpoint's type. One that takes any has that of some publisher of its topic.
    pub(crate) fn type_of<'a>(&'a self, endpoint: &'a Endpoint) -> Option<&'a TypeName> {
        let published =
            || self.on(&endpoint.name, Kind::Publisher).find_map(|it| it.type_name.as_ref());
        endpoint.type_name.as_ref().or_else(published)
    }

    /// The names of the chosen endpoints, each with its types.
    pub(crate) fn names_and_types(
        &self,
        is_chosen: impl Fn(&Endpoint) -> bool,
    ) -> BTreeMap<&str, BTreeSet<&str>> {
        let mut found = BTreeMap::<_, BTreeSet<_>>::new();
        for endpoint in self.endpoints().filter(|it| is_chosen(it)) {
            if let Some(TypeName { name, .. }) = self.type_of(endpoint) {
                found.entry(&*endpoint.name).or_default().insert(&**name);
            }
        }
        found
    }
}
