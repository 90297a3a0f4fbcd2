// Implicit GEMM by mma.sync.
//
// A dense layer or a convolution with its whole epilogue, for few rows, few channels or odd sizes. A warp reads its
// operands straight into registers, 32 inputs at a step. `kParts` warps share the steps of one tile.
//
// The generated code before this defines the types Half, Residual and Result, activate(), and:
//   kEights, kGroups  a tile has so many times 8 rows, and 16 columns
//   kRun, kResultRun  the neighbouring inputs, and results, that move in one access
//   kParts, kHasWindows

using Layer = MmaArguments<Half, Residual, Result>;

constexpr int kWarps = kParts > 4 ? kParts : 4;
constexpr int kStepRegisters = (kEights * (kRun == 1 ? 2 : 1) + 2 * kGroups) * 4;
/// The steps whose loads are under way together.
constexpr int kAtOnce = kStepRegisters > 48 ? 1 : kRun < 4 || kStepRegisters > 32 ? 2 : kStepRegisters > 16 ? 3 : 6;

/// Where a row's inputs begin.
struct Window {
  const Half* first;
  int x, y;

  CNTK_FN void aim(const Layer& layer, int row) {
    if constexpr (kHasWindows) {
      const int line = layer.positions_across.quotient(row);
      x = layer.positions_across.remainder(row) * layer.across.stride + layer.across.start;
      y = layer.positions_down.remainder(line) * layer.down.stride + layer.down.start;
      const int64 pixel = (int64(layer.positions_down.quotient(line)) * layer.down.size + y) * layer.across.size + x;
      first = layer.inputs + pixel * layer.channels.size;
    } else {
      first = layer.inputs + int64(row) * layer.depth;
    }
  }
};

/// A lane's eight inputs of each of its rows. Those outside the image, or beyond the depth, are zero.
CNTK_FN void load_inputs(const Layer& layer, const Window* windows, int step, uint4* inputs) {
#pragma unroll
  for (int run = 0; run < 8 / kRun; ++run) {
    const int input = step * 32 + threadIdx.x % 4 * 8 + run * kRun;
    int offset = input, right = 0, below = 0;
    if constexpr (kHasWindows) {
      const int tap = layer.channels.quotient(input);
      right = layer.taps_across.remainder(tap) * layer.across.dilation;
      below = input < layer.depth ? layer.taps_across.quotient(tap) * layer.down.dilation : 1 << 30;
      offset += (unsigned(below) * layer.across.size + right - tap) * layer.channels.size;
    }
#pragma unroll
    for (int r = 0; r < kEights; ++r) {
      const bool is_inside = kHasWindows ? unsigned(windows[r].x + right) < layer.across.size &&
                                               unsigned(windows[r].y + below) < layer.down.size
                                         : input < layer.depth;
      const Half* place = windows[r].first + offset;
      unsigned* words = &inputs[r].x;
      if constexpr (kRun == 1) {
        const unsigned bits = is_inside ? place->bits : 0;
        words[run / 2] = run % 2 == 0 ? bits : words[run / 2] | bits << 16;
      } else {
        using Words = Pack<unsigned, (kRun + 1) / 2>;
        const Words got = is_inside ? *reinterpret_cast<const Words*>(place) : Words{};
#pragma unroll
        for (int i = 0; i < kRun / 2; ++i) words[run * kRun / 2 + i] = got.at[i];
      }
    }
  }
}

/// Four neighbouring columns of a row, as the epilogue reads them. Those outside the layer are zero.
template <class T>
CNTK_FN Pack<float, 4> load_four(const Layer& layer, const T* row, int column) {
  Pack<float, 4> four{};
#pragma unroll
  for (int i = 0; i < 4; i += kResultRun) {
    if (column + i >= layer.columns) break;
    const auto run = *reinterpret_cast<const Pack<T, kResultRun>*>(row + column + i);
#pragma unroll
    for (int k = 0; k < kResultRun; ++k) four.at[i + k] = widen(run.at[k]);
  }
  return four;
}

CNTK_FN void store_four(const Layer& layer, int row, int column, const Pack<float, 4>& sums) {
  if (row >= layer.rows) return;
#pragma unroll
  for (int i = 0; i < 4; i += kResultRun) {
    if (column + i >= layer.columns) break;
    Pack<Result, kResultRun> run;
#pragma unroll
    for (int k = 0; k < kResultRun; ++k) store(run.at + k, activate(sums.at[i + k]));
    *reinterpret_cast<Pack<Result, kResultRun>*>(layer.out + int64(row) * layer.columns + column + i) = run;
  }
}

extern "C" __global__ void __launch_bounds__(32 * kWarps, 1) run(const __grid_constant__ Layer layer) {
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32, part = warp % kParts;
  const unsigned tile = blockIdx.x * (kWarps / kParts) + warp / kParts;
  const int top = layer.tiles_across.quotient(tile) * 8 * kEights + lane / 4;
  const int first_group = layer.tiles_across.remainder(tile) * kGroups;
  const int left = first_group * 16 + lane % 4 * 4;
  const int steps = (layer.depth + 31) / 32;
  const int groups = min(kGroups, (layer.columns + 15) / 16 - first_group);
  const uint4* weights = static_cast<const uint4*>(layer.weights) + int64(first_group) * steps * 64;
  // Weights can come from memory while the kernel ahead runs. It never writes the bias: if that is learned, so are
  // the weights, and it packs them.
  if (top < 8) {
    for (int line = part * 32 + lane; line < groups * steps * 8; line += kParts * 32)
      asm volatile("prefetch.global.L2 [%0];" ::"l"(weights + line * 8));
  }

  Window windows[kEights];
#pragma unroll
  for (int r = 0; r < kEights; ++r) windows[r].aim(layer, min(top + 8 * r, layer.rows - 1));
  float sums[kEights / 2][kGroups][2][4] = {};
  const auto sum = [&](int r, int group, int i) -> float& { return sums[r / 2][group][i / 2][r % 2 * 2 + i % 2]; };
  // Each part begins some of the sums, and later finishes the same ones.
  const auto for_own = [&](const auto& work) {
#pragma unroll
    for (int i = 0; i < kEights * kGroups; ++i) {
      if (i % kParts == part) work(i / kGroups, i % kGroups);
    }
  };
  const auto add = [&](int r, int group, const Pack<float, 4>& four) {
#pragma unroll
    for (int i = 0; i < 4; ++i) sum(r, group, i) += four.at[i];
  };
  for_own([&](int r, int group) { add(r, group, load_four(layer, layer.bias, left + 16 * group)); });
  await_turn();

  for (int first = part; first < steps; first += kParts * kAtOnce) {
    uint4 inputs[kAtOnce][kEights];
    uint4 factors[kAtOnce][2 * kGroups];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const int step = first + i * kParts;
      load_inputs(layer, windows, step, inputs[i]);
#pragma unroll
      for (int j = 0; j < 2 * kGroups; ++j)
        factors[i][j] =
            step < steps && j / 2 < groups ? weights[(j / 2 * steps + step) * 64 + j % 2 * 32 + lane] : uint4{};
    }
    keep_loads_early();
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
#pragma unroll
      for (int j = 0; j < kEights * kGroups; ++j) {
        const int pair = j / (2 * kGroups), eight = j % (2 * kGroups);
        multiply_add(Half{}, sums[pair][eight / 2][eight % 2], inputs[i][2 * pair], inputs[i][2 * pair + 1],
                     factors[i][eight]);
      }
    }
  }

  if (layer.residual != nullptr) {
    for_own([&](int r, int group) {
      const int64 row = min(top + 8 * r, layer.rows - 1);
      add(r, group, load_four(layer, layer.residual + row * layer.columns, left + 16 * group));
    });
  }
  const auto four_at = [&](int r, int group) {
    return Pack<float, 4>{sum(r, group, 0), sum(r, group, 1), sum(r, group, 2), sum(r, group, 3)};
  };
  if constexpr (kParts > 1) {
    __shared__ Pack<float, 4> partial[kParts > 1 ? kWarps : 1][kEights][kGroups][32];
#pragma unroll
    for (int i = 0; i < kEights * kGroups; ++i)
      partial[warp][i / kGroups][i % kGroups][lane] = four_at(i / kGroups, i % kGroups);
    __syncthreads();
    for_own([&](int r, int group) {
#pragma unroll
      for (int other = 1; other < kParts; ++other) add(r, group, partial[warp ^ other][r][group][lane]);
    });
  }
  for_own([&](int r, int group) { store_four(layer, top + 8 * r, left + 16 * group, four_at(r, group)); });
}
