#include "passes/sparse_inputs.h"

#include <algorithm>
#include "base/error.h"
#include "graph/rewrite.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"

namespace cntk {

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
