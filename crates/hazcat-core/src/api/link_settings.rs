//! The settings by which every kind of endpoint describes itself, and chooses and follows its peers.

use crate::{
    LinkEvents,
    attributes::{Attributes, Requirement},
};

#[derive(Clone, Default)]
pub(crate) struct LinkSettings {
    pub(crate) attributes: Attributes,
    pub(crate) requirements: Vec<Requirement>,
    pub(crate) coexists: bool,
    pub(crate) events: Option<LinkEvents>,
}

/// The methods of a builder that has its [`LinkSettings`] in this field.
macro_rules! link_settings {
    ($($field:tt).+) => {
        /// Describes it to its peers and to [watchers](crate::Watcher). A key has one value, and
        /// those that start with `hazcat.` are Hazcat's own. All together may have
        /// [`limits::ATTRIBUTES`](crate::limits::ATTRIBUTES) bytes.
        pub fn attribute(mut self, key: impl Into<String>, value: impl ToString) -> Self {
            self.$($field).+.attributes.insert(key.into(), value.to_string());
            self
        }

        /// Refuses peers whose [attribute](Self::attribute) with this key is not a number in
        /// `range`. A peer without the key is accepted.
        pub fn require_attribute(
            mut self,
            key: impl Into<String>,
            range: std::ops::RangeInclusive<u64>,
        ) -> Self {
            let requirement = $crate::attributes::Requirement { key: key.into(), range };
            self.$($field).+.requirements.push(requirement);
            self
        }

        /// Joins even if others have another type. It is not linked to those, and both sides list
        /// that as [refused](crate::EndpointStatus::refused). The default is to fail in `build`.
        pub fn coexist(mut self) -> Self {
            self.$($field).+.coexists = true;
            self
        }

        /// Has it tell `events` of each link that is made, refused or ended, from `build` on.
        pub fn link_events(mut self, events: &$crate::LinkEvents) -> Self {
            self.$($field).+.events = Some(events.clone());
            self
        }
    };
}
pub(crate) use link_settings;
