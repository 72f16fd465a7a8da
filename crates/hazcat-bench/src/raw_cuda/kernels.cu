// The kernels of `Kernel` in kernel.rs, which has the same for the CPU.
// kernels.ptx is this file compiled by scripts/compile_kernel.py.

enum { TILE = 16, ROW = 1024, THREADS = 256 };

extern "C" __global__ void add(const unsigned* a, const unsigned* b, unsigned* c, unsigned n) {
    unsigned i = blockIdx.x * THREADS + threadIdx.x;
    if (i < n * n) c[i] = a[i] + b[i];
}

// A block for each tile of `c`. `n` is a multiple of TILE.
extern "C" __global__ void multiply(const unsigned* a, const unsigned* b, unsigned* c, unsigned n) {
    __shared__ unsigned left[TILE][TILE], right[TILE][TILE];
    unsigned x = threadIdx.x % TILE, y = threadIdx.x / TILE;
    unsigned column = blockIdx.x % (n / TILE) * TILE + x, row = blockIdx.x / (n / TILE) * TILE + y;
    unsigned sum = 0;
    for (unsigned start = 0; start < n; start += TILE) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        __syncthreads();
#pragma unroll
        for (int k = 0; k < TILE; k++) sum += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * n + column] = sum;
}

// A block for each row. Each pass loads the row again, and stores its sum in its first word.
extern "C" __global__ void reduce(unsigned* words, unsigned passes) {
    __shared__ unsigned of_warp[THREADS / 32];
    unsigned* row = words + blockIdx.x * ROW;
    for (unsigned pass = 0; pass < passes; pass++) {
        unsigned sum = 0;
#pragma unroll
        for (int k = 0; k < ROW / THREADS; k++) sum += row[k * THREADS + threadIdx.x];
#pragma unroll
        for (int step = 16; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
        if (threadIdx.x % 32 == 0) of_warp[threadIdx.x / 32] = sum;
        __syncthreads();
        if (threadIdx.x == 0) {
            for (int warp = 1; warp < THREADS / 32; warp++) sum += of_warp[warp];
            row[0] = sum;
        }
        __syncthreads();
    }
}

// A block for each row. Each pass has one load and one store for each word.
extern "C" __global__ void step(volatile unsigned* words, unsigned passes) {
    volatile unsigned* row = words + blockIdx.x * ROW;
    for (unsigned pass = 0; pass < passes; pass++) {
        for (unsigned i = threadIdx.x; i < ROW; i += THREADS) row[i] = row[i] * 1664525u + 1013904223u;
    }
}
