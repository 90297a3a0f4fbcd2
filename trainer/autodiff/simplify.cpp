#include "autodiff/gradient.h"
#include "graph/operation.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/products.h"
#include "ops/training.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace cntk {
namespace {

bool has_learned_matrix(const Node& node) {
  return node.is(op::matmul) && node.input(1).rank() == 2 && !node.input(1).is(op::constant) &&
         is_real(node.input(1).dtype());
}

Values look_up_sparse_rows(const NodePtr& node, const Uses& /*uses*/) {
  if (!has_learned_matrix(*node)) return {};
  const Value& given = node->input(0);
  const Value& x = given.is(op::reshape) ? given.operand(0) : given;
  const Value& table = node->input(1);
  if (x.rank() == 0 || x.dim(-1) != table.dim(0)) return {};
  const Shape& shape = node->types()[0].shape;
  if (x.is(op::one_hot)) return {reshape(gather(table, x.operand(0)), shape)};
  if (!x.is(op::densify)) return {};
  const Value no_bias = expand(number(table, 0), {table.dim(1)});
  return {reshape(apply(op::lookup, {x.operand(0), table, no_bias, x.operand(1), x.operand(2)}), shape)};
}

Values read_matrix_transposed(const NodePtr& node, const Uses& /*uses*/) {
  if (!has_learned_matrix(*node) || !node->input(1).is(op::transpose)) return {};
  const Value& x = node->input(0);
  const Value rows = reshape(x, {product(axes_of(x.shape(), 0, x.rank() - 1)), x.dim(-1)});
  return {reshape(gemm(rows, node->input(1).operand(0), false, true), node->types()[0].shape)};
}

}  // namespace

void simplify_for_gradient(Graph& graph) {
  using namespace rules;  // NOLINT(google-build-using-namespace)
  prune_scans(graph);
  simplify_with(graph,
                {fold_constants, drop_identity, lower_composite, merge_transposes, sink_transposes, look_up_sparse_rows,
                 tidy_feeds, hoist_invariants},
                {});
  rewrite(graph, std::vector<Rule>{transpose_to_reshape, drop_identity, read_matrix_transposed});
}

}  // namespace cntk
