//! The names of the files in a [directory](super::directory), and what they say.

use crate::{
    Role,
    wire::{self, Registration},
};

/// What the name of an endpoint's file says.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Listing {
    pub(crate) node: u64,
    pub(crate) endpoint: u64,
    pub(crate) version: u32,
    pub(crate) publishes: bool,
    pub(crate) uploads: bool,
    pub(crate) domain: u64,
    /// Zero for an untyped subscriber.
    pub(crate) message_type: u64,
}

impl Listing {
    pub(crate) fn of(endpoint: &Registration) -> Self {
        Self {
            node: endpoint.node,
            endpoint: endpoint.id,
            version: wire::VERSION,
            publishes: endpoint.role == Role::Publisher,
            uploads: endpoint.uploads(),
            domain: digest(&wire::encode(&endpoint.domain)),
            message_type: endpoint
                .message_type
                .as_ref()
                .map_or(0, |t| digest(&wire::encode(&t.identity()))),
        }
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (node, rest) = hex_field(name)?;
        let (endpoint, rest) = hex_field(rest)?;
        let (version, rest) = field(rest);
        let version = version.parse().ok()?;
        let (role, domain, message_type) = match version {
            wire::VERSION => {
                let (role, rest) = field(rest);
                let (domain, message_type) = hex_field(rest)?;
                (role, domain, hex(message_type)?)
            }
            _ => ("", 0, 0),
        };
        let (publishes, uploads) = (role == "pub", role == "relay");
        Some(Self { node, endpoint, version, publishes, uploads, domain, message_type })
    }

    pub(crate) fn name(&self) -> String {
        let Self { node, endpoint, version, domain, message_type, .. } = self;
        let role = match (self.publishes, self.uploads) {
            (true, _) => "pub",
            (_, true) => "relay",
            _ => "sub",
        };
        format!("{node:016x}.{endpoint:016x}.{version}.{role}.{domain:016x}.{message_type:016x}")
    }

    /// Whether it brings no version, type or domain to a topic that `other` has not brought.
    pub(crate) fn is_like(&self, other: &Self) -> bool {
        (self.version, self.domain) == (other.version, other.domain)
            && [0, other.message_type].contains(&self.message_type)
    }

    /// Whether this endpoint's ring is for `other` to read.
    pub(crate) fn sends_to(&self, other: &Self) -> bool {
        let shares_copies = self.uploads && other.uploads && self.domain == other.domain;
        shares_copies || (self.publishes && !other.publishes)
    }

    /// Whether the two differ in version or type.
    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        let types = [self.message_type, other.message_type];
        self.version != other.version || (types[0] != types[1] && !types.contains(&0))
    }
}

/// Sixteen digits. Every endpoint that joins a topic reads up to a thousand of these, and their
/// digits are random, so this does not branch on them as `from_str_radix` does.
pub(crate) fn hex(text: &str) -> Option<u64> {
    let digits: &[u8; 16] = text.as_bytes().try_into().ok()?;
    let is_valid = digits.iter().fold(true, |all, digit| all & digit.is_ascii_hexdigit());
    // Letters of either case have bit 6 set, and count from 1 in their low bits.
    let values = digits.iter().map(|digit| u64::from((digit & 0xf) + 9 * (digit >> 6)));
    is_valid.then(|| values.fold(0, |number, value| number << 4 | value))
}

/// A number, and what follows its dot.
fn hex_field(text: &str) -> Option<(u64, &str)> {
    let (digits, rest) = text.split_at_checked(16)?;
    Some((hex(digits)?, rest.strip_prefix('.')?))
}

/// What comes before the first dot, and after it.
fn field(text: &str) -> (&str, &str) {
    let dot = text.bytes().position(|byte| byte == b'.');
    dot.map_or((text, ""), |dot| (&text[..dot], &text[dot + 1..]))
}

/// FNV-1a, which unlike std's hashers is the same in every build. Never zero.
pub(crate) fn digest(bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step).max(1)
}

pub(crate) fn socket_name(node: u64) -> String {
    format!("{node:016x}.sock")
}

/// The node that a file belongs to, if it is Hazcat's.
pub(crate) fn owner(name: &str) -> Option<u64> {
    hex_field(name).map(|(node, _)| node)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_keeps_its_text() {
        let name = super::Listing::of(&crate::tests::format::registration()).name();
        assert_eq!(
            name,
            "0000000000000002.0000000000000001.1.relay.eae482cc6bbcb148.784dd6b12e7e4127"
        );
    }
}
