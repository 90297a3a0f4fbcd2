// A whole recurrence in one kernel. Blocks form teams, and each team steps through its own sequences. A block owns some
// tiles of 16 columns of every stage, and keeps their weights in shared memory if they fit. A warp works on one tile
// for 8 rows; each thread then holds every gate of two columns and two rows, so the scalar code runs in registers. The
// generated code before this defines kRowWidth, kReverse, kResident, Weight, and CNTK_MMA_TYPE for half precision.

constexpr int kWarps = 16;
constexpr int kTile = 16;
constexpr int kTileRows = 8;
/// 16 columns by 16 inputs of one gate, in units of 16 bytes.
constexpr int kBlockVectors = kTile * kTile * sizeof(Weight) / 16;

struct Schedule {
  const int64* offsets;
  const int64* order;
  const uint4* weights;
  const float* constants;
  unsigned* arrivals;  // for each team, a cache line apart
  int2* spans;         // the first frame and the length of each row
  float* slots;
  int batch, teams, members, team_rows;
};

extern __shared__ uint4 shared[];

struct Team {
  CNTK_FN explicit Team(const Schedule& given)
      : schedule(given),
        index(blockIdx.x / given.members),
        member(blockIdx.x % given.members),
        rows((given.batch - index + given.teams - 1) / given.teams),
        spans(given.spans + index * given.team_rows),
        slots(given.slots + int64(index) * given.team_rows * 2 * kRowWidth) {}

  /// Teams take turns in the order of length, so that each has as much work.
  CNTK_FN int64 sequence(int row) const { return schedule.order[row * schedule.teams + index]; }
  CNTK_FN float* slot_row(int step, int row) const {
    return slots + (int64(step & 1) * schedule.team_rows + row) * kRowWidth;
  }
  CNTK_FN int tiles_of(int total) const { return (total - member + schedule.members - 1) / schedule.members; }

  CNTK_FN void meet() {
    __syncthreads();
    if (schedule.members == 1) return;
    expected += schedule.members;
    if (threadIdx.x == 0) {
      unsigned* arrivals = schedule.arrivals + index * 32;
      asm volatile("red.release.gpu.global.add.u32 [%0], 1;" ::"l"(arrivals) : "memory");
      unsigned seen;
      do {
        asm volatile("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(seen) : "l"(arrivals) : "memory");
      } while (int(seen - expected) < 0);
    }
    __syncthreads();
  }

  /// Shares the positions of [count, width] among the team's threads.
  CNTK_FN void for_each(int count, int width, const auto& visit) const {
    for (int row = member * kWarps + threadIdx.x / 32; row < count; row += schedule.members * kWarps) {
      for (int column = threadIdx.x % 32; column < width; column += 32) visit(row, column);
    }
  }

  /// Products read the padding of a slot too, so it must hold numbers.
  CNTK_FN void start() {
    for_each(2 * schedule.team_rows, kRowWidth,
             [&](int row, int column) { slots[int64(row) * kRowWidth + column] = 0; });
    for_each(rows, 1, [&](int row, int) {
      const int64* offset = schedule.offsets + sequence(row);
      spans[row] = make_int2(offset[0], offset[1] - offset[0]);
    });
    meet();
  }

  /// The weights of this block's first tile of a stage. `used` counts the shared memory that is taken.
  CNTK_FN const uint4* take_weights(int64 first, int tiles, int tile_vectors, int& used) const {
    const uint4* own = schedule.weights + first + int64(member) * tile_vectors;
    if (!kResident) return own;
    uint4* copy = shared + used;
    for (int tile = 0; tile < tiles_of(tiles); ++tile, used += tile_vectors) {
      for (int i = threadIdx.x; i < tile_vectors; i += kWarps * 32)
        shared[used + i] = own[int64(tile) * schedule.members * tile_vectors + i];
    }
    return copy;
  }

  const Schedule& schedule;
  int index, member, rows;
  int2* spans;
  float* slots;
  unsigned expected = 0;
};

/// A warp's piece of a stage. With few pieces, `parts` warps share the inputs of one.
struct Task {
  const uint4* weights;
  int first_column, first_row, part, parts;

  // A thread's four results.
  CNTK_FN int column(int i) const { return first_column + threadIdx.x % 32 / 4 + i / 2 * 8; }
  CNTK_FN int row(int i) const { return first_row + threadIdx.x % 4 * 2 + i % 2; }

  /// Adds the product of a slot, whose first row is `x`, with `Gates` matrices that are `Blocks` * 16 deep.
  template <int Gates, int Blocks>
  CNTK_FN void multiply(const float* x, int offset, float (*sums)[4]) const {
    const int lane = threadIdx.x % 32;
#ifdef CNTK_MMA_TYPE
    const auto* inputs = reinterpret_cast<const float4*>(x + int64(first_row + lane / 4) * kRowWidth) + lane % 4;
#pragma unroll 5
    for (int block = part; block < Blocks; block += parts) {
      const float4 values = inputs[block * 4];
      unsigned low, high;
      asm("cvt.rn." CNTK_MMA_TYPE "x2.f32 %0, %1, %2;" : "=r"(low) : "f"(values.y), "f"(values.x));
      asm("cvt.rn." CNTK_MMA_TYPE "x2.f32 %0, %1, %2;" : "=r"(high) : "f"(values.w), "f"(values.z));
#pragma unroll
      for (int gate = 0; gate < Gates; ++gate) {
        const uint4 w = weights[offset + (block * Gates + gate) * kBlockVectors + lane];
        asm("mma.sync.aligned.m16n8k16.row.col.f32." CNTK_MMA_TYPE "." CNTK_MMA_TYPE
            ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[gate][0]), "+f"(sums[gate][1]), "+f"(sums[gate][2]), "+f"(sums[gate][3])
            : "r"(w.x), "r"(w.y), "r"(w.z), "r"(w.w), "r"(low), "r"(high));
      }
    }
#else
    const auto* inputs = reinterpret_cast<const float4*>(x + int64(row(0)) * kRowWidth);
    const auto* matrix = reinterpret_cast<const float4*>(weights + offset) + lane / 4;
    for (int block = part; block < Blocks; block += parts) {
#pragma unroll
      for (int quarter = 0; quarter < 4; ++quarter) {
        const float4 values[2] = {inputs[block * 4 + quarter], inputs[kRowWidth / 4 + block * 4 + quarter]};
#pragma unroll
        for (int i = 0; i < Gates * 4; ++i) {
          const float4 w = matrix[(block * Gates + i / 4) * kBlockVectors + quarter * kTile + i % 4 / 2 * 8];
          const float4& v = values[i % 2];
          float& sum = sums[i / 4][i % 4];
          sum = fmaf(w.w, v.w, fmaf(w.z, v.z, fmaf(w.y, v.y, fmaf(w.x, v.x, sum))));
        }
      }
    }
#endif
  }
};

/// One step of one stage. The generated `Stage` has kWidth, kGates, kOperands, kBlocks and kTileVectors, and
/// load(), multiply() and finish().
template <class Stage>
CNTK_FN void run_stage(const Stage& stage, Team& team, const uint4* weights, int step, int running) {
  constexpr int kSums = Stage::kGates > 0 ? Stage::kGates : 1;
  constexpr int kMostParts = sizeof(Weight) == 2 ? 4 : 8;
  const int warp = threadIdx.x / 32;
  const int tiles = team.tiles_of((Stage::kWidth + kTile - 1) / kTile);
  const int tasks = tiles * ((running + kTileRows - 1) / kTileRows);
  int parts = 1;
  while (parts < kMostParts && tasks * parts * 2 <= kWarps &&
         parts * sizeof(Weight) <= Stage::kBlocks * (sizeof(Weight) - 1) / 2)
    parts *= 2;

  for (int first = 0; first < tasks; first += kWarps) {
    const int number = first + warp / parts;
    const int tile = number % tiles;
    const Task task{weights + int64(tile) * Stage::kTileVectors * (kResident ? 1 : team.schedule.members),
                    (team.member + tile * team.schedule.members) * kTile, number / tiles * kTileRows, warp % parts,
                    parts};
    const auto owns = [&](int i) {
      return number < tasks && task.part == 0 && task.row(i) < running && task.column(i) < Stage::kWidth;
    };

    // These loads are under way while the product is computed.
    float operands[4][Stage::kOperands + 1];
    int frames[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (!owns(i)) continue;
      const int2 span = team.spans[task.row(i)];
      frames[i] = kReverse ? span.x + span.y - 1 - step : span.x + step;
      stage.load(team, step, task.row(i), task.column(i), frames[i], operands[i]);
    }

    float sums[kSums][4] = {};
    if (number < tasks) stage.multiply(team, step, task, sums);
    if (parts > 1) {
      auto* partial = reinterpret_cast<float4*>(shared) + warp * kSums * 32 + threadIdx.x % 32;
#pragma unroll
      for (int gate = 0; gate < kSums; ++gate)
        partial[gate * 32] = make_float4(sums[gate][0], sums[gate][1], sums[gate][2], sums[gate][3]);
      __syncthreads();
      for (int other = 1; other < parts && task.part == 0 && number < tasks; ++other) {
#pragma unroll
        for (int gate = 0; gate < kSums; ++gate) {
          const float4 more = partial[(other * kSums + gate) * 32];
          sums[gate][0] += more.x, sums[gate][1] += more.y, sums[gate][2] += more.z, sums[gate][3] += more.w;
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (owns(i)) stage.finish(team, step, task.row(i), task.column(i), frames[i], operands[i], sums, i);
    }
  }
  team.meet();
}

/// Calls work(step, running) while any of the team's sequences lasts.
CNTK_FN void for_each_step(const Team& team, const auto& work) {
  int running = team.rows;
  int shortest = team.spans[running - 1].y;
  for (int step = 0;; ++step) {
    while (shortest <= step) {
      if (--running == 0) return;
      shortest = team.spans[running - 1].y;
    }
    work(step, running);
  }
}
