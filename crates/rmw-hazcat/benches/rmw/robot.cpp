// Many ROS nodes, a process each.
//
//   robot start COUNT      prints the seconds until each has seen all, and how many have
//   robot run SECONDS NODE...   prints the mean latency in microseconds, and the percent of a core
//
// A NODE has three words for each endpoint: its topic, and a publisher's bytes and period in
// nanoseconds, or two zeros.

#include <rosidl_runtime_c/primitives_sequence_functions.h>
#include <sensor_msgs/msg/image.h>
#include <std_srvs/srv/set_bool.h>
#include <sys/resource.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <sstream>
#include <string>

#include "processes.hpp"

namespace {

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it is a function of C.
const auto *const IMAGE = ROSIDL_GET_MSG_TYPE_SUPPORT(sensor_msgs, msg, Image);

struct Totals {
    std::atomic<int64_t> start;
    std::atomic<int> ready;
    std::atomic<int> done;
    std::atomic<int64_t> messages;
    std::atomic<int64_t> latency;
    std::atomic<int64_t> cpu;
};

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): it exits if it fails.
Totals *const totals = shared<Totals>();

// As an rclpy node has them: seven services, two publishers, and three topics each way.
void see_all(int index, int count) {
    const auto name = "node_" + std::to_string(index);
    RclNode ros(name.c_str());
    const auto options = rcl_service_get_default_options();
    for (int each = 0; each < 7; each++) {
        auto service = rcl_get_zero_initialized_service();
        const auto own = name + "/service_" + std::to_string(each);
        OK(rcl_service_init(&service, &ros.node,
                            ROSIDL_GET_SRV_TYPE_SUPPORT(std_srvs, srv, SetBool), own.c_str(),
                            &options));
    }
    ros.publisher(IMAGE, "log", rmw_qos_profile_default);
    ros.publisher(IMAGE, "events", rmw_qos_profile_default);
    for (int each = 0; each < 3; each++) {
        const auto topic = [&](int node) {
            return "t" + std::to_string(node % count) + "_" + std::to_string(each);
        };
        ros.publisher(IMAGE, topic(index).c_str(), rmw_qos_profile_default);
        ros.subscription(IMAGE, topic(index + each + 1).c_str(), rmw_qos_profile_default);
    }
    auto set = rcl_get_zero_initialized_wait_set();
    OK(rcl_wait_set_init(&set, 0, 1, 0, 0, 0, 0, &ros.context, rcl_get_default_allocator()));
    for (size_t seen = 0; rcl_count_publishers(&ros.node, "/events", &seen) == RCL_RET_OK &&
                          static_cast<int>(seen) < count;) {
        OK(rcl_wait_set_clear(&set));
        OK(rcl_wait_set_add_guard_condition(&set, rcl_node_get_graph_guard_condition(&ros.node),
                                            nullptr));
        CHECK(rcl_wait(&set, SECOND) != RCL_RET_ERROR);
    }
    totals->done++;
    pause();
}

void start(int count) {
    const rlimit usual{1024, 1024};
    OK(setrlimit(RLIMIT_NOFILE, &usual));
    const auto begin = now();
    for (int index = 0; index < count; index++) {
        spawn([=] { see_all(index, count); });
    }
    while (totals->done < count && now() - begin < 30 * SECOND) {
        usleep(2000);
    }
    finish(static_cast<double>(now() - begin) / SECOND, totals->done);
}

struct Output {
    rcl_publisher_t publisher;
    sensor_msgs__msg__Image *message;
    int64_t period;
    int64_t due;
};

void play(int index, const char *endpoints, int64_t duration) {
    RclNode ros(("node_" + std::to_string(index)).c_str());
    std::list<rcl_subscription_t> inputs;
    std::vector<Output> outputs;
    std::istringstream words(endpoints);
    std::string topic;
    for (int64_t bytes = 0, period = 0; words >> topic >> bytes >> period;) {
        if (period == 0) {
            inputs.push_back(ros.subscription(IMAGE, topic.c_str(), rmw_qos_profile_default));
            continue;
        }
        outputs.push_back({ros.publisher(IMAGE, topic.c_str(), rmw_qos_profile_default),
                           sensor_msgs__msg__Image__create(), period, 0});
        CHECK(rosidl_runtime_c__uint8__Sequence__init(&outputs.back().message->data, bytes));
    }
    for (const auto &input : inputs) {
        size_t matched = 0;
        eventually([&] {
            return rcl_subscription_get_publisher_count(&input, &matched) == 0 && matched > 0;
        });
    }
    totals->ready++;
    eventually([] { return totals->start != 0; });

    // The first second is not counted. Nodes start at different times, as real ones do.
    const int64_t counted_from = totals->start + SECOND;
    for (auto &output : outputs) {
        output.due = totals->start + (index * 7919 % 1000) * output.period / 1000;
    }
    auto *received = sensor_msgs__msg__Image__create();
    auto set = rcl_get_zero_initialized_wait_set();
    OK(rcl_wait_set_init(&set, inputs.size(), 1, 0, 0, 0, 0, &ros.context,
                         rcl_get_default_allocator()));
    auto stop = rcl_get_zero_initialized_guard_condition();
    OK(rcl_guard_condition_init(&stop, &ros.context, rcl_guard_condition_get_default_options()));
    int64_t cpu_before = 0;
    for (int64_t next = 0; now() < counted_from + duration;) {
        if (cpu_before == 0 && now() >= counted_from) {
            cpu_before = now(CLOCK_PROCESS_CPUTIME_ID);
        }
        next = cpu_before == 0 ? counted_from : counted_from + duration;
        for (auto &output : outputs) {
            if (const auto time = now(); time >= output.due) {
                output.message->header.stamp = {static_cast<int32_t>(time / SECOND),
                                                static_cast<uint32_t>(time % SECOND)};
                OK(rcl_publish(&output.publisher, output.message, nullptr));
                output.due += output.period;
            }
            next = std::min(next, output.due);
        }
        OK(rcl_wait_set_clear(&set));
        OK(rcl_wait_set_add_guard_condition(&set, &stop, nullptr));
        for (const auto &input : inputs) {
            OK(rcl_wait_set_add_subscription(&set, &input, nullptr));
        }
        CHECK(rcl_wait(&set, std::max<int64_t>(next - now(), 0)) != RCL_RET_ERROR);
        for (size_t each = 0; each < inputs.size(); each++) {
            const auto *input = set.subscriptions[each];
            if (input != nullptr && rcl_take(input, received, nullptr, nullptr) == RCL_RET_OK &&
                cpu_before != 0) {
                totals->latency +=
                    now() - received->header.stamp.sec * SECOND - received->header.stamp.nanosec;
                totals->messages++;
            }
        }
    }
    totals->cpu += now(CLOCK_PROCESS_CPUTIME_ID) - cpu_before;
    totals->done++;
    pause();
}

void run(int seconds, int count, char **nodes) {
    for (int index = 0; index < count; index++) {
        spawn([=] { play(index, nodes[index], seconds * SECOND); });
    }
    eventually([=] { return totals->ready == count; });
    totals->start = now() + SECOND / 10;
    sleep(seconds + 1);
    eventually([=] { return totals->done == count; });
    const auto mean = static_cast<double>(totals->latency) / static_cast<double>(totals->messages);
    finish(mean / 1e3, 100 * static_cast<double>(totals->cpu) / SECOND / seconds);
}

} // namespace

int main(int count, char **arguments) { // NOLINT(bugprone-exception-escape): it ends the run.
    CHECK(count >= 3);
    if (std::string(arguments[1]) == "start") {
        start(std::stoi(arguments[2]));
    }
    run(std::stoi(arguments[2]), count - 3, arguments + 3);
}
