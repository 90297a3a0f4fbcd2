// Copies a matrix in half precision into a larger one, whose rows have `runs_across` times four elements. The rest is
// 0.
extern "C" __global__ void run(Pack<uint16, 4>* to, const uint16* from, int rows, int columns, int runs_across,
                               int runs) {
  await_turn();
  const unsigned run = blockIdx.x * blockDim.x + threadIdx.x;
  if (run >= runs) return;
  const int row = run / runs_across, first = run % runs_across * 4;
  Pack<uint16, 4> four;
  for (int k = 0; k < 4; ++k)
    four.at[k] = row < rows && first + k < columns ? from[int64(row) * columns + first + k] : 0;
  to[run] = four;
}
