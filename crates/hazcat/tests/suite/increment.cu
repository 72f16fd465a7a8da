// The kernel of the control loop's tests. Its samples are longer than its block, and end in mid-word.
#include "hazcat_loop.cuh"

struct Sample {
    unsigned short at[101];
};

extern "C" __global__ void increment(hazcat::Channel channel) {
    __shared__ Sample input, output;
    hazcat::Loop<Sample, Sample> loop(channel);
    while (loop.recv(input)) {
        for (unsigned i = threadIdx.x; i < 101; i += blockDim.x) output.at[i] = input.at[i] + 1;
        loop.send(output);
    }
}
