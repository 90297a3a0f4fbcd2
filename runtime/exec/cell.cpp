#include "exec/cell.h"

#include <algorithm>

#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"
#include "ops/training.h"

namespace cntk {
namespace {

using Operand = Cell::Operand;
using Kind = Operand::Kind;

constexpr int64_t kSlotAlignment = 16;
constexpr size_t kMostInstructions = 192;

int64_t width_of(const Value& value) { return value.rank() == 0 ? 1 : value.dim(-1).constant(); }

/// Whether the value is a float32 vector, or one for each row, apart from axes of size 1.
bool is_vector(const Value& value) {
  const bool has_rows = !is_static(value.shape());
  if (value.dtype() != DType::f32 ||
      (has_rows && (value.rank() < 2 || value.dim(0) != Dim::symbol(std::string(kRows)))))
    return false;
  const Shape sample = axes_of(value.shape(), has_rows ? 1 : 0);
  return is_static(sample) && product(sample) == width_of(value) && width_of(value) > 0;
}

bool is_product(const Node& node) {
  if (node.is(op::dense))
    return !has_epilogue(node) && node.input(kWeights).is(op::constant) && node.input(kBias).is(op::constant);
  if ((!node.is(op::matmul) && !node.is(op::gemm)) || node.attributes().flag("transpose_a")) return false;
  const Value& weights = node.input(kWeights);
  return (weights.is(op::input) || weights.is(op::constant)) && weights.rank() == 2 && is_static(weights.shape());
}

bool fits_in_a_cell(const NodePtr& node) {
  if (node->is(op::constant) || node->is(op::input)) return true;
  if (is_product(*node)) return is_vector(node->input(0)) && is_vector({node, 0});
  if (node->is(op::elementwise)) {
    const std::vector<Instruction>& code = node->attributes().expression("code").code;
    if (!std::ranges::all_of(code, [](const Instruction& step) { return step.type == DType::f32; })) return false;
  } else if (node->is(op::slice) || node->is(op::concat)) {
    const Attributes& attributes = node->attributes();
    if (attributes.integer("axis") != node->input(0).rank() - 1 || attributes.integer_or("step", 1) != 1 ||
        (node->is(op::slice) && !is_static(attributes.shape("range"))))
      return false;
  } else if (!node->is(op::reshape)) {
    return false;
  }
  return std::ranges::all_of(node->inputs(), is_vector) && std::ranges::all_of(outputs_of(node), is_vector);
}

/// The position of an item, which is appended if it is not there yet.
template <class T>
int position_in(std::vector<T>& items, const T& item) {
  const auto position = std::ranges::find(items, item) - items.begin();
  if (position == std::ssize(items)) items.push_back(item);
  return static_cast<int>(position);
}

/// Gives every value a slot, and puts its code into the earliest stage that can run it. Within a stage values pass
/// through registers, so most slots end up unread, and are dropped.
class Planner {
 public:
  explicit Planner(const Scan& scan) {
    int input = Scan::kScheduleInputs;
    for (const Scan::State& state : scan.states) {
      cell_.state_slots.push_back(add_slot(width_of(state.previous)).index);
      known_[state.previous] = {Kind::previous, cell_.state_slots.back(), width_of(state.previous)};
      ++input;
    }
    for (const Scan::Feed& feed : scan.scanned) known_[feed.inner] = {Kind::scanned, input++, width_of(feed.inner)};
    for (const Scan::Feed& feed : scan.per_sequence)
      known_[feed.inner] = {Kind::per_sequence, input++, width_of(feed.inner)};
    for (const Scan::Feed& feed : scan.fixed) known_[feed.inner] = {Kind::fixed, input++, width_of(feed.inner)};
  }

  void add(const NodePtr& node) {
    if (!node->is(op::elementwise)) return;
    const Values results = outputs_of(node);
    const int64_t width = width_of(results[0]);
    std::vector<Reading> readings;
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      const bool broadcast = width_of(node->input(i)) == 1 && width > 1;
      if (broadcast && read(node->input(i), 0).gate) in_slot(node->input(i));
      readings.push_back(read(node->input(i), std::max<int64_t>(first_column(*node, i), 0)));
      readings.back().operand.broadcast = broadcast;
    }
    std::vector<Cell::Target> targets;
    for (const Value& result : results) {
      targets.push_back(add_slot(width));
      known_[result] = {Kind::current, targets.back().index, width};
    }
    compute(node->attributes().expression("code"), readings, width, targets);
  }

  Cell finish(const Scan& scan) {
    const auto states = static_cast<int>(scan.states.size());
    for (int i = 0; i < states; ++i) {
      const Value& next = scan.states[i].next;
      store(next, {false, cell_.state_slots[i], width_of(next)});
      known_.emplace(next, Operand{Kind::current, cell_.state_slots[i], width_of(next)});
    }
    for (int i = 0; i < std::ssize(scan.emitted); ++i)
      store(scan.emitted[i], {true, states + i, width_of(scan.emitted[i])});
    drop_unread_slots();
    return std::move(cell_);
  }

 private:
  /// An operand; or with a gate, the source of a product.
  struct Reading {
    Operand operand;
    std::optional<Cell::Gate> gate;
  };

  /// The last stage that writes a slot, and the instruction, if one gives all of it.
  struct Origin {
    size_t stage = 0;
    int instruction = -1;
  };

  Cell::Target add_slot(int64_t width) {
    cell_.slots.push_back({width, 0});
    origins_.emplace_back();
    return {false, static_cast<int>(cell_.slots.size()) - 1, width};
  }

  static int add_constant(const Value& value, std::vector<Tensor>& tensors, Values& known) {
    const int position = position_in(known, value);
    if (position == std::ssize(tensors)) tensors.push_back(*constant_of(value));
    return position;
  }

  /// The value as the whole of a slot.
  Operand in_slot(const Value& value) {
    if (const auto found = known_.find(value); found != known_.end()) {
      if (found->second.kind == Kind::current || found->second.kind == Kind::previous) return found->second;
    } else if (value.is(op::reshape)) {
      return in_slot(value.operand(0));
    }
    const Cell::Target slot = add_slot(width_of(value));
    store(value, slot);
    return known_[value] = {Kind::current, slot.index, slot.width};
  }

  void store(const Value& value, Cell::Target target) {
    if (value.is(op::reshape) && !known_.contains(value)) return store(value.operand(0), target);
    if (!value.is(op::concat))
      return compute(Expression::copy(DType::f32), {read(value, 0)}, width_of(value), {target});
    for (const Value& part : value.node->inputs()) {
      store(part, target);
      target.column += width_of(part);
    }
  }

  Reading read(const Value& value, int64_t column) {
    if (value.is(op::concat)) in_slot(value);
    if (const auto found = known_.find(value); found != known_.end()) {
      Operand operand = found->second;
      operand.column = column;
      return {operand};
    }
    if (value.is(op::slice)) return read(value.operand(0), column + value.attributes().shape("range")[0].constant());
    if (value.is(op::reshape)) return read(value.operand(0), column);
    if (value.is(op::constant))
      return {{Kind::constant, add_constant(value, cell_.constants, constants_), width_of(value), column}};

    const Value& weights = value.operand(kWeights);
    const bool is_fed = weights.is(op::input);
    Cell::Gate gate{is_fed, is_fed ? known_.at(weights).index : add_constant(weights, cell_.matrices, matrices_),
                    width_of(weights), 1, column};
    if (value.attributes().flag("transpose_b")) std::swap(gate.row_stride, gate.column_stride);
    if (value.is(op::dense)) gate.bias = add_constant(value.operand(kBias), cell_.constants, constants_);
    cell_.has_fed_weights |= is_fed;
    return {in_slot(value.operand(0)), gate};
  }

  /// Whether each column is computed from the same column of a slot, which then need not pass through memory.
  bool stays_in_column(const Reading& reading, int64_t width) const {
    const Operand& operand = reading.operand;
    return !reading.gate && operand.kind == Kind::current && operand.width == width &&
           origins_[operand.index].instruction >= 0;
  }

  int add_operand(Cell::Stage& stage, size_t position, const Reading& reading) const {
    Operand operand = reading.operand;
    if (stays_in_column(reading, stage.width) && origins_[operand.index].stage == position)
      return origins_[operand.index].instruction;
    if (reading.gate) {
      const auto index = std::ranges::find(stage.products, operand, &Cell::Product::source) - stage.products.begin();
      if (index == std::ssize(stage.products)) stage.products.push_back({operand});
      operand = {Kind::product, static_cast<int>(index), stage.width,
                 position_in(stage.products[index].gates, *reading.gate)};
    }
    return stage.code.append({Fn::input, DType::f32, {position_in(stage.operands, operand)}});
  }

  void compute(const Expression& code, const std::vector<Reading>& readings, int64_t width,
               const std::vector<Cell::Target>& targets) {
    size_t position = 0;
    for (const Reading& reading : readings) {
      if (reading.operand.kind == Kind::current)
        position =
            std::max(position, origins_[reading.operand.index].stage + (stays_in_column(reading, width) ? 0 : 1));
    }
    for (;; ++position) {
      const bool is_new = position == cell_.stages.size();
      if (is_new) cell_.stages.push_back({width});
      if (cell_.stages[position].width != width) continue;
      Cell::Stage stage = cell_.stages[position];
      std::vector<int> operands;
      operands.reserve(readings.size());
      for (const Reading& reading : readings) operands.push_back(add_operand(stage, position, reading));
      const std::vector<int> results = stage.code.inline_call(code, operands);
      if (!is_new &&
          (stage.gate_count() > Cell::kMostGates || stage.code.code.size() + stage.targets.size() > kMostInstructions))
        continue;
      for (size_t i = 0; i < targets.size(); ++i) {
        stage.code.results.push_back(results[i]);
        stage.targets.push_back(targets[i]);
        if (targets[i].is_emitted) continue;
        Origin& origin = origins_[targets[i].index];
        origin = {std::max(origin.stage, position), targets[i].width == width ? results[i] : -1};
      }
      cell_.stages[position] = std::move(stage);
      return;
    }
  }

  void drop_unread_slots() {
    std::vector<bool> is_read(cell_.slots.size());
    for (const int slot : cell_.state_slots) is_read[slot] = true;
    for (const Cell::Stage& stage : cell_.stages) {
      for (const Cell::Product& product : stage.products) is_read[product.source.index] = true;
      for (const Operand& operand : stage.operands) {
        if (operand.kind == Kind::current) is_read[operand.index] = true;
      }
    }
    for (Cell::Stage& stage : cell_.stages) {
      for (auto i = std::ssize(stage.targets); i-- > 0;) {
        if (stage.targets[i].is_emitted || is_read[stage.targets[i].index]) continue;
        stage.targets.erase(stage.targets.begin() + i);
        stage.code.results.erase(stage.code.results.begin() + i);
      }
    }
    for (size_t i = 0; i < cell_.slots.size(); ++i) {
      cell_.slots[i].offset = cell_.row_width;
      if (is_read[i]) cell_.row_width += round_up(cell_.slots[i].width, kSlotAlignment);
    }
  }

  Cell cell_;
  ValueMap<Operand> known_;
  std::vector<Origin> origins_;  // of each slot
  Values constants_, matrices_;  // the values of the cell's
};

}  // namespace

int64_t Cell::Stage::gate_count() const {
  int64_t gates = 0;
  for (const Product& product : products) gates += std::ssize(product.gates);
  return gates;
}

bool Cell::fits(const Node& node) {
  const Scan scan(node);
  const Graph body = scan.body();
  const auto is_plain = [](const Scan::Feed& feed) {
    return feed.inner.dtype() == DType::f32 && is_static(feed.inner.shape());
  };
  return std::ranges::all_of(scan.fixed, is_plain) && std::ranges::all_of(body.outputs, is_vector) &&
         std::all_of(body.inputs.begin(), body.inputs.end() - std::ssize(scan.fixed), is_vector) &&
         std::ranges::all_of(sorted_nodes(body.outputs), fits_in_a_cell);
}

Cell Cell::of(const Node& node) {
  const Scan scan(node);
  Planner planner(scan);
  for (const NodePtr& inner : sorted_nodes(scan.body().outputs)) planner.add(inner);
  return planner.finish(scan);
}

}  // namespace cntk
