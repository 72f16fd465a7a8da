//! The local endpoints that stand for one far machine's.

use std::{
    any::Any,
    collections::{BTreeMap, HashMap},
    rc::{Rc, Weak},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use hazcat::{
    __internal::marks::{self, LINKED, MACHINE, ORIGIN, SIGN},
    Node, Publisher, Server, Untyped, limits,
};

use crate::{
    context::{Context, Key},
    graph::is_local_service,
    settings::{CALLS, Direction, ENDPOINTS, NODES},
    wire::{Endpoint, Lane, NodeName, Role},
};

/// Why an endpoint has a mirror.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reason {
    Announced,
    Opened(Lane),
}

#[derive(Default)]
pub(crate) struct Mirrors {
    all: HashMap<u64, Mirror>,
    nodes: HashMap<u64, Weak<MirrorNode>>,
    /// Whether a subscriber has come or gone since this was last cleared.
    pub(crate) has_new_wants: bool,
}

struct Mirror {
    /// `None` if it may not cross, or could not be made. First, so that it ends before its node.
    local: Option<(Local, Rc<MirrorNode>)>,
    endpoint: Endpoint,
    reasons: Vec<Reason>,
    has_failed: bool,
}

enum Local {
    Publisher(Publisher<Untyped>),
    Server(Box<Server<Untyped, Untyped>>),
    /// It only stands in the graph, and links with nothing.
    Sign(#[expect(dead_code, reason = "it is only kept")] Box<dyn Any>),
}

struct MirrorNode {
    node: Node,
    attributes: std::cell::RefCell<BTreeMap<String, String>>,
}

/// Gives a builder the far endpoint's attributes, but none of Hazcat's own that would mislead here.
macro_rules! described {
    ($builder:expr, $endpoint:expr, $context:expr) => {{
        let is_kept = |key: &String| !key.starts_with("hazcat.") || key == marks::LIFESPAN;
        let kept = $endpoint.attributes.iter().filter(|(key, _)| is_kept(key));
        let builder = kept.fold($builder, |builder, (key, value)| builder.attribute(key, value));
        builder.attribute(MACHINE, &$context.machine).coexist()
    }};
}

impl Mirrors {
    pub(crate) fn hold(&mut self, endpoint: Endpoint, reason: Reason, context: &mut Context) {
        let id = endpoint.id;
        if let Some(mirror) = self.all.get_mut(&id) {
            mirror.reasons.extend((!mirror.reasons.contains(&reason)).then_some(reason));
        } else if self.all.len() >= ENDPOINTS {
            let cure = "choose fewer there with --export and --import";
            context.report(
                "",
                format_args!(
                    "it has over {ENDPOINTS} endpoints, and the rest are left out; {cure}"
                ),
            );
        } else {
            self.all.insert(
                id,
                Mirror { local: None, endpoint, reasons: vec![reason], has_failed: false },
            );
            self.make(id, context);
        }
    }

    pub(crate) fn let_go(&mut self, id: u64, reason: Reason, context: &mut Context) {
        let Some(mirror) = self.all.get_mut(&id) else { return };
        let was_held = mirror.reasons.contains(&reason);
        mirror.reasons.retain(|&it| it != reason);
        match (&mirror.reasons[..], &mirror.endpoint.role) {
            ([], role) => {
                self.has_new_wants |= matches!(role, Role::Subscriber { .. });
                self.all.remove(&id);
                self.nodes.retain(|_, node| node.strong_count() > 0);
            }
            // Its history is no longer kept up to date, so a new mirror starts without.
            ([Reason::Announced], Role::Publisher { history: 1.., .. }) if was_held => {
                self.make(id, context);
            }
            _ => {}
        }
    }

    /// Tries again to make those that failed, since what was in their way may have gone.
    pub(crate) fn retry(&mut self, context: &mut Context) {
        let failed = self.all.iter().filter(|(_, it)| it.has_failed).map(|(&id, _)| id);
        Vec::from_iter(failed).into_iter().for_each(|id| self.make(id, context));
    }

    fn make(&mut self, id: u64, context: &mut Context) {
        let Some(mirror) = self.all.get_mut(&id) else { return };
        let Endpoint { name, role, node, .. } = &mirror.endpoint;
        let direction = match role {
            Role::Publisher { .. } | Role::Server { .. } => Direction::Import,
            Role::Subscriber { .. } | Role::Client { .. } => Direction::Export,
        };
        let domains = context.node.ros_domain().zip(node.ros_domain);
        if !context.settings.allows(name, direction) || domains.is_some_and(|(a, b)| a != b) {
            return;
        }
        let made = node_for(&mut self.nodes, node, context)
            .and_then(|node| Ok((mirror_of(&mirror.endpoint, &node.node, context)?, node)));
        let made =
            made.inspect_err(|error| context.report(name, format_args!("it is left out: {error}")));
        self.has_new_wants |= made.is_ok() && matches!(role, Role::Subscriber { .. });
        (mirror.has_failed, mirror.local) = (made.is_err(), made.ok());
    }

    pub(crate) fn set_attributes(
        &mut self,
        node: u64,
        new: BTreeMap<String, String>,
    ) -> Result<()> {
        let Some(mirror) = self.nodes.get(&node).and_then(Weak::upgrade) else { return Ok(()) };
        let mut set = mirror.attributes.borrow_mut();
        for (key, _) in set.extract_if(.., |key, _| !new.contains_key(key)) {
            mirror.node.set_attribute(&key, None)?;
        }
        for (key, value) in new.into_iter().filter(|(key, _)| !key.starts_with("hazcat.")) {
            if set.get(&key) != Some(&value) {
                mirror.node.set_attribute(&key, &*value)?;
                set.insert(key, value);
            }
        }
        Ok(())
    }

    /// The topics that the far machine has subscribers of, each with the period that it asks for.
    pub(crate) fn wants(&self) -> HashMap<&str, Duration> {
        let made = self.all.values().filter(|it| it.local.is_some()).map(|it| &it.endpoint);
        let want = made.filter_map(|it| match it.role {
            Role::Subscriber { period_ns, .. } => {
                Some((&*it.name, Duration::from_nanos(period_ns)))
            }
            _ => None,
        });
        want.collect()
    }

    /// A far publisher's mirror, if anybody here may read what it is given.
    pub(crate) fn publisher(&mut self, id: u64) -> Option<&mut Publisher<Untyped>> {
        match self.all.get_mut(&id)? {
            Mirror { local: Some((Local::Publisher(publisher), _)), endpoint, .. } => {
                let is_latched = matches!(endpoint.role, Role::Publisher { history: 1.., .. });
                (is_latched || publisher.subscriber_count() > 0).then_some(publisher)
            }
            _ => None,
        }
    }

    pub(crate) fn server(&mut self, id: u64) -> Option<&mut Server<Untyped, Untyped>> {
        match &mut self.all.get_mut(&id)?.local {
            Some((Local::Server(server), _)) => Some(server),
            _ => None,
        }
    }
}

fn node_for(
    nodes: &mut HashMap<u64, Weak<MirrorNode>>,
    far: &NodeName,
    context: &Context,
) -> Result<Rc<MirrorNode>> {
    if let Some(known) = nodes.get(&far.id).and_then(Weak::upgrade) {
        return Ok(known);
    }
    nodes.retain(|_, node| node.strong_count() > 0);
    ensure!(nodes.len() < NODES, "that machine has over {NODES} nodes; choose fewer with --import");
    let node = context.new_node(&far.name, far.ros_domain)?;
    node.set_attribute(MACHINE, &*context.machine)?;
    let new = Rc::new(MirrorNode { node, attributes: <_>::default() });
    nodes.insert(far.id, Rc::downgrade(&new));
    Ok(new)
}

fn mirror_of(far: &Endpoint, node: &Node, context: &mut Context) -> Result<Local> {
    let Endpoint { id, name, role, .. } = far;
    let is_service = matches!(role, Role::Server { .. } | Role::Client { .. });
    let is_inner = name.split('/').any(|part| ["_request", "_response"].contains(&part));
    if !name.starts_with('/') || is_inner || (is_service && is_local_service(name)) {
        bail!("no link sends such a name; see that all run one release");
    }
    let tags = far.tags.clone().with(LINKED);
    let count = |given: u64| given.min(limits::DEPTH as u64) as usize;
    // Room for the largest message to arrive while three others are being read.
    let pool = context.settings.max_size.saturating_mul(4).clamp(64 << 20, limits::POOL);
    Ok(match role.clone() {
        Role::Publisher { message_type, history } => {
            let builder = node.publisher(name).message_type(message_type).history(count(history));
            let builder = described!(builder, far, context).attribute(ORIGIN, id);
            Local::Publisher(builder.tags(tags).pool_limit(pool).build()?)
        }
        Role::Subscriber { message_type, depth, .. } => {
            let builder = node.subscriber::<Untyped>(name).depth(count(depth)).info_only();
            let builder = message_type.into_iter().fold(builder, |it, of| it.message_type(of));
            let builder = described!(builder, far, context).link_timeout(Duration::ZERO);
            Local::Sign(Box::new(builder.tags(tags.with(SIGN).require(marks::NOBODY)).build()?))
        }
        Role::Server { request, response, depth, is_shared } => {
            let builder = node.server(name).message_types(request, response).depth(count(depth));
            let builder = described!(builder, far, context).hold_limit(2 * CALLS).pool_limit(pool);
            let mut server =
                if is_shared { builder.shared() } else { builder }.tags(tags).build()?;
            context.selector.add(Key::Server(*id), &mut server)?;
            Local::Server(server.into())
        }
        Role::Client { request, response } => {
            let builder =
                described!(node.client(name).message_types(request, response), far, context);
            Local::Sign(Box::new(builder.tags(tags.with(SIGN).require(marks::NOBODY)).build()?))
        }
    })
}
