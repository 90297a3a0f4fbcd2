// Flash attention.
//
// Attention in one pass: the softmax is rescaled as its largest score grows, so no score reaches global memory.

struct Rows {
  int64 offset, batch_stride, head_stride, row_stride;

  CNTK_FN int64 at(int64 sample, int64 head, int64 row) const {
    return offset + sample * batch_stride + head * head_stride + row * row_stride;
  }
};

struct Settings {
  int64 heads, key_heads, queries, keys;
  Rows query, key, value, mask, result;
  double scale;
  int64 zero_if_masked;

  CNTK_FN float divided(float sum, float total) const {
    return total > 0 || (zero_if_masked == 0 && keys > 0) ? sum / total : 0.0F;
  }
};

struct NoMask {};
CNTK_FN float mask_at(NoMask, int64) { return 0; }
CNTK_FN float mask_at(const auto* mask, int64 place) { return widen(mask[place]); }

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
        scores[r][j] = column < s.keys ? scores[r][j] * float(s.scale) + mask_at(mask, mask_row + column) : hidden();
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
        store(out + s.result.at(sample, head, top + first + r) + column, s.divided(sums[r][i / 4][i % 4], totals[r]));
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
    float masks[kKeys];
    float values[kKeys][kValueParts];
#pragma unroll
    for (int j = 0; j < kKeys; ++j) {
      const int64 key = min(first + j, s.keys - 1);
      masks[j] = first + j < s.keys ? mask_at(mask, s.mask.at(sample, head, row) + key) : hidden();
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
      const float score = scores[j] * float(s.scale) + masks[j];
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
  store(out + s.result.at(sample, head, row) + threadIdx.x, s.divided(sum, total));
}
