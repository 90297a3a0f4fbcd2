extern "C" __global__ void run(uint4* to, unsigned word, int64 count) {
  await_turn();
  const int64 i = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) to[i] = {word, word, word, word};
}
