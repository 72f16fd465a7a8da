extern "C" __global__ void invert(const unsigned char *from, unsigned char *to, unsigned len) {
    unsigned index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < len) {
        to[index] = 255 - from[index];
    }
}
