// Puts a layer's weights in the order in which gemm_mma.cuh reads them: by 16 columns, then by 32 inputs.
struct Weights {
  int size, columns, taps, channels;
  int pitch;  // the inputs of a tap, with those that have no channel
  int first, column_stride, tap_stride, channel_stride;
};

extern "C" __global__ void run(uint16* to, const uint16* from, const Weights weights) {
  await_turn();
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= weights.size) return;
  const unsigned steps = (weights.taps * weights.pitch + 31) / 32;
  const int line = at / 32 % 16, input = at / 512 % steps * 32 + at % 32;
  // In this order, each lane ends with four neighbouring columns.
  const int column = at / 512 / steps * 16 + line % 8 / 2 * 4 + line / 8 * 2 + line % 2;
  const int tap = input / weights.pitch, channel = input % weights.pitch;
  to[at] = column < weights.columns && tap < weights.taps && channel < weights.channels
               ? from[weights.first + column * weights.column_stride + tap * weights.tap_stride +
                      channel * weights.channel_stride]
               : 0;
}
