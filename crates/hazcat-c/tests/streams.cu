// Loans on a GPU, with the runtime API: work on any stream is fenced.

#include <cuda_runtime.h>

#include "project/check.hpp"

using namespace hazcat;

constexpr int COUNT = 1 << 16;

// Long enough that whatever does not wait for it is seen not to.
__global__ void dawdle() {
    for (const long long start = clock64(); clock64() - start < 100'000'000;) {
    }
}

__global__ void fill(int *to, int value) { to[blockIdx.x * 256 + threadIdx.x] = value; }

__global__ void add_one(const int *from, int *to) {
    const int index = blockIdx.x * 256 + threadIdx.x;
    to[index] = from[index] + 1;
}

static bool is_all(const Loan<int[]> &loan, int value) {
    std::vector<int> values(COUNT);
    loan.copy_to(values.data(), COUNT);
    return std::count(values.begin(), values.end(), value) == COUNT;
}

static void work_is_fenced(const Node &node, const Domain &domain, cudaStream_t stream) {
    Pair<int[]> first(node, "/first", domain, domain), second(node, "/second", domain);
    for (int round = 0; round < 3; ++round) {
        // A message appears only when its kernel is done.
        auto draft = first.output.loan(COUNT);
        dawdle<<<1, 1, 0, stream>>>();
        fill<<<COUNT / 256, 256, 0, stream>>>(draft.device_ptr(stream), round);
        first.output.publish(std::move(draft));
        auto input = take(first.input);
        CHECK(is_all(input, round));

        // A released message is kept for its kernel, while later ones are written.
        auto output = second.output.loan(COUNT);
        const int *from = input.device_ptr(stream);
        int *to = output.device_ptr(stream);
        dawdle<<<1, 1, 0, stream>>>();
        add_one<<<COUNT / 256, 256, 0, stream>>>(from, to);
        input.release();
        second.output.publish(std::move(output));
        for (int later = 0; later < 6; ++later) {
            auto other = first.output.loan(COUNT);
            other.copy_from(std::vector<int>(COUNT, -1).data(), COUNT);
            first.output.publish(std::move(other));
            CHECK(is_all(take(first.input), -1));
        }
        CHECK(is_all(take(second.input), round + 1));
    }
    CHECK(first.input.counters().copies == 0);
}

static void the_cpu_writes_in_place(const Node &node, const Domain &domain) {
    Pair<int[]> pair(node, "/written", domain, Domain::cuda());
    auto draft = pair.output.loan(COUNT);
    dawdle<<<1, 1>>>();
    fill<<<COUNT / 256, 256>>>(draft.device_ptr(), 1);
    std::fill(draft.begin(), draft.end(), 2);
    pair.output.publish(std::move(draft));
    CHECK(is_all(take(pair.input), 2));
}

int main() try {
    const Node node("streams");
    cudaStream_t own, other;
    CHECK(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking) == cudaSuccess);
    CHECK(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking) == cudaSuccess);
    for (const Domain &domain : {Domain::open("cuda"), Domain::cuda(0, own), Domain::pinned(0, own),
                                 Domain::mapped(0, own)}) {
        for (cudaStream_t stream : {own, other, cudaStream_t{}}) {
            work_is_fenced(node, domain, stream);
        }
    }
    the_cpu_writes_in_place(node, Domain::pinned());
    the_cpu_writes_in_place(node, Domain::mapped());

    auto draft = Pair<int>(node, "/refused", Domain::cuda()).output.loan();
    FAILS(Device, "per-thread", draft.device_ptr(cudaStreamPerThread));
    FAILS(Device, "per-thread", Domain::cuda(0, cudaStreamPerThread));
    FAILS(Invalid, "the CPU cannot reach it", draft.data());
    CHECK(cudaDeviceSynchronize() == cudaSuccess);
} catch (const std::exception &error) {
    check(false, error.what(), __LINE__);
}
