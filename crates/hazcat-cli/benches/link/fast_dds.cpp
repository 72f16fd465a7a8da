// The camera or the viewer of roles.rs as a ROS 2 node on rcl, with reliable QoS.

#include <rcl/rcl.h>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <rosidl_typesupport_cpp/message_type_support.hpp>
#include <sensor_msgs/msg/image.hpp>
#include <thread>

using Clock = std::chrono::steady_clock;

static std::int64_t now() { return Clock::now().time_since_epoch().count(); }

static void check(rcl_ret_t status) {
    if (status != RCL_RET_OK) {
        std::puts("failed");
        std::exit(1);
    }
}

int main(int, char **arguments) { // NOLINT(bugprone-exception-escape): any failure ends the run.
    auto settings = rcl_get_zero_initialized_init_options();
    auto context = rcl_get_zero_initialized_context();
    auto node = rcl_get_zero_initialized_node();
    const auto node_options = rcl_node_get_default_options();
    check(rcl_init_options_init(&settings, rcl_get_default_allocator()));
    check(rcl_init(0, nullptr, &settings, &context));
    check(rcl_node_init(&node, arguments[1], "", &context, &node_options));
    sensor_msgs::msg::Image image;
    const auto *type = rosidl_typesupport_cpp::get_message_type_support_handle<decltype(image)>();

    if (std::strcmp(arguments[1], "camera") == 0) {
        auto out = rcl_get_zero_initialized_publisher();
        const auto options = rcl_publisher_get_default_options();
        check(rcl_publisher_init(&out, &node, type, "video", &options));
        const auto start = Clock::now();
        for (std::int64_t number = 0;; ++number) {
            std::this_thread::sleep_until(start + std::chrono::nanoseconds(number * 33'333'333));
            image.data.assign(std::size_t{1920} * 1080 * 3, static_cast<std::uint8_t>(number));
            const std::int64_t words[] = {number, now()};
            std::memcpy(image.data.data(), words, sizeof words);
            check(rcl_publish(&out, &image, nullptr));
        }
    }
    auto input = rcl_get_zero_initialized_subscription();
    const auto options = rcl_subscription_get_default_options();
    check(rcl_subscription_init(&input, &node, type, "video", &options));
    auto waits = rcl_get_zero_initialized_wait_set();
    check(rcl_wait_set_init(&waits, 1, 0, 0, 0, 0, 0, &context, rcl_get_default_allocator()));
    for (;;) {
        check(rcl_wait_set_clear(&waits));
        check(rcl_wait_set_add_subscription(&waits, &input, nullptr));
        check(rcl_wait(&waits, -1));
        if (rcl_take(&input, &image, nullptr, nullptr) == RCL_RET_OK) {
            std::int64_t words[2];
            std::memcpy(words, image.data.data(), sizeof words);
            std::printf("%ld %ld\n", words[0], now() - words[1]);
            std::fflush(stdout);
        }
    }
}
