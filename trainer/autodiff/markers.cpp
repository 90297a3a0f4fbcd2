#include "autodiff/markers.h"

#include "graph/operation.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/scan.h"
#include "passes/passes.h"

namespace cntk {
namespace {

Types infer_rescale(const Attributes& /*attributes*/, const Types& inputs) {
  expect_inputs(inputs, 4);
  expect_rank_at_least(inputs[0], 1, "the operand");
  for (const Type& vector : std::span(inputs).subspan(1)) expect_shape(vector, {inputs[0].shape.back()}, "a statistic");
  return {{common_real_type(inputs), inputs[0].shape}};
}

Values decompose_rescale(const Node& node) { return {(node.input(0) - node.input(1)) * node.input(2) + node.input(3)}; }

}  // namespace

const Operation op::stop_gradient{.name = "StopGradient",
                                  .summary = "Its operand, with no gradient",
                                  .attributes = "",
                                  .infer = [](const Attributes&, const Types& inputs) { return inputs; },
                                  .decompose = [](const Node& node) { return node.inputs(); }};
const Operation op::rescale{.name = "Rescale",
                            .summary = "Centres, scales and shifts each column",
                            .attributes = "",
                            .infer = infer_rescale,
                            .decompose = decompose_rescale};

Value stop_gradient(const Value& x) { return x.is(op::constant) ? x : apply(op::stop_gradient, {x}); }

Value gradient_only(const Value& x) { return x - stop_gradient(x); }

Value rescale(const Value& x, const Value& centers, const Value& factors, const Value& shifts) {
  return apply(op::rescale, {x, centers, factors, shifts});
}

void drop_markers(Graph& graph) {
  for_each_body(graph, op::scan, drop_markers);
  rewrite(graph, [](const NodePtr& node, const Uses&) {
    return node->is(op::stop_gradient) || node->is(op::rescale) ? node->operation().decompose(*node) : Values{};
  });
}

}  // namespace cntk
