// Makes each frame grey and blurs it: `filter host`, or `filter cuda` if nvcc has built it.

#include <hazcat/hazcat.hpp>
#include <iostream>

#ifndef __CUDACC__
#define EVERYWHERE
#else
#define EVERYWHERE __host__ __device__
#endif

namespace {

struct Shape {
    std::size_t width, height, step;
};

// The mean of three by three pixels. The border is black.
EVERYWHERE std::uint8_t blurred(const std::uint8_t *rgb, Shape shape, std::size_t pixel) {
    const std::size_t x = pixel % shape.width, y = pixel / shape.width;
    if (x == 0 || y == 0 || x + 1 == shape.width || y + 1 == shape.height) {
        return 0;
    }
    unsigned sum = 0;
    for (std::size_t row = y - 1; row <= y + 1; ++row) {
        for (std::size_t byte = 3 * (x - 1); byte < 3 * (x + 2); ++byte) {
            sum += rgb[row * shape.step + byte];
        }
    }
    return static_cast<std::uint8_t>(sum / 27);
}

using Frame = hazcat::Loan<hazcat::Image>;
using Draft = hazcat::LoanMut<hazcat::Image>;

void blur_on_cpu(const Frame &frame, Draft &grey, Shape shape) {
    const std::uint8_t *from = frame.data();
    std::uint8_t *to = grey.data();
    for (std::size_t pixel = 0; pixel < shape.width * shape.height; ++pixel) {
        to[pixel] = blurred(from, shape, pixel);
    }
}

#ifdef __CUDACC__
__global__ void blur(const std::uint8_t *from, std::uint8_t *to, Shape shape) {
    const std::size_t pixel = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
    if (pixel < shape.width * shape.height) {
        to[pixel] = blurred(from, shape, pixel);
    }
}

void blur_on_gpu(const Frame &frame, Draft &grey, Shape shape) {
    const auto blocks = static_cast<unsigned>(shape.width * shape.height / 256 + 1);
    blur<<<blocks, 256>>>(frame.device_ptr(nullptr), grey.device_ptr(nullptr), shape);
    if (const cudaError_t status = cudaGetLastError()) {
        throw std::runtime_error(cudaGetErrorString(status));
    }
}
#else
void blur_on_gpu(const Frame &, Draft &, Shape) {
    throw std::runtime_error("it was built without nvcc; put that on the PATH, or use the CPU");
}
#endif

} // namespace

int main(int count, char **arguments) try {
    const bool is_on_gpu = count > 1 && std::string_view(arguments[1]) == "cuda";
    const auto domain = is_on_gpu ? hazcat::Domain::cuda(0, nullptr) : hazcat::Domain();
    const hazcat::Node node("filter");
    auto input = node.subscriber<hazcat::Image>(
        "/camera/image", hazcat::SubscriberOptions().domain(domain).depth(2));
    auto output =
        node.publisher<hazcat::Image>("/camera/smooth", hazcat::PublisherOptions().domain(domain));
    for (;;) {
        const Frame frame = input.recv();
        const hazcat::ImageInfo info = frame.info();
        if (info.encoding != "rgb8") {
            throw std::runtime_error("expected rgb8, got " + std::string(info.encoding.name()));
        }
        Draft grey = output.loan(hazcat::ImageInfo(info.width, info.height, "mono8"));
        grey.set_header(frame.header());
        (is_on_gpu ? blur_on_gpu : blur_on_cpu)(frame, grey, {info.width, info.height, info.step});
        output.publish(std::move(grey));
    }
} catch (const std::exception &error) {
    std::cerr << "filter: " << error.what() << '\n';
    return 1;
}
