use proptest::prelude::*;

use crate::tests::garbage::{config, damage, registration};
use crate::{
    Error,
    node::{
        directory::Directory,
        listing::{Listing, hex, owner},
    },
    wire::{self, Registration},
};
use std::fs;

fn valid() -> impl Strategy<Value = Registration> {
    registration().prop_filter("invalid", |endpoint| endpoint.validate().is_ok())
}

proptest! {
    #![proptest_config(config(500))]

    #[test]
    fn garbage_in_a_name_is_skipped_or_names_the_same_node(endpoint in valid(), damage in damage()) {
        let listing = Listing::of(&endpoint);
        prop_assert_eq!(Listing::parse(&listing.name()), Some(listing.clone()));

        let name = String::from_utf8_lossy(&damage.to(listing.name().into())).into_owned();
        if let Some(found) = Listing::parse(&name) {
            // So it is swept up with that node, and what is opened for it is in the same directory.
            prop_assert_eq!(owner(&name), Some(found.node));
            prop_assert!(!found.name().contains(['/', '\0']));
        }
    }

    #[test]
    fn garbage_is_a_number_only_if_it_is_sixteen_digits(text in "[0-9a-fA-F]{13,15}[/0-9:@-G`-gé+]{1,2}") {
        let number = u64::from_str_radix(&text, 16).ok().filter(|_| text.len() == 16);
        prop_assert_eq!(hex(&text), number);
    }

    #[test]
    fn garbage_in_a_file_is_refused_or_agrees_with_its_name(endpoint in valid(), damage in damage()) {
        let root = tempfile::tempdir()?;
        let directory = Directory::choose(Some(root.path().into()))?;
        let (topic, listing) = (&endpoint.topic, Listing::of(&endpoint));
        directory.register(&endpoint)?;
        prop_assert_eq!(directory.list(topic)?, std::slice::from_ref(&listing));
        prop_assert_eq!(directory.read(topic, &listing)?, Some(endpoint.clone()));

        fs::write(directory.endpoint_path(&endpoint), damage.to(wire::encode(&endpoint)))?;
        match directory.read(topic, &listing) {
            Ok(Some(found)) => prop_assert!(Listing::of(&found) == listing && found.topic == *topic),
            other => prop_assert!(matches!(other, Err(Error::Invalid { .. })), "{other:?}"),
        }
    }
}
