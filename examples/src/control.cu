// The control law of control.rs, for one block of 128 threads: two for each output.
#include "hazcat_loop.cuh"

enum { INPUTS = 96, OUTPUTS = 64, HALF = INPUTS / 2 };

struct alignas(16) Input {
    short at[INPUTS];
};

struct alignas(16) Output {
    short at[OUTPUTS];
};

// A thread's half of a row of the gain matrix, which stays in its registers.
struct Gains {
    int at[HALF];

    __device__ Gains() {
        int row = threadIdx.x / 2;
#pragma unroll
        for (int i = 0; i < HALF; i++) {
            int column = threadIdx.x % 2 * HALF + i;
            at[i] = (row + 2 * column) % 3 - 1 - (row == column ? 128 : 0);
        }
    }

    __device__ void apply(const short* input, short* output) const {
        const short* half = input + threadIdx.x % 2 * HALF;
        int sum = 0;
#pragma unroll
        for (int i = 0; i < HALF; i++) sum += at[i] * half[i];
        sum += __shfl_xor_sync(~0u, sum, 1);
        if (threadIdx.x % 2 == 0) output[threadIdx.x / 2] = sum / 256;
    }
};

extern "C" __global__ void __launch_bounds__(2 * OUTPUTS) control(hazcat::Channel channel) {
    __shared__ Input input;
    __shared__ Output output;
    const Gains gains;
    hazcat::Loop<Input, Output> loop(channel);
    while (loop.recv(input)) {
        gains.apply(input.at, output.at);
        loop.send(output);
    }
}

// One sample, for a program that launches a kernel each time.
extern "C" __global__ void __launch_bounds__(2 * OUTPUTS) control_once(const short* in, short* out) {
    Gains().apply(in, out);
}
