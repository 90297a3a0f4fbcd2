#include "converter/export/spelling.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <unordered_set>

#include "converter/export/conv_pool.h"
#include "converter/export/proposals.h"
#include "converter/export/verbatim.h"
#include "ops/determinant.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/kv_cache.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/quantized.h"
#include "ops/reductions.h"
#include "ops/scan.h"
#include "ops/sequences.h"
#include "ops/shape_ops.h"
#include "passes/passes.h"
#include "passes/rules.h"

namespace cntk::converter {
namespace {

/// Before folding hides them: padding of data becomes Pad.
void keep_pads(Graph& graph) {
  std::unordered_set<const Node*> from_data;
  rewrite(graph, [&](const NodePtr& node, const Uses&) -> Values {
    const auto is_data = [&](const Value& input) {
      return input.is(op::input) || from_data.contains(input.node.get());
    };
    if (std::ranges::none_of(node->inputs(), is_data)) return {};
    from_data.insert(node.get());
    if (!node->is(op::gather) || !node->input(1).is(op::pad_index)) return {};
    const Value& x = node->input(0);
    const Attributes& padding = node->input(1).attributes();
    const auto axis = static_cast<int>(node->attributes().integer("axis"));
    if (padding.text("mode") == "symmetric" || padding.shape("extent")[0] != x.dim(axis)) return {};
    Ints amounts(size_t{2} * x.rank());
    amounts[axis] = padding.ints("amounts")[0];
    amounts[axis + x.rank()] = padding.ints("amounts")[1];
    const Value padded = verbatim("Pad", {x, constant(Tensor::of(amounts)), number(x, node->attributes().real("fill"))},
                                  node->types()[0], {{"mode", padding.text("mode")}});
    from_data.insert(padded.node.get());
    return {padded};
  });
}

/// Quantised weights stay small, and an axis of sequences stays recognisable even if its sizes are fixed.
Values fold_for_export(const NodePtr& node, const Uses& uses) {
  const bool stays = node->is(op::dequantize) || node->is(op::uniform_offsets);
  return stays ? Values{} : rules::fold_constants(node, uses);
}

Values lower_to_gathers(const NodePtr& node, const Uses& /*uses*/) {
  return node->is(op::shift) || node->is(op::tensor_scatter) ? node->operation().decompose(*node) : Values{};
}

/// ONNX has a scale for the whole tensor, or for each position of one axis.
Values spell_quantization(const Node& node) {
  const Value& x = node.input(0);
  const Shape shape = broadcast_shapes(node.input(1).shape(), node.input(2).shape());
  const auto varying = std::ranges::find_if(shape, [](const Dim& dim) { return dim != 1; });
  const DType integer = node.input(2).dtype();
  if (node.input(1).dtype() != DType::f32 || (integer != DType::i8 && integer != DType::u8) ||
      (varying != shape.end() && *varying != product(shape)))
    return {};
  const Shape flat = varying == shape.end() ? Shape{} : Shape{*varying};
  const auto setting = [&](size_t position) { return reshape(expand(node.input(position), shape), flat); };
  return {verbatim(node.is(op::quantize) ? "QuantizeLinear" : "DequantizeLinear", {x, setting(1), setting(2)},
                   node.types()[0], flat.empty() ? Attributes{} : Attributes{{"axis", varying - shape.end()}})};
}

Value spell_accumulation(const Node& node) {
  const Attributes& given = node.attributes();
  return verbatim("CumSum", {node.input(0), size_value(given.integer("axis"))}, node.types()[0],
                  {{"exclusive", given.integer("exclusive")}, {"reverse", given.integer("reverse")}});
}

Values spell_operation(const NodePtr& node, const Uses& /*uses*/) {
  const Attributes& given = node->attributes();
  const Type& type = node->types()[0];
  if (node->is(op::normalize) && given.flag("centered") && type.dtype == DType::f32)
    return {verbatim("LayerNormalization", node->inputs(), type, {{"epsilon", given.real("epsilon")}})};
  if (node->is(op::accumulate) && given.text("kind") == "sum") return {spell_accumulation(*node)};
  if (node->is(op::determinant)) return {verbatim("Det", node->inputs(), type)};
  if (node->is(op::scatter)) {
    const std::string& kind = given.text("kind");
    const char* reduction = kind == "replace" ? "none" : kind == "sum" ? "add" : kind == "product" ? "mul" : nullptr;
    if (reduction == nullptr) return {};
    return {verbatim("ScatterND", {node->input(0), unsqueeze(node->input(1), 1), node->input(2)}, type,
                     {{"reduction", reduction}})};
  }
  if (node->is(op::quantize) || node->is(op::dequantize)) {
    // The decomposition of Quantize needs a cast that saturates, which ONNX's does not.
    if (Values standard = spell_quantization(*node); !standard.empty() || node->is(op::quantize)) return standard;
  }
  const bool is_composite =
      node->is(op::one_hot) || node->is(op::normalize) || node->is(op::dequantize) || node->is(op::quantization_range);
  return is_composite ? node->operation().decompose(*node) : Values{};
}

double number_limit(DType type, double infinity) { return Tensor::filled(type, {}, infinity).at(0); }

/// Few of ONNX's operations take booleans, and few runtimes compute on short or unsigned integers.
Values widen_integers(const NodePtr& node, const Uses& /*uses*/) {
  const DType type = node->types()[0].dtype;
  const std::optional<Fn> fn = function_of(*node);
  if (is_real(type) || size_of(type) == sizeof(int64_t) || type == DType::i32 ||
      (!fn && !node->is(op::reduce) && !node->is(op::top_k) && !node->is(op::matmul)))
    return {};
  Values operands;
  for (const Value& operand : node->inputs()) operands.push_back(cast(operand, DType::i64));
  Values results = fn ? Values{call(*fn, operands)} : with_inputs(node, operands);
  if (const std::string kind = node->attributes().text_or("kind", ""); kind == "max") {
    // The largest of nothing is the lowest number of the narrow type.
    results[0] =
        call(Fn::max, {results[0], number(results[0], type == DType::boolean ? 0 : number_limit(type, -HUGE_VAL))});
  } else if (kind == "min") {
    results[0] = call(Fn::min, {results[0], number(results[0], number_limit(type, HUGE_VAL))});
  }
  results[0] = cast(results[0], type);
  return results;
}

Value where(Fn test, const Value& a, const Value& b, const Value& then, const Value& otherwise) {
  return call(Fn::select, {call(test, {a, b}), then, otherwise});
}

Values spell_function(const NodePtr& node, const Uses& /*uses*/) {
  const std::optional<Fn> fn = function_of(*node);
  if (!fn) return {};
  const Value& a = node->inputs().front();
  const Value& b = node->inputs().back();
  const Value zero = number(a, 0);
  switch (*fn) {
    case Fn::guarded_log:
      return {where(Fn::less, a, number(a, 1e-37F), number(a, -85.1F), call(Fn::log, {a}))};
    case Fn::guarded_sqrt:
      return {call(Fn::sqrt, {call(Fn::max, {a, zero})})};
    case Fn::guarded_reciprocal:
      return {where(Fn::equal, a, zero, zero, number(a, 1) / a)};
    case Fn::guarded_pow:
      return {where(Fn::equal, a, zero, call(Fn::equal, {b, zero}), call(Fn::pow, {a, b}))};
    case Fn::neg:
      return a.dtype() == DType::u64 ? Values{zero - a} : Values{};
    case Fn::not_equal:
      return {1 - call(Fn::equal, {a, b})};
    case Fn::clip:
      return {where(Fn::less, a, node->input(1), node->input(1), call(Fn::min, {a, b}))};
    case Fn::relu:
      return is_real(a.dtype()) ? Values{} : Values{call(Fn::max, {a, zero})};
    case Fn::relu6:
      return {verbatim("Clip", {a, zero, number(a, 6)}, a.type())};
    case Fn::hard_swish:
      return {a * call(Fn::relu6, {a + 3}) * (1.0 / 6)};
    case Fn::silu:
      return {a * call(Fn::sigmoid, {a})};
    case Fn::gelu:
      return {a * (call(Fn::erf, {a / number(a, std::numbers::sqrt2)}) + 1) * 0.5};
    case Fn::gelu_tanh:
      return {a * 0.5 * (call(Fn::tanh, {(a + a * a * a * 0.044715) * std::sqrt(2 / std::numbers::pi)}) + 1)};
    case Fn::fmod:
      return {verbatim("Mod", {a, b}, node->types()[0], {{"fmod", 1}})};
    case Fn::log_add_exp: {
      const Value gap = where(Fn::equal, a, b, zero, -call(Fn::abs, {a - b}));
      return {call(Fn::max, {a, b}) + verbatim("Softplus", {gap}, gap.type())};
    }
    default:
      return {};
  }
}

bool is_always_in_range(const Value& indices, const Dim& extent) {
  const Tensor* fixed = constant_of(indices);
  if (fixed == nullptr || !extent.is_constant()) return indices.is(op::check_index);
  return std::ranges::all_of(fixed->to_ints(), [&](int64_t index) { return index >= 0 && index < extent.constant(); });
}

/// ONNX's Gather fails where ours fills.
Values guard_gather(const NodePtr& node, const Uses& /*uses*/) {
  if (!node->is(op::gather)) return {};
  const auto axis = static_cast<int>(node->attributes().integer("axis"));
  const Value& data = node->input(0);
  const Value& indices = node->input(1);
  if (is_always_in_range(indices, data.dim(axis))) return {};
  const Value nearest = call(Fn::max, {call(Fn::min, {indices, size_value(data.dim(axis) - 1)}), number(indices, 0)});
  const Value in_range =
      reshape(call(Fn::equal, {indices, nearest}), indices.shape() + Shape(data.rank() - axis - 1, 1));
  const Value picked = gather(data, checked_index(nearest, data.dim(axis), false), axis);
  return {call(Fn::select, {cast(in_range, data.dtype()), picked, number(data, node->attributes().real("fill"))})};
}

}  // namespace

void simplify_for_export(Graph& graph) {
  using namespace rules;  // NOLINT(google-build-using-namespace)
  prune_scans(graph);
  keep_pads(graph);
  simplify_with(
      graph,
      {fold_for_export, drop_identity, lower_to_gathers, merge_transposes, make_dense, make_lookup,
       fold_affine_after_layer, fold_affine_before_dense, fold_affine_after_convolution, tidy_feeds, hoist_invariants},
      {split_dense_of_concat, slice_before_elementwise});
}

void spell_out(Graph& graph) {
  const Rule fold = [](const NodePtr& node, const Uses& uses) {
    return node->is(kVerbatim) ? Values{} : fold_for_export(node, uses);
  };
  simplify_with(graph,
                {fold, rules::drop_identity, rules::merge_transposes, rules::transpose_to_reshape, widen_integers,
                 spell_operation, spell_function, spell_windows, spell_proposals, guard_gather},
                {});
}

}  // namespace cntk::converter
