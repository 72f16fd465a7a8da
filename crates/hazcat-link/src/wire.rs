//! What passes between two links. It is kept for ever, like the format between nodes: no struct here
//! gains a field, a new kind of frame comes last, and a link ignores frames that it does not know.

use std::{collections::BTreeMap, fmt, str::FromStr};

use hazcat::{MessageType, Tags};
use serde::{Deserialize, Serialize};

/// The most bytes of a body in one packet. The receiver copies one piece while the next travels.
pub(crate) const PIECE: usize = 256 << 10;
/// A piece, with the largest frame.
pub(crate) const LARGEST_PACKET: usize = 1 << 20;

/// One run of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct LinkId {
    /// The same for all links on one Hazcat directory.
    pub(crate) bus: u64,
    pub(crate) run: u64,
}

impl fmt::Display for LinkId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}{:016x}", self.bus, self.run)
    }
}

impl FromStr for LinkId {
    type Err = std::num::ParseIntError;

    /// From the last part of a key.
    fn from_str(key: &str) -> Result<Self, Self::Err> {
        let both = u128::from_str_radix(key.rsplit('/').next().unwrap_or_default(), 16)?;
        Ok(Self { bus: (both >> 64) as u64, run: both as u64 })
    }
}

/// The key of the token that shows a link to be alive.
pub(crate) fn token_key(
    group: &str,
    zenoh_id: impl fmt::Display,
    link: impl fmt::Display,
) -> String {
    format!("hazcat/1/{group}/links/{zenoh_id}/{link}")
}

/// The key of one link's packets to another.
pub(crate) fn packet_key(group: &str, to: LinkId, from: impl fmt::Display) -> String {
    format!("hazcat/1/{group}/to/{to}/{from}")
}

/// Each has its own order, priority and connection.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Lane {
    Small,
    Bulk,
}

/// The start of each packet.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Packet {
    /// Asks for a stream with this epoch, and is repeated. A new epoch starts everything again.
    Hello { machine: String, epoch: u64 },
    /// A [`Frame`] follows. Each lane numbers them from zero, so that any loss shows.
    Frame { epoch: u64, lane: Lane, number: u64 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Frame {
    /// Shows the loss of the frames before it, if there has been any. It has the number of the next
    /// frame and uses none up, so that its own loss does no harm: the first may overtake the hello.
    Ping,
    Announce(Box<Endpoint>),
    Withdraw {
        endpoint: u64,
    },
    /// Follows the first of that node's endpoints, and each change.
    NodeAttributes {
        node: u64,
        attributes: BTreeMap<String, String>,
    },
    /// A publisher's messages come on this lane, until `Close`. It need not have been announced.
    Open(Box<Endpoint>),
    Close {
        publisher: u64,
    },
    /// The first piece of its body follows.
    Message(Head),
    /// The next piece follows.
    Piece,
    /// A call gets no response.
    Unanswered {
        call: u64,
    },
    /// On the small lane: a publisher has moved to the bulk lane, and this follows its last message here.
    Moved {
        publisher: u64,
    },
    /// On the bulk lane: nothing after this is handled until that `Moved` has come.
    AwaitMove {
        publisher: u64,
    },
}

/// All of a message but its body.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Head {
    pub(crate) target: Target,
    pub(crate) stamp: i64,
    pub(crate) frame_id: String,
    pub(crate) info: Vec<u8>,
    pub(crate) len: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Target {
    /// `is_history` if it was published before it was asked for.
    Topic {
        publisher: u64,
        sequence: u64,
        is_history: bool,
    },
    Request {
        server: u64,
        call: u64,
    },
    Response {
        call: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Endpoint {
    pub(crate) id: u64,
    pub(crate) node: NodeName,
    /// Its topic's or its service's.
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) tags: Tags,
    pub(crate) attributes: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeName {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) ros_domain: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Role {
    Publisher {
        message_type: MessageType,
        history: u64,
    },
    /// `period_ns` is the least time that its machine wants between two messages of a publisher.
    Subscriber {
        message_type: Option<MessageType>,
        depth: u64,
        period_ns: u64,
    },
    Server {
        request: MessageType,
        response: MessageType,
        depth: u64,
        is_shared: bool,
    },
    Client {
        request: MessageType,
        response: MessageType,
    },
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("all of these types can be written to memory")
}

#[cfg(test)]
mod tests {
    use hazcat::Kind;

    use super::*;

    fn hex(value: &impl Serialize) -> String {
        encode(value).iter().map(|byte| format!("{byte:02x}")).collect()
    }

    #[test]
    fn the_bytes_never_change() {
        assert_eq!(hex(&Packet::Hello { machine: "a".into(), epoch: 2 }), "00016102");
        assert_eq!(hex(&Packet::Frame { epoch: 2, lane: Lane::Bulk, number: 3 }), "01020103");
        let target = Target::Topic { publisher: 1, sequence: 2, is_history: true };
        let head = Head { target, stamp: -1, frame_id: "a".into(), info: vec![7], len: 8 };
        assert_eq!(hex(&Frame::Message(head)), "0600010201010161010708");
        assert_eq!(hex(&[Frame::Piece, Frame::Unanswered { call: 1 }]), "070801");
        let endpoint = Endpoint {
            id: 1,
            node: NodeName { id: 2, name: "n".into(), ros_domain: Some(3) },
            name: "/t".into(),
            role: Role::Publisher { message_type: u8::message_type(), history: 4 },
            tags: Tags::new().with("a"),
            attributes: [("k".into(), "v".into())].into(),
        };
        assert_eq!(
            hex(&Frame::Announce(endpoint.into())),
            "010102016e0103022f74000275380275380001010100040101610000 01016b0176".replace(' ', "")
        );
    }
}
