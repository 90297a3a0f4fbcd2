// A whole recurrence in one parallel region. Sequences are dealt out to teams, which never wait for each other. Within
// a team, each member owns some columns of every stage, so its share of the weights stays in its own cache.

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include "cpu/kernels.h"
#include "cpu/packed_matrix.h"
#include "cpu/stream.h"
#include "cpu/vector_program.h"
#include "exec/cell.h"
#include "ops/offsets.h"
#include "ops/scan.h"

namespace cntk::cpu {
namespace {

using Kind = Cell::Operand::Kind;

constexpr int64_t kRun = VectorProgram::kRun;
constexpr int64_t kCacheLineFloats = 16;
/// The most sequences that a team steps through together.
constexpr int64_t kChunkRows = 96;

/// One member's columns of a stage.
struct Share {
  int64_t first = 0;
  int64_t count = 0;
  std::vector<PackedMatrix> products;  ///< the gates of each lie side by side
  Ints product_offsets;                ///< in a row of sums
  int64_t sums_width = 0;
};
using Shares = std::vector<std::vector<Share>>;  // by member, then by stage

/// Columns [first, first + count) of one part of each gate, side by side.
Tensor join_gates(const std::vector<Cell::Gate>& gates, Tensor Cell::Gate::* part, int64_t rows, int64_t first,
                  int64_t count) {
  const Tensor joined(DType::f32, {rows, count * std::ssize(gates)});
  auto* next = joined.data<float>();
  for (int64_t row = 0; row < rows; ++row) {
    for (const Cell::Gate& gate : gates)
      next = std::copy_n((gate.*part).data<float>() + row * gate.bias.size() + gate.column + first, count, next);
  }
  return joined;
}

/// Takes the matrices from `saved`, if that is given.
Share make_share(const Cell::Stage& stage, int member, int members, std::span<const Tensor>* saved) {
  const int64_t lines = ceil_div(stage.width, kCacheLineFloats);
  const auto edge = [&](int at) { return std::min(stage.width, ceil_div(lines * at, members) * kCacheLineFloats); };
  Share share{edge(member), edge(member + 1) - edge(member)};
  if (share.count == 0) return share;
  for (const auto& [source, gates] : stage.products) {
    if (saved != nullptr) {
      share.products.emplace_back(source.width, share.count * std::ssize(gates), *saved);
    } else {
      share.products.emplace_back(join_gates(gates, &Cell::Gate::weights, source.width, share.first, share.count),
                                  join_gates(gates, &Cell::Gate::bias, 1, share.first, share.count));
    }
    share.product_offsets.push_back(share.sums_width);
    share.sums_width += round_up(share.products.back().columns(), kCacheLineFloats);
  }
  return share;
}

/// How a call is divided, and how its scratch memory is laid out.
struct Division {
  int64_t batch;
  int teams;
  int members;  ///< of each team
  int64_t chunk_rows;
  int64_t slot_floats;    ///< for each team
  int64_t sums_floats;    ///< for each member
  int64_t member_floats;  ///< its sums, and then what each stage needs for scalar code
};

class CellKernel final : public Kernel {
 public:
  explicit CellKernel(const Node& node) : cell_(Cell::of(node)), reverse_(node.attributes().flag("reverse")) {
    for (const Cell::Stage& stage : cell_.stages) {
      programs_.emplace_back(stage.code, stage.operands.size());
      work_per_frame_ += stage.width * std::ssize(stage.code.code);
      for (const Cell::Product& product : stage.products)
        work_per_frame_ += product.source.width * stage.width * std::ssize(product.gates);
    }
  }

  // Each size of team is saved as that size, and then its members' matrices.
  void prepare(std::span<const Tensor> saved) override {
    while (!saved.empty()) {
      const auto members = static_cast<int>(saved.front().to_ints().at(0));
      saved = saved.subspan(1);
      shares_for(members, &saved);
    }
  }

  std::vector<Tensor> packed() const override {
    const std::scoped_lock lock(mutex_);
    std::vector<Tensor> saved;
    for (const auto& [members, shares] : shares_) {
      saved.push_back(Tensor::of({members}));
      for (const std::vector<Share>& stages : shares) {
        for (const Share& share : stages) {
          for (const PackedMatrix& matrix : share.products) matrix.save(saved);
        }
      }
    }
    return saved;
  }

  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    Division division = divide(call.in[1][0], call.attributes().shape("frames")[0].evaluate(call.sizes), pool);
    const Shares& shares = shares_for(division.members);
    division.slot_floats = 2 * division.chunk_rows * cell_.row_width;
    for (const auto& stages : shares) {
      for (const Share& share : stages)
        division.sums_floats = std::max(division.sums_floats, division.chunk_rows * share.sums_width);
    }
    division.member_floats = division.sums_floats;
    for (size_t stage = 0; stage < programs_.size(); ++stage) division.member_floats += stage_floats(stage);

    auto barriers = std::make_shared<std::deque<SpinBarrier>>();
    for (int team = 0; team < division.teams; ++team) barriers->emplace_back(division.members);
    return {[=, this, &pool, &shares](const Buffers& buffers) {
              pool.run(division.teams * division.members, [&](int thread) {
                work(division, buffers, thread, shares[thread % division.members],
                     (*barriers)[thread / division.members]);
              });
            },
            division.teams * (division.slot_floats + division.members * division.member_floats) * sizeof(float)};
  }

 private:
  class Worker;

  void work(const Division& division, const Buffers& buffers, int thread, const std::vector<Share>& shares,
            SpinBarrier& barrier) const;

  /// Registers, and a run for each operand that is broadcast.
  int64_t stage_floats(size_t stage) const {
    return programs_[stage].register_floats() +
           kRun * std::ranges::count(cell_.stages[stage].operands, true, &Cell::Operand::broadcast);
  }

  Division divide(int64_t batch, int64_t frames, const ThreadPool& pool) const {
    // Below this many rows, a product waits for its weights; below this much work, a member waits at the barrier.
    constexpr int64_t kEfficientRows = 16;
    constexpr int64_t kWorkPerMeeting = 16384;
    const int64_t threads = pool.members_for(frames * work_per_frame_ / 8);
    int64_t teams = std::clamp<int64_t>(batch / kEfficientRows, 1, threads);
    const int64_t meetings = std::max<int64_t>(std::ssize(cell_.stages), 1);
    const int64_t members = std::clamp<int64_t>(work_per_frame_ / meetings / kWorkPerMeeting, 1, threads / teams);
    teams = std::min(threads / members, batch);
    return {batch, static_cast<int>(teams), static_cast<int>(members), std::min(kChunkRows, ceil_div(batch, teams))};
  }

  const Shares& shares_for(int members, std::span<const Tensor>* saved = nullptr) const {
    const std::scoped_lock lock(mutex_);
    if (const auto found = shares_.find(members); found != shares_.end()) return found->second;
    Shares shares(members);
    for (int member = 0; member < members; ++member) {
      for (const Cell::Stage& stage : cell_.stages) shares[member].push_back(make_share(stage, member, members, saved));
    }
    return shares_[members] = std::move(shares);
  }

  Cell cell_;
  bool reverse_;
  std::vector<VectorProgram> programs_;
  int64_t work_per_frame_ = 0;
  mutable std::mutex mutex_;
  mutable std::map<int, Shares> shares_;  // by team size
};

class CellKernel::Worker {
 public:
  Worker(const CellKernel& kernel, const Division& division, const Buffers& buffers, int thread,
         const std::vector<Share>& shares, SpinBarrier& barrier)
      : kernel_(kernel),
        cell_(kernel.cell_),
        division_(division),
        buffers_(buffers),
        shares_(shares),
        barrier_(barrier),
        offsets_{buffers.in<int64_t>(0), division.batch},
        team_(thread / division.members),
        leads_(thread % division.members == 0),
        slots_(static_cast<float*>(buffers.scratch) + team_ * division.slot_floats),
        sums_(static_cast<float*>(buffers.scratch) + division.teams * division.slot_floats +
              thread * division.member_floats) {}

  void run() {
    const int64_t owned = ceil_div(division_.batch - team_, division_.teams);
    for (first_row_ = 0; first_row_ < owned; first_row_ += division_.chunk_rows) {
      const int64_t rows = std::min(division_.chunk_rows, owned - first_row_);
      if (leads_) move_states(rows, true);
      barrier_.wait();
      int64_t running = rows;
      for (step_ = 0;; ++step_) {
        while (running > 0 && offsets_.length(sequence(running - 1)) <= step_) --running;
        if (running == 0) break;
        float* scratch = sums_ + division_.sums_floats;
        for (size_t stage = 0; stage < shares_.size(); scratch += kernel_.stage_floats(stage++)) {
          if (shares_[stage].count > 0) run_stage(stage, running, scratch);
          barrier_.wait();
        }
      }
      if (leads_) move_states(rows, false);
    }
  }

 private:
  /// Teams take turns in the order of length, so that each has as much work.
  int64_t sequence(int64_t row) const { return buffers_.in<int64_t>(1)[(first_row_ + row) * division_.teams + team_]; }

  float* slot(int index, int64_t step, int64_t row) const {
    return slots_ + ((step & 1) * division_.chunk_rows + row) * cell_.row_width + cell_.slots[index].offset;
  }

  /// Brings the initial states in, or takes the final ones out.
  void move_states(int64_t rows, bool initial) const {
    for (size_t state = 0; state < cell_.state_slots.size(); ++state) {
      const int index = cell_.state_slots[state];
      const int64_t width = cell_.slots[index].width;
      for (int64_t row = 0; row < rows; ++row) {
        const int64_t place = sequence(row) * width;
        if (initial) {
          std::copy_n(buffers_.in<float>(Scan::kScheduleInputs + state) + place, width, slot(index, -1, row));
        } else {
          std::copy_n(slot(index, offsets_.length(sequence(row)) - 1, row), width, buffers_.out<float>(state) + place);
        }
      }
    }
  }

  /// The row of which an operand is a part.
  const float* row_of(const Cell::Operand& operand, int64_t row, int64_t frame) const {
    switch (operand.kind) {
      case Kind::current:
        return slot(operand.index, step_, row);
      case Kind::previous:
        return slot(operand.index, step_ - 1, row);
      case Kind::scanned:
        return buffers_.in<float>(operand.index) + frame * operand.width;
      case Kind::per_sequence:
        return buffers_.in<float>(operand.index) + sequence(row) * operand.width;
      default:
        return cell_.constants[operand.index].data<float>();
    }
  }

  void run_stage(size_t index, int64_t rows, float* scratch) const {
    const Cell::Stage& stage = cell_.stages[index];
    const Share& share = shares_[index];
    for (size_t i = 0; i < share.products.size(); ++i) {
      share.products[i].multiply({row_of(stage.products[i].source, 0, 0), cell_.row_width,
                                  sums_ + share.product_offsets[i], share.sums_width, rows},
                                 0, share.products[i].panels());
    }
    const VectorProgram& program = kernel_.programs_[index];
    VectorProgram::Places places;
    program.start(places, scratch, share.count);
    for (int64_t row = 0; row < rows; ++row) {
      const int64_t frame = offsets_.frame(sequence(row), step_, kernel_.reverse_);
      for (int64_t done = 0; done < share.count; done += kRun) {
        const int64_t count = std::min(kRun, share.count - done);
        float** place = places.data();
        float* spare = scratch + program.register_floats();
        for (const Cell::Operand& operand : stage.operands) {
          if (operand.kind == Kind::product) {
            *place++ = sums_ + row * share.sums_width + share.product_offsets[operand.index] +
                       operand.column * share.count + done;
          } else if (operand.broadcast) {
            *place++ = spare;
            spare = std::fill_n(spare, count, row_of(operand, row, frame)[operand.column]);
          } else {
            *place++ = const_cast<float*>(row_of(operand, row, frame)) + operand.column + share.first + done;
          }
        }
        for (const int result : stage.slots) *place++ = slot(result, step_, row) + share.first + done;
        program.run(places, count);
      }
      emit(stage, share, row, frame);
    }
  }

  void emit(const Cell::Stage& stage, const Share& share, int64_t row, int64_t frame) const {
    for (size_t i = 0; i < cell_.emitted_slots.size(); ++i) {
      if (std::ranges::count(stage.slots, cell_.emitted_slots[i]) == 0) continue;
      std::copy_n(slot(cell_.emitted_slots[i], step_, row) + share.first, share.count,
                  buffers_.out<float>(cell_.state_slots.size() + i) + frame * stage.width + share.first);
    }
  }

  const CellKernel& kernel_;
  const Cell& cell_;
  const Division& division_;
  const Buffers& buffers_;
  const std::vector<Share>& shares_;
  SpinBarrier& barrier_;
  Offsets offsets_;
  int64_t team_;
  bool leads_;
  float* slots_;
  float* sums_;
  int64_t first_row_ = 0;
  int64_t step_ = 0;
};

void CellKernel::work(const Division& division, const Buffers& buffers, int thread, const std::vector<Share>& shares,
                      SpinBarrier& barrier) const {
  Worker(*this, division, buffers, thread, shares, barrier).run();
}

}  // namespace

bool accepts_cell(const Node& node) { return node.is(op::scan) && Cell::fits(node); }

std::unique_ptr<Kernel> compile_cell(const Node& node) { return std::make_unique<CellKernel>(node); }

}  // namespace cntk::cpu
