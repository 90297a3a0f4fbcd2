#include <array>
#include <numbers>

#include "formats/onnx/element_types.h"
#include "formats/onnx/import.h"
#include "ops/checks.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

/// That of the operand, for the operations whose names end in "Like".
Type drawn_type(const ImportContext& context) {
  if (context.operation.ends_with("Like"))
    return {context.result_type("dtype", context.element_type(0)), context[0].shape()};
  return {context.result_type("dtype", element_type_of(DType::f32)), to_shape(context.attributes.ints("shape"))};
}

Values uniform(const ImportContext& context) {
  const double low = context.real("low", 0);
  return {context.random(drawn_type(context)) * (context.real("high", 1) - low) + low};
}

/// The Box-Muller transform.
Values normal(const ImportContext& context) {
  const Value radius = call(Fn::sqrt, {call(Fn::log, {context.random(drawn_type(context), 0)}) * -2});
  const Value angle = context.random(drawn_type(context), 1) * (2 * std::numbers::pi);
  return {radius * call(Fn::cos, {angle}) * context.real("scale", 1) + context.real("mean", 0)};
}

Values bernoulli(const ImportContext& context) {
  return {
      cast(less(context.random(context[0].type()), context[0]), context.result_type("dtype", context.element_type(0)))};
}

/// The class at which the running sum of the probabilities passes a uniform number.
Values multinomial(const ImportContext& context) {
  const Value& x = context[0];
  expect_rank(x.type(), 2, "the input");
  const Value bounds = slice(accumulate(softmax(x), "sum", 1, false, false), 1, 0, x.dim(1) - 1);
  const Value draws = context.random({x.dtype(), {x.dim(0), context.integer("sample_size", 1), 1}});
  const Value classes = squeeze(reduce(as_index(less(unsqueeze(bounds, 1), draws)), "sum", {2}), 2);
  return {cast(classes, context.result_type("dtype", element_type_of(DType::i32)))};
}

Values dropout(const ImportContext& context) {
  const Value& x = context[0];
  const Value trains = context.operand_or(2, DType::boolean, 0);
  if (const Tensor* known = context.fixed(trains); known != nullptr && known->at(0) == 0)
    return {x, expand(scalar(context.opset < 10 ? x.dtype() : DType::boolean, 1), x.shape())};
  const Value ratio = reshape(select(trains, cast(context.operand_or(1, x.dtype(), 0.5), x.dtype()), 0), {});
  const Value is_kept = less(ratio, context.random(x.type()));
  return {x * select(is_kept, number(x, 1) / (1 - ratio), 0), cast(is_kept, DType::boolean)};
}

constexpr auto kImports = std::to_array<Import>({
    {"Bernoulli", bernoulli, "dtype seed"},
    {"Dropout", dropout, "is_test ratio seed"},
    {"Multinomial", multinomial, "dtype sample_size seed"},
    {"RandomNormal", normal, "dtype mean scale seed shape"},
    {"RandomNormalLike", normal, "dtype mean scale seed"},
    {"RandomUniform", uniform, "dtype high low seed shape"},
    {"RandomUniformLike", uniform, "dtype high low seed"},
});

}  // namespace

std::span<const Import> random_imports() { return kImports; }

}  // namespace cntk::onnx
