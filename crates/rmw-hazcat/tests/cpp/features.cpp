// What rclpy has no way to use: loans, sequences of takes, guard conditions and listeners.

#include <rmw/event.h>
#include <rosidl_runtime_c/string_functions.h>

#include <array>
#include <atomic>
#include <cstring>
#include <vector>

#include "rmw_node.hpp"

namespace {

using Plain = test_msgs__msg__BasicTypes;

constexpr rmw_time_t NOW{0, 0};
constexpr rmw_time_t LONG{TIMEOUT.count(), 0};

// With history, a loan's body is not aligned, and a copy is lent instead.
void loans(RmwNode &it, rmw_qos_durability_policy_t durability) {
    auto qos = it.qos;
    qos.durability = durability;
    auto *out = rmw_create_publisher(it.node, PLAIN, "/lent", &qos, &it.publishing);
    auto *in = rmw_create_subscription(it.node, PLAIN, "/lent", &qos, &it.subscribing);
    CHECK(out->can_loan_messages && in->can_loan_messages);
    void *unused = nullptr;
    OK(rmw_borrow_loaned_message(out, PLAIN, &unused));
    OK(rmw_return_loaned_message_from_publisher(out, unused));
    std::vector<void *> held;
    for (uint64_t number = 0; number < 40; number++) {
        void *loan = nullptr;
        OK(rmw_borrow_loaned_message(out, PLAIN, &loan));
        CHECK(reinterpret_cast<uintptr_t>(loan) % alignof(Plain) == 0);
        *static_cast<Plain *>(loan) = Plain{};
        static_cast<Plain *>(loan)->uint64_value = number;
        OK(rmw_publish_loaned_message(out, loan, nullptr));
        bool taken = false;
        OK(rmw_take_loaned_message(in, &held.emplace_back(), &taken, nullptr));
        CHECK(taken);
    }
    for (uint64_t number = 0; number < held.size(); number++) {
        CHECK(static_cast<const Plain *>(held[number])->uint64_value == number);
        OK(rmw_return_loaned_message_from_subscription(in, held[number]));
    }
    OK(rmw_destroy_subscription(it.node, in));
    OK(rmw_destroy_publisher(it.node, out));
}

void sequences(RmwNode &it) {
    std::array<Plain, 3> structs{};
    std::array<void *, 3> pointers{structs.data(), &structs[1], &structs[2]};
    std::array<rmw_message_info_t, 3> details{};
    rmw_message_sequence_t messages{pointers.data(), 0, 3, nullptr};
    rmw_message_info_sequence_t infos{details.data(), 0, 3, nullptr};
    for (int32_t number = 1; number <= 5; number++) {
        it.publish(number);
    }
    size_t taken = 0;
    for (const size_t expected : {3, 2, 0}) {
        OK(rmw_take_sequence(it.subscription, 3, &messages, &infos, &taken, nullptr));
        CHECK(taken == expected);
    }
    CHECK(messages.size == 2 && structs[1].int32_value == 5);
    CHECK(details[1].publication_sequence_number == 5 && details[1].reception_sequence_number == 5);
    rmw_gid_t gid{};
    bool is_equal = false;
    OK(rmw_get_gid_for_publisher(it.publisher, &gid));
    OK(rmw_compare_gids_equal(&gid, &details[0].publisher_gid, &is_equal));
    CHECK(is_equal);
}

void local_messages_can_be_ignored(RmwNode &it) {
    auto options = it.subscribing;
    options.ignore_local_publications = true;
    auto *aloof = rmw_create_subscription(it.node, PLAIN, "/t", &it.qos, &options);
    const RmwNode other;
    it.publish(1);
    other.publish(2);
    Plain message{};
    bool taken = false;
    eventually([&] { return rmw_take(aloof, &message, &taken, nullptr) == RMW_RET_OK && taken; });
    CHECK(message.int32_value == 2);
    OK(rmw_destroy_subscription(it.node, aloof));
}

void guards(RmwNode &it) {
    CHECK(it.wait_for(it.guard, &NOW) == RMW_RET_TIMEOUT);
    // Each trigger comes just as the other thread is about to sleep.
    auto *answer = rmw_create_guard_condition(&it.context);
    std::thread other([&] {
        auto *set = rmw_create_wait_set(&it.context, 1);
        for (int round = 0; round < 20000; round++) {
            void *entry = it.guard->data;
            rmw_guard_conditions_t all{1, &entry};
            OK(rmw_wait(nullptr, &all, nullptr, nullptr, nullptr, set, &LONG));
            OK(rmw_trigger_guard_condition(answer));
        }
        OK(rmw_destroy_wait_set(set));
    });
    const auto start = std::chrono::steady_clock::now();
    for (int round = 0; round < 20000; round++) {
        OK(rmw_trigger_guard_condition(it.guard));
        OK(it.wait_for(answer, &LONG));
    }
    other.join();
    CHECK(std::chrono::steady_clock::now() - start < TIMEOUT);
    CHECK(it.wait_for(answer, &NOW) == RMW_RET_TIMEOUT);
    OK(rmw_destroy_guard_condition(answer));

    const auto *graph = rmw_node_get_graph_guard_condition(it.node);
    eventually([&] { return it.wait_for(graph, &NOW) == RMW_RET_TIMEOUT; });
    const RmwNode newcomer;
    OK(it.wait_for(graph, &LONG));
}

void count(const void *total, size_t more) {
    *static_cast<std::atomic<size_t> *>(const_cast<void *>(total)) += more;
}

void listeners(RmwNode &it) {
    std::atomic<size_t> messages{0};
    std::atomic<size_t> requests{0};
    std::atomic<size_t> responses{0};
    std::atomic<size_t> matches{0};
    it.publish(1);
    it.publish(2);
    OK(rmw_subscription_set_on_new_message_callback(it.subscription, count, &messages));
    CHECK(messages == 2);
    for (size_t total = 3; total <= 5; total++) {
        it.publish(0);
        eventually([&] { return messages == total; });
    }
    // The listener's thread has received them, and a wait must find them all the same.
    void *entry = it.subscription->data;
    rmw_subscriptions_t all{1, &entry};
    OK(rmw_wait(&all, nullptr, nullptr, nullptr, nullptr, it.wait_set, &NOW));
    OK(rmw_subscription_set_on_new_message_callback(it.subscription, nullptr, nullptr));
    it.publish(0);

    OK(rmw_service_set_on_new_request_callback(it.service, count, &requests));
    OK(rmw_client_set_on_new_response_callback(it.client, count, &responses));
    // Requests and responses have the same fields.
    test_msgs__srv__BasicTypes_Request body{};
    CHECK(test_msgs__srv__BasicTypes_Request__init(&body));
    CHECK(rosidl_runtime_c__String__assign(&body.string_value, "hello"));
    rmw_service_info_t header{};
    rmw_gid_t gid{};
    int64_t number = 0;
    bool taken = false;
    OK(rmw_send_request(it.client, &body, &number));
    eventually([&] { return requests == 1; });
    OK(rmw_take_request(it.service, &header, &body, &taken));
    OK(rmw_get_gid_for_client(it.client, &gid));
    CHECK(taken && std::memcmp(gid.data, header.request_id.writer_guid, 16) == 0);
    OK(rmw_send_response(it.service, &header.request_id, &body));
    eventually([&] { return responses == 1; });
    OK(rmw_take_response(it.client, &header, &body, &taken));
    CHECK(taken && header.request_id.sequence_number == number && number == 1);
    test_msgs__srv__BasicTypes_Request__fini(&body);

    auto event = rmw_get_zero_initialized_event();
    OK(rmw_publisher_event_init(&event, it.publisher, RMW_EVENT_PUBLICATION_MATCHED));
    OK(rmw_event_set_callback(&event, count, &matches));
    CHECK(matches == 1);
    static_cast<void>(RmwNode());
    eventually([&] { return matches == 3; });
    CHECK(messages == 5);
    OK(rmw_event_set_callback(&event, nullptr, nullptr));
    OK(rmw_service_set_on_new_request_callback(it.service, nullptr, nullptr));
    OK(rmw_client_set_on_new_response_callback(it.client, nullptr, nullptr));
}

void sizes_and_damaged_bytes(RmwNode &it) {
    const rosidl_runtime_c__Sequence__bound bounds{};
    size_t size = 0;
    OK(rmw_get_serialized_message_size(PLAIN, &bounds, &size));
    CHECK(size == 4 + sizeof(Plain));
    CHECK(rmw_get_serialized_message_size(STRINGS, &bounds, &size) == RMW_RET_ERROR);

    test_msgs__msg__Strings message{};
    CHECK(test_msgs__msg__Strings__init(&message));
    rmw_serialized_message_t bytes{nullptr, 0, 0, it.allocator};
    OK(rmw_serialize(&message, STRINGS, &bytes));
    for (size_t len = bytes.buffer_length; len-- > 0;) {
        bytes.buffer_length = len;
        CHECK(rmw_deserialize(&bytes, STRINGS, &message) == RMW_RET_ERROR);
    }
    CHECK(rosidl_runtime_c__String__assign(&message.bounded_string_value,
                                           "over its bound of 22 bytes"));
    CHECK(rmw_serialize(&message, STRINGS, &bytes) == RMW_RET_ERROR);
    test_msgs__msg__Strings__fini(&message);
    OK(rmw_serialized_message_fini(&bytes));
}

} // namespace

int main() {
    {
        RmwNode it;
        loans(it, RMW_QOS_POLICY_DURABILITY_VOLATILE);
        loans(it, RMW_QOS_POLICY_DURABILITY_TRANSIENT_LOCAL);
        sequences(it);
        sizes_and_damaged_bytes(it);
        guards(it);
        local_messages_can_be_ignored(it);
    }
    RmwNode it;
    listeners(it);
}
