// A node on rcl, as rclcpp would make it.

#pragma once

#include <rcl/graph.h>
#include <rcl/rcl.h>

#include "check.hpp"

struct RclNode {
    rcl_context_t context = rcl_get_zero_initialized_context();
    rcl_node_t node = rcl_get_zero_initialized_node();

    explicit RclNode(const char *name) {
        auto options = rcl_get_zero_initialized_init_options();
        OK(rcl_init_options_init(&options, rcl_get_default_allocator()));
        OK(rcl_init(0, nullptr, &options, &context));
        OK(rcl_init_options_fini(&options));
        const auto node_options = rcl_node_get_default_options();
        OK(rcl_node_init(&node, name, "/", &context, &node_options));
    }

    // Its endpoints last as long as the process.
    rcl_publisher_t publisher(const rosidl_message_type_support_t *type, const char *topic,
                              const rmw_qos_profile_t &qos) {
        auto made = rcl_get_zero_initialized_publisher();
        auto options = rcl_publisher_get_default_options();
        options.qos = qos;
        OK(rcl_publisher_init(&made, &node, type, topic, &options));
        return made;
    }

    rcl_subscription_t subscription(const rosidl_message_type_support_t *type, const char *topic,
                                    const rmw_qos_profile_t &qos) {
        auto made = rcl_get_zero_initialized_subscription();
        auto options = rcl_subscription_get_default_options();
        options.qos = qos;
        OK(rcl_subscription_init(&made, &node, type, topic, &options));
        return made;
    }

    rcl_wait_set_t wait_set(size_t subscriptions, size_t clients, size_t services) {
        auto made = rcl_get_zero_initialized_wait_set();
        OK(rcl_wait_set_init(&made, subscriptions, 0, 0, clients, services, 0, &context,
                             rcl_get_default_allocator()));
        return made;
    }
};
