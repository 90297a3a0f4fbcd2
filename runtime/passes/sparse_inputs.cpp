#include "passes/sparse_inputs.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"
#include "passes/rules.h"

namespace cntk {
namespace {

bool is_sparse(const Value& x) { return x.is(op::densify) || x.is(op::one_hot); }

/// Such as the word that begins each sentence.
bool is_one_row(const Value& x) { return product(x.shape()) == x.dim(-1) && !is_sparse(x); }

/// The operands whose rows the node only moves, chooses among or adds, so that it commutes with a product.
std::vector<size_t> row_operands(const Value& x) {
  const Node& node = *x.node;
  const auto is_last = [&](int64_t axis) { return axis == node.input(0).rank() - 1; };
  std::vector<size_t> operands;
  if (node.is(op::concat)) {
    operands.resize(node.inputs().size());
    std::iota(operands.begin(), operands.end(), 0);
    if (is_last(node.attributes().integer("axis"))) return x.dim(-1).is_constant() ? operands : std::vector<size_t>{};
  } else if (node.is(op::reshape) || is_copy(node)) {
    operands = {0};
  } else if (node.is(op::slice) || (node.is(op::gather) && node.attributes().real("fill") == 0)) {
    if (!is_last(node.attributes().integer("axis"))) operands = {0};
  } else if (function_of(node) == Fn::add) {
    operands = {0, 1};
  } else if (function_of(node) == Fn::select && (node.input(0).rank() == 0 || node.input(0).dim(-1) == 1)) {
    operands = {1, 2};
  }
  const auto has_whole_rows = [&](size_t i) {
    return node.input(i).rank() > 0 && node.input(i).dim(-1) == x.dim(-1) && node.input(i).dtype() == x.dtype();
  };
  return std::ranges::all_of(operands, has_whole_rows) ? operands : std::vector<size_t>{};
}

/// Whether all the rows come from sparse data or from single rows, and some from the first.
bool has_sparse_rows(const Value& x) {
  constexpr size_t kMostNodes = 64;
  bool has_sparse = false;
  Values reached{x};
  for (size_t next = 0; next < reached.size(); ++next) {
    const Value value = reached[next];
    has_sparse |= is_sparse(value);
    const std::vector<size_t> operands = row_operands(value);
    if (reached.size() > kMostNodes || (operands.empty() && !is_sparse(value) && !is_one_row(value))) return false;
    for (const size_t i : operands) reached.push_back(value.operand(i));
  }
  return has_sparse;
}

Value look_up(const Value& x, const Value& table, const Value& bias) {
  const Shape shape = axes_of(x.shape(), 0, x.rank() - 1) + Shape{table.dim(1)};
  if (x.is(op::densify)) return apply(op::lookup, {x.operand(0), table, bias, x.operand(1), x.operand(2)});
  if (x.is(op::reshape) && !row_operands(x).empty()) return reshape(look_up(x.operand(0), table, bias), shape);
  const Value no_bias = zeros(bias.dtype(), {table.dim(1).constant()});
  if (uniform_number(bias) != 0) return look_up(x, table, no_bias) + bias;
  if (x.is(op::one_hot)) return gather(table, x.operand(0));
  const std::vector<size_t> operands = row_operands(x);
  if (operands.empty()) return matmul(x, table);

  Values inputs = x.node->inputs();
  if (x.is(op::concat) && x.attributes().integer("axis") == x.rank() - 1) {
    Value sum;
    for (Dim first = 0; const Value& part : inputs) {
      const Value rows = slice(table, 0, std::exchange(first, first + part.dim(-1)), part.dim(-1));
      const Value term = look_up(part, table.is(op::constant) ? rules::folded(rows) : rows, bias);
      sum = sum ? sum + term : term;
    }
    return sum;
  }
  for (const size_t i : operands) inputs[i] = look_up(inputs[i], table, bias);
  if (is_copy(*x.node)) return expand(inputs[0], shape);
  const std::optional<Fn> fn = function_of(*x.node);
  return fn ? call(*fn, inputs) : with_inputs(x.node, inputs)[0];
}

}  // namespace

Value look_up_sparse_rows(const Value& x, const Value& table, const Value& bias) {
  if (!has_sparse_rows(x) || !table.dim(1).is_constant()) return {};
  return look_up(x, table, bias ? bias : zeros(table.dtype(), {table.dim(1).constant()}));
}

bool profits_from_sparse(const ModelGraph& model, size_t index) {
  constexpr int64_t kNarrowest = 32;
  const Port& port = model.inputs[index];
  if (port.layout == Layout::tensor || !is_real(port.type.dtype)) return false;
  const Dim width = product(axes_of(port.type.shape, 1));
  if (!width.is_constant()) return false;
  if (port.sparse || width.constant() < kNarrowest) return port.sparse;
  const auto is_the_input = [&](const Value& value) {
    return (value.is(op::reshape) ? value.operand(0) : value) == model.graph.inputs[port.position];
  };
  return std::ranges::any_of(sorted_nodes(model.graph.outputs), [&](const NodePtr& node) {
    return (node->is(op::matmul) || node->is(op::scan)) && std::ranges::any_of(node->inputs(), is_the_input);
  });
}

void take_as_sparse(ModelGraph& model, size_t index) {
  Port& port = model.inputs[index];
  const Value dense = model.graph.inputs[port.position];
  const Shape entries{Dim::symbol(format("entries.{}", index))};
  const Value starts = input({DType::i64, {dense.dim(0) + 1}});
  const Value indices = input({DType::i64, entries});
  const Value values = input({dense.dtype(), entries});
  const Value rows = reshape(densify(starts, indices, values, product(axes_of(dense.shape(), 1))), dense.shape());
  label_new_nodes({rows}, port.name);

  model.graph.outputs = substitute(model.graph.outputs, {{dense, rows}});
  model.graph.inputs[port.position] = values;
  port.sparse_starts = model.add_input(starts);
  port.sparse_indices = model.add_input(indices);
}

}  // namespace cntk
