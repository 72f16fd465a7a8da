//! Whether two profiles would match, before either has an endpoint.

use super::{BEST, Choice, choices, period};
use crate::ros::{rmw_qos_compatibility_type_e as Verdict, rmw_qos_profile_t};

/// The verdict, and the reasons for any but the best.
pub(crate) fn check(
    publisher: &rmw_qos_profile_t,
    subscription: &rmw_qos_profile_t,
) -> (Verdict, String) {
    let (mut errors, mut warnings) = (String::new(), String::new());
    let names = ["reliability", "transient local durability", "manual liveliness"];
    for (name, both) in
        names.into_iter().zip(choices(publisher).into_iter().zip(choices(subscription)))
    {
        match both {
            (Choice::Is(false), Choice::Is(true)) => {
                errors += &format!(
                    "ERROR: the subscription asks for {name}, which the publisher does not offer;"
                );
            }
            (Choice::Is(true) | Choice::Best, _) | (_, Choice::Is(false) | Choice::Best) => {}
            _ => {
                warnings += &format!(
                    "WARNING: it is not known whether the publisher offers the {name} that the subscription may ask for;"
                )
            }
        }
    }
    let times = [
        ("deadline", [publisher.deadline, subscription.deadline]),
        ("lease", [publisher.liveliness_lease_duration, subscription.liveliness_lease_duration]),
    ];
    for (name, [offered, asked]) in times.map(|(name, both)| (name, both.map(period))) {
        if offered > asked && ![offered, asked].contains(&BEST) {
            errors += &format!(
                "ERROR: the subscription asks for a shorter {name} than the publisher offers;"
            );
        }
    }
    match (errors.is_empty(), warnings.is_empty()) {
        (false, _) => (Verdict::RMW_QOS_COMPATIBILITY_ERROR, errors),
        (true, false) => (Verdict::RMW_QOS_COMPATIBILITY_WARNING, warnings),
        (true, true) => (Verdict::RMW_QOS_COMPATIBILITY_OK, String::new()),
    }
}
