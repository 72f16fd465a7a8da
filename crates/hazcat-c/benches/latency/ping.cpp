// The C++ side of main.rs, which explains it: `ping KIND SIZE ROLE`.

#include <algorithm>
#include <hazcat/hazcat.hpp>
#include <iostream>

using Clock = std::chrono::steady_clock;
constexpr int WARM_UP = 20'000, BATCHES = 500, BATCH = 50;

template <typename T, typename Extent> static void run(const Extent &extent, bool is_first) {
    const hazcat::Node node("cpp");
    auto input = node.subscriber<T>(is_first ? "/pong" : "/ping");
    auto output = node.publisher<T>(is_first ? "/ping" : "/pong");
    while (output.subscriber_count() == 0) {
    }
    const auto send = [&](std::uint8_t byte) {
        auto draft = output.loan(extent);
        *draft.data() = byte;
        output.publish(std::move(draft));
    };
    const auto take = [&] {
        for (;;) {
            if (const auto message = input.try_recv()) {
                if constexpr (std::is_same_v<T, hazcat::Image>) {
                    if (message->info().width != extent.width) {
                        throw std::runtime_error("an image has the wrong width");
                    }
                }
                return *message->data();
            }
        }
    };
    const auto trips = [&](int count) {
        for (int trip = 0; trip < count; ++trip) {
            const auto byte = static_cast<std::uint8_t>(trip);
            send(is_first ? byte : take());
            if (is_first && take() != byte) {
                throw std::runtime_error("the wrong message came back");
            }
        }
    };
    trips(WARM_UP);
    std::vector<Clock::duration> times(BATCHES);
    for (auto &time : times) {
        const auto start = Clock::now();
        trips(BATCH);
        time = Clock::now() - start;
    }
    std::sort(times.begin(), times.end());
    std::cout << std::chrono::duration<double, std::nano>(times[BATCHES / 2]).count() / BATCH / 2;
}

int main(int, char **arguments) try {
    const auto size = static_cast<std::uint32_t>(std::stoul(arguments[2]));
    const bool is_first = arguments[3] == std::string_view("first");
    if (arguments[1] == std::string_view("image")) {
        run<hazcat::Image>(hazcat::ImageInfo(64, size / 64, "mono8"), is_first);
    } else {
        run<std::uint8_t[]>(size, is_first);
    }
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
