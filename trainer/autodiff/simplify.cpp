#include <algorithm>

#include "autodiff/gradient.h"
#include "graph/operation.h"
#include "ops/conv_pool.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "ops/training.h"
#include "passes/passes.h"
#include "passes/rules.h"
#include "passes/sparse_inputs.h"

namespace cntk {
namespace {

bool has_learned_matrix(const Node& node) {
  return node.is(op::matmul) && node.input(1).rank() == 2 && !node.input(1).is(op::constant) &&
         is_real(node.input(1).dtype());
}

Values look_up_learned_rows(const NodePtr& node, const Uses& /*uses*/) {
  const Value rows = has_learned_matrix(*node) ? look_up_sparse_rows(node->input(0), node->input(1)) : Value{};
  return rows ? Values{rows} : Values{};
}

Values read_matrix_transposed(const NodePtr& node, const Uses& /*uses*/) {
  if (!has_learned_matrix(*node) || !node->input(1).is(op::transpose)) return {};
  const Value& x = node->input(0);
  const Value rows = reshape(x, {product(axes_of(x.shape(), 0, x.rank() - 1)), x.dim(-1)});
  return {reshape(gemm(rows, node->input(1).operand(0), false, true), node->types()[0].shape)};
}

/// CNTK's decoders reorder a beam of one with such a product.
Values multiply_by_one_number(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::matmul) || node->input(1).shape() != Shape{1, 1}) return {};
  return {node->input(0) * reshape(node->input(1), {})};
}

Values add_bias_in_convolution(const NodePtr& node, const Uses& uses) {
  if (function_of(*node) != Fn::add) return {};
  for (const size_t side : {0, 1}) {
    const Value& layer = node->input(side);
    const Value& bias = node->input(1 - side);
    if (!layer.is(op::conv_nhwc) || !uses.read_once(layer) || has_epilogue(*layer.node) ||
        uniform_number(layer.operand(kBias)) != 0 || layer.type() != node->types()[0] || bias.rank() == 0 ||
        bias.dim(-1) != layer.dim(-1) || product(bias.shape()) != layer.dim(-1))
      continue;
    return with_inputs(layer.node, {layer.operand(0), layer.operand(kWeights), flatten_from(bias, 0)});
  }
  return {};
}

/// Reorders the rows of a matrix in place of the images that it multiplies. A step then keeps it in that order.
Values transpose_learned_matrix(const NodePtr& node, const Uses& uses) {
  if (!has_learned_matrix(*node) || !node->input(1).is(op::input) || !uses.read_once(node->input(1))) return {};
  const Value& flat = node->input(0);
  if (flat.rank() != 2 || !flat.is(op::reshape) || !flat.operand(0).is(op::transpose)) return {};
  const Value& images = flat.operand(0);
  const Ints undone = inverse_permutation(images.attributes().ints("perm"));
  const Shape sample = axes_of(images.shape(), 1);
  if (undone[0] != 0 || images.dim(0) != flat.dim(0) || !is_static(sample)) return {};
  Ints order;
  for (const int64_t axis : std::span(undone).subspan(1)) order.push_back(axis - 1);
  order.push_back(std::ssize(sample));
  const Value& weights = node->input(1);
  const Value reordered = transpose(reshape(weights, sample + Shape{weights.dim(1)}), order);
  return {matmul(flatten_from(images.operand(0), 1), reshape(reordered, weights.shape()))};
}

}  // namespace

void simplify_for_gradient(Graph& graph) {
  using namespace rules;  // NOLINT(google-build-using-namespace)
  prune_scans(graph);
  const auto may_attend = [](const NodePtr& node) { return node->is(op::softmax) && node->input(0).rank() > 2; };
  if (std::ranges::any_of(sorted_nodes(graph.outputs), may_attend))
    simplify_with(graph, {fold_constants, drop_identity, merge_transposes, recognize_attention}, {});
  simplify_with(graph,
                {fold_constants, drop_identity, lower_composite, merge_transposes, sink_transposes,
                 look_up_learned_rows, multiply_by_one_number, add_bias_in_convolution, tidy_feeds, hoist_invariants},
                {});
  rewrite(graph,
          std::vector<Rule>{transpose_to_reshape, drop_identity, read_matrix_transposed, transpose_learned_matrix});
}

}  // namespace cntk
