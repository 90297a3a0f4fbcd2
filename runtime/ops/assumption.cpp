#include "ops/assumption.h"

#include <algorithm>

#include "base/error.h"
#include "ops/checks.h"
#include "ops/control.h"
#include "ops/leaves.h"
#include "ops/strided_map.h"

namespace cntk {
namespace {

Types infer_assume(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 1);
  expect_shape(inputs[0], {0}, "the operand");
  if (attributes.shape("size").size() != 1) fail("an assumption is about one size");
  return inputs;
}

std::vector<StridedMap> check_assumption(const Call& call) {
  const Assumption assumption = Assumption::of(*call.node);
  if (assumption.is_broken(call.sizes))
    refuse("the graph was built for calls in which {}, and this is not one", assumption.claim);
  return {};
}

void collect(const Graph& graph, std::vector<Assumption>& found) {
  for (const NodePtr& node : sorted_nodes(graph.outputs)) {
    if (node->is(op::assume)) found.push_back(Assumption::of(*node));
    if (is_control(*node)) collect(node->attributes().graph("body"), found);
    if (node->is(op::branch)) collect(node->attributes().graph("otherwise"), found);
  }
}

}  // namespace

const Operation op::assume{.name = "Assume",
                           .summary = "Fails the run if its sizes are not ones that the graph was built for",
                           .attributes = "size zero claim order",
                           .infer = infer_assume,
                           .maps = check_assumption};

Assumption Assumption::of(const Node& node) {
  const Attributes& given = node.attributes();
  return {given.shape("size")[0], given.flag("zero"), given.text("claim"), given.integer("order")};
}

bool Assumption::is_broken(const Sizes& sizes) const {
  std::vector<std::string> symbols;
  size.collect_symbols(symbols);
  return std::ranges::all_of(symbols, [&](const std::string& symbol) { return sizes.has(symbol); }) &&
         (size.evaluate(sizes) == 0) != is_zero;
}

Value assume(const Assumption& assumption) {
  return apply(op::assume, {zeros(DType::i64, {0})},
               {{"size", Shape{assumption.size}},
                {"zero", assumption.is_zero},
                {"claim", assumption.claim},
                {"order", assumption.order}});
}

std::vector<Assumption> assumptions_of(const Graph& graph) {
  std::vector<Assumption> found;
  collect(graph, found);
  std::ranges::sort(found, {}, &Assumption::order);
  return found;
}

}  // namespace cntk
