// Publishers, subscribers and the synchronizer. One thread at a time uses each.

#pragma once

#include <tuple>

#include "duration.hpp"
#include "loan.hpp"

namespace hazcat {

/// What an endpoint has counted: `messages`, `missed`, `copies`, `holds`, `pool_size`, `pool_used`.
using Counters = hazcat_counters;

template <typename T> class Publisher : public detail::Lender<Publisher<T>, T> {
  public:
    /// Sends a draft to every subscriber, without a copy. If this fails, the draft is not moved
    /// from. On a device it returns at once, and the message appears when its work is done.
    void publish(LoanMut<T> &&draft, std::error_code *error = nullptr) {
        detail::check(hazcat_publisher_publish(handle_.get(), detail::Access::of(draft).get()),
                      error);
    }

    /// Publishes a copy of a record, a struct or a number.
    template <typename Same = T>
    void send(const detail::ValueOf<Same> &value, std::error_code *error = nullptr) {
        if (LoanMut<T> draft = this->filled(value, error)) {
            publish(std::move(draft), error);
        }
    }

    /// Waits until all that has been published on a device has appeared.
    void flush(std::error_code *error = nullptr) {
        detail::check(hazcat_publisher_flush(handle_.get()), error);
    }

    std::size_t subscriber_count(std::error_code *error = nullptr) const {
        return detail::get<std::size_t>(error, hazcat_publisher_subscriber_count, handle_.get());
    }

    Counters counters(std::error_code *error = nullptr) const {
        auto counters = detail::defaults<Counters>();
        detail::check(hazcat_publisher_counters(handle_.get(), &counters), error);
        return counters;
    }

  private:
    friend detail::Access;
    friend detail::Lender<Publisher, T>;

    hazcat_status lend(const hazcat_loan_options *options, hazcat_loan *out) const {
        return hazcat_publisher_loan(handle_.get(), options, out);
    }

    detail::Handle<hazcat_publisher, hazcat_publisher_free> handle_;
};

template <typename T> class Subscriber {
  public:
    /// Waits for the next message.
    Loan<T> recv(std::error_code *error = nullptr) {
        Loan<T> found;
        hazcat_loan *out = detail::Access::of(found).get();
        detail::check(hazcat_subscriber_recv(handle_.get(), HAZCAT_FOREVER, out), error);
        return found;
    }

    /// The next message, unless none has come by the time-out.
    std::optional<Loan<T>> recv(Duration timeout, std::error_code *error = nullptr) {
        return detail::receive<T>(error, [&](hazcat_loan *out) {
            return hazcat_subscriber_recv(handle_.get(), timeout.nanoseconds(), out);
        });
    }

    /// The next message, if one is there now.
    std::optional<Loan<T>> try_recv(std::error_code *error = nullptr) {
        return recv(std::chrono::seconds(0), error);
    }

    /// Waits for the next message, unless publishers have come and all have left.
    std::optional<Loan<T>> recv_or_end(std::error_code *error = nullptr) {
        return detail::receive<T>(error, [&](hazcat_loan *out) {
            return hazcat_subscriber_recv_or_end(handle_.get(), out);
        });
    }

    std::size_t publisher_count(std::error_code *error = nullptr) const {
        return detail::get<std::size_t>(error, hazcat_subscriber_publisher_count, handle_.get());
    }

    Counters counters(std::error_code *error = nullptr) const {
        auto counters = detail::defaults<Counters>();
        detail::check(hazcat_subscriber_counters(handle_.get(), &counters), error);
        return counters;
    }

  private:
    friend detail::Access;
    detail::Handle<hazcat_subscriber, hazcat_subscriber_free> handle_;
};

/// Takes one message from each of several topics, in sets whose stamps belong together.
template <typename... Ts> class Synchronizer {
  public:
    using Set = std::tuple<Loan<Ts>...>;

    Synchronizer() = default;

    /// For sets whose stamps are at most `tolerance` apart, which may be zero.
    Synchronizer(Duration tolerance, Subscriber<Ts> &&...subscribers)
        : Synchronizer(tolerance, std::move(subscribers)..., nullptr) {}

    /// With an error code, name the types: `Synchronizer<Image, Pose>`.
    Synchronizer(Duration tolerance, Subscriber<Ts> &&...subscribers, std::error_code *error) {
        hazcat_subscriber *all[] = {detail::Access::of(subscribers).release()...};
        hazcat_synchronizer *made = nullptr;
        const auto status = hazcat_synchronizer_new(all, COUNT, tolerance.nanoseconds(), &made);
        handle_.reset(made);
        std::size_t index = 0;
        (detail::Access::of(subscribers).reset(all[index++]), ...);
        detail::check(status, error);
    }

    /// Waits for the next set.
    Set recv(std::error_code *error = nullptr) {
        return recv(std::chrono::seconds::max(), error).value_or(Set());
    }

    /// The next set, unless none has come by the time-out.
    std::optional<Set> recv(Duration timeout, std::error_code *error = nullptr) {
        hazcat_loan loans[COUNT];
        if (!detail::check(
                hazcat_synchronizer_recv(handle_.get(), timeout.nanoseconds(), loans, COUNT),
                error)) {
            return std::nullopt;
        }
        Set set;
        const hazcat_loan *next = loans;
        const auto adopt = [&](auto &loan) {
            std::memcpy(detail::Access::of(loan).get(), next++, sizeof *next);
        };
        std::apply([&](auto &...loan) { (adopt(loan), ...); }, set);
        return set;
    }

    std::optional<Set> try_recv(std::error_code *error = nullptr) {
        return recv(std::chrono::seconds(0), error);
    }

    /// How many messages it has dropped for want of partners.
    std::uint64_t unpaired(std::error_code *error = nullptr) const {
        return detail::get<std::uint64_t>(error, hazcat_synchronizer_unpaired, handle_.get());
    }

  private:
    friend detail::Access;
    static constexpr std::size_t COUNT = sizeof...(Ts);
    detail::Handle<hazcat_synchronizer, hazcat_synchronizer_free> handle_;
};

template <typename... Ts> Synchronizer(Duration, Subscriber<Ts> &&...) -> Synchronizer<Ts...>;

} // namespace hazcat
