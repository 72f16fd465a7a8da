// Publishes 4K frames on /image, 30 times a second. Each is drawn in place, and never copied.

#include <cstring>
#include <hazcat/hazcat.hpp>
#include <iostream>

int main() try {
    const hazcat::Node node("camera");
    auto frames = node.publisher<hazcat::Image>("/image");
    const auto timer = node.timer(std::chrono::microseconds(33'333));
    for (std::uint8_t shade = 0;; ++shade) {
        timer.tick();
        auto frame = frames.loan(hazcat::ImageInfo(3840, 2160, "rgb8"));
        std::memset(frame.data(), shade, frame.size());
        frame.set_header({node.now(), "camera"});
        frames.publish(std::move(frame));
    }
} catch (const std::exception &error) {
    std::cerr << "camera: " << error.what() << '\n';
    return 1;
}
