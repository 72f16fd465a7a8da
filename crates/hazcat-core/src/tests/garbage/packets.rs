//! Greetings, frames, registrations and names.

use proptest::prelude::*;

use super::{config, damage, frame, noise, registration, text};
use crate::{
    DomainId, Error, limits,
    name::topic_name,
    wire::{self, Frame, Greeting, LinkId, Registration},
};

const LINK: LinkId = LinkId { sender: 1, receiver: u64::MAX };

fn greeting() -> impl Strategy<Value = Greeting> {
    let name = text().prop_filter("too long", |name| name.len() <= limits::NAME);
    (0..3u32, any::<u64>(), name).prop_map(|(version, node, name)| Greeting { version, node, name })
}

/// All that a sender relies on when it links to a registration, whatever role that claims.
fn assert_usable(endpoint: &Registration) {
    assert!(endpoint.depth <= limits::DEPTH && endpoint.holds <= limits::HOLDS, "{endpoint:?}");
    assert!(endpoint.reach.len() <= limits::DOMAINS);
    for name in [&endpoint.topic, &endpoint.node_name] {
        assert!(name.len() <= limits::NAME && !name.contains(['.', '@', '\0']), "{name:?}");
    }
    if let Some(message_type) = &endpoint.message_type {
        assert!(
            message_type.element_align().is_power_of_two()
                && message_type.element_align() <= limits::ALIGN
        );
        assert!(message_type.check_bytes(message_type.element_size()).is_ok());
        assert!(!message_type.to_string().contains(char::is_control));
    }
    assert!(!endpoint.domain.to_string().contains(char::is_control));
    assert!(
        endpoint.uploads() || endpoint.access(DomainId::HOST) != Some(crate::domain::Access::Copy)
    );
}

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn a_greeting_of_any_version_round_trips(greeting in greeting()) {
        prop_assert_eq!(&Greeting::decode(&greeting.encode())?, &greeting);
        prop_assert_eq!(greeting.check_version().is_ok(), greeting.version == wire::VERSION);
    }

    #[test]
    fn a_greeting_needs_its_magic_and_has_a_short_name(
        greeting in greeting(),
        damage in damage(),
        more in noise(400),
    ) {
        let bytes = damage.to([greeting.encode(), more].concat());
        let decoded = Greeting::decode(&bytes);
        prop_assert_eq!(decoded.is_ok(), bytes.len() >= 20 && bytes[..8] == greeting.encode()[..8]);
        prop_assert!(decoded.map_or(0, |greeting| greeting.name.chars().count()) <= limits::NAME);
    }

    #[test]
    fn a_frame_round_trips_and_no_part_of_it_is_one(bytes in frame(LINK), cut: prop::sample::Index) {
        let frame = Frame::decode(&bytes)?.unwrap();
        prop_assert_eq!(&frame.encode(), &bytes);
        let without_extensions = wire::encode(&frame).len();
        prop_assert!(Frame::decode(&bytes[..cut.index(without_extensions)]).is_err());
    }

    #[test]
    fn a_damaged_frame_is_refused_or_no_larger_than_its_bytes(
        bytes in prop_oneof![4 => frame(LINK), 1 => noise(64)],
        damage in damage(),
    ) {
        let bytes = damage.to(bytes);
        match Frame::decode(&bytes) {
            Ok(frame) => prop_assert!(frame.is_none_or(|it| it.encode().len() <= bytes.len())),
            Err(error) => prop_assert!(matches!(error, Error::Invalid { .. }), "{error}"),
        }
    }

    #[test]
    fn a_registration_round_trips_if_it_is_valid(endpoint in registration()) {
        let decoded = Registration::decode(&endpoint.encode()).ok();
        if let Some(decoded) = &decoded {
            assert_usable(decoded);
        }
        prop_assert_eq!(decoded, endpoint.validate().is_ok().then_some(endpoint));
    }

    #[test]
    fn a_damaged_registration_is_refused_or_usable(endpoint in registration(), damage in damage()) {
        if let Ok(decoded) = Registration::decode(&damage.to(endpoint.encode())) {
            assert_usable(&decoded);
        }
    }

    #[test]
    fn a_topic_has_one_full_name(name in text()) {
        if let Ok(full) = topic_name(&name) {
            prop_assert!(full.starts_with('/') && full.len() <= limits::NAME);
            prop_assert_eq!(topic_name(&full)?, full);
        }
    }
}
