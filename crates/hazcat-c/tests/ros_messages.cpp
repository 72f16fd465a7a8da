// ROS's own C++ messages, through <hazcat/ros.hpp>. It sends back what rclpy sends.

#include <geometry_msgs/msg/twist_stamped.hpp>
#include <hazcat/ros.hpp>
#include <sensor_msgs/msg/image.hpp>
#include <std_msgs/msg/empty.hpp>
#include <std_msgs/msg/float32.hpp>
#include <std_srvs/srv/set_bool.hpp>
#include <test_msgs/msg/arrays.hpp>
#include <test_msgs/msg/bounded_sequences.hpp>
#include <test_msgs/msg/strings.hpp>
#include <test_msgs/msg/unbounded_sequences.hpp>
#include <test_msgs/msg/w_strings.hpp>

#include "project/check.hpp"

template <typename T, typename Check>
static hazcat::Publisher<T> echo(const hazcat::Node &node, const std::string &name, Check holds) {
    auto input = node.subscriber<T>("/in/" + name);
    auto output = node.publisher<T>("/out/" + name, hazcat::PublisherOptions().history(1));
    const auto loan = take(input);
    const T message = loan.read();
    CHECK(holds(message, loan.header()));
    output.send(message);
    return output;
}

int main() try {
    using hazcat::Header;
    using namespace test_msgs::msg;
    const hazcat::Node node("cpp");
    const auto any = [](const auto &, const Header &) { return true; };
    const auto twists = echo<geometry_msgs::msg::TwistStamped>(
        node, "TwistStamped", [](const auto &message, const Header &header) {
            return message.twist.angular.z == 0.5 && header.frame_id() == "base";
        });
    const auto images = echo<sensor_msgs::msg::Image>(
        node, "Image", [](const auto &image, const Header &) { return has(image.data, {1, 2}); });
    const auto numbers = echo<std_msgs::msg::Float32>(node, "Float32", any);
    const auto empties = echo<std_msgs::msg::Empty>(node, "Empty", any);
    const auto arrays = echo<Arrays>(node, "Arrays", any);
    const auto bounded = echo<BoundedSequences>(node, "BoundedSequences", any);
    const auto unbounded = echo<UnboundedSequences>(
        node, "UnboundedSequences", [](const auto &message, const Header &) {
            return has(message.bool_values, {true, false});
        });
    const auto strings = echo<Strings>(node, "Strings", any);
    const auto wide = echo<WStrings>(node, "WStrings", any);

    auto server =
        node.server<std_srvs::srv::SetBool::Request, std_srvs::srv::SetBool::Response>("/flip");
    auto [request, reply] = take(server);
    std_srvs::srv::SetBool::Response response;
    response.success = !request.read().data;
    reply.send_value(response);
} catch (const std::exception &error) {
    check(false, error.what(), __LINE__);
}
