// Copies from the host's pinned memory.
extern "C" __global__ void run(unsigned* to, const volatile unsigned* from, int64 count) {
  const int64 i = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  // No kernel writes there, so it can be read while the one ahead runs.
  const unsigned word = i < count ? from[i] : 0;
  await_turn();
  if (i < count) to[i] = word;
}
