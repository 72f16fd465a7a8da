// Processes that share memory with their parent, and the time that they all have.

#pragma once

#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <vector>

#include "../../tests/cpp/rcl_node.hpp"

constexpr int64_t SECOND = 1000000000;

inline int64_t now(clockid_t clock = CLOCK_MONOTONIC) {
    timespec time{};
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

// Zeros, which children share.
template <typename T> T *shared(size_t count = 1) {
    const int flags = MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE;
    void *memory = mmap(nullptr, count * sizeof(T), PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(memory != MAP_FAILED);
    return static_cast<T *>(memory);
}

// The child is killed when this process exits. Call it before ROS has started any thread.
template <typename Work> void spawn(Work work) {
    if (fork() == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        work();
        for (;;) {
            pause();
        }
    }
}

[[noreturn]] inline void finish(double first, double second) {
    std::printf("%f %f\n", first, second);
    std::fflush(stdout);
    std::_Exit(0);
}
