// A context and a node on rmw.h itself, with an endpoint of each kind.

#pragma once

#include <rcutils/strdup.h>
#include <rmw/rmw.h>
#include <test_msgs/msg/basic_types.h>
#include <test_msgs/msg/strings.h>
#include <test_msgs/srv/basic_types.h>

#include "check.hpp"

#define PLAIN ROSIDL_GET_MSG_TYPE_SUPPORT(test_msgs, msg, BasicTypes)
#define STRINGS ROSIDL_GET_MSG_TYPE_SUPPORT(test_msgs, msg, Strings)
#define SERVICE ROSIDL_GET_SRV_TYPE_SUPPORT(test_msgs, srv, BasicTypes)

struct RmwNode {
    rcutils_allocator_t allocator = rcutils_get_default_allocator();
    rmw_init_options_t options = rmw_get_zero_initialized_init_options();
    rmw_context_t context = rmw_get_zero_initialized_context();
    rmw_qos_profile_t qos = rmw_qos_profile_default;
    rmw_publisher_options_t publishing = rmw_get_default_publisher_options();
    rmw_subscription_options_t subscribing = rmw_get_default_subscription_options();
    rmw_node_t *node;
    rmw_publisher_t *publisher;
    rmw_subscription_t *subscription;
    rmw_service_t *service;
    rmw_client_t *client;
    rmw_guard_condition_t *guard;
    rmw_wait_set_t *wait_set;

    RmwNode() {
        OK(rmw_init_options_init(&options, allocator));
        options.enclave = rcutils_strdup("/", allocator);
        OK(rmw_init(&options, &context));
        node = rmw_create_node(&context, "node", "/");
        publisher = rmw_create_publisher(node, PLAIN, "/t", &qos, &publishing);
        subscription = rmw_create_subscription(node, PLAIN, "/t", &qos, &subscribing);
        service = rmw_create_service(node, SERVICE, "/s", &qos);
        client = rmw_create_client(node, SERVICE, "/s", &qos);
        guard = rmw_create_guard_condition(&context);
        wait_set = rmw_create_wait_set(&context, 0);
        CHECK(node && publisher && subscription && service && client && guard && wait_set);
    }

    RmwNode(const RmwNode &) = delete;
    RmwNode &operator=(const RmwNode &) = delete;

    ~RmwNode() {
        OK(rmw_destroy_wait_set(wait_set));
        OK(rmw_destroy_guard_condition(guard));
        OK(rmw_destroy_client(node, client));
        OK(rmw_destroy_service(node, service));
        OK(rmw_destroy_subscription(node, subscription));
        OK(rmw_destroy_publisher(node, publisher));
        OK(rmw_destroy_node(node));
        OK(rmw_shutdown(&context));
        OK(rmw_context_fini(&context));
        OK(rmw_init_options_fini(&options));
    }

    void publish(int32_t number) const {
        test_msgs__msg__BasicTypes message{};
        message.int32_value = number;
        OK(rmw_publish(publisher, &message, nullptr));
    }

    rmw_ret_t wait_for(const rmw_guard_condition_t *condition, const rmw_time_t *timeout) const {
        void *entry = condition->data;
        rmw_guard_conditions_t guards{1, &entry};
        const auto result =
            rmw_wait(nullptr, &guards, nullptr, nullptr, nullptr, wait_set, timeout);
        CHECK((result == RMW_RET_OK) == (entry != nullptr));
        return result;
    }
};
