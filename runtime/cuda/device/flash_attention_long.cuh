// Flash attention for long texts, for use after flash_attention.cuh.
//
// A block takes 64 queries, 16 for each warp. Tiles of 64 keys and values pass through shared memory, the next while
// one is in use. A kernel ahead has surveyed the mask, so most tiles need none of it, or are left out.

constexpr int kRows = 64, kTileKeys = 64, kThreads = 128;
enum TileKind : uint8 { kPlainTile, kMaskedTile, kHiddenTile };

CNTK_FN unsigned mask_row_tiles(const Settings& s) {
  return s.mask.row_stride != 0 ? (s.queries + kRows - 1) / kRows : 1;
}

/// For a mask that all heads share. A block of 256 threads takes one tile.
CNTK_FN void survey_mask(const Settings& s, auto mask, uint8* kinds) {
  const unsigned line = blockIdx.x / s.key_tiles, row_tiles = mask_row_tiles(s);
  const int64 column = min(int64(blockIdx.x % s.key_tiles * kTileKeys + threadIdx.x % kTileKeys), s.keys - 1);
  bool is_plain = true, is_hidden = true;
#pragma unroll
  for (int i = 0; i < kRows / 4; ++i) {
    const int64 row = min(int64(line % row_tiles * kRows + 4 * i + threadIdx.x / kTileKeys), s.queries - 1);
    const Masking own = mask.at(s.mask.at(line / row_tiles, 0, row) + column);
    is_plain &= own.term == 0 && own.factor == 1;
    is_hidden &= own.term <= s.hidden;
  }
  is_plain = __syncthreads_and(is_plain);
  is_hidden = __syncthreads_and(is_hidden);
  if (threadIdx.x == 0) kinds[blockIdx.x] = is_plain ? kPlainTile : is_hidden ? kHiddenTile : kMaskedTile;
}

/// Without a survey, all tiles are of one kind.
CNTK_FN TileKind kind_at(TileKind all, int64) { return all; }
CNTK_FN TileKind kind_at(const uint8* kinds, int64 place) { return TileKind(kinds[place]); }

/// 64 keys, values or queries in shared memory, in panels of 64 columns. The runs of 16 bytes in each row are swizzled,
/// as the tensor cores expect.
template <int Width>
struct KeyTile {
  static constexpr int kPanelBytes = kTileKeys * 128, kBytes = (Width + 63) / 64 * kPanelBytes;
  unsigned address;

  CNTK_FN unsigned at(unsigned row, unsigned column) const {
    return address + column / 64 * kPanelBytes + row * 128 + (column / 8 ^ row) % 8 * 16;
  }
  /// For wgmma, from a row that is a multiple of 8. Such rows are 1,024 bytes apart.
  CNTK_FN uint64 descriptor(unsigned row, unsigned column) const {
    return (at(row, column) & 0x3ffff) / 16 | 64ULL << 16 | 64ULL << 32 | 1ULL << 62;
  }

  /// Keys outside the sequence become zeros.
  CNTK_FN void fetch(const auto* rows, int64 stride, int first, int keys) const {
    constexpr unsigned kRuns = kTileKeys * Width / 8;
#pragma unroll
    for (unsigned top = 0; top < kRuns; top += kThreads) {
      const unsigned row = (top + threadIdx.x) / (Width / 8), column = (top + threadIdx.x) % (Width / 8) * 8;
      const bool exists = first + row < unsigned(keys);
      asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(at(row, column)),
                   "l"(rows + (exists ? int(first + row) : 0) * stride + column), "r"(exists ? 16 : 0)
                   : "memory");
    }
  }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr bool kHasWarpGroups = true;
#else
constexpr bool kHasWarpGroups = false;
#endif

// Each begins to add a product of 64 by 16 and 16 by 64 elements, which four warps share.
#define CNTK_EIGHT(i)                                                                                           \
  "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), "+f"(sums[i + 4]), "+f"(sums[i + 5]), \
      "+f"(sums[i + 6]), "+f"(sums[i + 7])
#define CNTK_WGMMA(name, operands, ...)                                                                                \
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32." name "." name                                             \
               " {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21," \
               " %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, " operands                                         \
               : CNTK_EIGHT(0), CNTK_EIGHT(8), CNTK_EIGHT(16), CNTK_EIGHT(24)                                          \
               : __VA_ARGS__)
#define CNTK_GROUP_MULTIPLY(Half, name)                                                                            \
  CNTK_FN void group_multiply_add(Half, float* sums, uint64 queries, uint64 keys) {                                \
    CNTK_WGMMA(name, "%32, %33, 1, 1, 1, 0, 0;", "l"(queries), "l"(keys));                                         \
  }                                                                                                                \
  CNTK_FN void group_multiply_add(Half, float* sums, uint4 left, uint64 values) {                                  \
    CNTK_WGMMA(name, "{%32, %33, %34, %35}, %36, 1, 1, 1, 1;", "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), \
               "l"(values));                                                                                       \
  }
CNTK_GROUP_MULTIPLY(float16, "f16")
CNTK_GROUP_MULTIPLY(bfloat16, "bf16")

/// Waits for the products that `begin` begins.
template <int Count>
CNTK_FN void in_warp_group(float (&sums)[Count], const auto& begin) {
  const auto hold_sums = [&] {
#pragma unroll
    for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
  };
  hold_sums();
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  begin();
  asm volatile("wgmma.commit_group.sync.aligned;\n wgmma.wait_group.sync.aligned 0;" ::: "memory");
  hold_sums();
}

/// Two squares of 8 by 8 down and two across, as a warp's own product takes them.
template <bool Transposed, int Width>
CNTK_FN uint4 squares_at(KeyTile<Width> tile, int row, int column) {
  const unsigned address = tile.at(row + threadIdx.x % 16, column + threadIdx.x % 32 / 16 * 8);
  uint4 words;
  if (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(address));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"(address));
  }
  return words;
}

/// The queries stay in shared memory: CUDA 13.0 overwrites registers that only wgmma reads from one tile to the next.
template <class Half, int Width>
CNTK_FN void add_scores(float (&scores)[kTileKeys / 2], KeyTile<Width> queries, KeyTile<Width> keys) {
  if constexpr (kHasWarpGroups) {
    in_warp_group(scores, [&] {
#pragma unroll
      for (int column = 0; column < Width; column += 16)
        group_multiply_add(Half{}, scores, queries.descriptor(0, column), keys.descriptor(0, column));
    });
  } else {
#pragma unroll
    for (int column = 0; column < Width; column += 16) {
      const uint4 query = squares_at<false>(queries, threadIdx.x / 32 * 16, column);
#pragma unroll
      for (int row = 0; row < kTileKeys; row += 16) {
        const uint4 key = squares_at<false>(keys, row, column);
        multiply_add(Half{}, scores + row / 2, query, {key.x, key.z});
        multiply_add(Half{}, scores + row / 2 + 4, query, {key.y, key.w});
      }
    }
  }
}

template <class Half, int Width>
CNTK_FN void add_values(float (&sums)[Width / 2], const uint4 (&weights)[kTileKeys / 16], KeyTile<Width> values) {
  if constexpr (kHasWarpGroups && Width % 64 == 0) {
    in_warp_group(sums, [&] {
#pragma unroll
      for (int i = 0; i < Width / 16; ++i) {
        group_multiply_add(Half{}, sums + i / 4 * 32, weights[i % 4], values.descriptor(i % 4 * 16, i / 4 * 64));
      }
    });
  } else {
#pragma unroll
    for (int i = 0; i < Width / 4; ++i) {
      const int step = i / (Width / 16), part = i % (Width / 16);
      const uint4 value = squares_at<true>(values, 16 * step, 16 * part);
      multiply_add(Half{}, sums + 8 * part, weights[step], {value.x, value.y});
      multiply_add(Half{}, sums + 8 * part + 4, weights[step], {value.z, value.w});
    }
  }
}

/// What a lane has gathered for its two queries. Element i of a result is the second's if i / 2 is odd.
template <int ValueWidth, class Half>
struct RunningSoftmax {
  float largest[2] = {kLowest, kLowest}, totals[2] = {};
  float sums[ValueWidth / 2] = {};

  /// The scores are powers of two.
  CNTK_FN void take(float (&scores)[kTileKeys / 2], KeyTile<ValueWidth> values) {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const auto place = [&](int i) { return i / 2 * 4 + 2 * r + i % 2; };
      float peak = largest[r];
#pragma unroll
      for (int i = 0; i < kTileKeys / 4; ++i) peak = fmaxf(peak, scores[place(i)]);
      peak = over_row(peak, [](float a, float b) { return fmaxf(a, b); });
      const float shrink = quick_exp2(largest[r] - peak);
      largest[r] = peak;
      totals[r] *= shrink;
#pragma unroll
      for (int i = 0; i < kTileKeys / 4; ++i) totals[r] += scores[place(i)] = quick_exp2(scores[place(i)] - peak);
#pragma unroll
      for (int i = 0; i < ValueWidth / 4; ++i) sums[place(i)] *= shrink;
    }
    uint4 weights[kTileKeys / 16];
#pragma unroll
    for (int i = 0; i < kTileKeys / 4; ++i) {
      unsigned& pair = (&weights[i / 4].x)[i % 4];
      pair = narrow_pair(Half{}, scores[2 * i], scores[2 * i + 1]);
      asm volatile("" : "+r"(pair));
    }
    add_values<Half>(sums, weights, values);
  }
};

template <int KeyWidth, int ValueWidth, class Half>
CNTK_FN void attend_to_long(const Settings& s, const Half* q, const Half* k, const Half* v, auto mask, Half* out,
                            auto kinds) {
  constexpr float kLog2e = 1.442695041F;
  const int queries = s.queries, keys = s.keys, before = s.mask.offset;
  const unsigned row_tiles = (queries + kRows - 1) / kRows;
  const unsigned head = blockIdx.x % unsigned(s.heads);
  // Under a causal mask the last queries take longest, and so come first.
  const unsigned row_tile = row_tiles - 1 - blockIdx.x / unsigned(s.heads) % row_tiles;
  const unsigned sample = blockIdx.x / unsigned(s.heads) / row_tiles;
  const unsigned key_head = head / (unsigned(s.heads) / unsigned(s.key_heads));
  const int top = row_tile * kRows + threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
  const auto row_of = [&](int r) { return min(top + 8 * r, queries - 1); };
  k += s.key.at(sample, key_head, 0);
  v += s.value.at(sample, key_head, 0);

  extern __shared__ __align__(1024) uint4 stages[];
  const auto keys_in = [](int stage) {
    return KeyTile<KeyWidth>{unsigned(__cvta_generic_to_shared(stages)) +
                             stage * (KeyTile<KeyWidth>::kBytes + KeyTile<ValueWidth>::kBytes)};
  };
  const auto values_in = [&](int stage) {
    return KeyTile<ValueWidth>{keys_in(stage).address + KeyTile<KeyWidth>::kBytes};
  };
  const KeyTile<KeyWidth> own_queries = keys_in(2);
  own_queries.fetch(q + s.query.at(sample, head, 0), s.query.row_stride, row_tile * kRows, queries);
  const int64 first_kind =
      ((s.mask.batch_stride != 0 ? sample : 0) * int64(mask_row_tiles(s)) + (s.mask.row_stride != 0 ? row_tile : 0)) *
      s.key_tiles;
  const int end = (before + keys + kTileKeys - 1) / kTileKeys;

  RunningSoftmax<ValueWidth, Half> own;
  // Hidden keys count only for a query that sees no others.
  for (bool takes_hidden = false;; takes_hidden = true) {
    const auto fetch_from = [&](int tile, int stage) {
      while (tile < end && (kind_at(kinds, first_kind + tile) == kHiddenTile) != takes_hidden) ++tile;
      if (tile < end) keys_in(stage).fetch(k, s.key.row_stride, tile * kTileKeys - before, keys);
      if (tile < end) values_in(stage).fetch(v, s.value.row_stride, tile * kTileKeys - before, keys);
      return tile;
    };
    for (int stage = 0, next = fetch_from(before / kTileKeys, 0); next < end; stage ^= 1) {
      const int first = next * kTileKeys - before;
      const bool is_plain = kind_at(kinds, first_kind + next) == kPlainTile;
      asm volatile("cp.async.wait_all;" ::: "memory");
      if (kHasWarpGroups) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
      __syncthreads();
      next = fetch_from(next + 1, stage ^ 1);

      float scores[kTileKeys / 2] = {};
      add_scores<Half>(scores, own_queries, keys_in(stage));
      const auto key_of = [&](int i) { return first + i / 4 * 8 + 2 * quarter + i % 2; };
      if (is_plain) {
#pragma unroll
        for (float& score : scores) score = (kCaps ? tanhf(score * s.tanh_scale) : score) * (s.scale * kLog2e);
      } else {
#pragma unroll
        for (int i = 0; i < kTileKeys / 2; ++i) {
          const float score = mask.at(s.mask.at(sample, head, row_of(i / 2 % 2)) + min(max(key_of(i), 0), keys - 1))
                                  .score(s, scores[i]);
          // The lowest finite mask must stay finite.
          scores[i] = score * (score < kLowest / 2 ? 1 : kLog2e);
        }
      }
      if (first < 0 || first + kTileKeys > keys) {
#pragma unroll
        for (int i = 0; i < kTileKeys / 2; ++i) scores[i] = unsigned(key_of(i)) < unsigned(keys) ? scores[i] : hidden();
      }
      own.take(scores, values_in(stage));
    }
    if (takes_hidden || __syncthreads_and(fminf(own.largest[0], own.largest[1]) > s.hidden / 2)) break;
  }

#pragma unroll
  for (int r = 0; r < 2; ++r) {
    const float total = over_row(own.totals[r], [](float a, float b) { return a + b; });
    const float factor = 1 / total;
    const bool is_zero = gives_zeros(s, total);
    if (top + 8 * r >= queries) continue;
    auto* pairs = reinterpret_cast<unsigned*>(out + s.result.at(sample, head, top + 8 * r));
#pragma unroll
    for (int i = 0; i < ValueWidth / 8; ++i) {
      const float* sums = own.sums + 4 * i + 2 * r;
      pairs[4 * i + quarter] = is_zero ? 0 : narrow_pair(Half{}, sums[0] * factor, sums[1] * factor);
    }
  }
}
