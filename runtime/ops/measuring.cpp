#include "ops/measuring.h"

#include <algorithm>

#include "base/error.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

Types infer_measure(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 1);
  expect_indices(inputs[0], "a size");
  expect_rank(inputs[0], 0, "a size");
  return {{DType::i64, Shape{0} + attributes.shape("size")}};
}

int64_t read_size(const Node& /*node*/, const Sizes& /*sizes*/, const Buffers& buffers) {
  const int64_t size = *buffers.in<int64_t>(0);
  if (size < 0) fail("a size can't be {}", size);
  return size;
}

}  // namespace

const Operation op::measure{.name = "Measure",
                            .summary = "Takes a computed number as a size",
                            .attributes = "size measured",
                            .infer = infer_measure,
                            .host = [](const Call&, const Buffers&) {},
                            .measure = read_size};

Value measure(const Value& size, const std::string& symbol) {
  return apply(op::measure, {reshape(cast(size, DType::i64), {})},
               {{"size", Shape{Dim::symbol(symbol)}}, {"measured", symbol}});
}

std::string_view measurement_of(std::string_view symbol) { return symbol.substr(0, symbol.find('#')); }

void collect_symbols(const Node& node, std::vector<std::string>& symbols) {
  const auto collect = [&](const Shape& shape) {
    for (const Dim& dim : shape) dim.collect_symbols(symbols);
  };
  for (const Value& input : node.inputs()) collect(input.shape());
  for (const Type& type : node.types()) collect(type.shape);
  for (const auto& [name, attribute] : node.attributes().entries()) {
    if (const Shape* shape = std::get_if<Shape>(&attribute)) collect(*shape);
  }
}

int keep_measurements(Graph& graph, const Values& measuring) {
  const Values results = graph.outputs;
  while (!measuring.empty()) {
    std::vector<std::string> symbols;
    for (const NodePtr& node : sorted_nodes(graph.outputs)) collect_symbols(*node, symbols);
    Values outputs;
    std::ranges::copy_if(measuring, std::back_inserter(outputs), [&](const Value& value) {
      return !value.attributes().has("measured") ||
             std::ranges::count(symbols, value.attributes().text("measured"), measurement_of) != 0;
    });
    outputs.insert(outputs.end(), results.begin(), results.end());
    if (std::exchange(graph.outputs, outputs).size() == outputs.size()) break;
  }
  return static_cast<int>(graph.outputs.size() - results.size());
}

}  // namespace cntk
