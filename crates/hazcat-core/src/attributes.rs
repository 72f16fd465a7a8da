//! Attributes: what an endpoint or a node says of itself, and what an endpoint asks of its peers'.

use std::{collections::BTreeMap, ops::RangeInclusive};

use serde::{Deserialize, Serialize};

use crate::{Result, limits};

pub(crate) type Attributes = BTreeMap<String, String>;

/// The attribute with a service's name, on the endpoints whose topics have only a part of it.
pub(crate) const SERVICE_NAME: &str = "hazcat.service";

/// The numbers that a peer may have under a key, if it has that key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Requirement {
    pub(crate) key: String,
    pub(crate) range: RangeInclusive<u64>,
}

impl Requirement {
    /// The value among a peer's attributes that it does not accept, if there is one.
    pub(crate) fn offender<'a>(&self, attributes: &'a Attributes) -> Option<&'a str> {
        let value = attributes.get(&self.key)?;
        (!value.parse().is_ok_and(|number| self.range.contains(&number))).then_some(value)
    }
}

pub(crate) fn check_endpoint(attributes: &Attributes, requirements: &[Requirement]) -> Result<()> {
    let required = requirements.iter().map(|it| (&*it.key, size_of::<[u64; 2]>()));
    check(
        "the bytes of an endpoint's attributes",
        sizes(attributes).chain(required),
        limits::ATTRIBUTES,
    )
}

pub(crate) fn check_node(attributes: &Attributes) -> Result<()> {
    check("the bytes of a node's attributes", sizes(attributes), limits::NODE_ATTRIBUTES)
}

fn sizes(attributes: &Attributes) -> impl Iterator<Item = (&str, usize)> {
    attributes.iter().map(|(key, value)| (&**key, value.len()))
}

/// Each entry is a key and the size of its value.
fn check<'a>(
    what: &'static str,
    entries: impl Iterator<Item = (&'a str, usize)>,
    most: usize,
) -> Result<()> {
    let mut bytes = 0;
    for (key, value) in entries {
        limits::check("the bytes of an attribute's key", key.len(), 1, limits::NAME)?;
        bytes += key.len() + value;
    }
    limits::check(what, bytes, 0, most)
}
