#include <algorithm>
#include <cmath>
#include <ranges>
#include <unordered_set>

#include "base/error.h"
#include "ops/attention.h"
#include "ops/block_quantized.h"
#include "ops/conv_pool.h"
#include "ops/elementwise.h"
#include "ops/kv_cache.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/quantized.h"
#include "ops/rotary.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"
#include "ops/training.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace cntk {
namespace {

using ValueSet = std::unordered_set<Value, ValueHash>;

bool is_product(const Node& node) {
  return (node.is(op::dense) || node.is(op::conv_nhwc) || node.is(op::matmul) || node.is(op::gemm) ||
          node.is(op::conv_weight_gradient) || node.is(op::attention) || node.is(op::block_quantized_dense)) &&
         node.types()[0].dtype == DType::f32;
}

/// Whether a product wants this input in half precision. cuDNN wants a convolution's residual so too.
bool is_factor(const Node& product, size_t input) {
  if (product.is(op::block_quantized_dense) || product.attributes().has("cached")) return input == 0;
  if (product.is(op::attention)) return input < kMask;
  return input <= kWeights || (input == kResidual && product.is(op::conv_nhwc));
}

/// Whether the node computes in float32, whatever it reads and writes.
bool takes_any_storage(const Node& node) {
  return node.is(op::elementwise) || node.is(op::normalize) || node.is(op::rotary) || node.is(op::cache_append);
}

/// Whether the node's results are elements of its operands, or as good as.
bool only_moves(const Node& node) {
  return node.is(op::reshape) || node.is(op::transpose) || node.is(op::slice) || node.is(op::concat) ||
         node.is(op::gather) || node.is(op::pool_nhwc) || node.is(op::pool_gradient);
}

/// Whether this input of a Scan is a layer's share of its gates, which is as exact in half precision as its operands
/// are.
bool is_gate_input(const Node& node, size_t input) {
  if (!node.is(op::scan)) return false;
  const int64_t position = static_cast<int64_t>(input - Scan::kScheduleInputs) - node.attributes().integer("states");
  if (position < 0 || position >= node.attributes().integer("scanned")) return false;
  Value source = node.input(input);
  while (source.is(op::reshape)) source = Value(source.operand(0));
  return (source.is(op::dense) || source.is(op::lookup) || rules::is_embedding(source)) &&
         std::ranges::any_of(sorted_nodes(node.attributes().graph("body").outputs),
                             [](const NodePtr& inner) { return is_product(*inner); });
}

/// What the readers of each value want.
struct Demand {
  explicit Demand(const Graph& graph) : exact(graph.outputs.begin(), graph.outputs.end()) {
    const std::vector<NodePtr> nodes = sorted_nodes(graph.outputs);
    for (const NodePtr& node : std::views::reverse(nodes)) {
      const Value result{node, 0};
      // These widen what they add up. The gradient of a normalised image is as large as those that products read.
      if (node->is(op::column_sums) && node->inputs().size() > 1) multiplied.insert(node->input(0));
      if (node->is(op::moments) || node->is(op::column_sums)) continue;
      if (node->is(op::pool_maxima)) continue;
      const bool moves = only_moves(*node);
      for (size_t i = 0; i < node->inputs().size(); ++i) {
        const Value& input = node->input(i);
        if (is_gate_input(*node, i)) {
          multiplied.insert(input);
          continue;
        }
        if ((is_product(*node) && is_factor(*node, i)) || (moves && multiplied.contains(result)))
          multiplied.insert(input);
        if (moves ? exact.contains(result) : !is_product(*node) && !takes_any_storage(*node)) exact.insert(input);
      }
    }
  }

  ValueSet exact;       ///< outputs, and what is reduced, carried by a recurrence or read by the host
  ValueSet multiplied;  ///< what a product reads
};

void check_range(const Tensor& weights, DType half) {
  constexpr float kLargestFloat16 = 65504;
  if (half != DType::f16 || weights.dtype() != DType::f32) return;
  for (const float weight : std::span(weights.data<float>(), weights.size())) {
    if (std::isfinite(weight) && std::abs(weight) > kLargestFloat16) {
      refuse("the weight {} is out of range for fp16; use bf16 or fp32", weight);
    }
  }
}

class Lowering {
 public:
  Lowering(const Graph& graph, DType half) : demand_(graph), half_(half) {}

  Values lower(const NodePtr& node, Values inputs) {
    Attributes attributes = node->attributes();
    if (is_product(*node)) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (is_factor(*node, i)) inputs[i] = in_half(inputs[i]);
      }
    } else if (node->is(op::lookup) && node->types()[0].dtype == DType::f32 && inputs[kWeights].is(op::constant)) {
      inputs[kWeights] = in_half(inputs[kWeights]);
    } else if (node->operation().host != nullptr || attributes.has("body")) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (!is_gate_input(*node, i)) inputs[i] = cast(inputs[i], computed_as(inputs[i].dtype()));
      }
    }
    if (node->is(op::scan)) {
      for (const NodePtr& inner : sorted_nodes(attributes.graph("body").outputs)) {
        if (inner->is(op::dense)) check_range(*constant_of(inner->input(kWeights)), half_);
      }
      attributes.set("weights", half_);
    }
    if (stores_half(node, inputs)) attributes.set("storage", half_);
    if (attributes == node->attributes()) return with_inputs(node, std::move(inputs));
    return apply_all(node->operation(), std::move(inputs), std::move(attributes));
  }

 private:
  bool stores_half(const NodePtr& node, const Values& inputs) const {
    if (node->is(op::scan)) {
      const Values results = outputs_of(node);
      return std::ranges::none_of(results, [&](const Value& value) { return demand_.exact.contains(value); }) &&
             std::ranges::any_of(results, [&](const Value& value) { return demand_.multiplied.contains(value); });
    }
    const bool moves = only_moves(*node) && !node->is(op::reshape);
    if (!is_product(*node) && !moves && !takes_any_storage(*node) && !node->is(op::lookup) && !node->is(op::densify))
      return false;
    // cuDNN gives a result in the type of the operands.
    if ((node->is(op::conv_nhwc) || node->is(op::attention)) && is_product(*node)) return true;
    if (node->is(op::cache_append)) return true;
    // A running sum, which may grow large, is never narrowed.
    const bool has_residual = (node->is(op::dense) && inputs.size() > kResidual) ||
                              (node->is(op::block_quantized_dense) && inputs.size() > kQuantizedResidual);
    if (has_residual && !is_half(inputs.back().dtype())) return false;
    if (node->is(op::conv_weight_gradient) && is_product(*node)) return true;
    // The gradient of a matrix of weights is a sum over the whole minibatch.
    if (node->attributes().flag("transpose_a")) return false;
    const bool from_half = is_product(*node) || (moves && std::ranges::all_of(inputs, [](const Value& input) {
                                                   return is_half(input.dtype()) || !is_real(input.dtype());
                                                 }));
    return std::ranges::all_of(outputs_of(node), [&](const Value& value) {
      return value.dtype() == DType::f32 && !demand_.exact.contains(value) &&
             (from_half || demand_.multiplied.contains(value));
    });
  }

  Value in_half(const Value& value) {
    Value& converted = converted_[value];
    if (converted) return converted;
    const Tensor* weights = constant_of(value);
    if (weights != nullptr) check_range(*weights, half_);
    return converted = weights != nullptr ? constant(weights->converted(half_)) : cast(value, half_);
  }

  Demand demand_;
  DType half_;
  ValueMap<Value> converted_;
};

}  // namespace

void lower_to_half(Graph& graph, DType half) {
  for_each_body(graph, op::step_loop, [&](Graph& body) { lower_to_half(body, half); });
  Lowering lowering(graph, half);
  rebuild(graph, [&](const NodePtr& node, Values inputs) { return lowering.lower(node, std::move(inputs)); });
  for (Value& output : graph.outputs) {
    const std::string label = output.node->label();
    output = cast(output, computed_as(output.dtype()));
    label_new_nodes({output}, label);
  }
}

}  // namespace cntk
