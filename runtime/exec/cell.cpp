#include "exec/cell.h"

#include <algorithm>

#include "ops/elementwise.h"

#include "ops/movement.h"
#include "ops/products.h"
#include "ops/scan.h"

namespace cntk {
namespace {

using Operand = Cell::Operand;
using Kind = Operand::Kind;

constexpr int64_t kSlotAlignment = 16;

int64_t width_of(const Value& value) { return value.rank() == 0 ? 1 : value.dim(-1).constant(); }

/// Whether the value is a float32 vector, or one for each row, apart from axes of size 1.
bool is_vector(const Value& value) {
  const bool has_rows = !value.is(op::constant);
  if (value.dtype() != DType::f32 ||
      (has_rows && (value.rank() < 2 || value.dim(0) != Dim::symbol(std::string(kRows)))))
    return false;
  const Shape sample = axes_of(value.shape(), has_rows ? 1 : 0);
  return is_static(sample) && product(sample) == width_of(value) && width_of(value) > 0;
}

bool fits_in_a_cell(const NodePtr& node) {
  if (node->is(op::constant)) return true;
  const bool is_dense = node->is(op::dense) && !has_epilogue(*node) && node->input(kWeights).is(op::constant) &&
                        node->input(kBias).is(op::constant);
  const bool is_slice = node->is(op::slice) && node->attributes().integer("step") == 1 &&
                        node->attributes().integer("axis") == node->input(0).rank() - 1 &&
                        is_static(node->attributes().shape("range"));
  if (node->is(op::elementwise)) {
    const std::vector<Instruction>& code = node->attributes().expression("code").code;
    if (!std::ranges::all_of(code, [](const Instruction& step) { return step.type == DType::f32; })) return false;
  } else if (!is_dense && !is_slice && !node->is(op::reshape) && !node->is(op::input)) {
    return false;
  }
  return std::ranges::all_of(std::span(node->inputs()).first(is_dense ? 1 : node->inputs().size()), is_vector) &&
         std::ranges::all_of(outputs_of(node), is_vector);
}

class Planner {
 public:
  explicit Planner(const Scan& scan) {
    int input = Scan::kScheduleInputs;
    for (const Scan::State& state : scan.states) {
      const int slot = add_slot(width_of(state.previous));
      cell_.state_slots.push_back(slot);
      reserved_.emplace(state.next, slot);
      known_[state.previous] = {Kind::previous, slot, width_of(state.previous)};
      ++input;
    }
    for (const Scan::Feed& feed : scan.scanned) known_[feed.inner] = {Kind::scanned, input++, width_of(feed.inner)};
    for (const Scan::Feed& feed : scan.per_sequence)
      known_[feed.inner] = {Kind::per_sequence, input++, width_of(feed.inner)};
  }

  void add(const NodePtr& node) {
    if (node->is(op::dense)) in_slot(node->input(0), true);
    if (!node->is(op::elementwise)) return;
    const Values results = outputs_of(node);
    Cell::Stage stage{.width = width_of(results[0]), .code = node->attributes().expression("code")};
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      const bool broadcast = width_of(node->input(i)) == 1 && stage.width > 1;
      if (broadcast && is_product(node->input(i))) in_slot(node->input(i), true);
      stage.operands.push_back(read(node->input(i), std::max<int64_t>(first_column(*node, i), 0), stage));
      stage.operands.back().broadcast = broadcast;
    }
    for (const Value& result : results) stage.slots.push_back(assign_slot(result));
    cell_.stages.push_back(std::move(stage));
  }

  Cell finish(const Scan& scan) {
    for (size_t i = 0; i < scan.states.size(); ++i) {
      const Value& next = scan.states[i].next;
      const int slot = cell_.state_slots[i];
      const auto found = known_.find(next);
      if (found == known_.end() || found->second != Operand{Kind::current, slot, width_of(next)}) {
        cell_.stages.push_back(copy_stage(next));
        cell_.stages.back().slots = {slot};
        known_.emplace(next, Operand{Kind::current, slot, width_of(next)});
      }
      reserved_.erase(next);
    }
    for (const Value& value : scan.emitted) cell_.emitted_slots.push_back(in_slot(value, false).index);
    return std::move(cell_);
  }

 private:
  static bool is_view(const Value& value) { return value.is(op::reshape) || value.is(op::slice); }

  bool is_product(const Value& value) const {
    return !known_.contains(value) && (value.is(op::dense) || (is_view(value) && is_product(value.operand(0))));
  }

  int add_slot(int64_t width) {
    cell_.slots.push_back({width, cell_.row_width});
    cell_.row_width += round_up(width, kSlotAlignment);
    return static_cast<int>(cell_.slots.size()) - 1;
  }

  /// A state's next value is computed straight into the state's slot.
  int assign_slot(const Value& value) {
    const auto reserved = reserved_.extract(value);
    const int slot = reserved.empty() ? add_slot(width_of(value)) : reserved.mapped();
    known_[value] = {Kind::current, slot, width_of(value)};
    return slot;
  }

  Cell::Stage copy_stage(const Value& value) {
    Cell::Stage stage{.width = width_of(value), .code = Expression::copy(DType::f32)};
    const Operand operand = read(value, 0, stage);
    stage.operands = {operand};
    return stage;
  }

  /// The value as the whole of a slot, adding a stage if it is not one yet.
  Operand in_slot(const Value& value, bool previous_serves) {
    if (const auto found = known_.find(value); found != known_.end()) {
      const Kind kind = found->second.kind;
      if (kind == Kind::current || (kind == Kind::previous && previous_serves)) return found->second;
    } else if (value.is(op::reshape)) {
      return in_slot(value.operand(0), previous_serves);
    }
    cell_.stages.push_back(copy_stage(value));
    cell_.stages.back().slots = {assign_slot(value)};
    return known_[value];
  }

  Operand read(const Value& value, int64_t column, Cell::Stage& stage) {
    if (const auto found = known_.find(value); found != known_.end()) {
      Operand operand = found->second;
      operand.column = column;
      return operand;
    }
    if (value.is(op::slice)) column += value.attributes().shape("range")[0].constant();
    if (is_view(value)) return read(value.operand(0), column, stage);
    if (const Tensor* tensor = constant_of(value)) {
      cell_.constants.push_back(*tensor);
      return {Kind::constant, static_cast<int>(cell_.constants.size()) - 1, tensor->size(), column};
    }
    const Operand source = in_slot(value.operand(0), true);
    const auto index = std::ranges::find(stage.products, source, &Cell::Product::source) - stage.products.begin();
    if (index == std::ssize(stage.products)) stage.products.push_back({source});
    Cell::Product& product = stage.products[index];
    product.gates.push_back({*constant_of(value.operand(kWeights)), *constant_of(value.operand(kBias)), column});
    return {Kind::product, static_cast<int>(index), stage.width, std::ssize(product.gates) - 1};
  }

  Cell cell_;
  ValueMap<Operand> known_;
  ValueMap<int> reserved_;
};

}  // namespace

bool Cell::fits(const Node& node) {
  const Graph& body = node.attributes().graph("body");
  return Scan(node).fixed.empty() && std::ranges::all_of(body.inputs, is_vector) &&
         std::ranges::all_of(sorted_nodes(body.outputs), fits_in_a_cell);
}

Cell Cell::of(const Node& node) {
  const Scan scan(node);
  Planner planner(scan);
  for (const NodePtr& inner : sorted_nodes(scan.body().outputs)) planner.add(inner);
  return planner.finish(scan);
}

}  // namespace cntk
