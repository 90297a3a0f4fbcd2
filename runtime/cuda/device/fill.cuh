extern "C" __global__ void run(const Fill fill) {
  await_turn();
  const int64 i = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < fill.runs) static_cast<uint4*>(fill.to)[i] = {fill.word, fill.word, fill.word, fill.word};
}
