// Block matching, with a thread for each pixel of the left image. `matching.rs` explains it.

struct Calibration {
    unsigned width, height;
    float focal, baseline;
};

constexpr int RADIUS = 3;

// Both pointers are at the middle of a window.
__device__ unsigned cost(const unsigned char *left, const unsigned char *right, int width) {
    unsigned sum = 0;
    for (int row = -RADIUS; row <= RADIUS; row++) {
        for (int column = -RADIUS; column <= RADIUS; column++) {
            sum = __usad(left[row * width + column], right[row * width + column], sum);
        }
    }
    return sum;
}

extern "C" __global__ void match_blocks(const unsigned char *left, const unsigned char *right,
                                        float4 *cloud, unsigned *count, Calibration rig,
                                        unsigned reach) {
    unsigned u = blockIdx.x * blockDim.x + threadIdx.x, v = blockIdx.y * blockDim.y + threadIdx.y;
    if (u < RADIUS + reach || u + RADIUS >= rig.width || v < RADIUS || v + RADIUS >= rig.height) {
        return;
    }
    left += v * rig.width + u;
    right += v * rig.width + u;

    unsigned best = 0, least = ~0u;
    unsigned long long total = 0;
    for (unsigned disparity = 0; disparity <= reach; disparity++) {
        unsigned here = cost(left, right - disparity, rig.width);
        total += here;
        if (here < least) {
            best = disparity;
            least = here;
        }
    }
    if (best == 0 || best == reach || 4ull * least * (reach + 1) >= total) {
        return;
    }
    float before = cost(left, right - (best - 1), rig.width);
    float after = cost(left, right - (best + 1), rig.width);
    float disparity = best + (before - after) / (2 * (fmaxf(before, after) - least));

    float z = rig.focal * rig.baseline / disparity;
    float x = (u - rig.width / 2.0f) * z / rig.focal, y = (v - rig.height / 2.0f) * z / rig.focal;
    cloud[atomicAdd(count, 1)] = make_float4(x, y, z, *left);
}
