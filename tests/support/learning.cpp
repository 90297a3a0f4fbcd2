#include "support/learning.h"

#include "autodiff/gradient.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"

namespace cntk::test {
namespace {

Values replace_constants(const Values& results, const std::function<Value(const Value&)>& replace) {
  Graph graph{{}, results};
  rewrite(graph, [&](const NodePtr& node, const Uses&) -> Values {
    const Value value{node, 0};
    if (node->is(op::constant) && is_real(value.dtype()) && value.rank() > 0) return {replace(value)};
    if (!node->is(op::scan)) return {};
    Scan scan(*node);
    scan.set_results(
        replace_constants(scan.body().outputs, [&](const Value& inner) { return scan.add_fixed(replace(inner)); }));
    return scan.build();
  });
  return graph.outputs;
}

}  // namespace

Learning::Learning(const Values& results) {
  const auto add_weights = [&](const Value& value) {
    initial.push_back(*constant_of(value));
    return weights.emplace_back(input(value.type()));
  };
  double phase = 0;
  for (const Value& result : replace_constants(results, add_weights)) {
    if (!is_real(result.dtype())) continue;
    const Value term = reduce(flatten_from(call(Fn::sin, {result + (phase += 0.3)}), 0), "sum", {0});
    loss = loss ? loss + term : term;
  }
}

Values Learning::gradients(const Values& variables) const {
  Graph graph{variables, {loss}};
  simplify_for_gradient(graph);
  const Values all = gradient(graph, variables).outputs;
  return {all.begin() + 1, all.end()};
}

}  // namespace cntk::test
