// Moments and ColumnSums. Both are the sums of a term, and of its product with a centred operand; Moments takes the
// first row for a centre. Each block adds up a stripe of rows, and a second kernel adds up the stripes, always in the
// same order. The generated code before this defines the types X, Y, Center and Real, and kMoments, kProducts and kRun.

struct Columns {
  const X* x;
  const Y* y;
  const Center* centers;
  Real* first;
  Real* second;
  Real* partial;  // [2, columns, stripes]
  int64 rows;
  int columns, stripes;
  int across;  // how many threads of a block share a row

  CNTK_FN void finish(int column, Real sum, Real products) const {
    if (kMoments && rows > 0) {
      sum /= rows;
      products = products / rows - sum * sum;
      if (products < 0) products = 0;
      sum += widen(centers[column]);
    }
    first[column] = sum;
    if (kProducts) second[column] = products;
  }
};

constexpr int kThreads = 256;

CNTK_FN void add_up_stripe(const Columns& c) {
  __shared__ Real shared[2][kRun][kThreads];
  const int down = kThreads / c.across;
  const int level = threadIdx.x / c.across;
  const int stripe = blockIdx.x % c.stripes;
  const int column = (blockIdx.x / c.stripes * c.across + threadIdx.x % c.across) * kRun;
  Real sums[2][kRun] = {};
  if (column < c.columns && c.rows > 0) {
    Real centers[kRun];
    for (int k = 0; k < kRun; ++k) centers[k] = kProducts ? widen(c.centers[column + k]) : 0;
#pragma unroll 4
    for (int64 row = stripe * down + level; row < c.rows; row += c.stripes * down) {
      const auto x = *reinterpret_cast<const Pack<X, kRun>*>(c.x + row * c.columns + column);
      Pack<Y, kRun> y;
      if (kProducts && !kMoments) y = *reinterpret_cast<const Pack<Y, kRun>*>(c.y + row * c.columns + column);
#pragma unroll
      for (int k = 0; k < kRun; ++k) {
        const Real term = kMoments ? widen(x.at[k]) - centers[k] : widen(x.at[k]);
        sums[0][k] += term;
        if (kProducts) sums[1][k] += term * (kMoments ? term : widen(y.at[k]) - centers[k]);
      }
    }
  }
  for (int half = down / 2; half > 0; half /= 2) {
    for (int i = 0; i < 2 * kRun; ++i) shared[i / kRun][i % kRun][threadIdx.x] = sums[i / kRun][i % kRun];
    __syncthreads();
    for (int i = 0; i < 2 * kRun && level < half; ++i)
      sums[i / kRun][i % kRun] += shared[i / kRun][i % kRun][threadIdx.x + half * c.across];
    __syncthreads();
  }
  if (level > 0 || column >= c.columns) return;
  for (int k = 0; k < kRun; ++k) {
    if (c.stripes == 1) {
      c.finish(column + k, sums[0][k], sums[1][k]);
    } else {
      for (int i = 0; i < 2; ++i) c.partial[(int64(i) * c.columns + column + k) * c.stripes + stripe] = sums[i][k];
    }
  }
}

/// A warp for each column.
CNTK_FN void add_up_stripes(const Columns& c) {
  const int column = (blockIdx.x * kThreads + threadIdx.x) / 32;
  if (column >= c.columns) return;
  Real sums[2] = {};
  for (int i = 0; i < 2; ++i) {
    for (int stripe = threadIdx.x % 32; stripe < c.stripes; stripe += 32)
      sums[i] += c.partial[(int64(i) * c.columns + column) * c.stripes + stripe];
    for (int distance = 16; distance > 0; distance /= 2) sums[i] += __shfl_xor_sync(~0U, sums[i], distance);
  }
  if (threadIdx.x % 32 == 0) c.finish(column, sums[0], sums[1]);
}
