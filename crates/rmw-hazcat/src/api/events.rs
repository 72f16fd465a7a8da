//! QoS events. An event's `data` is its publisher or subscription, which its type tells apart.

use std::{ffi::c_void, ptr};

use super::{
    args::Out,
    handles::{IDENTIFIER, check_identifier},
};
use crate::{
    error::{Code, Result, invalid},
    events::{Count, HasEvents, Kind, Status},
    listener::Callback,
    publisher::Publisher,
    qos::Side,
    ros::{rmw_event_type_e as Type, *},
    subscription::Subscription,
};

fn meaning(of: Type) -> Option<(Side, Kind)> {
    Some(match of {
        Type::RMW_EVENT_LIVELINESS_CHANGED => (Side::Subscription, Kind::Liveliness),
        Type::RMW_EVENT_REQUESTED_DEADLINE_MISSED => (Side::Subscription, Kind::Deadline),
        Type::RMW_EVENT_REQUESTED_QOS_INCOMPATIBLE => (Side::Subscription, Kind::IncompatibleQos),
        Type::RMW_EVENT_MESSAGE_LOST => (Side::Subscription, Kind::MessageLost),
        Type::RMW_EVENT_LIVELINESS_LOST => (Side::Publisher, Kind::Liveliness),
        Type::RMW_EVENT_OFFERED_DEADLINE_MISSED => (Side::Publisher, Kind::Deadline),
        Type::RMW_EVENT_OFFERED_QOS_INCOMPATIBLE => (Side::Publisher, Kind::IncompatibleQos),
        #[cfg(not(ros = "humble"))]
        Type::RMW_EVENT_SUBSCRIPTION_INCOMPATIBLE_TYPE => {
            (Side::Subscription, Kind::IncompatibleType)
        }
        #[cfg(not(ros = "humble"))]
        Type::RMW_EVENT_SUBSCRIPTION_MATCHED => (Side::Subscription, Kind::Matched),
        #[cfg(not(ros = "humble"))]
        Type::RMW_EVENT_PUBLISHER_INCOMPATIBLE_TYPE => (Side::Publisher, Kind::IncompatibleType),
        #[cfg(not(ros = "humble"))]
        Type::RMW_EVENT_PUBLICATION_MATCHED => (Side::Publisher, Kind::Matched),
        _ => return None,
    })
}

fn init<E: HasEvents>(
    event: Out<rmw_event_t>,
    (owner, side): (&E, Side),
    event_type: Type,
) -> Result {
    let set = event.setter()?;
    let Some((_, kind)) = meaning(event_type).filter(|(of, _)| *of == side) else {
        return Err(Code::Unsupported.because("this kind of entity has no such event"));
    };
    owner.enable(kind);
    let data = ptr::from_ref(owner).cast_mut().cast();
    set(rmw_event_t { implementation_identifier: IDENTIFIER.as_ptr(), data, event_type });
    Ok(())
}

/// # Safety
///
/// The contract of `rmw.h`: the event's publisher or subscription lasts for `'a`.
pub(super) unsafe fn resolve<'a>(event: &rmw_event_t) -> Result<(&'a dyn HasEvents, Side, Kind)> {
    // SAFETY: the caller's promise. With our identifier, `init` has set its data to suit its type.
    unsafe {
        check_identifier(event.implementation_identifier, "the event")?;
        match meaning(event.event_type).filter(|_| !event.data.is_null()) {
            Some((side @ Side::Publisher, kind)) => {
                Ok((&*event.data.cast::<Publisher>(), side, kind))
            }
            Some((side, kind)) => Ok((&*event.data.cast::<Subscription>(), side, kind)),
            None => Err(invalid("the event is not initialised")),
        }
    }
}

/// # Safety
///
/// `out` has room for the status of this kind of event.
unsafe fn write_status(
    out: *mut c_void,
    side: Side,
    kind: Kind,
    Status { total, current, policy, .. }: Status,
) {
    let narrow = |Count { now, change }| {
        [now, change].map(|it| it.clamp(i32::MIN.into(), i32::MAX.into()) as i32)
    };
    let ([total_count, total_count_change], [current_count, current_count_change]) =
        (narrow(total), narrow(current));
    // SAFETY: the caller's promise.
    unsafe {
        match kind {
            Kind::Liveliness if side == Side::Subscription => out
                .cast::<rmw_liveliness_changed_status_t>()
                .write(rmw_liveliness_changed_status_t {
                    alive_count: total_count,
                    not_alive_count: current_count,
                    alive_count_change: total_count_change,
                    not_alive_count_change: current_count_change,
                }),
            Kind::IncompatibleQos => out.cast::<rmw_qos_incompatible_event_status_t>().write(
                rmw_qos_incompatible_event_status_t {
                    total_count,
                    total_count_change,
                    last_policy_kind: policy
                        .unwrap_or(rmw_qos_policy_kind_e::RMW_QOS_POLICY_INVALID),
                },
            ),
            Kind::MessageLost => {
                out.cast::<rmw_message_lost_status_t>().write(rmw_message_lost_status_t {
                    total_count: total.now as usize,
                    total_count_change: total.change as usize,
                })
            }
            #[cfg(not(ros = "humble"))]
            Kind::Matched => out.cast::<rmw_matched_status_t>().write(rmw_matched_status_t {
                total_count: total.now as usize,
                total_count_change: total.change as usize,
                current_count: current.now as usize,
                current_count_change,
            }),
            // The statuses of all the rest are these two numbers.
            _ => out.cast::<[i32; 2]>().write([total_count, total_count_change]),
        }
    }
}

export! {
    fn rmw_publisher_event_init(
        event: *mut rmw_event_t,
        publisher: *const rmw_publisher_t,
        event_type: rmw_event_type_t,
    ) -> rmw_ret_t {
        init(event, (publisher.data()?, Side::Publisher), event_type)
    }

    fn rmw_subscription_event_init(
        event: *mut rmw_event_t,
        subscription: *const rmw_subscription_t,
        event_type: rmw_event_type_t,
    ) -> rmw_ret_t {
        init(event, (subscription.data()?, Side::Subscription), event_type)
    }

    #[cfg(not(ros = "humble"))]
    fn rmw_event_type_is_supported(event_type: rmw_event_type_t) -> bool {
        Ok(meaning(event_type).is_some())
    }

    fn rmw_take_event(event: *const rmw_event_t, out: *mut c_void, taken: *mut bool) -> rmw_ret_t {
        let (event, out, set_taken) = (event.get()?, out.pointer()?, taken.setter()?);
        // SAFETY: the contract of `rmw.h`.
        let (owner, side, kind) = unsafe { resolve(event) }?;
        owner.update(true);
        // SAFETY: as above. As in DDS, there is a status to take even if it has not changed.
        owner.with_events(&mut |events| unsafe { write_status(out, side, kind, events.take(kind)) });
        set_taken(true);
        Ok(())
    }

    fn rmw_event_set_callback(
        event: *mut rmw_event_t,
        callback: rmw_event_callback_t,
        data: *const c_void,
    ) -> rmw_ret_t {
        // SAFETY: the contract of `rmw.h`.
        let (owner, _, kind) = unsafe { resolve(event.shared().get()?) }?;
        // SAFETY: as above.
        owner.event_listeners().of(kind).set(unsafe { Callback::new(callback, data.unchecked()) });
        owner.follow()
    }
}
