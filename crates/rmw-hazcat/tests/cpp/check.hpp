// What the C++ programs share.

#pragma once

#include <rcutils/error_handling.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>

inline void check(bool holds, const char *what, const char *file, int line) {
    if (!holds) {
        std::fprintf(stderr, "%s:%d: %s does not hold. ROS's last error: %s\n", file, line, what,
                     rcutils_get_error_string().str);
        std::_Exit(1);
    }
    rcutils_reset_error();
}

#define CHECK(...) check((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
// Every kind of result of ROS is zero for success.
#define OK(...) CHECK((__VA_ARGS__) == 0)

// Longer than anything takes that works. It only keeps a broken test from hanging.
constexpr std::chrono::seconds TIMEOUT{60};

template <typename Condition> void eventually(Condition condition) {
    const auto end = std::chrono::steady_clock::now() + TIMEOUT;
    while (!condition()) {
        CHECK(std::chrono::steady_clock::now() < end);
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}
