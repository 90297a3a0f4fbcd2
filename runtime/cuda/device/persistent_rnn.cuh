// Persistent RNN.
//
// A whole recurrence in one kernel. Blocks form teams, and each team steps through its own sequences. A block serves
// one stage: it owns some tiles of 16 columns, and keeps their weights in its registers and shared memory.
//
// Blocks never meet. What one passes to another is *mail*: each value is written once, to a place for its sequence and
// step that began with every bit set, and a reader asks for it until it is there. So a step waits for one trip through
// the second-level cache, and stages that don't wait for each other, such as stacked layers, overlap.
//
// The generated code before this defines Weight, kReverse, kMailBytes, and CNTK_HALF for half precision.

constexpr int kThreads = 32 * kCellWarps;
constexpr int kTile = kCellTile;
/// The sequences that a team has under way at once.
constexpr int kWave = 64;
/// A lane's share of 16 by 16 weights, in units of 16 bytes.
constexpr int kPieces = sizeof(Weight) / 2;

using Schedule = CellSchedule;

struct alignas(16) Span {
  int first, length, sequence;
};

/// One sequence at one step. Step -1 has the initial state.
struct Place {
  CNTK_FN Place(const Schedule& schedule, Span span, int step)
      : frame(kReverse ? span.first + span.length - 1 - step : span.first + step),
        sequence(span.sequence),
        mail(schedule.mail + (int64(span.first) + span.sequence + step + 1) * kMailBytes),
        is_first(step == 0),
        is_last(step == span.length - 1) {}

  int64 frame, sequence;
  char* mail;
  bool is_first, is_last;
};

extern __shared__ uint4 shared[];

template <class T>
CNTK_FN T* shared_at(int bytes) {
  return reinterpret_cast<T*>(reinterpret_cast<char*>(shared) + bytes);
}

/// Up to four neighbouring columns of an operand, as they lie in memory.
struct Asked {
  unsigned words[4];

  template <class T>
  CNTK_FN float number(int k) const {
    if constexpr (sizeof(T) == 4) {
      return __uint_as_float(words[k]);
    } else {
      return widen(T{uint16(words[k / 2] >> k % 2 * 16)});
    }
  }
  template <int Run>
  CNTK_FN bool is_late() const {
    bool late = false;
#pragma unroll
    for (int k = 0; k < Run; ++k) late |= words[k] == ~0U;
    return late;
  }
};

// Operands are asked for early and converted late. The loads are volatile so that the compiler leaves them early.
#define CNTK_ASK(name, load)                                                                          \
  template <int Run, class T>                                                                         \
  CNTK_FN Asked name(const T* place) {                                                                \
    Asked got;                                                                                        \
    auto& [a, b, c, d] = got.words;                                                                   \
    constexpr int kBytes = Run * sizeof(T);                                                           \
    if constexpr (kBytes == 2) asm volatile(load ".u16 %0, [%1];" : "=r"(a) : "l"(place) : "memory"); \
    if constexpr (kBytes == 4) asm volatile(load ".b32 %0, [%1];" : "=r"(a) : "l"(place) : "memory"); \
    if constexpr (kBytes == 8)                                                                        \
      asm volatile(load ".v2.b32 {%0, %1}, [%2];" : "=r"(a), "=r"(b) : "l"(place) : "memory");        \
    if constexpr (kBytes == 16)                                                                       \
      asm volatile(load ".v4.b32 {%0, %1, %2, %3}, [%4];"                                             \
                   : "=r"(a), "=r"(b), "=r"(c), "=r"(d)                                               \
                   : "l"(place)                                                                       \
                   : "memory");                                                                       \
    return got;                                                                                       \
  }
CNTK_ASK(ask, "ld.global")
CNTK_ASK(ask_for_mail, "ld.relaxed.gpu.global")

template <class T, int Run>
CNTK_FN void put(T* place, const float (&values)[Run]) {
  Pack<T, Run> run;
#pragma unroll
  for (int k = 0; k < Run; ++k) store(run.at + k, values[k]);
  *reinterpret_cast<Pack<T, Run>*>(place) = run;
}

/// A NaN is posted as one that does not have every bit set.
template <class T, int Run>
CNTK_FN void post(char* row, int column, const float (&values)[Run]) {
  const auto word = [&](int i) {
    if constexpr (sizeof(T) == 4) {
      return values[i] != values[i] ? 0x7fffffffU : __float_as_uint(values[i]);
    } else {
      return narrow_pair(T{}, values[2 * i], values[(2 * i + 1) % Run]);
    }
  };
  const char* place = row + column * sizeof(T);
  constexpr int kBytes = Run * sizeof(T);
  if constexpr (kBytes == 2)
    asm volatile("st.relaxed.gpu.global.b16 [%0], %1;" ::"l"(place), "h"(uint16(word(0))) : "memory");
  if constexpr (kBytes == 4) asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(place), "r"(word(0)) : "memory");
  if constexpr (kBytes == 8)
    asm volatile("st.relaxed.gpu.global.v2.b32 [%0], {%1, %2};" ::"l"(place), "r"(word(0)), "r"(word(1)) : "memory");
  if constexpr (kBytes == 16) {
    asm volatile("st.relaxed.gpu.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(place), "r"(word(0)), "r"(word(1)),
                 "r"(word(2)), "r"(word(3))
                 : "memory");
  }
}

/// 16 bytes of a product's source: where they lie in the mail and in a staged row, and how many of them count.
struct Parcel {
  int mail, staged, bytes;

  /// Clears what does not count, and says whether the rest has come.
  CNTK_FN bool is_complete(Asked& got) const {
    unsigned missing = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      unsigned& word = got.words[i];
      word &= bytes >= 4 * i + 4 ? ~0U : bytes > 4 * i ? 0xffffU : 0U;
      missing |= sizeof(Weight) == 4 ? word == ~0U : (~word - 0x10001U) & word & 0x80008000U;
    }
    return missing == 0;
  }
};

/// Copies the sources of a stage's products from the mail into shared memory, as they come.
template <class Stage>
CNTK_FN void collect(const Schedule& schedule, const Span* spans, int rows, int step) {
  constexpr int kAtOnce = Stage::kParcelsAtOnce;
  for (int first = threadIdx.x; first < rows * Stage::kParcels; first += kAtOnce * kThreads) {
    const char* places[kAtOnce];
    unsigned awaited = 0;
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i) {
      const unsigned number = first + i * kThreads;
      if (number >= rows * Stage::kParcels) break;
      places[i] =
          Place(schedule, spans[number / Stage::kParcels], step).mail + Stage::parcel(number % Stage::kParcels).mail;
      awaited |= 1U << i;
    }
    while (awaited != 0) {
      Asked got[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if ((awaited >> i & 1U) == 0) continue;
        got[i] = ask_for_mail<16>(places[i]);
      }
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        const unsigned number = first + i * kThreads;
        const Parcel parcel = Stage::parcel(number % Stage::kParcels);
        if ((awaited >> i & 1U) == 0 || !parcel.is_complete(got[i])) continue;
        const auto& [a, b, c, d] = got[i].words;
        *shared_at<uint4>(Stage::kStagedAt + number / Stage::kParcels * Stage::kPitch + parcel.staged) = {a, b, c, d};
        awaited &= ~(1U << i);
      }
    }
  }
}

/// A warp's share of a product: one tile of each gate, and one of the stage's parts of the inputs, 16 at a time.
/// The first `Held` of those stay in registers. The rest stay at `SharedAt`, or if that is negative, in global memory.
template <class Stage, int Gates, int FirstGate, int Blocks, int Held, int WeightsAt, int StagedAt, int SharedAt>
struct Product {
  static constexpr int kDepth = (Blocks + Stage::kParts - 1) / Stage::kParts;
  static constexpr int kBlock = Gates * kPieces;

  uint4 held[Held * kBlock + 1];
  const uint4* given;
  int depth;

  CNTK_FN static int tile() { return threadIdx.x / 32 % Stage::kTiles; }
  CNTK_FN static int part() { return threadIdx.x / 32 / Stage::kTiles; }
  CNTK_FN uint4 from_global(int i) const { return i < depth * kBlock ? __ldg(given + i * 32) : uint4{}; }
  CNTK_FN static uint4& in_shared(int i) {
    return shared_at<uint4>(
        SharedAt)[(int(threadIdx.x) / 32 * (kDepth - Held) * kBlock + i - Held * kBlock) * 32 + threadIdx.x % 32];
  }

  CNTK_FN void take(const uint4* weights, int first_tile) {
    const int own = first_tile + tile();
    given = weights + int64(own) * Stage::kTileVectors + WeightsAt + part() * kDepth * kBlock * 32 + threadIdx.x % 32;
    depth = own * kTile < Stage::kWidth ? min(kDepth, Blocks - part() * kDepth) : 0;
#pragma unroll
    for (int i = 0; i < Held * kBlock; ++i) held[i] = from_global(i);
    if constexpr (SharedAt >= 0) {
#pragma unroll 8
      for (int i = Held * kBlock; i < kDepth * kBlock; ++i) in_shared(i) = from_global(i);
    }
  }

  /// Calls use(block, chain, weights). Blocks on different chains don't wait for each other's sums.
  template <int Chains>
  CNTK_FN void for_each_block(const auto& use) const {
#pragma unroll
    for (int block = 0; block < Held; ++block) use(block, block % Chains, held + block * kBlock);
#pragma unroll 4
    for (int first = Held; first < kDepth; first += Chains) {
#pragma unroll
      for (int chain = 0; chain < Chains; ++chain) {
        if (first + chain >= kDepth) break;
        uint4 weights[kBlock];
#pragma unroll
        for (int i = 0; i < kBlock; ++i) {
          const int position = (first + chain) * kBlock + i;
          weights[i] = SharedAt >= 0 ? in_shared(position) : from_global(position);
        }
        use(first + chain, chain, weights);
      }
    }
  }

  CNTK_FN static const char* inputs(int row) {
    return shared_at<char>(Stage::kStagedAt + StagedAt + row * Stage::kPitch +
                           part() * kDepth * kTile * sizeof(Weight));
  }
  CNTK_FN static float& sum(int gate, int row, int column) {
    return Stage::partial_sum(part(), FirstGate + gate, row, tile() * kTile + column);
  }

#ifdef CNTK_HALF
  template <int Eights>
  CNTK_FN void multiply_rows(int first) const {
    constexpr int kChains = Gates * Eights >= 4 ? 1 : 4 / (Gates * Eights);
    const int lane = threadIdx.x % 32;
    float sums[kChains][Gates][Eights][4] = {};
    for_each_block<kChains>([&](int block, int chain, const uint4* weights) {
#pragma unroll
      for (int eight = 0; eight < Eights; ++eight) {
        const uint2 x = reinterpret_cast<const uint2*>(inputs(first + eight * 8 + lane / 4))[block * 4 + lane % 4];
#pragma unroll
        for (int gate = 0; gate < Gates; ++gate) multiply_add(Weight{}, sums[chain][gate][eight], weights[gate], x);
      }
    });
#pragma unroll
    for (int i = 0; i < Gates * Eights * 4; ++i) {
      const int gate = i / 4 / Eights, eight = i / 4 % Eights;
      float total = sums[0][gate][eight][i % 4];
#pragma unroll
      for (int chain = 1; chain < kChains; ++chain) total += sums[chain][gate][eight][i % 4];
      sum(gate, first + eight * 8 + lane % 4 * 2 + i % 2, lane / 4 + i % 4 / 2 * 8) = total;
    }
  }

  CNTK_FN void multiply(int rows) const {
    int first = 0;
#pragma unroll 1
    for (; Stage::kRows > 8 && first + 8 < rows; first += 16) multiply_rows<2>(first);
    if (first < rows) multiply_rows<1>(first);
  }
#else
  /// A lane has one column, and eight of each 16 inputs.
  template <int Rows>
  CNTK_FN void multiply_rows(int first) const {
    const int lane = threadIdx.x % 32;
    float sums[Gates][Rows] = {};
    for_each_block<1>([&](int block, int, const uint4* weights) {
#pragma unroll
      for (int i = 0; i < Rows * kPieces; ++i) {
        const float4 x = reinterpret_cast<const float4*>(inputs(first + i / 2))[block * 4 + lane / 16 * 2 + i % 2];
#pragma unroll
        for (int gate = 0; gate < Gates; ++gate) {
          const uint4& w = weights[gate * kPieces + i % 2];
          float& own = sums[gate][i / 2];
          own = fmaf(__uint_as_float(w.y), x.y, fmaf(__uint_as_float(w.x), x.x, own));
          own = fmaf(__uint_as_float(w.w), x.w, fmaf(__uint_as_float(w.z), x.z, own));
        }
      }
    });
#pragma unroll
    for (int i = 0; i < Gates * Rows; ++i) {
      const float own = sums[i / Rows][i % Rows];
      const float total = own + __shfl_xor_sync(~0U, own, 16);
      if (lane < kTile) sum(i / Rows, first + i % Rows, lane) = total;
    }
  }

  CNTK_FN void multiply(int rows) const {
    if (rows == 1) return multiply_rows<1>(0);
#pragma unroll 1
    for (int first = 0; first < rows; first += 4) multiply_rows<4>(first);
  }
#endif
};

/// What the generated sizes of a stage imply.
template <class Sizes>
struct StageSizes : Sizes {
  static constexpr int kColumns = Sizes::kTiles * kTile;
  static constexpr int kStagedAt = kWave * sizeof(Span);

  CNTK_FN static float& partial_sum(int part, int gate, int row, int column) {
    // Four more columns spread the rows over the banks.
    return shared_at<float>(
        kStagedAt +
        Sizes::kRows * Sizes::kPitch)[((part * Sizes::kGates + gate) * Sizes::kRows + row) * (kColumns + 4) + column];
  }
};

/// One step of one stage, for up to kRows sequences.
template <class Stage>
CNTK_FN void run_pass(Stage& stage, const Schedule& schedule, const Span* spans, int rows, int step, int first_column) {
  constexpr int kRun = Stage::kRun, kRuns = Stage::kColumns / kRun;
  constexpr int kOwn = (Stage::kRows * kRuns + kThreads - 1) / kThreads;
  const auto for_own = [&](const auto& work) {
#pragma unroll
    for (int i = 0; i < kOwn; ++i) {
      const unsigned number = i * kThreads + threadIdx.x;
      const int row = number / kRuns, column = number % kRuns * kRun;
      if (row < rows && first_column + column < Stage::kWidth) work(i, row, column);
    }
  };
  Asked operands[kOwn][Stage::kOperands + 1];
  const auto load = [&](int i, int row, int column) {
    stage.load(schedule, Place(schedule, spans[row], step), first_column + column, operands[i]);
  };
  for_own(load);

  if constexpr (Stage::kGates > 0) {
    collect<Stage>(schedule, spans, rows, step);
    __syncthreads();
    if (threadIdx.x < Stage::kTiles * Stage::kParts * 32)
      stage.for_each_product([&](const auto& product) { product.multiply(rows); });
    __syncthreads();
  }

  for (bool is_late = true; is_late;) {
    is_late = false;
    for_own([&](int i, int, int) { is_late |= Stage::is_late(operands[i]); });
    if (is_late) for_own(load);
  }
  for_own([&](int i, int row, int column) {
    stage.finish(schedule, Place(schedule, spans[row], step), first_column + column, operands[i], [&](int gate) {
      using Run = Pack<float, kRun>;
      Run total = reinterpret_cast<const Run&>(Stage::partial_sum(0, gate, row, column));
#pragma unroll
      for (int part = 1; part < Stage::kParts; ++part) {
        const Run more = reinterpret_cast<const Run&>(Stage::partial_sum(part, gate, row, column));
#pragma unroll
        for (int k = 0; k < kRun; ++k) total.at[k] += more.at[k];
      }
      return total;
    });
  });
}

/// Teams take turns in the order of length, so that each has as much work.
template <class Stage>
CNTK_FN void run_stage(Stage stage, const Schedule& schedule, int64 first_vector, int team, int member) {
  if (threadIdx.x < Stage::kTiles * Stage::kParts * 32)
    stage.for_each_product([&](auto& product) {
      product.take(static_cast<const uint4*>(schedule.weights) + first_vector, member * Stage::kTiles);
    });
  // Products read the padding too.
  for (int i = threadIdx.x; i < Stage::kRows * Stage::kPitch / 16; i += kThreads)
    shared_at<uint4>(Stage::kStagedAt)[i] = {};

  Span* spans = shared_at<Span>(0);
  const int total = (schedule.batch - team + schedule.teams - 1) / schedule.teams;
  for (int wave = 0; wave < total; wave += kWave) {
    int running = min(kWave, total - wave);
    __syncthreads();
    if (threadIdx.x < running) {
      const int sequence = schedule.order[int64(wave + threadIdx.x) * schedule.teams + team];
      const int first = schedule.offsets[sequence];
      spans[threadIdx.x] = {first, int(schedule.offsets[sequence + 1] - first), sequence};
    }
    __syncthreads();
    for (int step = 0, shortest = spans[running - 1].length; running > 0;) {
      if (shortest <= step) {
        if (--running > 0) shortest = spans[running - 1].length;
        continue;
      }
#pragma unroll 1
      for (int first = 0; first < running; first += Stage::kRows) {
        run_pass(stage, schedule, spans + first, min(Stage::kRows, running - first), step, member * Stage::kColumns);
      }
      ++step;
    }
  }
}

/// Shares the columns of a state, of every sequence, among all threads.
template <int Width>
CNTK_FN void for_each_initial(const Schedule& schedule, const auto& visit) {
  for (int64 i = int64(blockIdx.x) * kThreads + threadIdx.x; i < int64(schedule.batch) * Width;
       i += int64(gridDim.x) * kThreads) {
    const int sequence = i / Width;
    const int first = schedule.offsets[sequence];
    visit(Place(schedule, {first, int(schedule.offsets[sequence + 1] - first), sequence}, -1), int(i % Width));
  }
}
