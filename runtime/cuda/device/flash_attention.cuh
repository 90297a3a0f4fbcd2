// Flash attention.
//
// Attention in one pass: the softmax is rescaled as its largest score grows, so no score reaches global memory.
//
// The generated code before this defines kCaps, kHides and kRepairs.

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

/// With kRepairs, cuDNN has run already. It adds the mask in half precision, so its result is right for a query unless
/// a hidden NaN has spoilt it, or every key is hidden. All of a block's threads ask, for its `count` queries.
CNTK_FN bool are_done(const Settings& s, auto mask, const auto* out, int64 sample, int64 head, int64 top, int count) {
  if (!kRepairs) return false;
  const int64 row = top + threadIdx.x;
  bool is_done = true;
  if (threadIdx.x < count && row < s.queries) {
    const auto is_visible = [&](int64 key) { return mask.at(s.mask.at(sample, head, row) + key).term > -256; };
    const float first = widen(out[s.result.at(sample, head, row)]);
    is_done = is_visible(max(row + s.keys - s.queries, 0LL));
    for (int64 key = 0; key < s.keys && !is_done; ++key) is_done = is_visible(key);
    is_done &= first - first == 0;
  }
  return __syncthreads_and(is_done);
}

// The largest score starts finite, so that a run of scores of minus infinity gives weights of zero.
constexpr float kLowest = -3.402823466e38F;
CNTK_FN float hidden() { return __uint_as_float(0xff800000U); }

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
  if (are_done(s, mask, out, sample, head, top, kQueries)) return;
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

/// For the steps of a decoder. A block takes one query, and its warps share out the keys.
template <int Warps, int KeyWidth, int ValueWidth>
CNTK_FN void attend_by_query(const Settings& s, const auto* q, const auto* k, const auto* v, auto mask, auto* out) {
  constexpr int kKeyParts = (KeyWidth + 31) / 32;
  constexpr int kValueParts = (ValueWidth + 31) / 32;
  constexpr int kKeys = 4;
  const int64 row = blockIdx.x % s.queries;
  const int64 head = blockIdx.x / s.queries % s.heads;
  const int64 sample = blockIdx.x / s.queries / s.heads;
  const int64 key_head = head * s.key_heads / s.heads;
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const auto part_of = [&](const auto* elements, int part, int width) {
    return 32 * part + lane < width ? widen(elements[32 * part + lane]) : 0.0F;
  };

  float query[kKeyParts];
#pragma unroll
  for (int part = 0; part < kKeyParts; ++part) query[part] = part_of(q + s.query.at(sample, head, row), part, KeyWidth);
  float largest = kLowest;
  float total = 0;
  float sums[kValueParts] = {};
  for (int64 first = warp * kKeys; first < s.keys; first += Warps * kKeys) {
    float scores[kKeys] = {};
    Masking masks[kKeys];
    float values[kKeys][kValueParts];
#pragma unroll
    for (int j = 0; j < kKeys; ++j) {
      const int64 key = min(first + j, s.keys - 1);
      masks[j] = mask.at(s.mask.at(sample, head, row) + key);
#pragma unroll
      for (int part = 0; part < kKeyParts; ++part)
        scores[j] += query[part] * part_of(k + s.key.at(sample, key_head, key), part, KeyWidth);
#pragma unroll
      for (int part = 0; part < kValueParts; ++part)
        values[j][part] = part_of(v + s.value.at(sample, key_head, key), part, ValueWidth);
    }
#pragma unroll
    for (int j = 0; j < kKeys; ++j) {
      for (int distance = 16; distance > 0; distance /= 2) scores[j] += __shfl_xor_sync(~0U, scores[j], distance);
      const float score = first + j < s.keys ? masks[j].score(s, scores[j]) : hidden();
      const float peak = fmaxf(largest, score);
      const float shrink = __expf(largest - peak);
      const float weight = __expf(score - peak);
      largest = peak;
      total = total * shrink + weight;
#pragma unroll
      for (int part = 0; part < kValueParts; ++part) sums[part] = sums[part] * shrink + weight * values[j][part];
    }
  }

  __shared__ float peaks[Warps], totals[Warps], partial[Warps][32 * kValueParts];
  peaks[warp] = largest;
  totals[warp] = total;
#pragma unroll
  for (int part = 0; part < kValueParts; ++part) partial[warp][32 * part + lane] = sums[part];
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
