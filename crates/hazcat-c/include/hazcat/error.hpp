// Errors. A function that can fail throws `hazcat::Error`, unless it is given a `std::error_code *`
// as its last argument. It then sets or clears that, and if it fails, returns an empty value.

#pragma once

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <stdexcept>
#include <string>
#include <system_error>

#include "hazcat.h"

namespace hazcat {

/// The kinds of error. hazcat.h explains each, and later releases may add some.
enum class ErrorKind : hazcat_status {
    Name = HAZCAT_ERROR_NAME,
    Limit = HAZCAT_ERROR_LIMIT,
    TypeMismatch = HAZCAT_ERROR_TYPE_MISMATCH,
    Version = HAZCAT_ERROR_VERSION,
    PoolFull = HAZCAT_ERROR_POOL_FULL,
    TooManyHolds = HAZCAT_ERROR_TOO_MANY_HOLDS,
    Backpressure = HAZCAT_ERROR_BACKPRESSURE,
    ForeignLoan = HAZCAT_ERROR_FOREIGN_LOAN,
    NoServer = HAZCAT_ERROR_NO_SERVER,
    Taken = HAZCAT_ERROR_TAKEN,
    Timeout = HAZCAT_ERROR_TIMEOUT,
    Unanswered = HAZCAT_ERROR_UNANSWERED,
    Invalid = HAZCAT_ERROR_INVALID,
    Peer = HAZCAT_ERROR_PEER,
    Directory = HAZCAT_ERROR_DIRECTORY,
    Os = HAZCAT_ERROR_OS,
    Device = HAZCAT_ERROR_DEVICE,
    Forked = HAZCAT_ERROR_FORKED,
    ShutDown = HAZCAT_ERROR_SHUT_DOWN,
    Interrupted = HAZCAT_ERROR_INTERRUPTED,
    Empty = HAZCAT_ERROR_EMPTY,
    Internal = HAZCAT_ERROR_INTERNAL,
};

namespace detail {

struct [[gnu::visibility("default")]] Category : std::error_category {
    const char *name() const noexcept override { return "hazcat"; }
    std::string message(int code) const override {
        return "Hazcat's error " + std::to_string(code) + "; hazcat::last_error() has its text";
    }
};

} // namespace detail

/// It is visible, so that all of a program's shared objects have the same one.
[[gnu::visibility("default")]] inline const std::error_category &error_category() noexcept {
    static const detail::Category category;
    return category;
}

inline std::error_code make_error_code(ErrorKind kind) noexcept {
    return {static_cast<int>(kind), error_category()};
}

/// The cause and the cure of this thread's last error.
inline const char *last_error() noexcept { return hazcat_last_error(); }

/// What is thrown. `what()` names the cause and the cure.
class [[gnu::visibility("default")]] Error : public std::runtime_error {
  public:
    Error(ErrorKind kind, const char *text) : std::runtime_error(text), kind_(kind) {}
    ErrorKind kind() const noexcept { return kind_; }

  private:
    ErrorKind kind_;
};

namespace detail {

[[noreturn, gnu::cold]] inline void raise(hazcat_status status) {
#ifdef __cpp_exceptions
    throw Error(static_cast<ErrorKind>(status), last_error());
#else
    std::fprintf(stderr, "hazcat: error %d: %s\n", status, last_error());
    std::abort();
#endif
}

/// Reports a status in the way that the caller has chosen. Returns whether there is a result.
inline bool check(hazcat_status status, std::error_code *error) {
    if (status > HAZCAT_OK && error == nullptr) {
        raise(status);
    } else if (status > HAZCAT_OK) {
        *error = make_error_code(static_cast<ErrorKind>(status));
    } else if (error != nullptr) {
        error->clear();
    }
    return status == HAZCAT_OK;
}

inline hazcat_status invalid(const std::string &text) {
    return hazcat_set_error(HAZCAT_ERROR_INVALID, text.c_str());
}

/// The result that a C function writes to its last argument.
template <typename Result, typename Function, typename... Arguments>
Result get(std::error_code *error, Function function, Arguments... arguments) {
    Result result{};
    check(function(arguments..., &result), error);
    return result;
}

/// Keeps an exception out of the library: it is caught in a callback, and thrown again outside.
class Barrier {
  public:
    template <typename Work> hazcat_status run(Work &&work) noexcept {
#ifdef __cpp_exceptions
        try {
            return work();
        } catch (...) {
            caught_ = std::current_exception();
            return HAZCAT_ERROR_INTERNAL;
        }
#else
        return work();
#endif
    }

    hazcat_status finish(hazcat_status status) const {
        if (caught_) {
            std::rethrow_exception(caught_);
        }
        return status;
    }

  private:
    std::exception_ptr caught_;
};

} // namespace detail
} // namespace hazcat

template <> struct std::is_error_code_enum<hazcat::ErrorKind> : std::true_type {};
