// Copies between any memory that the card can reach.
extern "C" __global__ void run(const PlainCopy copy) {
  await_turn();
  const int64 i = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= copy.count) return;
  const auto move = [&]<class T>(T) { static_cast<T*>(copy.to)[i] = static_cast<const T*>(copy.from)[i]; };
  copy.unit == 16 ? move(uint4{}) : copy.unit == 4 ? move(0U) : move(uint8{});
}
