// Flash attention.
//
// Attention in one pass: the softmax is rescaled as its largest score grows, so no score reaches global memory.
//
// The generated code before this defines kCaps and kHides.

using Settings = AttentionArguments;

CNTK_FN bool gives_zeros(const Settings& s, float total) {
  return total == 0 ? s.zero_if_masked != 0 || s.keys == 0 : total != total && s.zero_if_nan != 0;
}
CNTK_FN float divided(const Settings& s, float sum, float total) { return gives_zeros(s, total) ? 0.0F : sum / total; }

/// Stands for a mask or for factors that a node does not have.
struct Absent {};
CNTK_FN float number_at(Absent, int64, float neutral) { return neutral; }
CNTK_FN float number_at(const auto* numbers, int64 place, float) { return widen(numbers[place]); }

/// What makes a score of one product.
struct Masking {
  float term, factor;

  CNTK_FN float score(const Settings& s, float product) const {
    if (kCaps) product = tanhf(product * s.tanh_scale);
    return factor == 0 || (kHides && term <= s.hidden) ? term : product * factor * s.scale + term;
  }
};

template <class Terms, class Factors>
struct Mask {
  Terms terms;
  Factors factors;

  CNTK_FN Masking at(int64 place) const { return {number_at(terms, place, 0), number_at(factors, place, 1)}; }
};
template <class Terms, class Factors>
CNTK_FN Mask<Terms, Factors> mask_of(Terms terms, Factors factors) {
  return {terms, factors};
}

// The largest score starts finite, so that a run of scores of minus infinity gives weights of zero.
constexpr float kLowest = -3.402823466e38F;
CNTK_FN float hidden() { return __uint_as_float(0xff800000U); }

/// Among the four lanes that share a row of a tensor core's result.
CNTK_FN float over_row(float value, const auto& combine) {
  value = combine(value, __shfl_xor_sync(~0U, value, 1));
  return combine(value, __shfl_xor_sync(~0U, value, 2));
}

constexpr int kTileThreads = 256;

/// Copies `Height` rows from `top` on, and `Width` columns from `left` on. What lies outside the matrix is zero.
template <int Height, int Width, int Pitch>
CNTK_FN void load_tile(float (*tile)[Pitch], const auto* matrix, int64 stride, int64 top, int64 rows, int left,
                       int columns) {
#pragma unroll
  for (int step = 0; step < Height * Width / kTileThreads; ++step) {
    const int row = (step * kTileThreads + threadIdx.x) / Width;
    const int column = threadIdx.x % Width;
    const bool is_inside = top + row < rows && left + column < columns;
    tile[row][column] = is_inside ? widen(matrix[(top + row) * stride + left + column]) : 0.0F;
  }
}

CNTK_FN Pack<float, 4> four_at(const float& first) { return reinterpret_cast<const Pack<float, 4>&>(first); }

/// A block takes 16 * Own queries, and 64 keys at a time. Each half of a warp has `Own` of the queries.
template <int Own, int KeyWidth, int ValueWidth>
CNTK_FN void attend_in_tiles(const Settings& s, const auto* q, const auto* k, const auto* v, auto mask, auto* out) {
  constexpr int kQueries = 16 * Own;
  constexpr int kKeys = 64;
  constexpr int kDepth = 32;
  constexpr int kParts = (ValueWidth + 63) / 64;
  // Four more columns spread the rows over the banks.
  __shared__ __align__(16) float operands[64 + kKeys][kDepth + 4];
  __shared__ __align__(16) float weights[kQueries][kKeys + 4];
  const auto query_tile = operands;
  const auto key_tile = operands + 64;
  const auto value_tile = reinterpret_cast<float (*)[64]>(operands);

  const int64 blocks = (s.queries + kQueries - 1) / kQueries;
  const int64 top = blockIdx.x % blocks * kQueries;
  const int64 head = blockIdx.x / blocks % s.heads;
  const int64 sample = blockIdx.x / blocks / s.heads;
  q += s.query.at(sample, head, 0);
  k += s.key.at(sample, head * s.key_heads / s.heads, 0);
  v += s.value.at(sample, head * s.key_heads / s.heads, 0);
  const int lane = threadIdx.x % 16;
  const int first = threadIdx.x / 16 * Own;

  float largest[Own];
  float totals[Own] = {};
  float sums[Own][kParts][4] = {};
#pragma unroll
  for (int r = 0; r < Own; ++r) largest[r] = kLowest;

  for (int64 key = 0; key < s.keys; key += kKeys) {
    float scores[Own][4] = {};
    for (int left = 0; left < KeyWidth; left += kDepth) {
      __syncthreads();
      load_tile<kQueries, kDepth>(query_tile, q, s.query.row_stride, top, s.queries, left, KeyWidth);
      load_tile<kKeys, kDepth>(key_tile, k, s.key.row_stride, key, s.keys, left, KeyWidth);
      __syncthreads();
#pragma unroll
      for (int d = 0; d < kDepth; d += 4) {
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          const auto b = four_at(key_tile[lane + 16 * j][d]);
#pragma unroll
          for (int r = 0; r < Own; ++r) {
            const auto a = four_at(query_tile[first + r][d]);
#pragma unroll
            for (int i = 0; i < 4; ++i) scores[r][j] += a.at[i] * b.at[i];
          }
        }
      }
    }

#pragma unroll
    for (int r = 0; r < Own; ++r) {
      const int64 mask_row = s.mask.at(sample, head, min(top + first + r, s.queries - 1));
      float peak = largest[r];
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const int64 column = key + lane + 16 * j;
        scores[r][j] = column < s.keys ? mask.at(mask_row + column).score(s, scores[r][j]) : hidden();
        peak = fmaxf(peak, scores[r][j]);
      }
      for (int distance = 8; distance > 0; distance /= 2) peak = fmaxf(peak, __shfl_xor_sync(~0U, peak, distance));
      const float shrink = __expf(largest[r] - peak);
      largest[r] = peak;
      totals[r] *= shrink;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        totals[r] += weights[first + r][lane + 16 * j] = __expf(scores[r][j] - peak);
#pragma unroll
        for (int part = 0; part < kParts; ++part) sums[r][part][j] *= shrink;
      }
    }

#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      __syncthreads();
      load_tile<kKeys, 64>(value_tile, v, s.value.row_stride, key, s.keys, 64 * part, ValueWidth);
      __syncthreads();
#pragma unroll 4
      for (int row = 0; row < kKeys; row += 4) {
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const auto b = four_at(value_tile[row + i][4 * lane]);
#pragma unroll
          for (int r = 0; r < Own; ++r) {
            const float weight = four_at(weights[first + r][row]).at[i];
#pragma unroll
            for (int j = 0; j < 4; ++j) sums[r][part][j] += weight * b.at[j];
          }
        }
      }
    }
  }

#pragma unroll
  for (int r = 0; r < Own; ++r) {
    for (int distance = 8; distance > 0; distance /= 2) totals[r] += __shfl_xor_sync(~0U, totals[r], distance);
#pragma unroll
    for (int i = 0; i < 4 * kParts; ++i) {
      const int column = i / 4 * 64 + 4 * lane + i % 4;
      if (top + first + r < s.queries && column < ValueWidth)
        store(out + s.result.at(sample, head, top + first + r) + column, divided(s, sums[r][i / 4][i % 4], totals[r]));
    }
  }
}

/// For the steps of a decoder. A block takes one query. A few lanes share each key, and read `Run` elements at once.
template <int Warps, int Run, int KeyWidth, int ValueWidth, class K, class V>
CNTK_FN void attend_by_query(const Settings& s, const auto* q, const K* k, const V* v, auto mask, auto* out) {
  constexpr int kRuns = (KeyWidth > ValueWidth ? KeyWidth : ValueWidth) / Run;
  constexpr int kLanes = kRuns > 16 ? 32 : kRuns > 8 ? 16 : kRuns > 4 ? 8 : 4;
  constexpr int kParts = (kRuns + kLanes - 1) / kLanes, kTeams = 32 * Warps / kLanes;
  constexpr int kKeys = 4;
  const int64 row = blockIdx.x % unsigned(s.queries);
  const int64 head = blockIdx.x / unsigned(s.queries) % unsigned(s.heads);
  const int64 sample = blockIdx.x / unsigned(s.queries) / unsigned(s.heads);
  const int64 key_head = unsigned(head) / (unsigned(s.heads) / unsigned(s.key_heads));
  const int lane = threadIdx.x % kLanes;
  const auto part_of = [&]<class T>(const T* elements, int part, int width) {
    const int run = kLanes * part + lane;
    return run * Run < width ? reinterpret_cast<const Pack<T, Run>*>(elements)[run] : Pack<T, Run>{};
  };

  decltype(part_of(q, 0, 0)) query[kParts];
#pragma unroll
  for (int part = 0; part < kParts; ++part) query[part] = part_of(q + s.query.at(sample, head, row), part, KeyWidth);
  float largest = kLowest;
  float total = 0;
  float sums[kParts][Run] = {};
  const auto shrink_to = [&](float peak) {
    const float shrink = __expf(largest - peak);
    largest = peak;
    total *= shrink;
#pragma unroll
    for (int i = 0; i < kParts * Run; ++i) sums[i / Run][i % Run] *= shrink;
  };
  // The teams of a warp go round equally often.
  for (int64 top = threadIdx.x / 32 * (32 / kLanes); top < s.keys; top += kTeams * kKeys) {
    const int64 first = top + threadIdx.x % 32 / kLanes;
    Masking masks[kKeys];
    Pack<K, Run> keys[kKeys][kParts];
    Pack<V, Run> values[kKeys][kParts];
#pragma unroll
    for (int j = 0; j < kKeys; ++j) {
      const int64 key = min(first + j * kTeams, s.keys - 1);
      masks[j] = mask.at(s.mask.at(sample, head, row) + key);
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        keys[j][part] = part_of(k + s.key.at(sample, key_head, key), part, KeyWidth);
        values[j][part] = part_of(v + s.value.at(sample, key_head, key), part, ValueWidth);
      }
    }
    keep_loads_early();
    float scores[kKeys] = {};
    float peak = largest;
#pragma unroll
    for (int j = 0; j < kKeys; ++j) {
#pragma unroll
      for (int i = 0; i < kParts * Run; ++i)
        scores[j] += widen(query[i / Run].at[i % Run]) * widen(keys[j][i / Run].at[i % Run]);
      for (int distance = kLanes / 2; distance > 0; distance /= 2)
        scores[j] += __shfl_xor_sync(~0U, scores[j], distance);
      scores[j] = first + j * kTeams < s.keys ? masks[j].score(s, scores[j]) : hidden();
      peak = fmaxf(peak, scores[j]);
    }
    shrink_to(peak);
#pragma unroll
    for (int j = 0; j < kKeys; ++j) {
      const float weight = __expf(scores[j] - peak);
      total += weight;
#pragma unroll
      for (int i = 0; i < kParts * Run; ++i) sums[i / Run][i % Run] += weight * widen(values[j][i / Run].at[i % Run]);
    }
  }

  float peak = largest;
  for (int distance = 16; distance >= kLanes; distance /= 2) peak = fmaxf(peak, __shfl_xor_sync(~0U, peak, distance));
  shrink_to(peak);
  const auto over_warp = [](float value) {
    for (int distance = 16; distance >= kLanes; distance /= 2) value += __shfl_xor_sync(~0U, value, distance);
    return value;
  };
  __shared__ float peaks[Warps], totals[Warps], partial[Warps][kParts * kLanes * Run];
  const int warp = threadIdx.x / 32;
  peaks[warp] = largest;
  totals[warp] = over_warp(total);
#pragma unroll
  for (int i = 0; i < kParts * Run; ++i)
    partial[warp][(i / Run * kLanes + lane) * Run + i % Run] = over_warp(sums[i / Run][i % Run]);
  __syncthreads();
  if (threadIdx.x >= ValueWidth) return;
  for (int other = 0; other < Warps; ++other) largest = fmaxf(largest, peaks[other]);
  float sum = total = 0;
  for (int other = 0; other < Warps; ++other) {
    total += totals[other] * __expf(peaks[other] - largest);
    sum += partial[other][threadIdx.x] * __expf(peaks[other] - largest);
  }
  store(out + s.result.at(sample, head, row) + threadIdx.x, divided(s, sum, total));
}
