// `Work::Mix` on the GPU. It gives exactly what `mix` in cpu.rs gives.
// mix.ptx is this file compiled by NVRTC 12.0, with the options in scripts/compile_kernel.py.

#define MAX_INPUTS 4

struct Inputs {
    const unsigned* words[MAX_INPUTS];
    unsigned len[MAX_INPUTS];  // 0 where there is no input
};

extern "C" __global__ void mix(Inputs inputs, unsigned* output, unsigned len) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= len) return;
    unsigned sum = 0;
#pragma unroll
    for (int k = 0; k < MAX_INPUTS; k++) {
        if (inputs.len[k]) sum += inputs.words[k][i % inputs.len[k]];
    }
    output[i] = (sum ^ (sum >> 15)) + 0x9e3779b9u;
}
