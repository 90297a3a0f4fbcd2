#include <array>
#include <numbers>

#include "formats/onnx/element_types.h"
#include "formats/onnx/import.h"
#include "ops/checks.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

/// That of the operand, for the operations whose names end in "Like".
Type drawn_type(const Site& site) {
  if (site.operation.ends_with("Like")) return {site.result_type("dtype", site.element_type(0)), site[0].shape()};
  return {site.result_type("dtype", element_type_of(DType::f32)), to_shape(site.attributes.ints("shape"))};
}

Values uniform(const Site& site) {
  const double low = site.real("low", 0);
  return {site.random(drawn_type(site)) * (site.real("high", 1) - low) + low};
}

/// The Box-Muller transform.
Values normal(const Site& site) {
  const Value radius = call(Fn::sqrt, {call(Fn::log, {site.random(drawn_type(site), 0)}) * -2});
  const Value angle = site.random(drawn_type(site), 1) * (2 * std::numbers::pi);
  return {radius * call(Fn::cos, {angle}) * site.real("scale", 1) + site.real("mean", 0)};
}

Values bernoulli(const Site& site) {
  return {cast(less(site.random(site[0].type()), site[0]), site.result_type("dtype", site.element_type(0)))};
}

/// The class at which the running sum of the probabilities passes a uniform number.
Values multinomial(const Site& site) {
  const Value& x = site[0];
  expect_rank(x.type(), 2, "the input");
  const Value bounds = slice(accumulate(softmax(x), "sum", 1, false, false), 1, 0, x.dim(1) - 1);
  const Value draws = site.random({x.dtype(), {x.dim(0), site.integer("sample_size", 1), 1}});
  const Value classes = squeeze(reduce(as_index(less(unsqueeze(bounds, 1), draws)), "sum", {2}), 2);
  return {cast(classes, site.result_type("dtype", element_type_of(DType::i32)))};
}

Values dropout(const Site& site) {
  const Value& x = site[0];
  const Value trains = site.operand_or(2, DType::boolean, 0);
  if (const Tensor* known = site.fixed(trains); known != nullptr && known->at(0) == 0)
    return {x, expand(scalar(site.opset < 10 ? x.dtype() : DType::boolean, 1), x.shape())};
  const Value ratio = reshape(select(trains, cast(site.operand_or(1, x.dtype(), 0.5), x.dtype()), 0), {});
  const Value is_kept = less(ratio, site.random(x.type()));
  return {x * is_kept / (1 - ratio), cast(is_kept, DType::boolean)};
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
