// Loads the library, runs a context and unloads it, again and again: lifetime LIBRARY ROUNDS

#include <dlfcn.h>
#include <rcutils/strdup.h>
#include <rmw/rmw.h>
#include <test_msgs/msg/basic_types.h>

#include <filesystem>
#include <iterator>
#include <string>

#include "check.hpp"

// As ROS's loader does it.
#define LOADED(function) reinterpret_cast<decltype(&(function))>(dlsym(library, #function))

namespace {

auto entries(const char *directory) {
    return std::distance(std::filesystem::directory_iterator(directory), {});
}

void run(void *library, bool has_endpoints) {
    const auto allocator = rcutils_get_default_allocator();
    auto options = rmw_get_zero_initialized_init_options();
    auto context = rmw_get_zero_initialized_context();
    OK(LOADED(rmw_init_options_init)(&options, allocator));
    options.enclave = rcutils_strdup("/", allocator);
    OK(LOADED(rmw_init)(&options, &context));
    auto *node = LOADED(rmw_create_node)(&context, "node", "/");
    CHECK(node != nullptr);
    if (has_endpoints) {
        const auto *type = ROSIDL_GET_MSG_TYPE_SUPPORT(test_msgs, msg, BasicTypes);
        const auto publishing = rmw_get_default_publisher_options();
        const auto subscribing = rmw_get_default_subscription_options();
        const auto *qos = &rmw_qos_profile_default;
        auto *out = LOADED(rmw_create_publisher)(node, type, "/t", qos, &publishing);
        auto *in = LOADED(rmw_create_subscription)(node, type, "/t", qos, &subscribing);
        const test_msgs__msg__BasicTypes message{};
        size_t count = 0;
        OK(LOADED(rmw_subscription_set_on_new_message_callback)(
            in, [](const void *, size_t) {}, nullptr));
        OK(LOADED(rmw_publish)(out, &message, nullptr));
        OK(LOADED(rmw_count_publishers)(node, "/t", &count));
        OK(LOADED(rmw_destroy_subscription)(node, in));
        OK(LOADED(rmw_destroy_publisher)(node, out));
    }
    OK(LOADED(rmw_destroy_node)(node));
    OK(LOADED(rmw_shutdown)(&context));
    OK(LOADED(rmw_context_fini)(&context));
    OK(LOADED(rmw_init_options_fini)(&options));
}

} // namespace

int main(int count, char **arguments) { // NOLINT(bugprone-exception-escape): it fails the test.
    CHECK(count == 3);
    const auto descriptors = entries("/proc/self/fd");
    for (int round = 0; round < std::stoi(arguments[2]); round++) {
        void *library = dlopen(arguments[1], RTLD_NOW);
        CHECK(library != nullptr);
        run(library, round % 20 == 0);
        OK(dlclose(library));
        CHECK(entries("/proc/self/fd") == descriptors);
    }
    eventually([] { return entries("/proc/self/task") == 1; });
}
