// One message at a time between two sleeping processes, with C's messages: latency CASE BYTES COUNT
// It prints the median in microseconds, and how many were lost.

#include <poll.h>
#include <rosidl_runtime_c/primitives_sequence_functions.h>
#include <rosidl_typesupport_introspection_c/field_types.h>
#include <rosidl_typesupport_introspection_c/message_introspection.h>
#include <sensor_msgs/msg/image.h>
#include <std_srvs/srv/set_bool.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "processes.hpp"

namespace {

constexpr int WARM_UP = 10;

// Carries the time at which a message has arrived.
const int arrivals = eventfd(0, 0);

void tell_arrival() { OK(eventfd_write(arrivals, now())); }

// `send` is timed until its message has arrived.
template <typename Send> [[noreturn]] void measure(int count, Send send) {
    std::vector<int64_t> times;
    for (int round = -WARM_UP; round < count; round++) {
        // Long enough for the other side to fall asleep.
        usleep(2000);
        const auto start = now();
        send();
        pollfd arrival{arrivals, POLLIN, 0};
        eventfd_t end = 0;
        if (poll(&arrival, 1, 3000) == 1 && eventfd_read(arrivals, &end) == 0 && round >= 0) {
            times.push_back(static_cast<int64_t>(end) - start);
        }
    }
    CHECK(!times.empty());
    std::sort(times.begin(), times.end());
    const auto median = static_cast<double>(times[times.size() / 2]);
    finish(median / 1e3, count - static_cast<double>(times.size()));
}

template <typename Take> void subscribe(const rosidl_message_type_support_t *type, Take take) {
    RclNode ros("receiver");
    auto input = ros.subscription(type, "t", rmw_qos_profile_default);
    for (auto set = ros.wait_set(1, 0, 0);;) {
        OK(rcl_wait_set_clear(&set));
        OK(rcl_wait_set_add_subscription(&set, &input, nullptr));
        if (rcl_wait(&set, -1) == RCL_RET_OK) {
            take(&input);
        }
    }
}

template <typename Send>
void publish(const rosidl_message_type_support_t *type, int count, Send send) {
    RclNode ros("sender");
    auto out = ros.publisher(type, "t", rmw_qos_profile_default);
    size_t matched = 0;
    eventually(
        [&] { return rcl_publisher_get_subscription_count(&out, &matched) == 0 && matched > 0; });
    measure(count, [&] { send(&out); });
}

void images(size_t bytes, int count) {
    const auto *type = ROSIDL_GET_MSG_TYPE_SUPPORT(sensor_msgs, msg, Image);
    auto *image = sensor_msgs__msg__Image__create();
    spawn([&] {
        subscribe(type, [&](auto *input) {
            if (rcl_take(input, image, nullptr, nullptr) == RCL_RET_OK) {
                tell_arrival();
                CHECK(image->data.size == bytes && image->data.data[bytes - 1] == 7);
            }
        });
    });
    CHECK(rosidl_runtime_c__uint8__Sequence__init(&image->data, bytes));
    std::memset(image->data.data, 7, bytes);
    publish(type, count, [&](auto *out) { OK(rcl_publish(out, image, nullptr)); });
}

// The least that any middleware does for such a message: a copy on each side, and a wake-up.
void floor_of_copies(size_t bytes, int count) {
    auto *between = shared<uint8_t>(bytes);
    const int bell = eventfd(0, 0);
    spawn([&] {
        std::vector<uint8_t> copy(bytes);
        for (eventfd_t rings = 0; eventfd_read(bell, &rings) == 0;) {
            std::memcpy(copy.data(), between, bytes);
            tell_arrival();
            CHECK(copy.back() == 7);
        }
    });
    const std::vector<uint8_t> image(bytes, 7);
    measure(count, [&] {
        std::memcpy(between, image.data(), bytes);
        OK(eventfd_write(bell, 1));
    });
}

// ROS has no large type that can be lent, so this is what rosidl would make of `uint8[BYTES] data`.
const rosidl_message_type_support_t *array_type(size_t bytes) {
    static rosidl_typesupport_introspection_c__MessageMember data{};
    data.name_ = "data";
    data.type_id_ = rosidl_typesupport_introspection_c__ROS_TYPE_UINT8;
    data.is_array_ = true;
    data.array_size_ = bytes;
    static rosidl_typesupport_introspection_c__MessageMembers members{};
    members.message_namespace_ = "bench__msg";
    members.message_name_ = "Array";
    members.member_count_ = 1;
    members.size_of_ = bytes;
    members.members_ = &data;
    static auto type = *ROSIDL_GET_MSG_TYPE_SUPPORT(sensor_msgs, msg, Image);
    type.typesupport_identifier = "rosidl_typesupport_introspection_c";
    type.data = &members;
    type.func = get_message_typesupport_handle_function;
    return &type;
}

void loans(size_t bytes, int count) {
    const auto *type = array_type(bytes);
    spawn([&] {
        subscribe(type, [&](auto *input) {
            void *loan = nullptr;
            if (rcl_take_loaned_message(input, &loan, nullptr, nullptr) == RCL_RET_OK) {
                CHECK(static_cast<const uint8_t *>(loan)[bytes - 1] == 7);
                tell_arrival();
                OK(rcl_return_loaned_message_from_subscription(input, loan));
            }
        });
    });
    publish(type, count, [&](auto *out) {
        void *loan = nullptr;
        OK(rcl_borrow_loaned_message(out, type, &loan));
        static_cast<uint8_t *>(loan)[bytes - 1] = 7;
        OK(rcl_publish_loaned_message(out, loan, nullptr));
    });
}

void calls(int count) {
    const auto *type = ROSIDL_GET_SRV_TYPE_SUPPORT(std_srvs, srv, SetBool);
    auto *request = std_srvs__srv__SetBool_Request__create();
    auto *response = std_srvs__srv__SetBool_Response__create();
    rmw_request_id_t call{};
    spawn([&] {
        RclNode ros("server");
        auto service = rcl_get_zero_initialized_service();
        const auto options = rcl_service_get_default_options();
        OK(rcl_service_init(&service, &ros.node, type, "s", &options));
        for (auto set = ros.wait_set(0, 0, 1);;) {
            OK(rcl_wait_set_clear(&set));
            OK(rcl_wait_set_add_service(&set, &service, nullptr));
            if (rcl_wait(&set, -1) == RCL_RET_OK &&
                rcl_take_request(&service, &call, request) == RCL_RET_OK) {
                OK(rcl_send_response(&service, &call, response));
            }
        }
    });
    RclNode ros("client");
    auto client = rcl_get_zero_initialized_client();
    const auto options = rcl_client_get_default_options();
    OK(rcl_client_init(&client, &ros.node, type, "s", &options));
    bool is_there = false;
    eventually([&] {
        return rcl_service_server_is_available(&ros.node, &client, &is_there) == 0 && is_there;
    });
    auto set = ros.wait_set(0, 1, 0);
    measure(count, [&] {
        OK(rcl_send_request(&client, request, &call.sequence_number));
        do {
            OK(rcl_wait_set_clear(&set));
            OK(rcl_wait_set_add_client(&set, &client, nullptr));
            OK(rcl_wait(&set, 10 * SECOND));
        } while (rcl_take_response(&client, &call, response) != RCL_RET_OK);
        tell_arrival();
    });
}

} // namespace

int main(int count, char **arguments) { // NOLINT(bugprone-exception-escape): it ends the run.
    CHECK(count == 4);
    const std::string name = arguments[1];
    const size_t bytes = std::stoul(arguments[2]);
    const int messages = std::stoi(arguments[3]);
    if (name == "call") {
        calls(messages);
    }
    (name == "image" ? images : name == "loan" ? loans : floor_of_copies)(bytes, messages);
}
