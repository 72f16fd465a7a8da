// Echoes rclpy's messages of every type as C++ structs, and has rclpy echo C++'s own.

#include <functional>
#include <list>
#include <rosidl_typesupport_cpp/message_type_support.hpp>
#include <sensor_msgs/msg/image.hpp>
#include <std_msgs/msg/string.hpp>
#include <string>
#include <test_msgs/message_fixtures.hpp>
#include <vector>

#include "rcl_node.hpp"

using rosidl_typesupport_cpp::get_message_type_support_handle;

class Exchange {
  public:
    size_t awaited = 0;

    template <typename Message>
    void on(const std::string &topic, const std::function<void(const Message &)> &handle) {
        auto *type = get_message_type_support_handle<Message>();
        auto *input = &inputs.emplace_back(ros.subscription(type, topic.c_str(), latched()));
        // One struct takes them all, so each has to replace what the last one left there.
        takers.emplace_back([input, handle, message = Message()]() mutable {
            while (rcl_take(input, &message, nullptr, nullptr) == RCL_RET_OK) {
                handle(message);
            }
        });
    }

    template <typename Message> rcl_publisher_t publisher(const std::string &topic) {
        return ros.publisher(get_message_type_support_handle<Message>(), topic.c_str(), latched());
    }

    template <typename Message>
    void add(const std::string &name, const std::vector<std::shared_ptr<Message>> &fixtures) {
        on<Message>("out/" + name, [back = publisher<Message>("back/" + name)](const auto &it) {
            OK(rcl_publish(&back, &it, nullptr));
        });
        on<Message>("cpp_back/" + name, [this, fixtures, next = size_t{0}](const auto &it) mutable {
            CHECK(it == *fixtures.at(next++));
            awaited--;
        });
        const auto out = publisher<Message>("cpp_out/" + name);
        for (const auto &fixture : fixtures) {
            OK(rcl_publish(&out, fixture.get(), nullptr));
            awaited++;
        }
    }

    template <typename Condition> void spin_until(Condition condition) {
        auto set = ros.wait_set(inputs.size(), 0, 0);
        while (!condition()) {
            OK(rcl_wait_set_clear(&set));
            for (const auto &input : inputs) {
                OK(rcl_wait_set_add_subscription(&set, &input, nullptr));
            }
            OK(rcl_wait(&set, std::chrono::nanoseconds(TIMEOUT).count()));
            for (auto &take : takers) {
                take();
            }
        }
    }

  private:
    static rmw_qos_profile_t latched() {
        auto qos = rmw_qos_profile_default;
        qos.depth = 100;
        qos.durability = RMW_QOS_POLICY_DURABILITY_TRANSIENT_LOCAL;
        return qos;
    }

    RclNode ros{"cpp"};
    std::list<rcl_subscription_t> inputs;
    std::vector<std::function<void()>> takers;
};

int main() { // NOLINT(bugprone-exception-escape): one fails the test, as it should.
    Exchange exchange;
    exchange.add("Arrays", get_messages_arrays());
    exchange.add("BasicTypes", get_messages_basic_types());
    exchange.add("BoundedPlainSequences", get_messages_bounded_plain_sequences());
    exchange.add("BoundedSequences", get_messages_bounded_sequences());
    exchange.add("Builtins", get_messages_builtins());
    exchange.add("Constants", get_messages_constants());
    exchange.add("Defaults", get_messages_defaults());
    exchange.add("Empty", get_messages_empty());
    exchange.add("MultiNested", get_messages_multi_nested());
    exchange.add("Nested", get_messages_nested());
    exchange.add("Strings", get_messages_strings());
    exchange.add("UnboundedSequences", get_messages_unbounded_sequences());
    exchange.add("WStrings", get_messages_wstrings());
    auto image = std::make_shared<sensor_msgs::msg::Image>();
    image->header.frame_id = "a frame id that is too long for a small string";
    image->data.assign(100000, 7);
    exchange.add("Image", std::vector{image});

    bool is_done = false;
    exchange.on<std_msgs::msg::String>("done", [&](const auto &) { is_done = true; });
    exchange.spin_until([&] { return exchange.awaited == 0; });
    exchange.publisher<std_msgs::msg::String>("cpp_done");
    exchange.spin_until([&] { return is_done; });
}
