//! What derived code and Hazcat's other crates build on. It may change with any release.

pub use crate::{
    api::{
        bindings::{
            KeptBlock, PrivatePool, domain_of, domain_of_draft, draft_info, draft_info_mut,
            publish_in_place, ready_loan,
        },
        logger::log_to,
        mirror::{node_of, publish_mirrored},
    },
    domain::pace::{Alarm, Forecast, Pace, make_naps_exact},
    message::{
        has_own_planes,
        ros::{
            PREAMBLE, mend_cloud, mend_image, packed_pixels, point_field_code, point_field_type,
        },
    },
    os::interrupt::uninterrupted,
    record::{
        NoInfo,
        cdr::{Fault, Reader, Writer},
        copy_for_view,
        describe::Definitions,
        field::{Bounds, Item},
        fill, message_type,
        plain::{Plain, PlainStruct},
        read,
        sequence::Source,
        view, widest,
    },
    service::descriptor_of,
    wait::SPIN,
};

/// The tags and attributes of Hazcat's own tools.
pub mod marks {
    pub use crate::marks::*;
}
