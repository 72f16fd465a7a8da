// A kernel's side of a Hazcat control loop. Launch one block, of one dimension:
//
//   extern "C" __global__ void control(hazcat::Channel channel) {
//       __shared__ Input input;
//       __shared__ Output output;
//       hazcat::Loop<Input, Output> loop(channel);
//       while (loop.recv(input)) {
//           ...                     // Set `output`, with any of the threads.
//           loop.send(output);
//       }
//   }
//
// All threads make each call together. `Input` and `Output` have the sizes of the Rust types. It is
// fastest with a thread for every four bytes of input, and one more.
#pragma once

namespace hazcat {

// Each 64-bit word of a sample has 32 bits of it below its sequence number, so a sample is whole
// exactly when all its words have one number. `control/block.rs` has the layout.
struct Channel {
    const volatile unsigned long long* input;
    volatile unsigned long long* output;
};

template <class Input, class Output>
class Loop {
public:
    __device__ explicit Loop(Channel channel) : channel(channel) {}

    // Waits for the newest sample, and puts it in shared memory. False means: return now.
    __device__ bool recv(Input& input) {
        __shared__ unsigned first_number;
        const unsigned words = (sizeof(Input) + 3) / 4;
        // No thread still reads the last sample.
        __syncthreads();
        for (;;) {
            unsigned number = sequence;
            bool is_stopped = false, is_torn = false;
            // One load for each thread, and one more for the word that stops the loop, so that they
            // all cross the bus together.
            for (unsigned i = threadIdx.x; i <= words; i += blockDim.x) {
                unsigned long long word = channel.input[i < words ? SAMPLE + i : STOP];
                if (i == words) {
                    is_stopped = word != 0;
                    break;
                }
                is_torn |= i != threadIdx.x && number != unsigned(word >> 32);
                number = unsigned(word >> 32);
                for (unsigned k = 0; k < 4 && 4 * i + k < sizeof(Input); k++) {
                    reinterpret_cast<unsigned char*>(&input)[4 * i + k] = word >> 8 * k;
                }
            }
            if (threadIdx.x == 0) first_number = number;
            if (__syncthreads_or(is_stopped)) return false;
            unsigned newest = first_number;
            is_torn |= threadIdx.x < words && number != newest;
            if (!__syncthreads_or(is_torn) && newest != sequence) {
                overrun += newest - sequence - 1;
                sequence = newest;
                return true;
            }
        }
    }

    // Answers that sample, once, from shared memory.
    __device__ void send(const Output& output) {
        __syncthreads();
        for (unsigned i = threadIdx.x; i < (sizeof(Output) + 3) / 4; i += blockDim.x) {
            unsigned data = 0;
            for (unsigned k = 0; k < 4 && 4 * i + k < sizeof(Output); k++) {
                data |= unsigned(reinterpret_cast<const unsigned char*>(&output)[4 * i + k]) << 8 * k;
            }
            channel.output[SAMPLE + i] = (unsigned long long)sequence << 32 | data;
        }
        taken++;
        if (threadIdx.x == 0) {
            channel.output[TAKEN] = taken;
            channel.output[OVERRUN] = overrun;
        }
    }

    // The number of the last sample, as its sensor knows it.
    __device__ unsigned number() const { return sequence; }

private:
    enum { STOP = 0, TAKEN = 0, OVERRUN = 1, SAMPLE = 16 };

    Channel channel;
    unsigned sequence = 0;
    unsigned long long taken = 0, overrun = 0;
};

}  // namespace hazcat
