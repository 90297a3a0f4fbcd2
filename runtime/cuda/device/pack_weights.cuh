// Puts a layer's weights in the order in which gemm_mma.cuh reads them: by 16 columns, then by 32 inputs.
extern "C" __global__ void run(const WeightPacking weights) {
  await_turn();
  const unsigned at = blockIdx.x * blockDim.x + threadIdx.x;
  if (at >= weights.size) return;
  const unsigned steps = (weights.taps * weights.pitch + 31) / 32;
  const int line = at / 32 % 16, input = at / 512 % steps * 32 + at % 32;
  // In this order, each lane ends with four neighbouring columns.
  const int column = at / 512 / steps * 16 + line % 8 / 2 * 4 + line / 8 * 2 + line % 2;
  const int tap = input / weights.pitch, channel = input % weights.pitch;
  const auto* from = static_cast<const uint16*>(weights.from);
  static_cast<uint16*>(weights.to)[at] = column < weights.columns && tap < weights.taps && channel < weights.channels
                                             ? from[weights.first + column * weights.column_stride +
                                                    tap * weights.tap_stride + channel * weights.channel_stride]
                                             : 0;
}
