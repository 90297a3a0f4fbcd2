// Writes out block-quantised weights as a matrix [depth, columns] of the type T, which generated code defines.
extern "C" __global__ void run(const BlockWidening given) {
  await_turn();
  const int64 item = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  const int each = 32 / given.bits, words = given.depth / each;
  const int64 panel = item / 64 / words, column = panel * 64 + item % 64;
  if (column >= given.columns) return;
  const int top = item / 64 % words * each;
  const int64 setting = (panel * (given.depth / given.block) + top / given.block) * 64 + item % 64;
  const float scale = given.scales[setting], zero = given.zeros[given.has_zeros != 0 ? setting : 0];
  const unsigned word = given.codes[item];
  for (int i = 0; i < each; ++i) {
    const float code = word >> (i * given.bits) & ((1U << given.bits) - 1);
    store(static_cast<T*>(given.to) + int64(top + i) * given.columns + column, (code - zero) * scale);
  }
}
