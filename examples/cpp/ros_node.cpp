// A ROS 2 node that takes its frames as Hazcat's loans, and uses ROS for the rest. On rmw_hazcat,
// its camera may be any ROS node. It publishes the mean of each frame's bytes on `brightness`.
//
//     RMW_IMPLEMENTATION=rmw_hazcat ros_node --ros-args -r image:=/camera/image

#include <rcl/error_handling.h>
#include <rcl/rcl.h>

#include <csignal>
#include <hazcat/hazcat.hpp>
#include <iostream>
#include <numeric>
#include <rosidl_typesupport_cpp/message_type_support.hpp>
#include <std_msgs/msg/float64.hpp>

static void check(rcl_ret_t status) {
    if (status != RCL_RET_OK) {
        throw std::runtime_error(rcl_get_error_string().str);
    }
}

static const hazcat::Guard *stop;

static void measure(const rcl_node_t &ros, const rcl_publisher_t &brightness) {
    // ROS knows the remapping rules of the command line.
    char *resolved = nullptr;
    check(
        rcl_node_resolve_name(&ros, "image", rcl_get_default_allocator(), false, false, &resolved));
    const std::unique_ptr<char, void (*)(void *)> topic(resolved, std::free);

    const hazcat::Node node(rcl_node_get_name(&ros),
                            hazcat::NodeOptions().node_namespace(rcl_node_get_namespace(&ros)));
    // With `.domain(hazcat::Domain::cuda())` here, the frames would be on the GPU.
    auto frames = node.subscriber<hazcat::Image>(topic.get(), hazcat::SubscriberOptions().depth(1));

    static hazcat::Guard guard;
    stop = &guard;
    for (const int number : {SIGINT, SIGTERM}) {
        std::signal(number, [](int) { stop->trigger(); });
    }
    hazcat::Selector selector;
    selector.add(0, frames);
    selector.add(1, guard);
    for (; !guard.take(); selector.wait()) {
        if (const auto frame = frames.try_recv(); frame && frame->size() > 0) {
            std_msgs::msg::Float64 mean;
            mean.data = std::accumulate(frame->begin(), frame->end(), 0.0) /
                        static_cast<double>(frame->size());
            check(rcl_publish(&brightness, &mean, nullptr));
        }
    }
}

int main(int count, char **arguments) try {
    auto settings = rcl_get_zero_initialized_init_options();
    auto context = rcl_get_zero_initialized_context();
    check(rcl_init_options_init(&settings, rcl_get_default_allocator()));
    check(rcl_init(count, arguments, &settings, &context));
    auto ros = rcl_get_zero_initialized_node();
    const auto node_options = rcl_node_get_default_options();
    check(rcl_node_init(&ros, "brightness", "", &context, &node_options));

    auto brightness = rcl_get_zero_initialized_publisher();
    auto options = rcl_publisher_get_default_options();
    options.qos.durability = RMW_QOS_POLICY_DURABILITY_TRANSIENT_LOCAL;
    const auto *type =
        rosidl_typesupport_cpp::get_message_type_support_handle<std_msgs::msg::Float64>();
    check(rcl_publisher_init(&brightness, &ros, type, "brightness", &options));

    measure(ros, brightness);

    check(rcl_publisher_fini(&brightness, &ros));
    check(rcl_node_fini(&ros));
    check(rcl_shutdown(&context));
    check(rcl_context_fini(&context));
    check(rcl_init_options_fini(&settings));
} catch (const std::exception &error) {
    std::cerr << "ros_node: " << error.what() << '\n';
    return 1;
}
