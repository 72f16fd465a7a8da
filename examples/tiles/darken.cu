// As `darken` in main.rs, with a thread for each byte.
extern "C" __global__ void darken(unsigned char* bytes, unsigned len) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < len) bytes[i] = bytes[i] * bytes[i] / 255;
}
