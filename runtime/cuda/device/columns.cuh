// Moments, ColumnSums, SummedMap, and a Reduce over an inner axis, which has several matrices. All are the sums of a
// term, and of its product with a centred operand; Moments takes the first row for a centre. Each block adds up a
// stripe of rows, and a second kernel adds up the stripes, always in the same order.
//
// The generated code before this defines the types Mapped, Y, Center and Real; kMoments, kProducts, kMaps, kMeans,
// kMaxima and kRun; and Operands, which can load() a run from each of the term's operands, and give its term().

/// With kMaxima, adding is taking the larger. NaN is larger than all.
CNTK_FN Real nothing() { return kMaxima ? -__int_as_float(0x7f800000) : 0; }
CNTK_FN void add(Real& sum, Real term) { sum = !kMaxima ? sum + term : sum > term || sum != sum ? sum : term; }

using Columns = ColumnArguments<Y, Center, Real, Mapped>;

CNTK_FN void finish(const Columns& c, int64 column, Real sum, Real products) {
  if (kMeans) sum /= c.rows;
  if (kMoments && c.rows > 0) {
    sum /= c.rows;
    products = products / c.rows - sum * sum;
    if (products < 0) products = 0;
    sum += widen(c.centers[column]);
  }
  c.first[column] = sum;
  if (kProducts) c.second[column] = products;
}

constexpr int kThreads = kColumnThreads;
constexpr bool kReadsY = kProducts && !kMoments;
constexpr int kRowBytes = sizeof(Operands) + (kReadsY ? sizeof(Pack<Y, kRun>) : 0);
/// The rows whose loads are under way together.
constexpr int kAtOnce = kRowBytes <= 16 ? 8 : kRowBytes <= 48 ? 4 : 2;

/// The rows go from last to first. The kernel ahead has left the last in the cache, and the next wants the first.
CNTK_FN void add_up_rows(const Columns& c, int matrix, int64 first, int step, int column, Real (&sums)[2][kRun]) {
  Real centers[kRun];
#pragma unroll
  for (int k = 0; k < kRun; ++k) centers[k] = kProducts ? widen(c.centers[column + k]) : 0;
  for (int64 row = c.rows - 1 - first; row >= 0; row -= kAtOnce * step) {
    Operands operands[kAtOnce];
    Pack<Y, kRun> y[kAtOnce];
    const auto place = [&](int i) { return (matrix * c.rows + max(row - i * step, 0LL)) * c.columns + column; };
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      operands[i].load(c.operands, place(i));
      if (kReadsY) y[i] = *reinterpret_cast<const Pack<Y, kRun>*>(c.y + place(i));
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const bool is_inside = row >= i * step;
      Pack<Mapped, kRun> mapped;
#pragma unroll
      for (int k = 0; k < kRun; ++k) {
        Real term = operands[i].term(k);
        if (kMaps) store(mapped.at + k, term);
        if (kMoments) term -= centers[k];
        if (is_inside) add(sums[0][k], term);
        if (is_inside && kProducts) sums[1][k] += term * (kMoments ? term : widen(y[i].at[k]) - centers[k]);
      }
      if (kMaps && is_inside) *reinterpret_cast<Pack<Mapped, kRun>*>(c.mapped + place(i)) = mapped;
    }
  }
}

CNTK_FN void add_up_stripe(const Columns& c) {
  constexpr int kWarps = kThreads / 32;
  __shared__ Real of_warps[kWarps][2][32 * kRun];
  const int down = kThreads / c.across;
  const int stripe = blockIdx.x % c.stripes;
  const int matrix = blockIdx.x / c.stripes % c.matrices;
  const int left = blockIdx.x / c.stripes / c.matrices * c.across * kRun;
  const int own = threadIdx.x % c.across * kRun;
  Real sums[2][kRun] = {};
  for (Real& sum : sums[0]) sum = nothing();
  if (left + own < c.columns && c.rows > 0)
    add_up_rows(c, matrix, stripe * down + threadIdx.x / c.across, c.stripes * down, left + own, sums);

  for (int distance = 16; distance >= c.across; distance /= 2) {
#pragma unroll
    for (int i = 0; i < 2 * kRun; ++i)
      add(sums[i / kRun][i % kRun], __shfl_xor_sync(~0U, sums[i / kRun][i % kRun], distance));
  }
#pragma unroll
  for (int i = 0; i < 2 * kRun; ++i) {
    if (threadIdx.x % 32 < c.across) of_warps[threadIdx.x / 32][i / kRun][own + i % kRun] = sums[i / kRun][i % kRun];
  }
  __syncthreads();

  if (threadIdx.x >= c.across * kRun || left + threadIdx.x >= c.columns) return;
  const int64 column = int64(matrix) * c.columns + left + threadIdx.x;
  Real totals[2] = {nothing(), 0};
#pragma unroll
  for (int i = 0; i < 2 * kWarps; ++i) add(totals[i % 2], of_warps[i / 2][i % 2][threadIdx.x]);
  if (c.stripes == 1) return finish(c, column, totals[0], totals[1]);
  for (int i = 0; i < 2; ++i) c.partial[(column * 2 + i) * c.stripes + stripe] = totals[i];
}

/// A warp for each column.
CNTK_FN void add_up_stripes(const Columns& c) {
  constexpr int kEach = 9;
  const int column = (blockIdx.x * kThreads + threadIdx.x) / 32;
  if (column >= c.matrices * c.columns) return;
  Real sums[2] = {nothing(), 0};
  for (int first = threadIdx.x % 32; first < c.stripes; first += 32 * kEach) {
#pragma unroll
    for (int i = 0; i < 2 * kEach; ++i) {
      const int stripe = first + i / 2 * 32;
      add(sums[i % 2], stripe < c.stripes ? c.partial[(int64(column) * 2 + i % 2) * c.stripes + stripe] : nothing());
    }
  }
  for (int distance = 16; distance > 0; distance /= 2) {
    for (Real& sum : sums) add(sum, __shfl_xor_sync(~0U, sum, distance));
  }
  if (threadIdx.x % 32 == 0) finish(c, column, sums[0], sums[1]);
}
