// Warp-specialised GEMM, by TMA and wgmma.
//
// A dense layer or a convolution with its whole epilogue, on Hopper's tensor cores. One thread copies operands into a
// ring in shared memory. Two groups of four warps take turns with the tiles, so one multiplies while the other
// finishes.
//
// The generated code before this defines Stored, kSlabs, kColumns, kDepth, kStages, kWeightsByOutput, activate(), and
// multiply(), which adds the product of 64 by 16 inputs and 16 by kColumns weights.

using Layer = TmaArguments<Stored>;

/// Large tiles need the registers that a whole third group can hand over.
constexpr int kThreads = kSlabs * kColumns > 128 ? 384 : 288;
constexpr int kRows = 64 * kSlabs;
constexpr int kInputBytes = kRows * kDepth * 2;
constexpr int kStageBytes = kInputBytes + kColumns * kDepth * 2;
/// Weights that are stored input by input come in strips of this many columns.
constexpr int kStrip = kColumns < 64 ? kColumns : 64;
/// Of a row of results. 16 more bytes spread the rows over the banks.
constexpr int kPitch = kColumns * 2 + 16;

struct Barrier {
  unsigned address;

  CNTK_FN void start(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }
  CNTK_FN void expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes) : "memory");
  }
  CNTK_FN void arrive_as_warp() const {
    if (threadIdx.x % 32 == 0) asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  CNTK_FN void wait(unsigned round) const {
    asm volatile(
        "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra again; }" ::"r"(
            address),
        "r"(round & 1U)
        : "memory");
  }
};

/// The ring, each group's results, and the barriers.
struct Memory {
  unsigned base;

  CNTK_FN unsigned inputs(unsigned turn) const { return base + turn % kStages * kStageBytes; }
  CNTK_FN unsigned weights(unsigned turn) const { return inputs(turn) + kInputBytes; }
  CNTK_FN unsigned results(int warp) const { return base + kStages * kStageBytes + warp * 16 * kSlabs * kPitch; }
  CNTK_FN Barrier filled(unsigned turn) const { return {results(8) + turn % kStages * 8}; }
  CNTK_FN Barrier emptied(unsigned turn) const { return {results(8) + (kStages + turn % kStages) * 8}; }
  CNTK_FN Barrier may_multiply(int group) const { return {results(8) + (2 * kStages + group) * 8}; }
};

struct Tile {
  CNTK_FN Tile(const Layer& layer, unsigned nth) {
    const unsigned across = (layer.columns + kColumns - 1) / kColumns;
    const unsigned number = blockIdx.x + nth * gridDim.x;
    row = number / across * kRows;
    column = number % across * kColumns;
  }

  int row, column;
};

#define CNTK_COPY(rank, mode) \
  "cp.async.bulk.tensor." rank ".shared::cluster.global" mode ".mbarrier::complete_tx::bytes "

CNTK_FN void copy_matrix(unsigned to, const TensorMap& map, int column, int row, Barrier done) {
  asm volatile(CNTK_COPY("2d", "") "[%0], [%1, {%3, %4}], [%2];" ::"r"(to), "l"(&map), "r"(done.address), "r"(column),
               "r"(row)
               : "memory");
}

CNTK_FN void copy_weights(const Layer& layer, Memory memory, unsigned turn, int column, int tap, int channel) {
  memory.filled(turn).expect(kStageBytes);
  if constexpr (kWeightsByOutput) {
    asm volatile(CNTK_COPY("3d", "") "[%0], [%1, {%3, %4, %5}], [%2];" ::"r"(memory.weights(turn)), "l"(&layer.weights),
                 "r"(memory.filled(turn).address), "r"(channel), "r"(tap), "r"(column)
                 : "memory");
  } else {
#pragma unroll
    for (int strip = 0; strip < kColumns; strip += kStrip)
      copy_matrix(memory.weights(turn) + strip * kDepth * 2, layer.weights, column + strip, channel,
                  memory.filled(turn));
  }
}

CNTK_FN void feed(const Layer& layer, Memory memory, int steps) {
  // The weights are constants, so their first copies need not wait for the kernel ahead.
  asm volatile("prefetch.tensormap [%0];" ::"l"(&layer.inputs) : "memory");
  const unsigned early = min(steps, kStages);
  for (unsigned turn = 0; turn < early; ++turn) {
    copy_weights(layer, memory, turn, Tile(layer, 0).column, turn / layer.channel_blocks,
                 turn % layer.channel_blocks * kDepth);
  }
  await_turn();

  unsigned turn = 0;
  for (unsigned nth = 0; Tile(layer, nth).row < layer.rows; ++nth) {
    const Tile tile(layer, nth);
    const int line = tile.row / layer.across.positions;
    const int x = tile.row % layer.across.positions * layer.across.stride + layer.across.start;
    const int y = line % layer.down.positions * layer.down.stride + layer.down.start;
    const int sample = line / layer.down.positions;
    for (int i = 0; i < layer.down.taps; ++i) {
      for (int j = 0; j < layer.across.taps; ++j) {
        for (int channel = 0; channel < layer.channel_blocks * kDepth; channel += kDepth, ++turn) {
          if (turn >= kStages) memory.emptied(turn).wait(turn / kStages - 1);
          if (turn >= early) copy_weights(layer, memory, turn, tile.column, i * layer.across.taps + j, channel);
          if (!layer.has_windows) {
            copy_matrix(memory.inputs(turn), layer.inputs, channel, tile.row, memory.filled(turn));
            continue;
          }
          asm volatile(
              CNTK_COPY("4d", ".im2col") "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(memory.inputs(turn)),
              "l"(&layer.inputs), "r"(memory.filled(turn).address), "r"(channel), "r"(x), "r"(y), "r"(sample),
              "h"(uint16(j * layer.across.dilation)), "h"(uint16(i * layer.down.dilation))
              : "memory");
        }
      }
    }
  }
}

/// Of a swizzled matrix in shared memory whose lines have `LineBytes`.
template <int LineBytes>
CNTK_FN uint64 descriptor(unsigned address) {
  constexpr uint64 kSwizzle = LineBytes == 128 ? 1 : LineBytes == 64 ? 2 : 3;
  return kSwizzle << 62 | uint64(8 * LineBytes / 16) << 32 | uint64(kDepth * LineBytes / 16) << 16 |
         (address & 0x3ffffU) / 16;
}

using Sums = float[kSlabs][kColumns / 2];

/// Keeps other code on the sums from straying among the products, which would then run one at a time.
CNTK_FN void pin(Sums& sums) {
#pragma unroll
  for (int i = 0; i < kSlabs * kColumns / 2; ++i)
    asm volatile("" : "+f"(sums[i / (kColumns / 2)][i % (kColumns / 2)])::"memory");
}

CNTK_FN void multiply_tile(Sums& sums, Memory memory, unsigned first, int steps, Barrier next_group) {
  pin(sums);
  unsigned turn = first;
#pragma unroll 1
  do {
    memory.filled(turn).wait(turn / kStages);
    const uint64 inputs = descriptor<kDepth * 2>(memory.inputs(turn));
    const uint64 weights = descriptor<(kWeightsByOutput ? kDepth : kStrip) * 2>(memory.weights(turn));
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int k = 0; k < kDepth; k += 16) {
#pragma unroll
      for (int slab = 0; slab < kSlabs; ++slab)
        multiply(sums[slab], inputs + (slab * 64 * kDepth + k) / 8, weights + k * (kWeightsByOutput ? 1 : kStrip) / 8);
    }
    asm volatile("wgmma.commit_group.sync.aligned;\n wgmma.wait_group.sync.aligned 1;" ::: "memory");
    if (turn > first) memory.emptied(turn - 1).arrive_as_warp();
  } while (++turn < first + steps);
  next_group.arrive_as_warp();
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
  memory.emptied(first + steps - 1).arrive_as_warp();
  pin(sums);
}

/// Calls visit(address in shared memory, element of the layer) for each 16 bytes of a warp's results.
CNTK_FN void for_each_run(const Layer& layer, Tile tile, unsigned results, const auto& visit) {
  constexpr int kRuns = kColumns / 8;
  const int lane = threadIdx.x % 32;
  const int column = lane % kRuns * 8;
  const int top = tile.row + threadIdx.x / 32 % 4 * 16 + lane / kRuns;
  if (tile.column + column >= layer.columns) return;
#pragma unroll
  for (int row = 0; row < 16 * kSlabs; row += 32 / kRuns) {
    const int at = top + row / 16 * 64 + row % 16;
    if (at < layer.rows)
      visit(results + (row + lane / kRuns) * kPitch + column * 2, int64(at) * layer.columns + tile.column + column);
  }
}

template <bool HasResidual>
CNTK_FN void finish(const Sums& sums, unsigned results) {
#pragma unroll
  for (int i = 0; i < kSlabs * kColumns / 16; ++i) {
    const int slab = i / (kColumns / 16), block = i % (kColumns / 16);
    const unsigned address =
        results + (slab * 16 + threadIdx.x % 16) * kPitch + block * 32 + threadIdx.x % 32 / 16 * 16;
    unsigned pairs[4];
    if constexpr (HasResidual) {
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                   : "r"(address));
    }
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      float2 pair{sums[slab][block * 8 + k * 2], sums[slab][block * 8 + k * 2 + 1]};
      if constexpr (HasResidual)
        pair = {pair.x + widen(Stored{uint16(pairs[k])}), pair.y + widen(Stored{uint16(pairs[k] >> 16)})};
      pairs[k] = narrow_pair(Stored{}, activate(pair.x), activate(pair.y));
    }
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};" ::"r"(pairs[0]), "r"(pairs[1]),
                 "r"(pairs[2]), "r"(pairs[3]), "r"(address));
  }
}

CNTK_FN void compute(const Layer& layer, Memory memory, int steps, int group) {
  const unsigned results = memory.results(threadIdx.x / 32);
  await_turn();
  for (unsigned nth = group; Tile(layer, nth).row < layer.rows; nth += 2) {
    const Tile tile(layer, nth);
    if (layer.residual != nullptr) {
      for_each_run(layer, tile, results, [&](unsigned address, int64 element) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(layer.residual + element)
                     : "memory");
      });
    }
    Sums sums;
#pragma unroll
    for (int block = 0; block < kColumns / 8; ++block) {
      const int column = min(tile.column + block * 8, layer.columns - 8) + threadIdx.x % 4 * 2;
      const float2 bias = __ldg(reinterpret_cast<const float2*>(layer.bias + column));
#pragma unroll
      for (int i = 0; i < 4 * kSlabs; ++i) sums[i / 4][block * 4 + i % 4] = i % 2 == 0 ? bias.x : bias.y;
    }

    if (nth > 0) memory.may_multiply(group).wait((nth - 1) / 2);
    multiply_tile(sums, memory, nth * steps, steps, memory.may_multiply(1 - group));

    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncwarp();
    layer.residual != nullptr ? finish<true>(sums, results) : finish<false>(sums, results);
    __syncwarp();
    for_each_run(layer, tile, results, [&](unsigned address, int64 element) {
      *reinterpret_cast<uint4*>(layer.out + element) = *static_cast<const uint4*>(__cvta_shared_to_generic(address));
    });
    __syncwarp();
  }
}

extern __shared__ __align__(1024) char shared[];

extern "C" __global__ void __launch_bounds__(kThreads, kSlabs* kColumns <= 64 ? 2 : 1)
    run(const __grid_constant__ Layer layer) {
  const Memory memory{unsigned(__cvta_generic_to_shared(shared))};
  if (threadIdx.x < kStages) {
    memory.filled(threadIdx.x).start(1);
    memory.emptied(threadIdx.x).start(4);
    if (threadIdx.x < 2) memory.may_multiply(threadIdx.x).start(4);
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  __syncthreads();
  const int steps = layer.down.taps * layer.across.taps * layer.channel_blocks;
  // The shuffle tells the compiler that a warp stays together.
  if (const int group = __shfl_sync(~0U, threadIdx.x / 128, 0); group < 2) {
    if constexpr (kThreads == 384) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    compute(layer, memory, steps, group);
  } else {
    if constexpr (kThreads == 384) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x == 256) feed(layer, memory, steps);
  }
}
