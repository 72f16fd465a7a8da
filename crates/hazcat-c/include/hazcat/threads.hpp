// Hazcat's threads, which the whole process shares.

#pragma once

#include <vector>

#include "duration.hpp"
#include "error.hpp"

namespace hazcat::threads {

/// Gives them a real-time priority from 1 to 99, or with zero an ordinary one.
inline void set_priority(std::uint8_t priority, std::error_code *error = nullptr) {
    detail::check(hazcat_threads_set_priority(priority), error);
}

inline void set_cores(const std::vector<std::size_t> &cores, std::error_code *error = nullptr) {
    detail::check(hazcat_threads_set_cores(cores.data(), cores.size()), error);
}

/// Ends them and every node, whose endpoints then fail with `ShutDown`. No program has to call it.
inline void shutdown(Duration timeout, std::error_code *error = nullptr) {
    detail::check(hazcat_threads_shutdown(timeout.nanoseconds()), error);
}

} // namespace hazcat::threads
