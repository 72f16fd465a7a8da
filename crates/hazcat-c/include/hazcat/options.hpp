// The settings of endpoints, which are Rust's: `hazcat::SubscriberOptions().domain(gpu).depth(1)`.
// A count of zero means the default.

#pragma once

#include "domain.hpp"
#include "duration.hpp"

namespace hazcat {

class Node;

namespace detail {

template <typename Self, typename Options> class EndpointOptions {
  public:
    /// Where its messages are. By default that is the host.
    Self &domain(const Domain &domain) {
        domain_ = domain;
        return set(options_.domain, Access::of(domain_).get());
    }
    /// The most bytes that its pool may have. By default that is 4 GiB.
    Self &pool_limit(std::size_t bytes) { return set(options_.pool_limit, bytes); }
    /// Bytes that its pool has from the start.
    Self &reserve(std::size_t bytes) { return set(options_.reserve, bytes); }

  protected:
    template <typename Field, typename Value> Self &set(Field &field, Value value) {
        field = value;
        return static_cast<Self &>(*this);
    }

    /// In C, zero means the default, and less than zero means no time.
    static std::int64_t nonzero(Duration duration) {
        return duration.nanoseconds() == 0 ? -1 : duration.nanoseconds();
    }

    Options options_ = defaults<Options>();

  private:
    friend Node;
    Domain domain_;
};

} // namespace detail

class PublisherOptions
    : public detail::EndpointOptions<PublisherOptions, hazcat_publisher_options> {
  public:
    /// How many of its last messages a late subscriber gets.
    PublisherOptions &history(std::size_t count) { return set(options_.history, count); }
    /// How long a publish waits for lossless subscribers. By default it never waits.
    PublisherOptions &lossless(Duration duration) {
        return set(options_.lossless_ns, nonzero(duration));
    }
    /// How long after its publishing a message may be taken.
    PublisherOptions &lifespan(Duration duration) {
        return set(options_.lifespan_ns, nonzero(duration));
    }
};

class SubscriberOptions
    : public detail::EndpointOptions<SubscriberOptions, hazcat_subscriber_options> {
  public:
    /// How many of each publisher's messages may wait for it. By default that is 10.
    SubscriberOptions &depth(std::size_t count) { return set(options_.depth, count); }
    /// How many loans it may hold at once. By default that is 64.
    SubscriberOptions &hold_limit(std::size_t count) { return set(options_.hold_limit, count); }
    /// Has lossless publishers wait for it.
    SubscriberOptions &lossless() { return set(options_.lossless, true); }
    /// Passes over what was published before it came.
    SubscriberOptions &skip_history() { return set(options_.skip_history, true); }
    /// Has a message come as soon as its upload is queued on the domain's stream.
    SubscriberOptions &stream_ordered() { return set(options_.stream_ordered, true); }
    /// How long a wait polls before it sleeps.
    SubscriberOptions &spin(Duration duration) { return set(options_.spin_ns, nonzero(duration)); }
};

class ServerOptions : public detail::EndpointOptions<ServerOptions, hazcat_server_options> {
  public:
    /// How many of each client's requests may wait for it.
    ServerOptions &depth(std::size_t count) { return set(options_.depth, count); }
    /// How many loans it may hold at once. By default that is 64.
    ServerOptions &hold_limit(std::size_t count) { return set(options_.hold_limit, count); }
    /// Lets the service have other servers that say the same.
    ServerOptions &shared() { return set(options_.shared, true); }
    /// How long a wait polls before it sleeps.
    ServerOptions &spin(Duration duration) { return set(options_.spin_ns, nonzero(duration)); }
};

class ClientOptions : public detail::EndpointOptions<ClientOptions, hazcat_client_options> {
  public:
    /// How many calls it may have in flight. By default that is 64.
    ClientOptions &calls(std::size_t count) { return set(options_.calls, count); }
    /// How many loans it may hold at once. By default that is 64.
    ClientOptions &hold_limit(std::size_t count) { return set(options_.hold_limit, count); }
    /// How long a wait polls before it sleeps.
    ClientOptions &spin(Duration duration) { return set(options_.spin_ns, nonzero(duration)); }
};

} // namespace hazcat
