#include <algorithm>
#include <map>

#include "ops/attention.h"
#include "ops/block_quantized.h"
#include "ops/conv_pool.h"
#include "ops/elementwise.h"
#include "ops/kv_cache.h"
#include "ops/matmul.h"
#include "ops/quantized.h"
#include "ops/rotary.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"
#include "passes/fold_budget.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace cntk {
namespace {

bool takes_epilogue(const Value& value, const Uses& uses) {
  return (value.is(op::dense) || value.is(op::conv_nhwc) || value.is(op::quantized_layer) ||
          value.is(op::block_quantized_dense)) &&
         uses.read_once(value) && !value.attributes().has("activation") && !value.attributes().has("result_zero");
}

Values fuse_residual(const NodePtr& node, const Uses& uses) {
  if (function_of(*node) != Fn::add || node->input(0).type() != node->input(1).type()) return {};
  for (const size_t side : {0, 1}) {
    const Value& layer = node->input(side);
    if (!takes_epilogue(layer, uses) || has_epilogue(*layer.node)) continue;
    Values inputs = layer.node->inputs();
    inputs.push_back(node->input(1 - side));
    return with_inputs(layer.node, inputs);
  }
  return {};
}

Values fuse_activation(const NodePtr& node, const Uses& uses) {
  const std::optional<Fn> fn = function_of(*node);
  using enum Fn;
  constexpr std::array kActivations{relu, relu6, sigmoid, tanh, elu, gelu, gelu_tanh, silu, hard_swish};
  if (!fn || std::ranges::count(kActivations, *fn) == 0) return {};
  const Value& layer = node->input(0);
  if (!takes_epilogue(layer, uses)) return {};
  Values fused = apply_all(layer.node->operation(), layer.node->inputs(),
                           layer.attributes().with("activation", std::string(info_of(*fn).name)));
  label_new_nodes(fused, layer.node->label());
  return fused;
}

/// The residual sums of a network whose activations are all bytes. Where 0 is the lowest byte, saturating is a ReLU.
Values fuse_quantized_add(const NodePtr& node, const Uses& uses) {
  if (!node->is(op::quantize) || !uses.read_once(node->input(0))) return {};
  const bool is_rectified = function_of(*node->input(0).node) == Fn::relu && uniform_number(node->input(2)) == 0;
  const Value& sum = is_rectified ? node->input(0).operand(0) : node->input(0);
  if (function_of(*sum.node) != Fn::add || !uses.read_once(sum) || sum.dtype() != DType::f32) return {};
  const auto is_bytes = [&](const Value& x) {
    return x.is(op::dequantize) && x.operand(0).type() == Type{DType::u8, sum.shape()};
  };
  if (!std::ranges::all_of(sum.node->inputs(), is_bytes) || node->types()[0].dtype != DType::u8) return {};
  std::vector<double> scales, zeros;
  for (const NodePtr& conversion : {sum.operand(0).node, sum.operand(1).node, node}) {
    const std::optional<double> scale = uniform_number(conversion->input(1));
    const std::optional<double> zero = uniform_number(conversion->input(2));
    if (!scale || !zero || !(*scale > 0) || conversion->input(2).dtype() != DType::u8) return {};
    scales.push_back(*scale);
    zeros.push_back(*zero);
  }
  const auto triple = [](const std::vector<double>& numbers) {
    return Tensor::copy_of(numbers.data(), DType::f64, {3}, DType::f32);
  };
  return apply_all(op::quantized_add, {sum.operand(0).operand(0), sum.operand(1).operand(0)},
                   {{"scales", triple(scales)}, {"zeros", triple(zeros)}});
}

bool quantizes_a_layer(const Node& node) {
  return node.is(op::quantize) && is_per_tensor(node) && node.types()[0].dtype == DType::u8 &&
         node.input(0).is(op::quantized_layer) && node.input(1).is(op::constant) && node.input(2).is(op::constant);
}

/// A layer whose result has other readers too, as a residual has, then gives it in both forms.
void quantize_in_layers(Graph& graph) {
  const Uses uses(graph);
  ValueMap<NodePtr> quantizers;
  for (const NodePtr& node : sorted_nodes(graph.outputs)) {
    if (quantizes_a_layer(*node) && !node->input(0).attributes().has("result_zero"))
      quantizers.emplace(node->input(0), node);
  }
  ValueMap<Value> bytes;
  rebuild(graph, [&](const NodePtr& node, Values inputs) {
    if (const auto made = bytes.find({node, 0}); made != bytes.end()) return Values{made->second};
    const auto found = quantizers.find({node, 0});
    if (found == quantizers.end()) return with_inputs(node, std::move(inputs));
    const auto number = [&](size_t input) { return constant_of(found->second->input(input))->reshaped({}); };
    Attributes attributes = node->attributes().with("result_scale", number(1)).with("result_zero", number(2));
    if (!uses.read_once({node, 0})) attributes.set("result_real_too", int64_t{1});
    const Values results = apply_all(op::quantized_layer, std::move(inputs), attributes);
    label_new_nodes(results, node->label());
    bytes[{found->second, 0}] = results[0];
    return Values{results.back()};
  });
}

/// Layers that differ only in their weights and bias.
struct Siblings {
  Values layers;
  Value merged;
};

/// The inputs of a layer that have a part for each column, with the axis of those parts. None if it can't be merged.
std::map<size_t, int> parameters_of(const Value& layer) {
  if (rules::is_plain_layer(layer) && !layer.is(op::conv_nhwc)) return {{kWeights, -1}, {kBias, -1}};
  if (!layer.is(op::block_quantized_dense) || has_epilogue(*layer.node) ||
      layer.dim(-1).constant() % kPanelColumns != 0)
    return {};
  std::map<size_t, int> parameters{{kWeights, 0}, {kBias, 0}, {kBlockScales, 0}};
  if (layer.operand(kBlockZeros).rank() > 0) parameters[kBlockZeros] = 0;
  return parameters;
}

/// What siblings have in common: their other operands, and how their weights are quantised.
auto likeness_of(const Value& layer, const std::map<size_t, int>& parameters) {
  std::vector<std::pair<const Node*, int>> operands;
  for (size_t i = 0; i < layer.node->inputs().size(); ++i) {
    if (!parameters.contains(i)) operands.emplace_back(layer.operand(i).node.get(), layer.operand(i).index);
  }
  Ints quantization;
  if (layer.is(op::block_quantized_dense)) {
    quantization = {layer.operand(kBlockScales).dim(1).constant(), layer.attributes().integer("bits"),
                    layer.attributes().integer_or("int8_operand", 0)};
  }
  return std::pair(operands, quantization);
}

/// Merging leaves each layer as a slice, which is free only where elementwise code, attention or a recurrence reads it.
std::vector<Siblings> find_siblings(const Graph& graph) {
  const std::vector<NodePtr> nodes = sorted_nodes(graph.outputs);
  ValueMap<bool> needed_whole;
  for (const Value& output : graph.outputs) needed_whole[output] = true;
  for (const NodePtr& node : nodes) {
    if (node->is(op::elementwise) || node->is(op::scan) || node->is(op::attention) || node->is(op::rotary) ||
        node->is(op::cache_append) || rules::is_column_slice({node, 0}))
      continue;
    for (const Value& input : node->inputs()) needed_whole[input] = true;
  }
  std::vector<Siblings> groups;
  std::map<decltype(likeness_of({}, {})), size_t> group_numbers;
  for (const NodePtr& node : nodes) {
    const Value layer{node, 0};
    const std::map<size_t, int> parameters = parameters_of(layer);
    if (parameters.empty() || needed_whole.contains(layer)) continue;
    const auto [entry, is_new] = group_numbers.emplace(likeness_of(layer, parameters), groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].layers.push_back(layer);
  }
  std::erase_if(groups, [](const Siblings& group) { return group.layers.size() < 2; });
  return groups;
}

/// By their axis and parts, so that layers which shared their weights still do.
using Joins = std::map<std::pair<int, std::vector<NodePtr>>, Value>;

Value merge(const Siblings& group, Values inputs, Joins& joins) {
  for (const auto& [parameter, axis] : parameters_of(group.layers[0])) {
    Values parts;
    std::vector<NodePtr> nodes;
    for (const Value& layer : group.layers) nodes.push_back(parts.emplace_back(layer.operand(parameter)).node);
    Value& joined = joins[{axis, nodes}];
    if (!joined) joined = rules::folded(concat(parts, axis));
    inputs[parameter] = joined;
  }
  return with_inputs(group.layers[0].node, std::move(inputs))[0];
}

/// Returns whether there may be more.
bool merge_some_siblings(Graph& graph) {
  std::vector<Siblings> groups = find_siblings(graph);
  ValueMap<std::pair<Siblings*, Dim>> places;
  FoldBudget budget(graph);
  ValueMap<bool> counted;
  for (Siblings& group : groups) {
    if (budget.is_spent() && !counted.contains(group.layers[0].operand(kWeights))) continue;
    for (const Value& layer : group.layers) {
      const Value& weights = layer.operand(kWeights);
      if (counted.emplace(weights, true).second) budget.spend(constant_of(weights)->bytes());
    }
    Dim column = 0;
    for (const Value& layer : group.layers) places[layer] = {&group, std::exchange(column, column + layer.dim(-1))};
  }
  Joins joins;
  rebuild(graph, [&](const NodePtr& node, Values inputs) {
    const auto place = places.find({node, 0});
    if (place == places.end()) return with_inputs(node, std::move(inputs));
    const auto& [group, column] = place->second;
    if (!group->merged) group->merged = merge(*group, std::move(inputs), joins);
    return Values{slice(group->merged, -1, column, node->types()[0].shape.back())};
  });
  return budget.is_spent();
}

Values merge_column_slices(const NodePtr& node, const Uses& /*uses*/) {
  if (!rules::is_column_slice({node, 0}) || !rules::is_column_slice(node->input(0))) return {};
  const Shape& range = node->attributes().shape("range");
  return {slice(node->input(0).operand(0), -1, range[0] + node->input(0).attributes().shape("range")[0], range[1])};
}

}  // namespace

void fuse_epilogues(Graph& graph, const Target& target) {
  rewrite(graph, [&](const NodePtr& node, const Uses& uses) {
    Values fused = fuse_residual(node, uses);
    if (fused.empty()) fused = fuse_activation(node, uses);
    return fused.empty() || !target.fuses_epilogue || target.fuses_epilogue(*fused[0].node) ? fused : Values{};
  });
  rewrite(graph, fuse_quantized_add);
  quantize_in_layers(graph);
}

void merge_sibling_layers(Graph& graph) {
  for_each_body(graph, op::scan, merge_sibling_layers);
  while (merge_some_siblings(graph)) {
  }
  rewrite(graph, std::vector<Rule>{merge_column_slices, rules::read_heads_in_place, rules::append_in_one_pass,
                                   rules::tidy_feeds});
  for_each_body(graph, op::scan, [](Graph& body) { rewrite(body, merge_column_slices); });
}

}  // namespace cntk
