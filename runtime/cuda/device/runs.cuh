// Some portable kernels again, with a thread for each `Run` neighbouring channels, which move in one access.

template <int Run, class T>
CNTK_FN Pack<T, Run> run_at(const T* elements, Index first) {
  return *reinterpret_cast<const Pack<T, Run>*>(elements + first);
}

template <int Run>
CNTK_FN void for_run(const auto& work) {
#pragma unroll
  for (int k = 0; k < Run; ++k) work(k);
}

template <int Run, class T>
CNTK_FN void store_run(T* place, const auto& value) {
  Pack<T, Run> run;
  for_run<Run>([&](int k) { store(run.at + k, value(k)); });
  *reinterpret_cast<Pack<T, Run>*>(place) = run;
}

template <int Run>
CNTK_FN void in_runs(const cntk::portable::Gather& gather, Index i, const auto* data, const auto* indices, auto* out) {
  const Index row = i / Index(gather.inner);
  const Long index = indices[row % Index(gather.count)];
  if (index < 0 || index >= gather.extent) return store_run<Run>(out + i, [&](int) { return gather.fill; });
  const Index source = row / Index(gather.count) * gather.extent + index;
  const auto run = run_at<Run>(data, source * Index(gather.inner) + i % Index(gather.inner));
  store_run<Run>(out + i, [&](int k) { return widen(run.at[k]); });
}

template <int Run>
CNTK_FN void in_runs(const cntk::portable::Pool& pool, Index i, const auto* x, auto* out) {
  decltype(accumulator(x)) results[Run] = {};
  int count = 0;
  pool.window.for_each_tap<false>(i / pool.channels, [&](Index, Index source) {
    const auto run = run_at<Run>(x, source * pool.channels + i % pool.channels);
    for_run<Run>([&](int k) {
      const auto value = widen(run.at[k]);
      const bool leads = count == 0 || cntk::portable::exceeds(value, results[k]);
      results[k] = pool.average != 0 ? results[k] + value : leads ? value : results[k];
    });
    ++count;
  });
  const int divisor = pool.count_padding != 0 ? pool.window.volume(pool.window.kernel) : count;
  store_run<Run>(out + i, [&](int k) { return pool.average != 0 && count > 0 ? results[k] / divisor : results[k]; });
}

template <int Run>
CNTK_FN void in_runs(const cntk::portable::PoolMaxima& pool, Index i, const auto* x, auto* out) {
  decltype(widen(*x)) largest[Run] = {};
  int taps[Run] = {};
  bool is_first = true;
  pool.window.for_each_tap<false>(i / pool.channels, [&](Index tap, Index source) {
    const auto run = run_at<Run>(x, source * pool.channels + i % pool.channels);
    for_run<Run>([&](int k) {
      const bool leads = is_first || cntk::portable::exceeds(widen(run.at[k]), largest[k]);
      largest[k] = leads ? widen(run.at[k]) : largest[k];
      taps[k] = leads ? tap : taps[k];
    });
    is_first = false;
  });
  store_run<Run>(out + i, [&](int k) { return taps[k]; });
}

template <int Run>
CNTK_FN void in_runs(const cntk::portable::MaxPoolGradient& pool, Index i, const auto* /*x*/, const auto* gradient,
                     const auto* maxima, auto* out) {
  decltype(accumulator(gradient)) sums[Run] = {};
  pool.window.for_each_tap<true>(i / pool.channels, [&](Index tap, Index target) {
    const auto shares = run_at<Run>(gradient, target * pool.channels + i % pool.channels);
    const auto taps = run_at<Run>(maxima, target * pool.channels + i % pool.channels);
    for_run<Run>([&](int k) { sums[k] += taps.at[k] == tap ? widen(shares.at[k]) : 0; });
  });
  store_run<Run>(out + i, [&](int k) { return sums[k]; });
}

template <int Run>
CNTK_FN void in_runs(const cntk::portable::AveragePoolGradient& pool, Index i, const auto* /*x*/, const auto* gradient,
                     auto* out) {
  decltype(accumulator(gradient)) sums[Run] = {};
  pool.window.for_each_tap<true>(i / pool.channels, [&](Index, Index target) {
    const auto shares = run_at<Run>(gradient, target * pool.channels + i % pool.channels);
    const Index divisor = pool.divisor(target);
    for_run<Run>([&](int k) { sums[k] += widen(shares.at[k]) / divisor; });
  });
  store_run<Run>(out + i, [&](int k) { return sums[k]; });
}
