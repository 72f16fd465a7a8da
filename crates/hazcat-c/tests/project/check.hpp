// What the C++ test programs share.

#pragma once

#include <hazcat/hazcat.hpp>

#include <cstdio>
#include <cstdlib>
#include <string_view>

inline void check(bool holds, const char *what, int line) {
    if (!holds) {
        std::fprintf(stderr, "line %d: %s does not hold. Hazcat's last error: %s\n", line, what,
                     hazcat::last_error());
        std::_Exit(1);
    }
}

#define CHECK(...) check(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__, __LINE__)

#ifdef __cpp_exceptions
template <typename Work> bool fails(hazcat::ErrorKind kind, std::string_view words, Work work) {
    try {
        work();
    } catch (const hazcat::Error &error) {
        return error.kind() == kind && std::string_view(error.what()).find(words) != words.npos;
    }
    return false;
}

// Checks that a statement throws an error of this kind, with these words in its text.
#define FAILS(kind, words, ...)                                                                    \
    check(fails(hazcat::ErrorKind::kind, words, [&] { static_cast<void>(__VA_ARGS__); }),          \
          "the failure of " #__VA_ARGS__, __LINE__)
#endif

// Longer than anything takes that works. It only keeps a broken test from hanging.
constexpr std::chrono::seconds PATIENCE{60};

template <typename Source> auto take(Source &source) {
    auto found = source.recv(PATIENCE);
    if (!found) {
        check(false, "that something comes", __LINE__);
        std::abort();
    }
    return std::move(*found);
}

// A publisher and a subscriber of one topic.
template <typename T> struct Pair {
    hazcat::Subscriber<T> input;
    hazcat::Publisher<T> output;

    Pair(const hazcat::Node &node, const std::string &topic, const hazcat::Domain &from = {},
         const hazcat::Domain &to = {})
        : input(node.subscriber<T>(topic, hazcat::SubscriberOptions().domain(to))),
          output(node.publisher<T>(topic, hazcat::PublisherOptions().domain(from))) {}
};

template <typename Body, typename T> bool has(const Body &body, std::initializer_list<T> values) {
    return std::equal(body.begin(), body.end(), values.begin(), values.end());
}
