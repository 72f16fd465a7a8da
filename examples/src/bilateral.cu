// OpenCV's bilateralFilter(src, 5, 50, 50) on RGB8; filter.rs has the definition.
// After a change here, run scripts/compile_kernel.py to regenerate bilateral.ptx.
//
// A block filters one square tile. It first stages the tile and its border in shared memory as
// floats, so that each byte is fetched and converted once instead of 13 times. Each thread then
// filters a short column, whose overlapping windows stay in registers.

constexpr int TILE = 32;
constexpr int ROWS_PER_THREAD = 4;
constexpr int THREADS = TILE * TILE / ROWS_PER_THREAD;
constexpr int RADIUS = 2;
constexpr int STAGED = TILE + 2 * RADIUS;

// A Gaussian of d is exp2(d * d * -log2(e) / (2 * sigma * sigma)).
constexpr float COLOUR = -1.44269504f / (2 * 50 * 50);
constexpr float SPACE = -1.44269504f / (2 * 50 * 50);

struct Shape {
    unsigned width, height, step;
};

// Maps a position counted from the start of the border to one in [0, len). What lies beyond the far
// border is never used, and only has to stay in range.
__device__ inline unsigned mirror(unsigned position, unsigned len) {
    const unsigned last = len - 1;
    const unsigned i = position < RADIUS ? RADIUS - position : position - RADIUS;
    if (i <= last) return i;
    const unsigned beyond = i - last;
    return beyond <= last ? last - beyond : min(beyond - last, last);
}

extern "C" __global__ void __launch_bounds__(THREADS)
bilateral(const unsigned char* __restrict__ src, unsigned char* __restrict__ dst, Shape shape) {
    __shared__ float red[STAGED][STAGED], green[STAGED][STAGED], blue[STAGED][STAGED];

    const unsigned tiles_across = (shape.width + TILE - 1) / TILE;
    const unsigned left = blockIdx.x % tiles_across * TILE;
    const unsigned top = blockIdx.x / tiles_across * TILE;

#pragma unroll
    for (int first = 0; first < STAGED * STAGED; first += THREADS) {
        const unsigned i = first + threadIdx.y * TILE + threadIdx.x;
        if (i >= STAGED * STAGED) break;
        const unsigned row = i / STAGED, column = i % STAGED;
        const unsigned char* pixel = src + size_t(mirror(top + row, shape.height)) * shape.step
                                   + 3 * mirror(left + column, shape.width);
        red[row][column] = pixel[0];
        green[row][column] = pixel[1];
        blue[row][column] = pixel[2];
    }
    __syncthreads();

    const unsigned x = left + threadIdx.x;
    if (x >= shape.width) return;

#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; i++) {
        const int row = threadIdx.y * ROWS_PER_THREAD + i + RADIUS, column = threadIdx.x + RADIUS;
        const unsigned y = top + (row - RADIUS);
        if (y >= shape.height) return;

        const float r0 = red[row][column], g0 = green[row][column], b0 = blue[row][column];
        float r_sum = r0, g_sum = g0, b_sum = b0, total = 1;
#pragma unroll
        for (int dy = -RADIUS; dy <= RADIUS; dy++) {
#pragma unroll
            for (int dx = -RADIUS; dx <= RADIUS; dx++) {
                const int squared = dx * dx + dy * dy;
                if (squared == 0 || squared > RADIUS * RADIUS) continue;
                const float r = red[row + dy][column + dx];
                const float g = green[row + dy][column + dx];
                const float b = blue[row + dy][column + dx];
                const float distance = fabsf(r - r0) + fabsf(g - g0) + fabsf(b - b0);
                const float weight = exp2f(distance * distance * COLOUR + squared * SPACE);
                r_sum += weight * r;
                g_sum += weight * g;
                b_sum += weight * b;
                total += weight;
            }
        }

        const float scale = 1 / total;
        unsigned char* pixel = dst + size_t(y) * shape.step + 3 * x;
        pixel[0] = __float2uint_rn(r_sum * scale);
        pixel[1] = __float2uint_rn(g_sum * scale);
        pixel[2] = __float2uint_rn(b_sum * scale);
    }
}
