//! Property tests of all that is read from a peer: garbage gives an error, and never a panic, a
//! hang or a read out of bounds.
//!
//! They are seeded and quick. For a long run with another seed:
//!
//! ```text
//! PROPTEST_CASES=20000 PROPTEST_RNG_SEED=7 cargo test -p hazcat-core --lib garbage
//! ```

mod directory;
mod from_publisher;
mod from_subscriber;
mod info;
mod mock;
mod packets;
mod words;

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

use crate::{
    DomainId, Image, Kind, MessageType, Role,
    attributes::{Attributes, Requirement},
    counters::Counters,
    domain::Access,
    pool::Extent,
    status::Refusal,
    wire::{
        self, Features, Frame, LinkId, LinkOffer, OfferExtensions, PoolKind, Registration,
        RegistrationExtensions,
    },
};

/// The defaults of a test, which proptest's environment variables override.
pub(crate) fn config(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

/// A number that is often small, or at the edge of some width.
fn word() -> BoxedStrategy<u64> {
    prop_oneof![
        3 => 0..8u64,
        2 => 0..300u64,
        3 => (0..64u32, -2..=2i64).prop_map(|(bit, off)| (1u64 << bit).wrapping_add_signed(off)),
        1 => (0..40u64).prop_map(|below| u64::MAX - below),
        1 => any::<u64>(),
    ]
    .boxed()
}

/// Mostly `usual`, so that what lies behind one check is reached as well.
fn mostly<T: Clone + std::fmt::Debug + 'static>(
    usual: T,
    other: impl Strategy<Value = T> + 'static,
) -> BoxedStrategy<T> {
    prop_oneof![5 => Just(usual), 1 => other].boxed()
}

fn noise(most: usize) -> impl Strategy<Value = Vec<u8>> {
    prop::collection::vec(any::<u8>(), 0..=most)
}

fn text() -> BoxedStrategy<String> {
    let letter = prop::sample::select(&['a', 'Z', '_', '/', '7', '.', '@', '\n', '\0', 'é'][..]);
    prop_oneof![
        4 => prop::collection::vec(letter, 0..6).prop_map(String::from_iter),
        1 => (250..260usize).prop_map(|len| "n".repeat(len)),
    ]
    .boxed()
}

/// A few changes to encoded bytes.
#[derive(Clone, Debug)]
pub(crate) struct Damage(Vec<(Index, usize, Vec<u8>)>);

pub(crate) fn damage() -> impl Strategy<Value = Damage> {
    let new = prop_oneof![noise(2), word().prop_map(|number| wire::encode(&number))];
    let removed = prop_oneof![3 => Just(1), 1 => 0..4usize, 1 => Just(usize::MAX)];
    prop::collection::vec((any::<Index>(), removed, new), 1..4).prop_map(Damage)
}

impl Damage {
    pub(crate) fn to(&self, mut bytes: Vec<u8>) -> Vec<u8> {
        for (place, removed, new) in &self.0 {
            let start = place.index(bytes.len() + 1);
            let end = start.saturating_add(*removed).min(bytes.len());
            bytes.splice(start..end, new.iter().copied());
        }
        bytes
    }
}

fn domain() -> impl Strategy<Value = DomainId> {
    prop_oneof![Just(DomainId::HOST), (0..2u8).prop_map(|uuid| DomainId::new("mock", [uuid; 16]))]
}

fn features() -> impl Strategy<Value = Features> {
    (0..256u64).prop_map(|bits| wire::decode(&wire::encode(&bits)).unwrap())
}

fn access() -> impl Strategy<Value = Access> {
    prop_oneof![Just(Access::InPlace), Just(Access::Copy)]
}

/// Mostly [`Image`], and else none or one that was never validated.
fn message_type() -> BoxedStrategy<Option<MessageType>> {
    let schema = prop::option::of((text(), text()));
    let fields = (text(), text(), text(), word(), word(), any::<bool>(), schema);
    let forged = fields.prop_map(|fields| wire::decode(&wire::encode(&fields)).unwrap());
    mostly(Some(Image::message_type()), prop::option::of(forged))
}

fn attributes() -> BoxedStrategy<Attributes> {
    mostly(Attributes::new(), prop::collection::btree_map(text(), text(), 0..3))
}

prop_compose! {
    pub(crate) fn registration()(
        (id, node) in (word(), word()),
        (node_name, topic) in (mostly("mock".into(), text()), mostly("/topic".into(), text())),
        role in prop_oneof![2 => Just(Role::Subscriber), 1 => Just(Role::Publisher)],
        message_type in message_type(),
        domain in domain(),
        reach in prop::collection::vec((domain(), access()), 0..3),
        (depth, holds) in (mostly(2, word()), mostly(4, word())),
        [lossless, wants_history, wants_bodies] in any::<[bool; 3]>(),
        (tag, required_tag) in (prop::option::weighted(0.1, text()), prop::option::weighted(0.1, text())),
        (features, ros_domain) in (features(), any::<Option<u32>>()),
        (attributes, required) in (attributes(), prop::option::weighted(0.1, (text(), word(), word()))),
    ) -> Registration {
        let requirements = Vec::from_iter(required.map(|(key, from, to)| Requirement { key, range: from..=to }));
        let tags = tag.into_iter().fold(crate::Tags::new(), crate::Tags::ignore);
        let (depth, holds) = (depth as usize, holds as usize);
        Registration {
            id, node, node_name, topic, role, message_type, domain, reach, depth, lossless, holds,
            wants_history, wants_bodies, tags,
            extensions: RegistrationExtensions {
                is_record: required_tag.is_none(), features, ros_domain, required_tag, attributes,
                requirements,
            },
        }
    }
}

prop_compose! {
    fn offer(link: LinkId)(
        message_type in message_type(),
        memory in mostly(DomainId::HOST, domain()),
        access in access(),
        span in mostly(1 << 20, word()),
        lossless in any::<bool>(),
        row in any::<u8>(),
        rowed_wrongly in mostly(false, Just(true)),
        (sleep_count, removals, never_waits) in (any::<Option<u8>>(), mostly(0, word()), any::<bool>()),
        (has_dma_bufs, attributes) in (mostly(false, Just(true)), attributes()),
    ) -> LinkOffer {
        let row = ((access == Access::Copy) != rowed_wrongly).then_some(row);
        let extensions =
            OfferExtensions { sleep_count, removals, never_waits, has_dma_bufs, attributes };
        LinkOffer { link, message_type, memory, access, span, lossless, row, extensions }
    }
}

fn pool_kind() -> impl Strategy<Value = PoolKind> {
    prop_oneof![Just(PoolKind::Bodies), Just(PoolKind::Metadata)]
}

fn extent() -> impl Strategy<Value = Extent> {
    let offset = prop_oneof![3 => (0..6u64).prop_map(|page| page * 4096), 1 => word()];
    let len = prop_oneof![3 => 0..8192u64, 1 => word()];
    (offset, len).prop_map(|(offset, len)| Extent { offset, len })
}

/// Any frame about a link, encoded.
fn frame(link: LinkId) -> BoxedStrategy<Vec<u8>> {
    let LinkId { sender, receiver } = link;
    let status = |endpoint: Registration| Box::new(endpoint.status(&Counters::default(), 0).into());
    let refusal = (text(), text()).prop_map(|(node, reason)| Refusal { node, reason }.into());
    let bare = [Frame::Closed, Frame::WakeEvent, Frame::Released, Frame::Left, |_| Frame::Survey];
    prop_oneof![
        registration()
            .prop_map(move |receiver| Frame::Subscribe { sender, receiver: Box::new(receiver) }),
        offer(link).prop_map(|offer| Frame::Link(Box::new(offer))),
        prop::option::of(text()).prop_map(move |reason| Frame::Declined { link, reason }),
        (pool_kind(), extent()).prop_map(move |(pool, extent)| Frame::Segment {
            link,
            pool,
            extent
        }),
        (0..bare.len()).prop_map(move |index| bare[index](link)),
        (text(), any::<Option<(u64, Option<String>)>>()).prop_map(move |(reason, by)| {
            let by = by.map(|(peer, attribute)| wire::RefusedBy { peer, attribute });
            Frame::Refused { endpoint: receiver, reason, by }
        }),
        attributes().prop_map(Frame::Attributes),
        registration().prop_map(move |endpoint| Frame::Endpoint(status(endpoint))),
        prop::collection::vec(refusal, 0..3).prop_map(Frame::Surveyed),
        (features(), any::<Option<u32>>())
            .prop_map(|(features, ros_domain)| Frame::Capabilities { features, ros_domain }),
        (extent(), any::<bool>()).prop_map(move |(Extent { offset, len }, is_removal)| {
            match is_removal {
                true => Frame::SegmentRemoved { link, offset },
                false => Frame::Unanswered { link, sequence: len },
            }
        }),
    ]
    .prop_map(|frame| frame.encode())
    .boxed()
}
