//! Publishers.

use std::ffi::{c_char, c_void};

use super::{
    args::In,
    handles::{IDENTIFIER, Owned, check_identifier, gid},
    serialization::no_network_flows,
};
use crate::{
    error::{Code, Result, invalid},
    graph::cache::Kind,
    message::Codec,
    publisher::Publisher,
    qos::{Qos, Side},
    ros::*,
};

pub(super) fn check_flows(wanted: rmw_unique_network_flow_endpoints_requirement_t) -> Result {
    use rmw_unique_network_flow_endpoints_requirement_e as Requirement;
    match wanted == Requirement::RMW_UNIQUE_NETWORK_FLOW_ENDPOINTS_STRICTLY_REQUIRED {
        true => Err(no_network_flows()),
        false => Ok(()),
    }
}

pub(super) fn check_lendable(codec: &Codec) -> Result {
    let reason = "only a type without strings and sequences, whose struct is its CDR, can be lent";
    if codec.is_plain() { Ok(()) } else { Err(Code::Unsupported.because(reason)) }
}

impl In<rmw_publisher_t> {
    fn lender(&self) -> Result<&Publisher> {
        self.data().and_then(|publisher| check_lendable(&publisher.codec).map(|()| publisher))
    }
}

export! {
    fn rmw_create_publisher(
        node: *const rmw_node_t,
        support: *const rosidl_message_type_support_t,
        topic: *const c_char,
        qos: *const rmw_qos_profile_t,
        options: *const rmw_publisher_options_t,
    ) -> *mut rmw_publisher_t {
        let (node, qos, options) = (node.data()?, qos.get()?, options.get()?);
        let topic = topic.endpoint_name(qos)?;
        check_flows(options.require_unique_network_flow_endpoints)?;
        let qos = Qos::new(qos, Side::Publisher, || node.graph.profiles(topic, Kind::Subscription))?;
        let publisher = Publisher::new(node, topic, support.codec()?, qos)?;
        let can_lend = publisher.codec.is_plain();
        let mut new = Owned::<rmw_publisher_t>::new(publisher);
        new.handle.topic_name = new.keep_text(topic);
        (new.handle.options, new.handle.can_loan_messages) = (*options, can_lend);
        Ok(new.into_raw())
    }

    fn rmw_destroy_publisher(node: *mut rmw_node_t, publisher: *mut rmw_publisher_t) -> rmw_ret_t {
        node.shared().data()?;
        publisher.destroy(Publisher::silence)
    }

    fn rmw_publish(
        publisher: *const rmw_publisher_t,
        message: *const c_void,
        _allocation: *mut rmw_publisher_allocation_t,
    ) -> rmw_ret_t {
        // SAFETY: the contract of `rmw.h`.
        unsafe { publisher.data()?.publish(message.pointer()?) }
    }

    fn rmw_publish_serialized_message(
        publisher: *const rmw_publisher_t,
        message: *const rmw_serialized_message_t,
        _allocation: *mut rmw_publisher_allocation_t,
    ) -> rmw_ret_t {
        publisher.data()?.publish_serialized(message.bytes()?)
    }

    fn rmw_borrow_loaned_message(
        publisher: *const rmw_publisher_t,
        support: *const rosidl_message_type_support_t,
        message: *mut *mut c_void,
    ) -> rmw_ret_t {
        let (publisher, _, message) = (publisher.lender()?, support.get()?, message.get()?);
        if !message.is_null() {
            return Err(invalid("the place for the message is not null"));
        }
        publisher.borrow().map(|borrowed| *message = borrowed)
    }

    fn rmw_return_loaned_message_from_publisher(
        publisher: *const rmw_publisher_t,
        message: *mut c_void,
    ) -> rmw_ret_t {
        publisher.lender()?.discard(message.pointer()?)
    }

    fn rmw_publish_loaned_message(
        publisher: *const rmw_publisher_t,
        message: *mut c_void,
        _allocation: *mut rmw_publisher_allocation_t,
    ) -> rmw_ret_t {
        publisher.lender()?.publish_borrowed(message.pointer()?)
    }

    fn rmw_publisher_count_matched_subscriptions(
        publisher: *const rmw_publisher_t,
        count: *mut usize,
    ) -> rmw_ret_t {
        count.set(publisher.data()?.matched())
    }

    fn rmw_publisher_get_actual_qos(
        publisher: *const rmw_publisher_t,
        qos: *mut rmw_qos_profile_t,
    ) -> rmw_ret_t {
        qos.set(publisher.data()?.qos.profile())
    }

    fn rmw_publisher_assert_liveliness(publisher: *const rmw_publisher_t) -> rmw_ret_t {
        publisher.data()?.show_life(false)
    }

    fn rmw_publisher_wait_for_all_acked(
        publisher: *const rmw_publisher_t,
        _timeout: rmw_time_t,
    ) -> rmw_ret_t {
        // What was published is in every subscription's reach, and outlasts this process.
        publisher.data().map(drop)
    }

    fn rmw_get_gid_for_publisher(
        publisher: *const rmw_publisher_t,
        out: *mut rmw_gid_t,
    ) -> rmw_ret_t {
        out.set(gid(publisher.data()?.gid))
    }

    fn rmw_compare_gids_equal(
        one: *const rmw_gid_t,
        other: *const rmw_gid_t,
        result: *mut bool,
    ) -> rmw_ret_t {
        let (one, other, set) = (one.get()?, other.get()?, result.setter()?);
        for gid in [one, other] {
            // SAFETY: the contract of `rmw.h`.
            unsafe { check_identifier(gid.implementation_identifier, "a gid") }?;
        }
        set(one.data == other.data);
        Ok(())
    }

    // Messages are written straight into a pool, so an allocation has nothing to hold.
    fn rmw_init_publisher_allocation(
        support: *const rosidl_message_type_support_t,
        bounds: *const rosidl_runtime_c__Sequence__bound,
        allocation: *mut rmw_publisher_allocation_t,
    ) -> rmw_ret_t {
        support.get().and(bounds.pointer())?;
        let (implementation_identifier, data) = (IDENTIFIER.as_ptr(), std::ptr::null_mut());
        allocation.set(rmw_publisher_allocation_t { implementation_identifier, data })
    }

    fn rmw_fini_publisher_allocation(allocation: *mut rmw_publisher_allocation_t) -> rmw_ret_t {
        allocation.pointer().map(drop)
    }

    (saved_bindings)
    fn rmw_publisher_get_network_flow_endpoints(
        _publisher: *const rmw_publisher_t,
        _allocator: *mut rcutils_allocator_t,
        _flows: *mut rmw_network_flow_endpoint_array_t,
    ) -> rmw_ret_t {
        Err(no_network_flows())
    }
}
