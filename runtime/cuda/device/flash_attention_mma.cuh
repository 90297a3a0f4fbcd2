// Flash attention by mma.sync.
//
// Attention on the tensor cores, for use after flash_attention.cuh. A warp takes 16 queries, and reads its operands
// straight into registers, in runs of eight.

CNTK_FN unsigned transposed(unsigned pair) {
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/// A lane's runs of one row, one for each 32 columns.
template <int Width>
struct Runs {
  static constexpr int kCount = (Width + 31) / 32;
  uint4 at[kCount];

  CNTK_FN static bool has(int i) { return Width % 32 == 0 || i * 32 + threadIdx.x % 4 * 8 < Width; }
  CNTK_FN void load(const auto* row) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      at[i] = has(i) ? reinterpret_cast<const uint4*>(row)[i * 4 + threadIdx.x % 4] : uint4{};
  }
};

template <int KeyWidth, int ValueWidth, class Half>
CNTK_FN void attend_in_half(const Settings& s, const Half* q, const Half* k, const Half* v, auto mask, Half* out) {
  constexpr int kEights = KeyWidth + ValueWidth <= 64 ? 8 : KeyWidth + ValueWidth <= 128 ? 4 : 2;
  constexpr int kValueRuns = Runs<ValueWidth>::kCount;
  constexpr float kLog2e = 1.442695041F;
  const int queries = s.queries, keys = s.keys;
  const unsigned blocks = (queries + blockDim.x / 2 - 1) / (blockDim.x / 2);
  const int top = blockIdx.x % blocks * (blockDim.x / 2) + threadIdx.x / 32 * 16;
  const unsigned head = blockIdx.x / blocks % unsigned(s.heads);
  const unsigned sample = blockIdx.x / blocks / unsigned(s.heads);
  const unsigned key_head = head * unsigned(s.key_heads) / unsigned(s.heads);
  const int line = threadIdx.x % 32 / 4;
  if (top >= queries) return;
  k += s.key.at(sample, key_head, 0);
  v += s.value.at(sample, key_head, 0);

  Runs<KeyWidth> query[2];
#pragma unroll
  for (int r = 0; r < 2; ++r) query[r].load(q + s.query.at(sample, head, min(top + line + 8 * r, queries - 1)));
  float largest[2] = {kLowest, kLowest};
  float totals[2] = {};
  float sums[kValueRuns][4][4] = {};

  for (int first = 0; first < keys; first += 8 * kEights) {
    Runs<KeyWidth> key[kEights];
    Runs<ValueWidth> value[kEights];
#pragma unroll
    for (int e = 0; e < kEights; ++e) key[e].load(k + min(first + 8 * e + line, keys - 1) * s.key.row_stride);
#pragma unroll
    for (int e = 0; e < kEights; ++e) value[e].load(v + min(first + 8 * e + line, keys - 1) * s.value.row_stride);
    keep_loads_early();

    float scores[kEights][4] = {};
#pragma unroll
    for (int i = 0; i < Runs<KeyWidth>::kCount * kEights; ++i) {
      const int run = i / kEights;
      multiply_add(Half{}, scores[i % kEights], query[0].at[run], query[1].at[run], key[i % kEights].at[run]);
    }

#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int64 mask_row = s.mask.at(sample, head, min(top + line + 8 * r, queries - 1));
      float peak = largest[r];
#pragma unroll
      for (int i = 0; i < 2 * kEights; ++i) {
        const int column = first + i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2;
        float& score = scores[i / 2][2 * r + i % 2];
        score = column < keys ? mask.at(mask_row + column).score(s, score) : hidden();
        peak = fmaxf(peak, score);
      }
      peak = over_row(peak, [](float a, float b) { return fmaxf(a, b); });
      const float shrink = quick_exp2((largest[r] - peak) * kLog2e);
      largest[r] = peak;
      totals[r] *= shrink;
#pragma unroll
      for (int i = 0; i < 2 * kEights; ++i) {
        float& score = scores[i / 2][2 * r + i % 2];
        totals[r] += score = quick_exp2((score - peak) * kLog2e);
      }
#pragma unroll
      for (int i = 0; i < 8 * kValueRuns; ++i) sums[i / 8][i / 2 % 4][2 * r + i % 2] *= shrink;
    }

#pragma unroll
    for (int e = 0; e < kEights; e += 2) {
      const auto pair = [&](int eight, int r) {
        return narrow_pair(Half{}, scores[eight][2 * r], scores[eight][2 * r + 1]);
      };
      const uint4 weights{pair(e, 0), pair(e, 1), pair(e + 1, 0), pair(e + 1, 1)};
#pragma unroll
      for (int i = 0; i < 4 * kValueRuns; ++i) {
        const auto column = [&](int eight) { return transposed((&value[eight].at[i / 4].x)[i % 4]); };
        multiply_add(Half{}, sums[i / 4][i % 4], weights, {column(e), column(e + 1)});
      }
    }
  }

#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const float total = over_row(totals[r], [](float a, float b) { return a + b; });
    const float factor = 1 / total;
    const bool is_zero = gives_zeros(s, total);
    const int row = top + line + 8 * r;
#pragma unroll
    for (int i = 0; i < kValueRuns; ++i) {
      const auto pair = [&](int j) {
        return is_zero ? 0 : narrow_pair(Half{}, sums[i][j][2 * r] * factor, sums[i][j][2 * r + 1] * factor);
      };
      if (row < queries && Runs<ValueWidth>::has(i)) {
        reinterpret_cast<uint4*>(out + s.result.at(sample, head, row))[i * 4 + threadIdx.x % 4] = {pair(0), pair(1),
                                                                                                   pair(2), pair(3)};
      }
    }
  }
}
