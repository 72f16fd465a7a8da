// Time-outs and periods.

#pragma once

#include <chrono>
#include <cstdint>

#include "hazcat.h"

namespace hazcat {

/// Any of `std::chrono`'s durations. One that is too long to count means for ever.
class Duration {
  public:
    template <typename Count, typename Unit>
    constexpr Duration(std::chrono::duration<Count, Unit> duration)
        : nanoseconds_(clamp(std::chrono::duration<double, std::nano>(duration).count())) {}

    constexpr std::int64_t nanoseconds() const { return nanoseconds_; }

  private:
    static constexpr std::int64_t clamp(double nanoseconds) {
        if (nanoseconds >= 9e18) {
            return HAZCAT_FOREVER;
        }
        return nanoseconds > 0 ? static_cast<std::int64_t>(nanoseconds) : 0;
    }

    std::int64_t nanoseconds_;
};

} // namespace hazcat
