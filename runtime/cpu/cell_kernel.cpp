// Persistent RNN.
//
// A whole recurrence in one parallel region. Sequences are dealt out to teams, which never wait for each other. Within
// a team, each member owns some columns of every stage, so its share of the weights stays in its own cache.

#include <algorithm>
#include <deque>
#include <map>
#include <mutex>

#include "base/error.h"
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
  /// The gates of a product lie side by side.
  struct Product {
    int64_t weights_offset;  ///< in the member's weights; the bias follows them
    int64_t sums_offset;     ///< in a row of sums
    int64_t depth, columns;

    float* bias(float* weights) const { return weights + weights_offset + Panels::floats_for(depth, columns); }
    Panels panels(float* weights) const { return {weights + weights_offset, depth, columns, bias(weights)}; }
  };

  int64_t first = 0;
  int64_t count = 0;
  std::vector<Product> products;
  int64_t sums_width = 0;
};

/// What one member of a team does.
struct Member {
  Member(const Cell& cell, int member, int members) {
    for (const Cell::Stage& stage : cell.stages) {
      const int64_t lines = ceil_div(stage.width, kCacheLineFloats);
      const auto edge = [&](int at) { return std::min(stage.width, ceil_div(lines * at, members) * kCacheLineFloats); };
      Share& share = shares.emplace_back(edge(member), edge(member + 1) - edge(member));
      if (share.count == 0) continue;
      for (const auto& [source, gates] : stage.products) {
        const int64_t columns = share.count * std::ssize(gates);
        share.products.push_back({weight_floats, share.sums_width, source.width, columns});
        weight_floats += round_up(Panels::floats_for(source.width + 1, columns), kCacheLineFloats);
        share.sums_width += round_up(columns, kCacheLineFloats);
      }
    }
  }

  /// Only weights that are fed are read from `buffers`.
  void pack(const Cell& cell, const Buffers& buffers, float* packed) const {
    for (size_t stage = 0; stage < shares.size(); ++stage) {
      const Share& share = shares[stage];
      for (size_t i = 0; i < share.products.size(); ++i) {
        const Share::Product& product = share.products[i];
        std::fill_n(product.bias(packed), Panels::floats_for(1, product.columns), 0.0F);
        int64_t place = 0;
        for (const Cell::Gate& gate : cell.stages[stage].products[i].gates) {
          const float* matrix = gate.is_fed ? buffers.in<float>(gate.matrix) : cell.matrices[gate.matrix].data<float>();
          const int64_t column = gate.column + share.first;
          product.panels(packed).pack(matrix + column * gate.column_stride, gate.row_stride, gate.column_stride, place,
                                      share.count);
          if (gate.bias >= 0)
            std::copy_n(cell.constants[gate.bias].data<float>() + column, share.count, product.bias(packed) + place);
          place += share.count;
        }
      }
    }
  }

  std::vector<Share> shares;  ///< by stage
  int64_t weight_floats = 0;
  Tensor weights;  ///< unless any are fed: those are packed into scratch memory by every call
};

/// How a call is divided, and how its scratch memory is laid out.
struct Division {
  int64_t batch;
  int teams;
  int members;  ///< of each team
  int64_t chunk_rows;
  int64_t slot_floats;    ///< for each team
  int64_t sums_floats;    ///< for each member
  int64_t member_floats;  ///< its sums, what each stage needs for scalar code, and any fed weights
  int64_t fed_offset;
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

  // Each size of team is saved as that size, and then its members' weights.
  void prepare(std::span<const Tensor> saved) override {
    while (!saved.empty()) {
      const auto members = static_cast<int>(saved.front().to_ints().at(0));
      saved = saved.subspan(1);
      team_of(members, &saved);
    }
  }

  std::vector<Tensor> packed() const override {
    const std::scoped_lock lock(mutex_);
    std::vector<Tensor> saved;
    for (const auto& [size, team] : teams_) {
      saved.push_back(Tensor::of({size}));
      for (const Member& member : team) saved.push_back(member.weights);
    }
    return saved;
  }

  Launch bind(const Call& call, Stream& stream) const override {
    ThreadPool& pool = CpuStream::pool_of(stream);
    Division division = divide(call.in[1][0], call.attributes().shape("frames")[0].evaluate(call.sizes), pool);
    const std::vector<Member>& members = team_of(division.members);
    division.slot_floats = 2 * division.chunk_rows * cell_.row_width;
    int64_t fed_floats = 0;
    for (const Member& member : members) {
      if (cell_.has_fed_weights) fed_floats = std::max(fed_floats, member.weight_floats);
      for (const Share& share : member.shares)
        division.sums_floats = std::max(division.sums_floats, division.chunk_rows * share.sums_width);
    }
    division.fed_offset = division.sums_floats;
    for (size_t stage = 0; stage < programs_.size(); ++stage) division.fed_offset += stage_floats(stage);
    division.member_floats = division.fed_offset + fed_floats;

    auto barriers = std::make_shared<std::deque<SpinBarrier>>();
    for (int team = 0; team < division.teams; ++team) barriers->emplace_back(division.members);
    return {[=, this, &pool, &members](const Buffers& buffers) {
              pool.run(division.teams * division.members, [&](int thread) {
                work(division, buffers, thread, members[thread % division.members],
                     (*barriers)[thread / division.members]);
              });
            },
            division.teams * (division.slot_floats + division.members * division.member_floats) * sizeof(float)};
  }

 private:
  class Worker;

  void work(const Division& division, const Buffers& buffers, int thread, const Member& member,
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

  const std::vector<Member>& team_of(int size, std::span<const Tensor>* saved = nullptr) const {
    const std::scoped_lock lock(mutex_);
    if (const auto found = teams_.find(size); found != teams_.end()) return found->second;
    std::vector<Member> team;
    for (int i = 0; i < size; ++i) {
      Member& member = team.emplace_back(cell_, i, size);
      const int64_t floats = cell_.has_fed_weights ? 0 : member.weight_floats;
      if (saved == nullptr) {
        member.weights = Tensor::filled(DType::f32, {floats}, 0);
        if (floats > 0) member.pack(cell_, {}, member.weights.data<float>());
        continue;
      }
      if (saved->empty() || saved->front().bytes() != floats * sizeof(float)) fail("the packed weights are damaged");
      member.weights = saved->front();
      *saved = saved->subspan(1);
    }
    return teams_[size] = std::move(team);
  }

  Cell cell_;
  bool reverse_;
  std::vector<VectorProgram> programs_;
  int64_t work_per_frame_ = 0;
  mutable std::mutex mutex_;
  mutable std::map<int, std::vector<Member>> teams_;  // by size
};

class CellKernel::Worker {
 public:
  Worker(const CellKernel& kernel, const Division& division, const Buffers& buffers, int thread, const Member& member,
         SpinBarrier& barrier)
      : kernel_(kernel),
        cell_(kernel.cell_),
        division_(division),
        buffers_(buffers),
        member_(member),
        barrier_(barrier),
        offsets_{buffers.in<int64_t>(0), division.batch},
        team_(thread / division.members),
        leads_(thread % division.members == 0),
        slots_(static_cast<float*>(buffers.scratch) + team_ * division.slot_floats),
        sums_(static_cast<float*>(buffers.scratch) + division.teams * division.slot_floats +
              thread * division.member_floats),
        weights_(cell_.has_fed_weights ? sums_ + division.fed_offset : member.weights.data<float>()) {}

  void run() {
    if (cell_.has_fed_weights) member_.pack(cell_, buffers_, weights_);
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
        for (size_t stage = 0; stage < cell_.stages.size(); scratch += kernel_.stage_floats(stage++)) {
          if (member_.shares[stage].count > 0) run_stage(stage, running, scratch);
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
      case Kind::fixed:
        return buffers_.in<float>(operand.index);
      default:
        return cell_.constants[operand.index].data<float>();
    }
  }

  void run_stage(size_t index, int64_t rows, float* scratch) const {
    const Cell::Stage& stage = cell_.stages[index];
    const Share& share = member_.shares[index];
    for (size_t i = 0; i < share.products.size(); ++i) {
      const Panels panels = share.products[i].panels(weights_);
      panels.multiply({row_of(stage.products[i].source, 0, 0), cell_.row_width, sums_ + share.products[i].sums_offset,
                       share.sums_width, rows},
                      0, panels.count());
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
            *place++ = sums_ + row * share.sums_width + share.products[operand.index].sums_offset +
                       operand.column * share.count + done;
          } else if (operand.broadcast) {
            *place++ = spare;
            spare = std::fill_n(spare, count, row_of(operand, row, frame)[operand.column]);
          } else {
            *place++ = const_cast<float*>(row_of(operand, row, frame)) + operand.column + share.first + done;
          }
        }
        for (const auto& [is_emitted, target, width, column] : stage.targets) {
          float* whole = is_emitted ? buffers_.out<float>(target) + frame * width : slot(target, step_, row);
          *place++ = whole + column + share.first + done;
        }
        program.run(places, count);
      }
    }
  }

  const CellKernel& kernel_;
  const Cell& cell_;
  const Division& division_;
  const Buffers& buffers_;
  const Member& member_;
  SpinBarrier& barrier_;
  Offsets offsets_;
  int64_t team_;
  bool leads_;
  float* slots_;
  float* sums_;
  float* weights_;
  int64_t first_row_ = 0;
  int64_t step_ = 0;
};

void CellKernel::work(const Division& division, const Buffers& buffers, int thread, const Member& member,
                      SpinBarrier& barrier) const {
  Worker(*this, division, buffers, thread, member, barrier).run();
}

}  // namespace

bool accepts_cell(const Node& node) { return node.is(op::scan) && Cell::fits(node); }

std::unique_ptr<Kernel> compile_cell(const Node& node) { return std::make_unique<CellKernel>(node); }

}  // namespace cntk::cpu
