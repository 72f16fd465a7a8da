// What rmw.h says of null arguments, other middlewares' handles, and allocators that fail.

#include <rmw/event.h>
#include <rmw/get_network_flow_endpoints.h>
#include <rmw/get_node_info_and_types.h>
#include <rmw/get_service_names_and_types.h>
#include <rmw/get_topic_endpoint_info.h>
#include <rmw/get_topic_names_and_types.h>

#include <cstring>
#include <initializer_list>
#include <tuple>
#include <type_traits>

#include "rmw_node.hpp"

namespace {

template <typename T, typename = void> constexpr bool IS_HANDLE = false;
template <typename T>
constexpr bool
    IS_HANDLE<T *, std::void_t<decltype(T::implementation_identifier), decltype(T::data)>> = true;

// Whether a call has failed with this code, or with null, and has said why.
template <typename Result> bool failed(Result result, rmw_ret_t code) {
    if constexpr (std::is_pointer_v<Result>) {
        return result == nullptr && rcutils_error_is_set();
    } else {
        return result == code && rcutils_error_is_set();
    }
}

// Calls a function with each pointer null in turn, and with each handle as another middleware's.
// An argument that is null already is one that may be.
template <size_t INDEX = 0, typename Function, typename Arguments>
void spoil_each(const char *name, Function function, const Arguments &good) {
    if constexpr (INDEX < std::tuple_size_v<Arguments>) {
        using Argument = std::tuple_element_t<INDEX, Arguments>;
        if constexpr (std::is_pointer_v<Argument>) {
            auto bad = good;
            std::get<INDEX>(bad) = nullptr;
            check(failed(std::apply(function, bad), RMW_RET_INVALID_ARGUMENT), name,
                  "null argument", INDEX);
        }
        if constexpr (IS_HANDLE<Argument>) {
            auto foreign = *std::get<INDEX>(good);
            // A struct without an identifier is there to be filled.
            if (foreign.implementation_identifier != nullptr) {
                auto bad = good;
                foreign.implementation_identifier = "rmw_other";
                std::get<INDEX>(bad) = &foreign;
                check(failed(std::apply(function, bad), RMW_RET_INCORRECT_RMW_IMPLEMENTATION), name,
                      "foreign argument", INDEX);
            }
        }
        spoil_each<INDEX + 1>(name, function, good);
    }
}

#define SPOIL(function, ...) spoil_each(#function, function, std::make_tuple(__VA_ARGS__))
#define INVALID(...) CHECK(failed(__VA_ARGS__, RMW_RET_INVALID_ARGUMENT))
#define UNSUPPORTED(...) CHECK(failed(__VA_ARGS__, RMW_RET_UNSUPPORTED))

// An allocator that fails after so many allocations, and counts what has not been freed.
struct Budget {
    int left = 0;
    int held = 0;

    rcutils_allocator_t allocator() {
        return {
            [](size_t size, void *it) { return of(it).grant() ? std::malloc(size) : nullptr; },
            [](void *block, void *it) {
                of(it).held -= block != nullptr ? 1 : 0;
                std::free(block);
            },
            [](void *block, size_t size, void *it) {
                if (!of(it).grant()) {
                    return static_cast<void *>(nullptr);
                }
                of(it).held -= block != nullptr ? 1 : 0;
                return std::realloc(block, size);
            },
            [](size_t count, size_t size, void *it) {
                return of(it).grant() ? std::calloc(count, size) : nullptr;
            },
            this,
        };
    }

    static Budget &of(void *state) { return *static_cast<Budget *>(state); }

    bool grant() {
        held += left > 0 ? 1 : 0;
        return left-- > 0;
    }
};

// `work` frees what it has got, if it succeeds.
template <typename Work> void starve(Work work) {
    for (int granted = 0;; granted++) {
        Budget budget{granted};
        auto allocator = budget.allocator();
        const rmw_ret_t result = work(&allocator);
        CHECK(budget.held == 0 &&
              (result == RMW_RET_OK ? granted > 0 : failed(result, RMW_RET_BAD_ALLOC)));
        if (result == RMW_RET_OK) {
            return;
        }
    }
}

void contexts(RmwNode &it) {
    auto options = rmw_get_zero_initialized_init_options();
    auto context = rmw_get_zero_initialized_context();
    SPOIL(rmw_init_options_init, &options, it.allocator);
    SPOIL(rmw_init_options_copy, &it.options, &options);
    SPOIL(rmw_init_options_fini, &it.options);
    SPOIL(rmw_init, &it.options, &context);
    SPOIL(rmw_shutdown, &it.context);
    SPOIL(rmw_context_fini, &it.context);
    INVALID(rmw_init_options_init(&options, rcutils_get_zero_initialized_allocator()));
    INVALID(rmw_init_options_init(&it.options, it.allocator));
    INVALID(rmw_init_options_copy(&it.options, &it.options));
    INVALID(rmw_init_options_fini(&options));
    INVALID(rmw_init(&options, &context));
    INVALID(rmw_init(&it.options, &it.context));
    INVALID(rmw_shutdown(&context));
    INVALID(rmw_context_fini(&it.context));

    auto foreign_options = it.options;
    auto foreign = it.context;
    foreign.implementation_identifier = foreign_options.implementation_identifier = "rmw_other";
    for (auto call : {0, 1, 2, 3, 4}) {
        CHECK(failed(call == 0   ? rmw_init_options_copy(&foreign_options, &options)
                     : call == 1 ? rmw_init_options_fini(&foreign_options)
                     : call == 2 ? rmw_init(&foreign_options, &context)
                     : call == 3 ? rmw_shutdown(&foreign)
                                 : rmw_context_fini(&foreign),
                     RMW_RET_INCORRECT_RMW_IMPLEMENTATION));
    }
    starve([&](auto *allocator) {
        auto source = it.options;
        char root[] = "/keys";
        source.allocator = *allocator;
        source.security_options.security_root_path = root;
        const auto result = rmw_init(&source, &context);
        if (result == RMW_RET_OK) {
            OK(rmw_shutdown(&context));
            INVALID(rmw_create_node(&context, "late", "/"));
            OK(rmw_context_fini(&context));
        }
        return result;
    });

    SPOIL(rmw_create_node, &it.context, "other", "/");
    SPOIL(rmw_destroy_node, it.node);
    SPOIL(rmw_node_get_graph_guard_condition, it.node);
    INVALID(rmw_create_node(&it.context, "no spaces", "/"));
    INVALID(rmw_create_node(&it.context, "other", "relative"));
}

void topics(RmwNode &it) {
    test_msgs__msg__BasicTypes message{};
    auto serialized = rmw_get_zero_initialized_serialized_message();
    rmw_message_info_t info{};
    rmw_qos_profile_t qos{};
    rmw_gid_t gid{};
    void *loan = nullptr;
    size_t count = 0;
    bool flag = false;
    SPOIL(rmw_create_publisher, it.node, PLAIN, "/t", &it.qos, &it.publishing);
    SPOIL(rmw_create_subscription, it.node, PLAIN, "/t", &it.qos, &it.subscribing);
    for (const auto *name : {"", "relative", "/no spaces"}) {
        INVALID(rmw_create_publisher(it.node, PLAIN, name, &it.qos, &it.publishing));
        INVALID(rmw_create_subscription(it.node, PLAIN, name, &it.qos, &it.subscribing));
        INVALID(rmw_create_service(it.node, SERVICE, name, &it.qos));
        INVALID(rmw_create_client(it.node, SERVICE, name, &it.qos));
        INVALID(rmw_count_publishers(it.node, name, &count));
    }
    INVALID(rmw_create_publisher(it.node, PLAIN, "/t", &rmw_qos_profile_unknown, &it.publishing));
    rosidl_message_type_support_t unknown{};
    unknown.typesupport_identifier = "other";
    unknown.func = get_message_typesupport_handle_function;
    INVALID(rmw_create_publisher(it.node, &unknown, "/t", &it.qos, &it.publishing));

    SPOIL(rmw_destroy_publisher, it.node, it.publisher);
    SPOIL(rmw_publish, it.publisher, &message, nullptr);
    SPOIL(rmw_publish_serialized_message, it.publisher, &serialized, nullptr);
    SPOIL(rmw_borrow_loaned_message, it.publisher, PLAIN, &loan);
    SPOIL(rmw_publish_loaned_message, it.publisher, &message, nullptr);
    SPOIL(rmw_return_loaned_message_from_publisher, it.publisher, &message);
    SPOIL(rmw_publisher_count_matched_subscriptions, it.publisher, &count);
    SPOIL(rmw_publisher_get_actual_qos, it.publisher, &qos);
    SPOIL(rmw_publisher_assert_liveliness, it.publisher);
    SPOIL(rmw_publisher_wait_for_all_acked, it.publisher, rmw_time_t{});
    SPOIL(rmw_get_gid_for_publisher, it.publisher, &gid);
    OK(rmw_get_gid_for_publisher(it.publisher, &gid));
    SPOIL(rmw_compare_gids_equal, &gid, &gid, &flag);

    SPOIL(rmw_destroy_subscription, it.node, it.subscription);
    SPOIL(rmw_take, it.subscription, &message, &flag, nullptr);
    SPOIL(rmw_take_with_info, it.subscription, &message, &flag, &info, nullptr);
    SPOIL(rmw_take_serialized_message, it.subscription, &serialized, &flag, nullptr);
    SPOIL(rmw_take_serialized_message_with_info, it.subscription, &serialized, &flag, &info,
          nullptr);
    SPOIL(rmw_take_loaned_message, it.subscription, &loan, &flag, nullptr);
    SPOIL(rmw_take_loaned_message_with_info, it.subscription, &loan, &flag, &info, nullptr);
    SPOIL(rmw_return_loaned_message_from_subscription, it.subscription, &message);
    SPOIL(rmw_subscription_count_matched_publishers, it.subscription, &count);
    SPOIL(rmw_subscription_get_actual_qos, it.subscription, &qos);
    SPOIL(rmw_subscription_set_on_new_message_callback, it.subscription, nullptr, nullptr);
    void *one = &message;
    rmw_message_sequence_t messages{&one, 0, 1, nullptr};
    rmw_message_info_sequence_t infos{&info, 0, 1, nullptr};
    SPOIL(rmw_take_sequence, it.subscription, 1, &messages, &infos, &count, nullptr);
    INVALID(rmw_take_sequence(it.subscription, 0, &messages, &infos, &count, nullptr));
    INVALID(rmw_take_sequence(it.subscription, 2, &messages, &infos, &count, nullptr));
    INVALID(rmw_borrow_loaned_message(it.publisher, PLAIN, &one));
    INVALID(rmw_take_loaned_message(it.subscription, &one, &flag, nullptr));
    INVALID(rmw_publish_loaned_message(it.publisher, &message, nullptr));
    INVALID(rmw_return_loaned_message_from_subscription(it.subscription, &message));

    SPOIL(rmw_serialize, &message, PLAIN, &serialized);
    SPOIL(rmw_deserialize, &serialized, PLAIN, &message);
    CHECK(failed(rmw_deserialize(&serialized, PLAIN, &message), RMW_RET_ERROR));
    for (const bool is_taken : {false, true}) {
        starve([&](auto *allocator) {
            rmw_serialized_message_t out{nullptr, 0, 0, *allocator};
            it.publish(1);
            const auto result =
                is_taken ? rmw_take_serialized_message(it.subscription, &out, &flag, nullptr)
                         : rmw_serialize(&message, PLAIN, &out);
            allocator->deallocate(out.buffer, allocator->state);
            return result;
        });
    }
    const rosidl_runtime_c__Sequence__bound bounds{};
    rmw_publisher_allocation_t for_publisher{};
    rmw_subscription_allocation_t for_subscription{};
    SPOIL(rmw_get_serialized_message_size, PLAIN, &bounds, &count);
    SPOIL(rmw_init_publisher_allocation, PLAIN, &bounds, &for_publisher);
    SPOIL(rmw_fini_publisher_allocation, &for_publisher);
    SPOIL(rmw_init_subscription_allocation, PLAIN, &bounds, &for_subscription);
    SPOIL(rmw_fini_subscription_allocation, &for_subscription);

    auto filter = rmw_get_zero_initialized_content_filter_options();
    auto flows = rmw_get_zero_initialized_network_flow_endpoint_array();
    SPOIL(rmw_subscription_set_content_filter, it.subscription, &filter);
    SPOIL(rmw_subscription_get_content_filter, it.subscription, &it.allocator, &filter);
    UNSUPPORTED(rmw_subscription_set_content_filter(it.subscription, &filter));
    UNSUPPORTED(rmw_publisher_get_network_flow_endpoints(it.publisher, &it.allocator, &flows));
    auto *of_strings = rmw_create_publisher(it.node, STRINGS, "/text", &it.qos, &it.publishing);
    CHECK(!of_strings->can_loan_messages);
    UNSUPPORTED(rmw_borrow_loaned_message(of_strings, STRINGS, &loan));
    OK(rmw_destroy_publisher(it.node, of_strings));
}

void services_and_waits(RmwNode &it) {
    test_msgs__srv__BasicTypes_Request message{};
    rmw_service_info_t header{};
    rmw_qos_profile_t qos{};
    rmw_gid_t gid{};
    int64_t number = 0;
    bool flag = false;
    SPOIL(rmw_create_service, it.node, SERVICE, "/s", &it.qos);
    SPOIL(rmw_destroy_service, it.node, it.service);
    SPOIL(rmw_take_request, it.service, &header, &message, &flag);
    SPOIL(rmw_send_response, it.service, &header.request_id, &message);
    SPOIL(rmw_service_request_subscription_get_actual_qos, it.service, &qos);
    SPOIL(rmw_service_response_publisher_get_actual_qos, it.service, &qos);
    SPOIL(rmw_service_set_on_new_request_callback, it.service, nullptr, nullptr);
    SPOIL(rmw_create_client, it.node, SERVICE, "/s", &it.qos);
    SPOIL(rmw_destroy_client, it.node, it.client);
    SPOIL(rmw_send_request, it.client, &message, &number);
    SPOIL(rmw_take_response, it.client, &header, &message, &flag);
    SPOIL(rmw_client_request_publisher_get_actual_qos, it.client, &qos);
    SPOIL(rmw_client_response_subscription_get_actual_qos, it.client, &qos);
    SPOIL(rmw_client_set_on_new_response_callback, it.client, nullptr, nullptr);
    SPOIL(rmw_service_server_is_available, it.node, it.client, &flag);
    SPOIL(rmw_get_gid_for_client, it.client, &gid);

    SPOIL(rmw_create_guard_condition, &it.context);
    SPOIL(rmw_destroy_guard_condition, it.guard);
    SPOIL(rmw_trigger_guard_condition, it.guard);
    SPOIL(rmw_create_wait_set, &it.context, 0);
    SPOIL(rmw_destroy_wait_set, it.wait_set);
    SPOIL(rmw_wait, nullptr, nullptr, nullptr, nullptr, nullptr, it.wait_set, nullptr);
    void *nothing = nullptr;
    rmw_subscriptions_t with_null{1, &nothing};
    INVALID(rmw_wait(&with_null, nullptr, nullptr, nullptr, nullptr, it.wait_set, nullptr));

    auto event = rmw_get_zero_initialized_event();
    rmw_matched_status_t status{};
    SPOIL(rmw_publisher_event_init, &event, it.publisher, RMW_EVENT_PUBLICATION_MATCHED);
    SPOIL(rmw_subscription_event_init, &event, it.subscription, RMW_EVENT_MESSAGE_LOST);
    UNSUPPORTED(rmw_publisher_event_init(&event, it.publisher, RMW_EVENT_MESSAGE_LOST));
    UNSUPPORTED(rmw_subscription_event_init(&event, it.subscription, RMW_EVENT_INVALID));
    OK(rmw_publisher_event_init(&event, it.publisher, RMW_EVENT_PUBLICATION_MATCHED));
    SPOIL(rmw_take_event, &event, &status, &flag);
    SPOIL(rmw_event_set_callback, &event, nullptr, nullptr);

    auto verdict = RMW_QOS_COMPATIBILITY_OK;
    char reason[20];
    SPOIL(rmw_qos_profile_check_compatible, it.qos, it.qos, &verdict, &reason[0], sizeof reason);
    OK(rmw_qos_profile_check_compatible(rmw_qos_profile_sensor_data, it.qos, &verdict, reason,
                                        sizeof reason));
    CHECK(verdict == RMW_QOS_COMPATIBILITY_ERROR && std::strlen(reason) == sizeof reason - 1);
}

void graph(RmwNode &it) {
    auto *allocator = &it.allocator;
    rcutils_string_array_t names{};
    rcutils_string_array_t spaces{};
    rcutils_string_array_t enclaves{};
    auto list = rmw_get_zero_initialized_names_and_types();
    auto infos = rmw_get_zero_initialized_topic_endpoint_info_array();
    size_t count = 0;
    SPOIL(rmw_get_node_names, it.node, &names, &spaces);
    SPOIL(rmw_get_node_names_with_enclaves, it.node, &names, &spaces, &enclaves);
    for (auto function :
         {rmw_count_publishers, rmw_count_subscribers, rmw_count_clients, rmw_count_services}) {
        SPOIL(function, it.node, "/t", &count);
    }
    SPOIL(rmw_get_topic_names_and_types, it.node, allocator, false, &list);
    SPOIL(rmw_get_service_names_and_types, it.node, allocator, &list);
    for (auto function :
         {rmw_get_publisher_names_and_types_by_node, rmw_get_subscriber_names_and_types_by_node}) {
        SPOIL(function, it.node, allocator, "node", "/", false, &list);
        INVALID(function(it.node, allocator, "no spaces", "/", false, &list));
        CHECK(failed(function(it.node, allocator, "absent", "/", false, &list),
                     RMW_RET_NODE_NAME_NON_EXISTENT));
    }
    for (auto function :
         {rmw_get_service_names_and_types_by_node, rmw_get_client_names_and_types_by_node}) {
        SPOIL(function, it.node, allocator, "node", "/", &list);
    }
    for (auto function : {rmw_get_publishers_info_by_topic, rmw_get_subscriptions_info_by_topic}) {
        SPOIL(function, it.node, allocator, "/t", false, &infos);
        starve([&](auto *meagre) {
            const auto result = function(it.node, meagre, "/t", false, &infos);
            return result == RMW_RET_OK ? rmw_topic_endpoint_info_array_fini(&infos, meagre)
                                        : result;
        });
    }
    starve([&](auto *meagre) {
        const auto result = rmw_get_topic_names_and_types(it.node, meagre, false, &list);
        return result == RMW_RET_OK ? rmw_names_and_types_fini(&list) : result;
    });

    auto broken = rcutils_get_zero_initialized_allocator();
    INVALID(rmw_get_topic_names_and_types(it.node, &broken, false, &list));
    OK(rmw_get_topic_names_and_types(it.node, allocator, false, &list));
    INVALID(rmw_get_topic_names_and_types(it.node, allocator, false, &list));
    OK(rmw_get_node_names(it.node, &names, &spaces));
    INVALID(rmw_get_node_names(it.node, &names, &spaces));
}

} // namespace

int main() {
    RmwNode it;
    contexts(it);
    topics(it);
    services_and_waits(it);
    graph(it);
}
