// Nodes, which make everything else.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dma_buf.hpp"
#include "options.hpp"
#include "selector.hpp"

namespace hazcat {

/// A node's settings. Those that are not given come from the environment.
class NodeOptions {
  public:
    /// Where nodes meet.
    NodeOptions &directory(std::string path) { return set(directory_, std::move(path)); }
    /// The namespace of relative names.
    NodeOptions &node_namespace(std::string name) { return set(namespace_, std::move(name)); }
    /// The number that keeps nodes apart, as `ROS_DOMAIN_ID` does.
    NodeOptions &ros_domain(std::uint32_t id) { return set(ros_domain_, id); }
    /// Whether its clock follows `/clock`.
    NodeOptions &use_sim_time(bool is_simulated) { return set(use_sim_time_, is_simulated); }
    /// Gives a topic or a service another name.
    NodeOptions &remap(std::string from, std::string to) {
        remaps_.emplace_back(std::move(from), std::move(to));
        return *this;
    }

  private:
    friend class Node;

    template <typename Value> NodeOptions &set(std::optional<Value> &field, Value value) {
        field = std::move(value);
        return *this;
    }

    hazcat_status make(const char *name, hazcat_node **out) const {
        std::vector<hazcat_remap> remaps;
        remaps.reserve(remaps_.size());
        for (const auto &[from, to] : remaps_) {
            remaps.push_back({from.c_str(), to.c_str()});
        }
        auto options = detail::defaults<hazcat_node_options>();
        options.directory = directory_ ? directory_->c_str() : nullptr;
        options.node_namespace = namespace_ ? namespace_->c_str() : nullptr;
        options.remaps = remaps.data(), options.remap_count = remaps.size();
        options.ros_domain = ros_domain_ ? &*ros_domain_ : nullptr;
        options.use_sim_time = use_sim_time_ ? &*use_sim_time_ : nullptr;
        return hazcat_node_new(name, &options, out);
    }

    std::optional<std::string> directory_, namespace_;
    std::optional<std::uint32_t> ros_domain_;
    std::optional<bool> use_sim_time_;
    std::vector<std::pair<std::string, std::string>> remaps_;
};

/// One participant. Any thread may use it, and its endpoints may outlive it.
class Node {
  public:
    Node() = default;

    explicit Node(const std::string &name, const NodeOptions &options = {},
                  std::error_code *error = nullptr) {
        hazcat_node *made = nullptr;
        detail::check(options.make(name.c_str(), &made), error);
        handle_.reset(made);
    }

    template <typename T>
    Publisher<T> publisher(const std::string &topic, const PublisherOptions &options = {},
                           std::error_code *error = nullptr) const {
        return endpoint<Publisher<T>, T>(hazcat_publisher_new, topic, options, error);
    }

    /// Its options have neither a domain nor a history.
    template <typename T>
    DmaBufPublisher<T> dma_buf_publisher(const std::string &topic,
                                         const PublisherOptions &options = {},
                                         std::error_code *error = nullptr) const {
        return endpoint<DmaBufPublisher<T>, T>(hazcat_dma_buf_publisher_new, topic, options, error);
    }

    template <typename T>
    Subscriber<T> subscriber(const std::string &topic, const SubscriberOptions &options = {},
                             std::error_code *error = nullptr) const {
        return endpoint<Subscriber<T>, T>(hazcat_subscriber_new, topic, options, error);
    }

    /// `Q` is the type of its requests, and `R` that of its responses.
    template <typename Q, typename R>
    Server<Q, R> server(const std::string &service, const ServerOptions &options = {},
                        std::error_code *error = nullptr) const {
        return endpoint<Server<Q, R>, Q, R>(hazcat_server_new, service, options, error);
    }

    template <typename Q, typename R>
    Client<Q, R> client(const std::string &service, const ClientOptions &options = {},
                        std::error_code *error = nullptr) const {
        return endpoint<Client<Q, R>, Q, R>(hazcat_client_new, service, options, error);
    }

    /// The time on its clock, in nanoseconds: the system's, or the simulation's.
    std::int64_t now(std::error_code *error = nullptr) const {
        return detail::get<std::int64_t>(error, hazcat_node_now, handle_.get());
    }

    /// A timer on that clock, whose first tick is one period from now.
    Timer timer(Duration period, std::error_code *error = nullptr) const {
        return detail::Access::make<Timer>(error, hazcat_timer_new, handle_.get(),
                                           period.nanoseconds());
    }

    /// The full name that a topic has for this node.
    std::string resolve(const std::string &topic, std::error_code *error = nullptr) const {
        char name[HAZCAT_NAME_SIZE] = "";
        detail::check(hazcat_node_resolve(handle_.get(), topic.c_str(), &name), error);
        return name;
    }

  private:
    template <typename Endpoint, typename... Ts, typename Make, typename Options>
    Endpoint endpoint(Make make, const std::string &name, const Options &options,
                      std::error_code *error) const {
        if (!options.domain_) {
            const char *text = "this domain could not be opened; see the error that it gave";
            detail::check(hazcat_set_error(HAZCAT_ERROR_EMPTY, text), error);
            return {};
        }
        std::array<const hazcat_type *, sizeof...(Ts)> types{};
        std::size_t index = 0;
        if (!(detail::check(detail::type_of<Ts>(types[index++]), error) && ...)) {
            return {};
        }
        const auto with = [&](auto... type) {
            return detail::Access::make<Endpoint>(error, make, handle_.get(), name.c_str(), type...,
                                                  &options.options_);
        };
        return std::apply(with, types);
    }

    detail::Handle<hazcat_node, hazcat_node_free> handle_;
};

} // namespace hazcat
