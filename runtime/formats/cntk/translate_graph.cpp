#include "formats/cntk/translate_graph.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

/// Copies a graph into another. The sizes of its inputs become those of the operands, and the sizes that it measures
/// get names that nothing else has, in bodies too.
class Embedder {
 public:
  explicit Embedder(std::string prefix) : prefix_(std::move(prefix)) {}

  void bind(const Value& input, const Value& operand) {
    const bool has_rank = operand.rank() == input.rank();
    for (int axis = 0; has_rank && axis < input.rank(); ++axis) {
      if (input.dim(axis).is_symbol()) sizes_.emplace(input.dim(axis).to_string(), operand.dim(axis));
    }
    const Shape shape = renamed(input.shape());
    if (!std::ranges::equal(shape, operand.shape(), may_equal)) {
      fail("the input '{}' must have the shape {}, not {}", input.node->label(), to_string(shape),
           to_string(operand.shape()));
    }
    operands_[input] = reshape(cast(operand, input.dtype()), shape);
  }

  Values copy(const Values& values) const {
    Graph graph{{}, values};
    rebuild(graph, [&](const NodePtr& node, Values inputs) {
      if (const auto bound = operands_.find({node, 0}); bound != operands_.end()) return Values{bound->second};
      if (node->is(op::constant)) return outputs_of(node);
      return apply_all(node->operation(), std::move(inputs), renamed(node->attributes()));
    });
    return graph.outputs;
  }

 private:
  Dim renamed(const Dim& dim) const {
    std::vector<DimStep> steps;
    for (const DimStep& step : dim.steps()) {
      if (step.kind != DimStep::Kind::symbol || step.symbol == kRows) {
        steps.push_back(step);
        continue;
      }
      const auto bound = sizes_.find(step.symbol);
      const Dim size = bound != sizes_.end() ? bound->second : Dim::symbol(prefix_ + step.symbol);
      std::ranges::copy(size.steps(), std::back_inserter(steps));
    }
    return Dim::from_steps(steps);
  }

  Shape renamed(Shape shape) const {
    for (Dim& dim : shape) dim = renamed(dim);
    return shape;
  }

  Attributes renamed(const Attributes& attributes) const {
    Attributes result = attributes;
    if (attributes.has("measured")) result.set("measured", prefix_ + attributes.text("measured"));
    for (const auto& [name, value] : attributes.entries()) {
      if (const auto* shape = std::get_if<Shape>(&value)) result.set(name, renamed(*shape));
      if (std::holds_alternative<std::shared_ptr<const Graph>>(value))
        result.set(name, std::make_shared<const Graph>(copy_body(attributes.graph(name))));
    }
    return result;
  }

  Graph copy_body(const Graph& body) const {
    Values all = body.inputs;
    all.insert(all.end(), body.outputs.begin(), body.outputs.end());
    all = copy(all);
    const auto first_output = all.begin() + std::ssize(body.inputs);
    return {{all.begin(), first_output}, {first_output, all.end()}};
  }

  std::string prefix_;
  std::map<std::string, Dim> sizes_;
  ValueMap<Value> operands_;
};

/// The graph's results, without the measurements before them. The nodes of its several outputs share one copy.
const Values& embed(const TranslateContext& context, const Variable& leader) {
  Translator& translator = context.translator;
  const Graph& graph = context.attributes().graph("graph");
  Values given;
  for (const Variable& operand : context.operands) given.push_back(operand.value);
  for (const Translator::Embedded& earlier : translator.embedded) {
    if (earlier.graph == &graph && earlier.operands == given) return earlier.results;
  }

  const int64_t measurements = context.attributes().integer("measurements");
  const bool draws = context.attributes().flag("draws");
  if (translator.loop != nullptr && (measurements > 0 || draws))
    refuse("a model with random numbers, or with sizes that depend on values, can't be a part of a recurrence");
  Embedder embedder(translator.new_symbol() + "/");
  for (size_t i = 0; i + (draws ? 1 : 0) < graph.inputs.size(); ++i) {
    embedder.bind(graph.inputs[i],
                  context.attributes().flag("takes_rows") ? context[i].on_axes_of(leader).rows() : context[i].value);
  }
  if (draws) {
    if (!translator.call_counter) translator.call_counter = input({DType::i64, {}});
    embedder.bind(graph.inputs.back(), translator.call_counter);
  }
  const Values outputs = embedder.copy(graph.outputs);
  const auto first_result = outputs.begin() + measurements;
  translator.measurements.insert(translator.measurements.end(), outputs.begin(), first_result);
  return translator.embedded.emplace_back(&graph, given, Values(first_result, outputs.end())).results;
}

}  // namespace

Variable translate_graph(const TranslateContext& context) {
  const bool takes_rows = context.attributes().flag("takes_rows");
  const Variable leader = context.operands.empty() ? Variable{} : leader_of(context.operands);
  if (!takes_rows && leader.lead() != 0) fail("this model takes whole tensors, without dynamic axes");
  context.translator.mixes_sequences |= !takes_rows;
  const Value result = embed(context, leader).at(context.attributes().integer_or("output", 0));
  const Value real =
      cast(result, leader.value ? leader.value.dtype() : context.translator.working_type(result.dtype()));
  return takes_rows ? leader.with_rows(real) : Variable{real};
}

}  // namespace cntk
