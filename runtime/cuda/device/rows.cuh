// Kernels in which `Threads` threads share a row: some or all of a warp, or a whole block.

template <int Threads, class T>
CNTK_FN T combine_row(T value, const auto& combine) {
  for (int distance = min(Threads, 32) / 2; distance > 0; distance /= 2)
    value = combine(value, __shfl_xor_sync(~0U, value, distance));
  if constexpr (Threads > 32) {
    __shared__ T partial[Threads / 32];
    __syncthreads();
    partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = partial[0];
    for (int warp = 1; warp < Threads / 32; ++warp) value = combine(value, partial[warp]);
  }
  return value;
}

template <int Threads>
struct Row {
  int64 index = (int64(blockIdx.x) * blockDim.x + threadIdx.x) / Threads;
  int lane = threadIdx.x % Threads;
  int64 width;

  CNTK_FN explicit Row(int64 columns) : width(columns) {}

  /// Combines term(column) over the row.
  template <class T>
  CNTK_FN T reduce(T start, const auto& combine, const auto& term) const {
    for (int64 column = lane; column < width; column += Threads) start = combine(start, T(term(column)));
    return combine_row<Threads>(start, combine);
  }
};

struct Add {
  CNTK_FN auto operator()(auto a, auto b) const { return a + b; }
};
struct Larger {
  CNTK_FN auto operator()(auto a, auto b) const { return a > b || a != a ? a : b; }
};
struct Smaller {
  CNTK_FN auto operator()(auto a, auto b) const { return a < b || a != a ? a : b; }
};

template <int Threads, bool Logarithm>
CNTK_FN void softmax(int64 rows, int64 width, const auto* x, auto* out) {
  const Row<Threads> row(width);
  if (row.index >= rows) return;
  x += row.index * width;
  const auto top = row.reduce(widen(x[0]), Larger{}, [&](int64 column) { return widen(x[column]); });
  const auto total = row.reduce(accumulator(x), Add{}, [&](int64 column) { return exp(widen(x[column]) - top); });
  for (int64 column = row.lane; column < width; column += Threads) {
    const auto shifted = widen(x[column]) - top;
    store(out + row.index * width + column, Logarithm ? shifted - log(total) : exp(shifted) / total);
  }
}

template <int Threads, bool Mean>
CNTK_FN void sum(int64 rows, int64 width, const auto* x, auto* out) {
  const Row<Threads> row(width);
  if (row.index >= rows) return;
  const auto total =
      row.reduce(long_accumulator(x), Add{}, [&](int64 column) { return widen(x[row.index * width + column]); });
  if (row.lane == 0) store(out + row.index, Mean && width > 0 ? total / width : total);
}

/// The rows are not empty.
template <int Threads, class Choice>
CNTK_FN void extreme(int64 rows, int64 width, const auto* x, auto* out) {
  const Row<Threads> row(width);
  if (row.index >= rows) return;
  x += row.index * width;
  const auto best = row.reduce(widen(x[0]), Choice{}, [&](int64 column) { return widen(x[column]); });
  if (row.lane == 0) store(out + row.index, best);
}

/// The largest value and its first position. NaN is never the largest, unless there is nothing else.
template <int Threads>
CNTK_FN void largest(int64 rows, int64 width, const auto* x, auto* values, int64* positions) {
  const Row<Threads> row(width);
  if (row.index >= rows) return;
  x += row.index * width;
  // A vocabulary is one long row, so many loads are under way at once.
  constexpr int kAtOnce = Threads > 32 ? 16 : 4;
  auto best = widen(x[0]);
  int64 place = 0;
  for (int64 column = row.lane; column < width; column += kAtOnce * Threads) {
    decltype(best) own[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) own[i] = widen(x[column + i * Threads < width ? column + i * Threads : 0]);
    auto peak = best;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) peak = fmax(peak, own[i]);
    int found = 0;
#pragma unroll
    for (int i = kAtOnce - 1; i >= 0; --i) found = own[i] == peak ? i : found;
    if (peak != best && peak == peak) place = column + found * Threads;
    best = peak;
  }
  const auto top = combine_row<Threads>(best, [](auto a, auto b) { return fmax(a, b); });
  const int64 first =
      combine_row<Threads>(best == top || top != top ? place : width, [](int64 a, int64 b) { return a < b ? a : b; });
  if (row.lane != 0) return;
  store(values + row.index, top);
  positions[row.index] = first;
}

/// A row is read once, into registers, `Run` elements at a time.
template <int Threads, int Width, int Run, bool Centered, class X, class Scale, class Bias, class Out>
CNTK_FN void normalize(int64 rows, double epsilon, const X* x, const Scale* scale, const Bias* bias, Out* out) {
  const Row<Threads> row(Width);
  if (row.index >= rows) return;
  using Real = decltype(widen(*x));
  constexpr int kOwn = (Width / Run + Threads - 1) / Threads;
  const auto for_runs = [&](const auto& work) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (const int run = i * Threads + row.lane; run < Width / Run) work(i, run);
    }
  };
  Pack<X, Run> own[kOwn];
  Pack<Scale, Run> scales[kOwn];
  Pack<Bias, Run> biases[kOwn];
  for_runs([&](int i, int run) {
    own[i] = reinterpret_cast<const Pack<X, Run>*>(x + row.index * Width)[run];
    scales[i] = reinterpret_cast<const Pack<Scale, Run>*>(scale)[run];
    biases[i] = reinterpret_cast<const Pack<Bias, Run>*>(bias)[run];
  });
  const auto mean_of = [&](const auto& term) {
    Real total = 0;
    for_runs([&](int i, int) {
#pragma unroll
      for (int k = 0; k < Run; ++k) total += term(widen(own[i].at[k]));
    });
    return combine_row<Threads>(total, Add{}) / Width;
  };
  const Real mean = Centered ? mean_of([](Real value) { return value; }) : 0;
  // What the mean has lost to rounding may be as large as the deviations are.
  const Real error = Centered ? mean_of([&](Real value) { return value - mean; }) : 0;
  const Real variance = mean_of([&](Real value) { return (value - mean) * (value - mean); }) - error * error;
  const Real factor = 1 / sqrt((variance < 0 ? 0 : variance) + Real(epsilon));
  for_runs([&](int i, int run) {
    Pack<Out, Run> results;
#pragma unroll
    for (int k = 0; k < Run; ++k)
      store(results.at + k,
            (widen(own[i].at[k]) - mean - error) * factor * widen(scales[i].at[k]) + widen(biases[i].at[k]));
    reinterpret_cast<Pack<Out, Run>*>(out + row.index * Width)[run] = results;
  });
}
