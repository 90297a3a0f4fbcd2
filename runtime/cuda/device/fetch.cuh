// Copies from the host's pinned memory.
extern "C" __global__ void run(const Fetch fetch) {
  const int64 i = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  // No kernel writes there, so it can be read while the one ahead runs.
  const unsigned word = i < fetch.words ? static_cast<const volatile unsigned*>(fetch.from)[i] : 0;
  await_turn();
  if (i < fetch.words) static_cast<unsigned*>(fetch.to)[i] = word;
}
