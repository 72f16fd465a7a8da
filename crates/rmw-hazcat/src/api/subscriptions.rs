//! Subscriptions.

use std::ffi::{c_char, c_void};

use hazcat::{Loan, Untyped};

use super::{
    args::{In, Out},
    handles::{IDENTIFIER, Owned, gid},
    publishers::{check_flows, check_lendable},
    serialization::{no_network_flows, room_in},
};
use crate::{
    error::{Code, Result, invalid},
    events::HasEvents,
    graph::cache::Kind,
    listener::Callback,
    qos::{Qos, Side},
    ros::*,
    subscription::{Info, Subscription},
};

type InfoOut = Option<Out<rmw_message_info_t>>;

fn message_info(Info { publisher, times, publication, reception }: Info) -> rmw_message_info_t {
    rmw_message_info_t {
        source_timestamp: times.sent,
        received_timestamp: times.received,
        publication_sequence_number: publication,
        reception_sequence_number: reception,
        publisher_gid: gid(publisher),
        from_intra_process: false,
    }
}

/// Has `deliver` give the user the next message, if there is one.
fn take(
    subscription: &Subscription,
    (taken, info): (Out<bool>, InfoOut),
    deliver: impl FnOnce(Loan<Untyped>) -> Result,
) -> Result {
    let (set_taken, set_info) = (taken.setter()?, info.map(Out::setter).transpose()?);
    set_taken(false);
    if let Some(message) = subscription.take()?
        && subscription.unreadable.passes(deliver(message.loan))?
    {
        set_info.inspect(|set| set(message_info(message.info)));
        set_taken(true);
    }
    Ok(())
}

fn take_struct(
    from: In<rmw_subscription_t>,
    message: Out<c_void>,
    out: (Out<bool>, InfoOut),
) -> Result {
    let (subscription, message) = (from.data()?, message.pointer()?);
    // SAFETY: the contract of `rmw.h`.
    take(subscription, out, |loan| unsafe { subscription.codec.decode(&loan, message) })
}

fn take_serialized(
    from: In<rmw_subscription_t>,
    message: Out<rmw_serialized_message_t>,
    out: (Out<bool>, InfoOut),
) -> Result {
    let (subscription, message) = (from.data()?, message.get()?);
    take(subscription, out, |loan| subscription.codec.decode_serialized(&loan, room_in(message)))
}

fn take_loaned(
    from: In<rmw_subscription_t>,
    message: Out<*mut c_void>,
    out: (Out<bool>, InfoOut),
) -> Result {
    let (subscription, message) = (from.data()?, message.get()?);
    check_lendable(&subscription.codec)?;
    if !message.is_null() {
        return Err(invalid("the place for the message is not null"));
    }
    take(subscription, out, |loan| subscription.lend(loan).map(|lent| *message = lent))
}

fn no_content_filters() -> Result {
    Err(Code::Unsupported.because("rmw_hazcat has no content filters; filter in the callback"))
}

export! {
    fn rmw_create_subscription(
        node: *const rmw_node_t,
        support: *const rosidl_message_type_support_t,
        topic: *const c_char,
        qos: *const rmw_qos_profile_t,
        options: *const rmw_subscription_options_t,
    ) -> *mut rmw_subscription_t {
        let (node, qos, options) = (node.data()?, qos.get()?, options.get()?);
        let (topic, ignores_local) = (topic.endpoint_name(qos)?, options.ignore_local_publications);
        check_flows(options.require_unique_network_flow_endpoints)?;
        let qos = Qos::new(qos, Side::Subscription, || node.graph.profiles(topic, Kind::Publisher))?;
        let subscription = Subscription::new(node, topic, support.codec()?, qos, ignores_local)?;
        let can_lend = subscription.codec.is_plain();
        // Any content filter is ignored, which ROS learns from `is_cft_enabled`.
        let mut new = Owned::<rmw_subscription_t>::new(subscription);
        new.handle.topic_name = new.keep_text(topic);
        (new.handle.options, new.handle.can_loan_messages) = (*options, can_lend);
        Ok(new.into_raw())
    }

    fn rmw_destroy_subscription(
        node: *mut rmw_node_t,
        subscription: *mut rmw_subscription_t,
    ) -> rmw_ret_t {
        node.shared().data()?;
        subscription.destroy(Subscription::silence)
    }

    fn rmw_take(
        subscription: *const rmw_subscription_t,
        message: *mut c_void,
        taken: *mut bool,
        _allocation: *mut rmw_subscription_allocation_t,
    ) -> rmw_ret_t {
        take_struct(subscription, message, (taken, None))
    }

    fn rmw_take_with_info(
        subscription: *const rmw_subscription_t,
        message: *mut c_void,
        taken: *mut bool,
        info: *mut rmw_message_info_t,
        _allocation: *mut rmw_subscription_allocation_t,
    ) -> rmw_ret_t {
        take_struct(subscription, message, (taken, Some(info)))
    }

    fn rmw_take_serialized_message(
        subscription: *const rmw_subscription_t,
        message: *mut rmw_serialized_message_t,
        taken: *mut bool,
        _allocation: *mut rmw_subscription_allocation_t,
    ) -> rmw_ret_t {
        take_serialized(subscription, message, (taken, None))
    }

    fn rmw_take_serialized_message_with_info(
        subscription: *const rmw_subscription_t,
        message: *mut rmw_serialized_message_t,
        taken: *mut bool,
        info: *mut rmw_message_info_t,
        _allocation: *mut rmw_subscription_allocation_t,
    ) -> rmw_ret_t {
        take_serialized(subscription, message, (taken, Some(info)))
    }

    fn rmw_take_loaned_message(
        subscription: *const rmw_subscription_t,
        message: *mut *mut c_void,
        taken: *mut bool,
        _allocation: *mut rmw_subscription_allocation_t,
    ) -> rmw_ret_t {
        take_loaned(subscription, message, (taken, None))
    }

    fn rmw_take_loaned_message_with_info(
        subscription: *const rmw_subscription_t,
        message: *mut *mut c_void,
        taken: *mut bool,
        info: *mut rmw_message_info_t,
        _allocation: *mut rmw_subscription_allocation_t,
    ) -> rmw_ret_t {
        take_loaned(subscription, message, (taken, Some(info)))
    }

    fn rmw_return_loaned_message_from_subscription(
        subscription: *const rmw_subscription_t,
        message: *mut c_void,
    ) -> rmw_ret_t {
        let subscription = subscription.data()?;
        check_lendable(&subscription.codec)?;
        subscription.take_back(message.pointer()?)
    }

    fn rmw_take_sequence(
        subscription: *const rmw_subscription_t,
        count: usize,
        messages: *mut rmw_message_sequence_t,
        infos: *mut rmw_message_info_sequence_t,
        taken: *mut usize,
        _allocation: *mut rmw_subscription_allocation_t,
    ) -> rmw_ret_t {
        let (subscription, set_taken) = (subscription.data()?, taken.setter()?);
        let (messages, infos) = (messages.get()?, infos.get()?);
        if !(1..=messages.capacity.min(infos.capacity)).contains(&count) {
            return Err(invalid("count must be from 1 to the capacity of both sequences"));
        }
        let mut len = 0;
        let outcome = subscription.take_each(|message| {
            // SAFETY: the contract of `rmw.h`. Both sequences have room for this index.
            unsafe {
                let decoded = subscription.codec.decode(&message.loan, *messages.data.add(len));
                if subscription.unreadable.passes(decoded)? {
                    infos.data.add(len).write(message_info(message.info));
                    len += 1;
                }
            }
            Ok(len < count)
        });
        if len > 0 {
            (messages.size, infos.size) = (len, len);
        }
        set_taken(len);
        outcome
    }

    fn rmw_subscription_count_matched_publishers(
        subscription: *const rmw_subscription_t,
        count: *mut usize,
    ) -> rmw_ret_t {
        count.set(subscription.data()?.matched())
    }

    fn rmw_subscription_get_actual_qos(
        subscription: *const rmw_subscription_t,
        qos: *mut rmw_qos_profile_t,
    ) -> rmw_ret_t {
        qos.set(subscription.data()?.qos.profile())
    }

    fn rmw_subscription_set_on_new_message_callback(
        subscription: *mut rmw_subscription_t,
        callback: rmw_event_callback_t,
        data: *const c_void,
    ) -> rmw_ret_t {
        let subscription = subscription.shared();
        let subscription = subscription.data()?;
        // SAFETY: the contract of `rmw.h`.
        subscription.listener.set(unsafe { Callback::new(callback, data.unchecked()) });
        subscription.follow()
    }

    fn rmw_init_subscription_allocation(
        support: *const rosidl_message_type_support_t,
        bounds: *const rosidl_runtime_c__Sequence__bound,
        allocation: *mut rmw_subscription_allocation_t,
    ) -> rmw_ret_t {
        // Messages are read straight from a pool, so it has nothing to hold.
        support.get().and(bounds.pointer())?;
        let (implementation_identifier, data) = (IDENTIFIER.as_ptr(), std::ptr::null_mut());
        allocation.set(rmw_subscription_allocation_t { implementation_identifier, data })
    }

    fn rmw_fini_subscription_allocation(
        allocation: *mut rmw_subscription_allocation_t,
    ) -> rmw_ret_t {
        allocation.pointer().map(drop)
    }

    fn rmw_subscription_set_content_filter(
        subscription: *mut rmw_subscription_t,
        options: *const rmw_subscription_content_filter_options_t,
    ) -> rmw_ret_t {
        subscription.shared().data().and(options.pointer())?;
        no_content_filters()
    }

    fn rmw_subscription_get_content_filter(
        subscription: *const rmw_subscription_t,
        allocator: *mut rcutils_allocator_t,
        options: *mut rmw_subscription_content_filter_options_t,
    ) -> rmw_ret_t {
        subscription.data().and(allocator.pointer()).and(options.pointer())?;
        no_content_filters()
    }

    (saved_bindings)
    fn rmw_subscription_get_network_flow_endpoints(
        _subscription: *const rmw_subscription_t,
        _allocator: *mut rcutils_allocator_t,
        _flows: *mut rmw_network_flow_endpoint_array_t,
    ) -> rmw_ret_t {
        Err(no_network_flows())
    }

    #[cfg(not(ros = "humble"))]
    fn rmw_take_dynamic_message(
        _subscription: *const rmw_subscription_t,
        _message: *mut rosidl_dynamic_typesupport_dynamic_data_t,
        _taken: *mut bool,
        _allocation: *mut rmw_subscription_allocation_t,
    ) -> rmw_ret_t {
        Err(super::serialization::no_dynamic_types())
    }

    #[cfg(not(ros = "humble"))]
    fn rmw_take_dynamic_message_with_info(
        _subscription: *const rmw_subscription_t,
        _message: *mut rosidl_dynamic_typesupport_dynamic_data_t,
        _taken: *mut bool,
        _info: *mut rmw_message_info_t,
        _allocation: *mut rmw_subscription_allocation_t,
    ) -> rmw_ret_t {
        Err(super::serialization::no_dynamic_types())
    }
}
