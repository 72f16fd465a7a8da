//! Counters as a survey sends them. These structs are frozen, so that the public ones can grow.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    Copies, DomainId, EndpointStatus, MessageType, Missed, Refusal, Role, Tags,
    attributes::Attributes,
};

/// Declares the wire's form of a public struct, and converts both ways, field by field. A field
/// that is added to the public one stops this from compiling, until it has an extension.
macro_rules! frozen {
    ($wire:ident for $public:ident { $($(#[$meta:meta])? $field:ident: $type:ty $(=> $convert:ident)?),* $(,)? }) => {
        #[derive(Debug, Serialize, Deserialize)]
        pub(crate) struct $wire { $($(#[$meta])? pub(super) $field: $type),* }

        impl From<$public> for $wire {
            fn from($public { $($field),* }: $public) -> Self {
                Self { $($field: $($convert)?($field)),* }
            }
        }

        impl From<$wire> for $public {
            fn from($wire { $($field),* }: $wire) -> Self {
                Self { $($field: $($convert)?($field)),* }
            }
        }
    };
}

fn one<A: Into<B>, B>(value: A) -> B {
    value.into()
}

fn each<A: Into<B>, B>(values: Vec<A>) -> Vec<B> {
    values.into_iter().map(A::into).collect()
}

frozen!(WireStatus for EndpointStatus {
    id: u64,
    topic: String,
    role: Role,
    message_type: Option<MessageType>,
    domain: DomainId,
    maps: Vec<DomainId>,
    info_only: bool,
    depth: usize,
    lossless: bool,
    tags: Tags,
    messages: u64,
    last_message_age: Option<Duration>,
    missed: WireMissed => one,
    copies: WireCopies => one,
    holds: usize,
    hold_limit: usize,
    pending_fences: u64,
    pool_size: u64,
    pool_used: u64,
    refused: Vec<WireRefusal> => each,
    #[serde(skip)]
    attributes: Attributes,
});

frozen!(WireMissed for Missed { overtaken: u64, withdrawn: u64, unreadable: u64 });

frozen!(WireCopies for Copies {
    uploads: u64,
    upload_bytes: u64,
    downloads: u64,
    download_bytes: u64,
    direct: u64,
    direct_bytes: u64,
});

frozen!(WireRefusal for Refusal { node: String, reason: String });
