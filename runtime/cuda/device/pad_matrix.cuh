// Copies a matrix in half precision into a larger one. The rest is 0.
extern "C" __global__ void run(const PaddedMatrix matrix) {
  await_turn();
  const unsigned run = blockIdx.x * blockDim.x + threadIdx.x;
  if (run >= matrix.runs) return;
  const int row = run / matrix.runs_across, first = run % matrix.runs_across * 4;
  const uint16* from = static_cast<const uint16*>(matrix.from) + int64(row) * matrix.columns + first;
  Pack<uint16, 4> four;
  for (int k = 0; k < 4; ++k) four.at[k] = row < matrix.rows && first + k < matrix.columns ? from[k] : 0;
  static_cast<Pack<uint16, 4>*>(matrix.to)[run] = four;
}
