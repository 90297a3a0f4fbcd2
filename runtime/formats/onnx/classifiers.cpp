#include "formats/onnx/classifiers.h"

#include <cmath>

#include "formats/onnx/labels.h"
#include "ops/checks.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

Ints numbered_classes(const ImportContext& context) {
  return context.ints("classlabels_ints", context.ints("classlabels_int64s"));
}

}  // namespace

Value feature_rows(const ImportContext& context) {
  Value x = is_real(context[0].dtype()) ? context[0] : cast(context[0], DType::f32);
  if (x.rank() == 1) return unsqueeze(x, 0);
  expect_rank(x.type(), 2, "the features");
  return x;
}

std::vector<double> reals_of(const ImportContext& context, const std::string& name) {
  return context.reals(context.has(name + "_as_tensor") ? name + "_as_tensor" : name);
}

Value vector_of(const std::vector<double>& numbers, DType dtype) {
  return constant(Tensor::copy_of(numbers.data(), DType::f64, {std::ssize(numbers)}, dtype));
}

Value transformed(const ImportContext& context, const Value& scores) {
  const std::string name = context.choice("post_transform", {"NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"});
  if (name == "NONE") return scores;
  if (name == "LOGISTIC") return call(Fn::sigmoid, {scores});
  constexpr double kAsGoodAsZero = 1e-7;
  const Value is_zero = less(call(Fn::abs, {scores}), kAsGoodAsZero);
  return softmax(name == "SOFTMAX" ? scores : select(is_zero, number(scores, -HUGE_VAL), scores));
}

int64_t class_count(const ImportContext& context) {
  const int64_t count = context.integer("classlabels_strings.count", std::ssize(numbered_classes(context)));
  if (count == 0) fail("the classifier has no labels");
  return count;
}

Values classified(const ImportContext& context, const Value& positions, const Value& scores) {
  Value labels = checked_index(squeeze(positions, 1), class_count(context), false);
  if (context.has("classlabels_strings.count")) {
    context.result_element_type = kTextType;
  } else {
    labels = gather(constant(Tensor::of(numbered_classes(context))), labels);
  }
  return {labels, cast(scores, DType::f32)};
}

}  // namespace cntk::onnx
