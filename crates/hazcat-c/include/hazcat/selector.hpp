// One wait for everything, with the timers and guards that it can wait for.

#pragma once

#include "services.hpp"
#include "topics.hpp"

namespace hazcat {

/// Ticks with a period, on a node's clock. Any thread may use it.
class Timer {
  public:
    /// Waits for a tick, and takes all that there have been since the last were taken.
    std::uint64_t tick(std::error_code *error = nullptr) const {
        return detail::get<std::uint64_t>(error, hazcat_timer_tick, handle_.get());
    }

    /// Takes the ticks that there have been, which may be none.
    std::uint64_t try_tick(std::error_code *error = nullptr) const {
        return detail::get<std::uint64_t>(error, hazcat_timer_try_tick, handle_.get());
    }

  private:
    friend detail::Access;
    detail::Handle<hazcat_timer, hazcat_timer_free> handle_;
};

/// A flag that wakes a selector, or ends any other wait. Any thread may use it.
class Guard {
  public:
    explicit Guard(std::error_code *error = nullptr)
        : handle_(detail::get<hazcat_guard *>(error, hazcat_guard_new)) {}

    /// Raises it until it is taken. A signal handler may call this.
    void trigger(std::error_code *error = nullptr) const {
        detail::check(hazcat_guard_trigger(handle_.get()), error);
    }

    /// Lowers it, and tells whether it was raised.
    bool take(std::error_code *error = nullptr) const {
        return detail::get<bool>(error, hazcat_guard_take, handle_.get());
    }

    /// Calls `work()`. Meanwhile, while this is raised, each of this thread's waits fails with
    /// `Interrupted`.
    template <typename Work> void interrupting(Work work, std::error_code *error = nullptr) const {
        struct Context {
            Work &work;
            detail::Barrier barrier;
        } context{work, {}};
        const auto run = [](void *user) noexcept {
            auto *given = static_cast<Context *>(user);
            return given->barrier.run([&] {
                given->work();
                return HAZCAT_OK;
            });
        };
        const auto status = hazcat_guard_interrupting(handle_.get(), run, &context);
        detail::check(context.barrier.finish(status), error);
    }

  private:
    friend detail::Access;
    detail::Handle<hazcat_guard, hazcat_guard_free> handle_;
};

/// Waits for many things at once, each under a key of yours. A member that ends leaves it.
class Selector {
  public:
    /// The keys of the members that are ready. They last until the selector is next used.
    class Ready {
      public:
        const std::uint64_t *begin() const { return ready_.keys; }
        const std::uint64_t *end() const { return ready_.keys + ready_.count; }
        std::size_t size() const { return ready_.count; }
        bool empty() const { return ready_.count == 0; }

      private:
        friend Selector;
        hazcat_ready ready_{};
    };

    explicit Selector(std::error_code *error = nullptr)
        : handle_(detail::get<hazcat_selector *>(error, hazcat_selector_new)) {}

    /// Adds a subscriber, a synchronizer, a server, a call, a timer or a guard.
    template <typename Member, typename = std::enable_if_t<std::is_class_v<Member>>>
    void add(std::uint64_t key, Member &member, std::error_code *error = nullptr) {
        auto *added = detail::Access::of(member).get();
        detail::check(adder(added)(handle_.get(), key, added), error);
    }

    /// Adds a copy of a file descriptor, which is ready when it can be read.
    void add(std::uint64_t key, int descriptor, std::error_code *error = nullptr) {
        detail::check(hazcat_selector_add_fd(handle_.get(), key, descriptor), error);
    }

    void remove(std::uint64_t key, std::error_code *error = nullptr) {
        detail::check(hazcat_selector_remove(handle_.get(), key), error);
    }

    /// Waits until some members are ready.
    Ready wait(std::error_code *error = nullptr) {
        return wait(std::chrono::seconds::max(), error);
    }

    /// The same, but none is if the time-out has passed.
    Ready wait(Duration timeout, std::error_code *error = nullptr) {
        Ready ready;
        detail::check(hazcat_selector_wait(handle_.get(), timeout.nanoseconds(), &ready.ready_),
                      error);
        return ready;
    }

    /// A descriptor that can be read when a member may be ready, for another event loop.
    int fd(std::error_code *error = nullptr) const {
        int descriptor = -1;
        detail::check(hazcat_selector_fd(handle_.get(), &descriptor), error);
        return descriptor;
    }

  private:
    static auto adder(hazcat_subscriber *) { return hazcat_selector_add_subscriber; }
    static auto adder(hazcat_synchronizer *) { return hazcat_selector_add_synchronizer; }
    static auto adder(hazcat_server *) { return hazcat_selector_add_server; }
    static auto adder(hazcat_call *) { return hazcat_selector_add_call; }
    static auto adder(hazcat_timer *) { return hazcat_selector_add_timer; }
    static auto adder(hazcat_guard *) { return hazcat_selector_add_guard; }

    detail::Handle<hazcat_selector, hazcat_selector_free> handle_;
};

} // namespace hazcat
