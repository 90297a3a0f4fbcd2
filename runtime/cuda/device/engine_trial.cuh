// The data on which a library's engine is tried, and the comparison of its results with those of our plain kernel.

template <class T>
CNTK_FN void work(const TrialFill<T>& fill) {
  const int64 i = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i >= fill.count) return;
  const int64 place = i % fill.period;
  uint64 bits = (place + (uint64(fill.seed) << 40U)) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ bits >> 30U) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ bits >> 27U) * 0x94d049bb133111ebULL;
  const float infinity = __uint_as_float(0x7f800000U);
  const float number = float(int(bits >> 32U) | 1) * 0x1p-31F * fill.scale;
  store(fill.to + i, place == fill.infinity_at ? infinity : place == fill.nan_at ? infinity - infinity : number);
}

/// The bits of numbers that are not negative are in the order of the numbers.
CNTK_FN void raise_to(float& largest, float number) {
  for (int distance = 16; distance > 0; distance /= 2) number = fmaxf(number, __shfl_xor_sync(~0U, number, distance));
  if (threadIdx.x % 32 == 0 && number > largest) atomicMax(reinterpret_cast<int*>(&largest), __float_as_int(number));
}

template <class T, class Real>
CNTK_FN void work(const TrialComparison<T, Real>& c) {
  const int64 i = min(int64(blockIdx.x) * blockDim.x + threadIdx.x, c.count - 1);
  Real expected = c.expected[i % c.period] * Real(c.factor);
  if (c.bias != nullptr) expected += widen(c.bias[i % c.channels]);
  if (c.residual != nullptr) expected += widen(c.residual[i]);
  if (c.rectifies != 0 && expected < 0) expected = 0;
  const Real found = widen(c.found[i]);
  const bool are_finite = isfinite(found) && isfinite(expected);
  if (!are_finite && found != expected && !(isnan(found) && isnan(expected))) c.differences->has_misplaced = 1;
  raise_to(c.differences->largest_error, are_finite ? fabs(found - expected) : 0);
  raise_to(c.differences->largest_expected, are_finite ? fabs(expected) : 0);
}
