//! What an endpoint says of itself: all that a publisher needs to link to it without asking.

use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::extensions::{Extensions, Features, Tag};
use crate::{
    EndpointStatus, Error, MessageType, RefusalCause, Result, Role, Tags,
    attributes::{self, Attributes, Requirement},
    counters::Counters,
    domain::{Access, DomainId},
    limits, monotonic_now,
    name::check_name,
    queue::Terms,
    schema::Schema,
    wire,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Registration {
    pub(crate) id: u64,
    pub(crate) node: u64,
    pub(crate) node_name: String,
    pub(crate) topic: String,
    pub(crate) role: Role,
    pub(crate) message_type: Option<MessageType>,
    pub(crate) domain: DomainId,
    pub(crate) reach: Vec<(DomainId, Access)>,
    /// A subscriber's depth, or a publisher's history.
    pub(crate) depth: usize,
    pub(crate) lossless: bool,
    pub(crate) holds: usize,
    pub(crate) wants_history: bool,
    pub(crate) wants_bodies: bool,
    pub(crate) tags: Tags,
    #[serde(skip)]
    pub(crate) extensions: RegistrationExtensions,
}

/// The default is what an endpoint of the first release has.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct RegistrationExtensions {
    pub(crate) features: Features,
    /// `None` is in every ROS domain.
    pub(crate) ros_domain: Option<u32>,
    /// A tag that it requires of publishers that have [`Features::TAGGED_RESPONSES`].
    pub(crate) required_tag: Option<String>,
    /// Whether it refuses another definition of its type's name.
    pub(crate) is_record: bool,
    pub(crate) attributes: Attributes,
    pub(crate) requirements: Vec<Requirement>,
}

impl RegistrationExtensions {
    pub(super) fn write(&self) -> Extensions {
        Extensions::default()
            .with(Tag::Features, Some(self.features).filter(|&it| it != Features::NONE))
            .with(Tag::RosDomain, self.ros_domain)
            .with(Tag::Requirement, self.required_tag.as_ref())
            .with(Tag::IsRecord, self.is_record.then_some(()))
            .with_attributes(&self.attributes)
            .with(Tag::RequiredAttributes, Some(&self.requirements).filter(|it| !it.is_empty()))
    }

    pub(super) fn read(list: &Extensions) -> Self {
        Self {
            features: list.get(Tag::Features).unwrap_or_default(),
            ros_domain: list.get(Tag::RosDomain),
            required_tag: list.get(Tag::Requirement),
            is_record: list.get::<()>(Tag::IsRecord).is_some(),
            attributes: list.attributes(),
            requirements: list.get(Tag::RequiredAttributes).unwrap_or_default(),
        }
    }
}

impl Registration {
    /// The bytes of its file in the directory.
    pub(crate) fn encode(&self) -> Vec<u8> {
        self.extensions.write().append_to(wire::encode(self))
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self> {
        let (mut registration, rest): (Self, _) = wire::decode_start(bytes)?;
        registration.extensions = RegistrationExtensions::read(&Extensions::decode(rest));
        registration.validate().map(|()| registration)
    }

    pub(crate) fn supports(&self, features: Features) -> bool {
        self.extensions.features.contains(features)
    }

    /// Whether it shares a ROS domain with a node in this one.
    pub(crate) fn meets(&self, ros_domain: Option<u32>) -> bool {
        self.extensions.ros_domain.zip(ros_domain).is_none_or(|(ours, theirs)| ours == theirs)
    }

    /// Checks our own settings and a peer's bytes alike.
    pub(crate) fn validate(&self) -> Result<()> {
        check_name(&self.node_name)?;
        check_name(&self.topic)?;
        self.tags.validate()?;
        attributes::check_endpoint(&self.extensions.attributes, &self.extensions.requirements)?;
        limits::check("the domains that a domain reaches", self.reach.len(), 0, limits::DOMAINS)?;
        // In any role, since a sender sizes a page by this for whoever asks for a link.
        limits::check("a subscriber's holds", self.holds, 1, limits::HOLDS)?;
        if self.role == Role::Subscriber {
            limits::check("a subscriber's depth", self.depth, 1, limits::DEPTH)?;
        } else {
            limits::check("a publisher's history", self.depth, 0, limits::DEPTH)?;
        }
        match &self.message_type {
            Some(message_type) => message_type.validate(),
            None if self.role == Role::Subscriber => Ok(()),
            None => Err(Error::invalid("an untyped publisher must be given a `message_type`")),
        }
    }

    /// Whether it is a subscriber that may copy bodies, and offer them to others in its domain.
    pub(crate) fn uploads(&self) -> bool {
        self.role == Role::Subscriber && self.wants_bodies && !self.domain.is_host()
    }

    /// Whether this sender is to link to `receiver`. Subscribers share copies whatever their tags
    /// and ROS domains, since each takes only copies of messages that it has itself.
    pub(crate) fn serves(&self, receiver: &Self) -> bool {
        let RegistrationExtensions { ros_domain, required_tag, .. } = &receiver.extensions;
        self.role == Role::Subscriber
            || (self.tags.matches(&receiver.tags)
                && self.meets(*ros_domain)
                && required_tag.as_ref().is_none_or(|tag| self.tags.has(tag)))
    }

    /// How it gets at bodies in `memory`, if it can at all.
    pub(crate) fn access(&self, memory: DomainId) -> Option<Access> {
        if memory == self.domain || !self.wants_bodies {
            return Some(Access::InPlace);
        }
        let listed = self.reach.iter().find(|(other, _)| *other == memory);
        let access = listed.map(|&(_, access)| access).or(memory.is_host().then_some(Access::Copy));
        access.filter(|&access| access == Access::InPlace || self.uploads())
    }

    pub(crate) fn terms(&self, sender_agrees_to_wait: bool) -> Terms {
        let lossless = self.lossless && sender_agrees_to_wait;
        Terms { depth: self.depth as u64, lossless, history: self.wants_history }
    }

    pub(crate) fn check_type(&self, peer: &Self) -> Result<()> {
        let is_record = self.extensions.is_record || peer.extensions.is_record;
        self.compare(peer.message_type.as_ref(), &peer.node_name, is_record)
    }

    /// Why it cannot be linked to `peer`, with the reason in this endpoint's words.
    pub(crate) fn mismatch(&self, peer: &Self, by_type: bool) -> Option<(RefusalCause, String)> {
        if by_type && let Err(error) = self.check_type(peer) {
            return Some((RefusalCause::Type, error.to_string()));
        }
        // Subscribers share copies whatever their attributes.
        let mut pairs = [(self, peer), (peer, self)].into_iter().filter(|_| self.role != peer.role);
        pairs.find_map(|(asking, asked)| {
            asking.extensions.requirements.iter().find_map(|requirement| {
                let value = requirement.offender(&asked.extensions.attributes)?;
                let Requirement { key, range } = requirement;
                let reason = format!(
                    "on {}, node {:?} requires the attribute {key:?} to be from {} to {}, and node \
                     {:?} has {value:?}; change one of them",
                    self.topic,
                    asking.node_name,
                    range.start(),
                    range.end(),
                    asked.node_name
                );
                Some((RefusalCause::Attribute(key.clone()), reason))
            })
        })
    }

    /// Like `check_type`, for a peer of which only the type and its node's name are known.
    pub(crate) fn check_against(&self, theirs: Option<&MessageType>, node: &str) -> Result<()> {
        self.compare(theirs, node, self.extensions.is_record)
    }

    fn compare(&self, theirs: Option<&MessageType>, node: &str, by_schema: bool) -> Result<()> {
        let difference = match (&self.message_type, theirs) {
            (Some(ours), Some(theirs)) if ours != theirs => {
                Some([ours, theirs].map(|it| it.to_string()))
            }
            // A peer whose schema is missing or cannot be read matches by name.
            (Some(ours), Some(theirs)) if by_schema && ours.schema() != theirs.schema() => {
                let [ours, theirs] = [ours, theirs].map(|it| Schema::of(it)?.ok());
                ours.zip(theirs).and_then(|(ours, theirs)| ours.difference(&theirs))
            }
            _ => None,
        };
        let Some([ours, theirs]) = difference else { return Ok(()) };
        Err(Error::TypeMismatch { topic: self.topic.clone(), node: node.into(), ours, theirs })
    }

    /// Whether a peer with an equal type may still be refused, for its schema.
    pub(crate) fn has_schema(&self) -> bool {
        self.message_type.as_ref().is_some_and(|it| it.is_serialized() && it.schema().is_some())
    }

    pub(crate) fn status(&self, counters: &Counters, holds: usize) -> EndpointStatus {
        self.clone().into_status(counters, holds)
    }

    pub(crate) fn into_status(self, counters: &Counters, holds: usize) -> EndpointStatus {
        let messages = counters.messages.get();
        let last = std::time::Duration::from_nanos(counters.last_published.get());
        let in_place = self.reach.iter().filter(|(_, access)| *access == Access::InPlace);
        EndpointStatus {
            id: self.id,
            topic: self.topic,
            role: self.role,
            message_type: self.message_type,
            domain: self.domain,
            maps: in_place.map(|&(memory, _)| memory).collect(),
            info_only: !self.wants_bodies,
            depth: self.depth,
            lossless: self.lossless,
            tags: self.tags,
            messages,
            last_message_age: (messages > 0).then(|| monotonic_now().saturating_sub(last)),
            missed: counters.missed(),
            copies: counters.copies(),
            holds,
            hold_limit: self.holds,
            // Relaxed: it is only reported.
            pending_fences: counters.pending_fences.load(Relaxed),
            pool_size: counters.pool_size.get(),
            pool_used: counters.pool_used.get(),
            refused: counters.refused.list(),
            attributes: self.extensions.attributes,
        }
    }
}
