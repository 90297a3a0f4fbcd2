// Skinny GEMM: a layer for the few rows of a decoder's step, whose time is that of reading the weights.
//
// A block makes one tile of 16 columns after another, and its warps share the steps of 32 inputs. A lane has eight
// inputs of two neighbouring columns. It asks for weights well ahead: the first, while the kernel before it still runs.
//
// The generated code before this defines the types X, Operand, Residual and Result, activate(), and:
//   kRows                       at most so many
//   kDepth, kColumns, kLayers   the second layer is the gate
//   kBits, kBlock, kHasZeros    0 bits for weights [columns, depth] in the operands' type
//   kNormalizes, kCentered

using Layer = SkinnyArguments<X, Residual, Result>;

constexpr int kWarps = 8, kThreads = 32 * kWarps;
constexpr int kSteps = kDepth / 32, kOwnSteps = (kSteps + kWarps - 1) / kWarps;
constexpr int kEights = (kRows + 7) / 8;
constexpr bool kIsExact = sizeof(Operand) == 4;
constexpr int kMostAtOnce = kLayers + kEights > 2 || kBits == 8 ? 4 : 8;
constexpr int kAtOnce = kOwnSteps < kMostAtOnce ? kOwnSteps : kMostAtOnce;

/// What a lane reads of one step's weights.
template <int Bits>
struct Weights {
  uint2 words[Bits / 4];
  float2 scales, zeros;

  CNTK_FN void load(const Layer::Matrix& matrix, int column, int input) {
    const int64 panel = column / 64;
#pragma unroll
    for (int i = 0; i < Bits / 4; ++i) {
      const int64 word = (panel * (kDepth * Bits / 32) + input * Bits / 32 + i) * 64 + column % 64;
      words[i] = __ldcs(static_cast<const uint2*>(matrix.weights) + word / 2);
    }
    const int64 setting = (panel * (kDepth / kBlock) + input / kBlock) * 64 + column % 64;
    scales = *reinterpret_cast<const float2*>(matrix.scales + setting);
    zeros = kHasZeros ? *reinterpret_cast<const float2*>(matrix.zeros + setting) : float2{*matrix.zeros, *matrix.zeros};
  }

  /// A code becomes the last digits of a float, which is quicker than converting it.
  CNTK_FN float at(int side, int i) const {
    unsigned word = side == 0 ? words[i * Bits / 32].x : words[i * Bits / 32].y;
    if (i * Bits % 32 >= 16) word >>= 16;
    const int shift = i * Bits % 16;
    const float code =
        __uint_as_float((word & ((1U << Bits) - 1) << shift) | (150U - shift) << 23) - float(1 << (23 - shift));
    return side == 0 ? (code - zeros.x) * scales.x : (code - zeros.y) * scales.y;
  }

  template <class Half>
  CNTK_FN uint4 halves(Half, int side) const {
    const auto pair = [&](int i) { return narrow_pair(Half{}, at(side, i), at(side, i + 1)); };
    return {pair(0), pair(2), pair(4), pair(6)};
  }
};

template <>
struct Weights<0> {
  uint4 lines[2];

  CNTK_FN void load(const Layer::Matrix& matrix, int column, int input) {
#pragma unroll
    for (int side = 0; side < 2; ++side)
      lines[side] = __ldcs(static_cast<const uint4*>(matrix.weights) +
                           (int64(min(column + side, kColumns - 1)) * kDepth + input) / 8);
  }
  CNTK_FN uint4 halves(auto, int side) const { return lines[side]; }
};

/// Fills `to` as the kernel for Normalize would. The warps of a row add up in `sums`.
template <class T>
CNTK_FN void normalize(const Layer& layer, T* to, float (*sums)[kWarps]) {
  constexpr int kRowThreads = kThreads / kRows, kOwn = (kDepth / 4 + kRowThreads - 1) / kRowThreads;
  const int row = threadIdx.x / kRowThreads;
  const auto for_runs = [&](const auto& work) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      if (const int run = i * kRowThreads + threadIdx.x % kRowThreads; run < kDepth / 4) work(i, run);
    }
  };
  Pack<X, 4> own[kOwn];
  for_runs([&](int i, int run) {
    own[i] = reinterpret_cast<const Pack<X, 4>*>(layer.x + min(row, layer.rows - 1) * kDepth)[run];
  });
  const auto mean_of = [&](int turn, const auto& term) {
    float total = 0;
    for_runs([&](int i, int) {
#pragma unroll
      for (int k = 0; k < 4; ++k) total += term(widen(own[i].at[k]));
    });
    for (int distance = 16; distance > 0; distance /= 2) total += __shfl_xor_sync(~0U, total, distance);
    sums[turn][threadIdx.x / 32] = total;
    __syncthreads();
    total = 0;
#pragma unroll
    for (int warp = 0; warp < kRowThreads / 32; ++warp) total += sums[turn][row * (kRowThreads / 32) + warp];
    return total / kDepth;
  };
  const float mean = kCentered ? mean_of(0, [](float value) { return value; }) : 0;
  const float factor =
      1 / sqrtf(mean_of(1, [&](float value) { return (value - mean) * (value - mean); }) + layer.epsilon);
  for_runs([&](int i, int run) {
    const auto scales = reinterpret_cast<const Pack<float, 4>*>(layer.scale)[run];
    const auto shifts = reinterpret_cast<const Pack<float, 4>*>(layer.shift)[run];
    Pack<T, 4> results;
#pragma unroll
    for (int k = 0; k < 4; ++k)
      store(results.at + k, (widen(own[i].at[k]) - mean) * factor * scales.at[k] + shifts.at[k]);
    reinterpret_cast<Pack<T, 4>*>(to + row * kDepth)[run] = results;
  });
  __syncthreads();
}

/// Leaves each warp's sums in `partial`. `load` takes a place in `weights`, a step, and whether it is the next tile's.
template <class T, class Step>
CNTK_FN void multiply(const Layer& layer, const T* x, int rows, Step (&weights)[kAtOnce][kLayers], const auto& load,
                      float (*partial)[kRows][16]) {
  const int line = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4, warp = threadIdx.x / 32;
  float sums[kLayers][kIsExact ? kRows : kEights][4] = {};
  for (int first = 0; first < kOwnSteps; first += kAtOnce) {
    const auto input_of = [&](int i) { return ((first + i) * kWarps + warp) * 32 + quarter * 8; };
    uint4 inputs[kAtOnce][kEights];
    if constexpr (!kIsExact) {
#pragma unroll
      for (int i = 0; i < kAtOnce * kEights; ++i) {
        const int row = min(i % kEights * 8 + line, rows - 1);
        inputs[i / kEights][i % kEights] =
            *reinterpret_cast<const uint4*>(x + row * kDepth + min(input_of(i / kEights), kDepth - 8));
      }
      keep_loads_early();
    }
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
#pragma unroll
      for (int l = 0; l < kLayers; ++l) {
        if (input_of(i) >= kDepth) break;
        if constexpr (sizeof(T) == 4) {
#pragma unroll
          for (int row = 0; row < kRows; ++row) {
            const auto run = *reinterpret_cast<const Pack<float, 8>*>(x + min(row, rows - 1) * kDepth + input_of(i));
#pragma unroll
            for (int k = 0; k < 16; ++k) sums[l][row][k % 2] += run.at[k / 2] * weights[i][l].at(k % 2, k / 2);
          }
        } else {
          const uint4 upper = weights[i][l].halves(T{}, 0), lower = weights[i][l].halves(T{}, 1);
#pragma unroll
          for (int e = 0; e < kEights; ++e) multiply_add(T{}, sums[l][e], upper, lower, inputs[i][e]);
        }
      }
      const bool is_last = first + kAtOnce >= kOwnSteps;
      load(i, is_last ? i : first + kAtOnce + i, is_last);
    }
  }

#pragma unroll
  for (int l = 0; l < kLayers; ++l) {
#pragma unroll
    for (int i = 0; i < (kIsExact ? 2 * kRows : 4 * kEights); ++i) {
      if constexpr (kIsExact) {
        float sum = sums[l][i / 2][i % 2];
        sum += __shfl_xor_sync(~0U, sum, 1);
        partial[warp * kLayers + l][i / 2][2 * line + i % 2] = sum + __shfl_xor_sync(~0U, sum, 2);
      } else if (const int row = i / 4 * 8 + 2 * quarter + i % 2; row < kRows) {
        partial[warp * kLayers + l][row][2 * line + i / 2 % 2] = sums[l][i / 4][i % 4];
      }
    }
  }
}

template <class T>
CNTK_FN const T* operand(const Layer& layer) {
  if constexpr (kNormalizes && sizeof(T) > 0) {
    __shared__ __align__(16) T normalized[kRows * kDepth];
    __shared__ float sums[2][kWarps];
    normalize(layer, normalized, sums);
    return normalized;
  } else {
    return reinterpret_cast<const T*>(layer.x);
  }
}

extern "C" __global__ void __launch_bounds__(kThreads, 2) run(const __grid_constant__ Layer layer) {
  int left = blockIdx.x * 16;
  Weights<kBits> weights[kAtOnce][kLayers];
  const auto load = [&](int i, int step, bool is_next) {
    const int input = (step * kWarps + threadIdx.x / 32) * 32 + threadIdx.x % 4 * 8;
    const int first = left + (is_next ? gridDim.x * 16 : 0);
#pragma unroll
    for (int l = 0; l < kLayers; ++l) {
      if (input < kDepth && first < kColumns)
        weights[i][l].load(layer.matrices[l], first + threadIdx.x % 32 / 4 * 2, input);
    }
  };
#pragma unroll
  for (int i = 0; i < kAtOnce; ++i) load(i, i, false);
  if (kNormalizes && threadIdx.x < kSteps) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(layer.scale + 32 * threadIdx.x));
    asm volatile("prefetch.global.L1 [%0];" ::"l"(layer.shift + 32 * threadIdx.x));
  }
  if (threadIdx.x < kLayers) asm volatile("prefetch.global.L1 [%0];" ::"l"(layer.matrices[threadIdx.x].bias + left));
  await_turn();

  const Operand* x = operand<Operand>(layer);
  __shared__ float partial[2][kWarps * kLayers][kRows][16];
  for (int turn = 0; left < kColumns; left += gridDim.x * 16, turn ^= 1) {
    const int row = threadIdx.x / 16, column = left + threadIdx.x % 16;
    const bool has_result = row < layer.rows && column < kColumns;
    const int64 place = int64(row) * kColumns + column;
    float results[kLayers];
#pragma unroll
    for (int l = 0; l < kLayers; ++l) results[l] = has_result ? layer.matrices[l].bias[column] : 0;
    const float residual = has_result && layer.residual != nullptr ? widen(layer.residual[place]) : 0;
    multiply(layer, x, layer.rows, weights, load, partial[turn]);
    __syncthreads();
    if (!has_result) continue;
#pragma unroll
    for (int i = 0; i < kWarps * kLayers; ++i) results[i % kLayers] += partial[turn][i][row][threadIdx.x % 16];
    store(layer.out + place,
          kLayers == 1 ? activate(results[0] + residual) : results[0] * activate(results[kLayers - 1]));
  }
}
