// One of the pipeline's two filters, with the CUDA runtime API: `filter FROM TO`.
//
// It takes the place of `pipeline filter1` as `filter /pipeline/raw /pipeline/once`.

#include <cuda_runtime.h>

#include <hazcat/hazcat.hpp>
#include <iostream>

#include "../src/bilateral.cu"

static void check(cudaError_t status) {
    if (status != cudaSuccess) {
        throw std::runtime_error(cudaGetErrorString(status));
    }
}

static void relay(const char *from, const char *to, cudaStream_t stream) {
    const hazcat::Node node("filter");
    const auto gpu = hazcat::Domain::cuda(0, stream);
    auto input = node.subscriber<hazcat::Image>(from, hazcat::SubscriberOptions().domain(gpu));
    auto output =
        node.publisher<hazcat::Image>(to, hazcat::PublisherOptions().domain(gpu).history(1));

    while (const auto frame = input.recv_or_end()) {
        const hazcat::ImageInfo info = frame->info();
        if (info.encoding != "rgb8" || info.width == 0 || info.height == 0) {
            throw std::runtime_error("expected pixels in rgb8, got " +
                                     std::string(info.encoding.name()));
        }
        auto smooth = output.loan(info);
        smooth.set_header(frame->header());

        const unsigned tiles = (info.width + TILE - 1) / TILE * ((info.height + TILE - 1) / TILE);
        bilateral<<<tiles, dim3(TILE, TILE / ROWS_PER_THREAD), 0, stream>>>(
            frame->device_ptr(stream), smooth.device_ptr(stream),
            {info.width, info.height, info.step});
        check(cudaGetLastError());
        output.publish(std::move(smooth)); // It returns at once. No synchronising is needed.
    }
}

int main(int count, char **arguments) try {
    if (count != 3) {
        throw std::runtime_error("give the topic to read and the topic to write");
    }
    cudaStream_t stream;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    relay(arguments[1], arguments[2], stream);
    check(cudaStreamDestroy(stream));
} catch (const std::exception &error) {
    std::cerr << "filter: " << error.what() << '\n';
    return 1;
}
