#include "ops/attention.h"

#include <cmath>

#include "base/error.h"
#include "ops/attention_masks.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

/// Of operand 0, 1 or 2, as [batch, heads, length, width].
Shape shape_by_heads(const Attributes& attributes, const Type& type, size_t operand) {
  const int64_t column = attributes.ints("columns").at(operand);
  const int64_t heads = attributes.integer(operand == 0 ? "heads" : "key_heads");
  const int64_t width = attributes.ints("widths").at(operand / 2);
  if (operand > 0 && attributes.has("cached"))
    return {type.shape.at(0), heads, attributes.shape("cached").at(0), width};
  expect_rank(type, column < 0 ? 4 : 3, "each operand");
  Shape shape{type.shape[0], heads, type.shape.end()[-2], width};
  if (column < 0) expect_shape(type, shape, "an operand");
  if (column >= 0 && column + heads * width > type.shape[2].constant())
    fail("{} heads of {} do not fit in {}", heads, width, to_string(type.shape));
  return shape;
}

Types infer_attention(const Attributes& attributes, const Types& inputs) {
  const size_t masks_end = attributes.flag("has_factors") ? kFactors + 1 : kMask + 1;
  const bool has_code = attributes.has("mask_code");
  expect_inputs(inputs, has_code || masks_end > kFactors ? masks_end : kMask, has_code ? SIZE_MAX : masks_end);
  const Shape queries = shape_by_heads(attributes, inputs[0], 0);
  const Shape keys = shape_by_heads(attributes, inputs[1], 1);
  const Shape values = shape_by_heads(attributes, inputs[attributes.has("cached") ? 1 : 2], 2);
  if (keys[1].constant() < 1 || queries[1].constant() % keys[1].constant() != 0)
    fail("{} heads can't share {} of keys", queries[1].constant(), keys[1].constant());
  expect_shape({.shape = keys}, {queries[0], keys[1], keys[2], keys[3]}, "the keys");
  expect_shape({.shape = values}, {queries[0], keys[1], keys[2], values[3]}, "the values");
  if (inputs.size() > kMask) {
    for (const Type& type : std::span(inputs).subspan(kMask)) expect_rank(type, 4, "the mask");
    expect_shape(inputs[masks_end - 1], inputs[kMask].shape, "the factors");
    const Shape scores{queries[0], queries[1], has_code ? inputs[kMask].shape[2] : queries[2], keys[2]};
    expect_shape({.shape = broadcast_shapes(scores, inputs[kMask].shape)}, scores, "the masked scores");
  }
  const Types factors(inputs.begin(), inputs.begin() + (attributes.has("cached") ? 1 : kMask));
  return {{common_real_type(factors), {queries[0], queries[2], queries[1] * values[3]}}};
}

/// As [batch, heads, length, width], with a copy of each shared head.
Value split_heads(const Node& node, size_t operand) {
  Value x = node.input(operand);
  const Shape shape = shape_by_heads(node.attributes(), x.type(), operand);
  if (const int64_t column = node.attributes().ints("columns")[operand]; column >= 0)
    x = move_axis(reshape(slice(x, 2, column, shape[1] * shape[3]), {shape[0], shape[2], shape[1], shape[3]}), 2, 1);
  const int64_t heads = node.attributes().integer("heads");
  if (shape[1] == heads) return x;
  return reshape(expand(unsqueeze(x, 2), {shape[0], shape[1], heads / shape[1].constant(), shape[2], shape[3]}),
                 {shape[0], heads, shape[2], shape[3]});
}

Value scores_of(const Node& node) {
  const Attributes& attributes = node.attributes();
  const double scale = attributes.real("scale");
  Value scores =
      matmul(split_heads(node, 0) * attributes.real_or("tanh_scale", scale), move_axis(split_heads(node, 1), 3, 2));
  if (attributes.has("tanh_scale")) scores = call(Fn::tanh, {scores}) * scale;
  const Values masks = masks_of(node);
  if (masks.empty()) return scores;
  const Value zero = number(scores, 0);
  if (masks.size() > 1) {
    // A finite score stays under a factor of 0, which may be learned, and so needs its gradient.
    // NOLINTNEXTLINE(misc-redundant-expression): the difference is 0 only for finite numbers
    const Value finite = call(Fn::select, {scores - scores, zero, scores});
    scores = call(Fn::select, {masks[1], scores, finite}) * masks[1];
  }
  if (attributes.flag("hides"))
    scores = call(Fn::select, {call(Fn::less_equal, {masks[0], number(scores, kHidden)}), zero, scores});
  return scores + masks[0];
}

Values decompose_attention(const Node& node) {
  if (node.attributes().has("cached")) return {};
  Value weights = (node.attributes().flag("zero_if_masked") ? masked_softmax : softmax)(scores_of(node));
  if (node.attributes().flag("zero_if_nan"))
    weights = call(Fn::select, {call(Fn::not_equal, {weights, weights}), number(weights, 0), weights});
  return {reshape(move_axis(matmul(weights, split_heads(node, 2)), 1, 2), node.types()[0].shape)};
}

AttentionSizes::Rows rows_of(const Extents& extents, int64_t column, int64_t width) {
  const Ints strides = row_major_strides(extents);
  if (column < 0) return {0, strides[0], strides[1], strides[2]};
  return {column, strides[0], width, strides[1]};
}

AttentionSizes::Rows cached_or_given(const Call& call, size_t operand, int64_t width) {
  if (call.attributes().has("cached")) return {0, 0, 0, width};
  return rows_of(call.in[operand], call.attributes().ints("columns")[operand], width);
}

}  // namespace

const Operation op::attention{
    .name = "Attention",
    .summary = "Scaled dot-product attention with a mask",
    .attributes =
        "heads key_heads widths columns scale tanh_scale zero_if_masked zero_if_nan has_factors hides mask_code cached",
    .infer = infer_attention,
    .decompose = decompose_attention};

Value masked_softmax(const Value& scores) {
  const Value sees_nothing = call(Fn::equal, {reduce(scores, "max", {-1}), number(scores, -HUGE_VAL)});
  return call(Fn::select, {sees_nothing, number(scores, 0), softmax(scores)});
}

AttentionSizes::AttentionSizes(const Call& call)
    : batch(call.out[0][0]),
      heads(call.attributes().integer("heads")),
      key_heads(call.attributes().integer("key_heads")),
      queries(call.out[0][1]),
      keys(call.attributes().has("cached") ? call.attributes().shape("cached")[0].evaluate(call.sizes)
                                           : call.in[1].end()[-2]),
      key_width(call.attributes().ints("widths")[0]),
      value_width(call.attributes().ints("widths")[1]),
      query(rows_of(call.in[0], call.attributes().ints("columns")[0], key_width)),
      key(cached_or_given(call, 1, key_width)),
      value(cached_or_given(call, 2, value_width)),
      result(rows_of(call.out[0], 0, value_width)) {
  if (call.in.size() <= kMask) return;
  const Extents& extents = call.in[kMask];
  if (extents[3] != keys || (extents[2] != 1 && extents[2] != queries))
    fail("the mask {} does not cover {} queries and {} keys", to_string(extents), queries, keys);
  const Ints strides = row_major_strides(extents);
  const auto stride = [&](size_t axis) { return extents[axis] == 1 ? 0 : strides[axis]; };
  mask = {0, stride(0), stride(1), stride(2)};
}

}  // namespace cntk
