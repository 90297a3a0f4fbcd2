// Gives each pixel of three channels in half precision a fourth, which is zero.
extern "C" __global__ void run(Pack<uint16, 4>* to, const uint16* from, int64 pixels) {
  await_turn();
  const int64 i = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < pixels) to[i] = {{from[3 * i], from[3 * i + 1], from[3 * i + 2], 0}};
}
