// A fixed amount of arithmetic in each thread. `busy` in mod.rs is the same for the CPU.
// busy.ptx is this file compiled by scripts/compile_kernel.py.

extern "C" __global__ void __launch_bounds__(256) busy(unsigned char* output, unsigned steps) {
    unsigned x = threadIdx.x + 1;
    for (unsigned step = 0; step < steps; step++) {
        x ^= x << 13;
        x ^= x >> 17;
        x ^= x << 5;
    }
    // It never is, but the compiler cannot tell.
    if (x == 0) *output = 0;
}
