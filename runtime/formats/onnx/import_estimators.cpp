// The linear models and support vector machines of ai.onnx.ml.
#include <array>

#include "formats/onnx/classifiers.h"
#include "formats/onnx/domains.h"
#include "ops/estimators.h"
#include "ops/evaluate.h"
#include "ops/matmul.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

Value attribute_vector(const ImportContext& context, const std::string& name, DType dtype) {
  return constant(context.attributes.tensor(name).converted(dtype));
}

Value attribute_rows(const ImportContext& context, const std::string& name, const Dim& rows, DType dtype) {
  const Value all = attribute_vector(context, name, dtype);
  return reshape(all, {rows, floor_div(all.dim(0), rows)});
}

Value times_rows(const Value& x, const Value& rows) { return matmul(x, transpose(rows, {1, 0})); }

Value linear_scores(const ImportContext& context, const Dim& count, const std::string& offsets) {
  const Value x = cast(feature_rows(context), DType::f32);
  const Value scores = times_rows(x, attribute_rows(context, "coefficients", count, x.dtype()));
  return context.reals(offsets).empty() ? scores : scores + attribute_vector(context, offsets, x.dtype());
}

/// For the forms in which ONNX Runtime ignores a transform, or makes up another.
void refuse_transform(const ImportContext& context) { context.choice("post_transform", {"NONE"}); }

Values linear_regressor(const ImportContext& context) {
  const int64_t targets = context.integer("targets", 1);
  if (targets == 1) refuse_transform(context);
  return {transformed(context, linear_scores(context, targets, "intercepts"))};
}

Values linear_classifier(const ImportContext& context) {
  const int64_t intercepts = std::ssize(context.reals("intercepts"));
  const Value scores = linear_scores(context, intercepts > 0 ? intercepts : class_count(context), "intercepts");
  if (scores.dim(1) != 1) return classified(context, arg_best(scores, 1), transformed(context, scores));
  refuse_transform(context);
  return classified(context, as_index(less(number(scores, 0), scores)), concat({1 - scores, scores}, 1));
}

/// Weighted sums of the kernels of each row with some of the support vectors.
class SupportVectors {
 public:
  SupportVectors(const ImportContext& context, const Dim& count)
      : kind_(context.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"})),
        settings_(context.reals("kernel_params")),
        vectors_(attribute_rows(context, "support_vectors", count, DType::f64)),
        x_(cast(feature_rows(context), DType::f32)) {
    settings_.resize(3);
    if (kind_ != "RBF") return;
    // A distance comes from squares that nearly cancel. Centred, most models' are small enough for float32.
    constexpr double kLargestExponent = 32;
    const Value centre = cast(reduce(vectors_, "mean", {0}), DType::f32);
    vectors_ = vectors_ - cast(centre, DType::f64);
    const Tensor largest = evaluate(Graph{{}, {reduce(exponents(vectors_) * -1, "max", {0})}}, {}, {})[0];
    const DType type = largest.at(0) <= kLargestExponent ? DType::f32 : DType::f64;
    x_ = cast(x_, type) - cast(centre, type);
  }

  /// `weights` are [sums, count], in float64.
  Value sums(const Dim& first, const Value& weights) const {
    const Value vectors = slice(vectors_, 0, first, weights.dim(1));
    if (kind_ == "LINEAR") return times_rows(x_, narrowed(matmul(weights, vectors)));
    return cast(times_rows(kernels(vectors), narrowed(weights)), DType::f32);
  }

 private:
  Value narrowed(const Value& constant) const { return cast(constant, x_.dtype()); }
  Value exponents(const Value& rows) const { return reduce(rows * rows, "sum", {1}) * -settings_[0]; }

  Value kernels(const Value& vectors) const {
    if (kind_ == "RBF") {
      const Value products = times_rows(x_, narrowed(vectors * (2 * settings_[0])));
      return call(Fn::exp, {products + narrowed(squeeze(exponents(vectors), 1)) + exponents(x_)});
    }
    const Value shifted = times_rows(x_, narrowed(vectors * settings_[0])) + settings_[1];
    return kind_ == "POLY" ? call(Fn::pow, {shifted, number(x_, settings_[2])}) : call(Fn::tanh, {shifted});
  }

  std::string kind_;
  std::vector<double> settings_;  // gamma, a constant term, and the degree
  Value vectors_, x_;
};

Values svm_regressor(const ImportContext& context) {
  refuse_transform(context);
  const int64_t count = context.integer("n_supports", 0);
  const Value scores =
      count == 0 ? linear_scores(context, 1, "rho")
                 : SupportVectors(context, count).sums(0, attribute_rows(context, "coefficients", 1, DType::f64)) +
                       attribute_vector(context, "rho", DType::f32);
  return {context.flag("one_class") ? less(number(scores, 0), scores) * 2 - 1 : scores};
}

/// libsvm's order of the pairs of classes: (0, 1), (0, 2), ... (1, 2), ...
struct Pairs {
  explicit Pairs(int64_t count) : classes(count), of_cell(Tensor::filled(DType::i64, {count, count}, -1)) {
    const int64_t pairs = classes * (classes - 1) / 2;
    for (int64_t i = 0; i < classes; ++i) {
      for (int64_t j = i + 1; j < classes; ++j) {
        of_cell.data<int64_t>()[i * classes + j] = std::ssize(first);
        of_cell.data<int64_t>()[j * classes + i] = std::ssize(first) + pairs;
        first.push_back(i * (classes - 1) + j - 1);
        second.push_back(j * (classes - 1) + i);
      }
    }
  }

  /// From the share that the first of each pair wins, that of each class against each other: [rows, classes, classes].
  Value table(const Value& shares) const { return gather(concat({shares, 1 - shares}, 1), constant(of_cell), 1); }

  int64_t classes;
  Tensor of_cell;
  Ints first, second;  ///< where the sums of each side's support vectors lie, in [classes, classes - 1]
};

Value pair_scores(const ImportContext& context, const Ints& counts, const Pairs& pairs) {
  Dim total = 0;
  for (const int64_t count : counts) total = total + count;
  const SupportVectors vectors(context, total);
  const Value coefficients = attribute_rows(context, "coefficients", pairs.classes - 1, DType::f64);
  Values sums;
  Dim start = 0;
  for (const int64_t count : counts) {
    sums.push_back(vectors.sums(start, slice(coefficients, 1, start, count)));
    start = start + count;
  }
  const Value joined = concat(sums, 1);
  return gather(joined, constant(Tensor::of(pairs.first)), 1) + gather(joined, constant(Tensor::of(pairs.second)), 1) +
         attribute_vector(context, "rho", DType::f32);
}

Values svm_classifier(const ImportContext& context) {
  const int64_t classes = class_count(context);
  const Ints counts = context.ints("vectors_per_class");
  if (counts.empty()) refuse("a classifier without support vectors is not supported");
  if (std::ssize(counts) != classes) fail("there are {} labels, but vectors for {} classes", classes, counts.size());
  const Pairs pairs(classes);
  const Value scores = pair_scores(context, counts, pairs);
  const Value winners = arg_best(squeeze(reduce(pairs.table(less(number(scores, 0), scores)), "sum", {2}), 2), 1);
  if (!context.reals("prob_a").empty()) {
    constexpr double kLeast = 1e-7;
    const Value logits = scores * attribute_vector(context, "prob_a", scores.dtype()) +
                         attribute_vector(context, "prob_b", scores.dtype());
    const Value shares = clamp(call(Fn::sigmoid, {-logits}), kLeast, 1 - kLeast);
    return classified(context, winners, transformed(context, couple_pairs(pairs.table(shares))));
  }
  if (classes > 2) return classified(context, winners, transformed(context, scores));
  refuse_transform(context);
  return classified(context, winners, concat({-scores, scores}, 1));
}

constexpr auto kImports = std::to_array<Import>({
    {"ai.onnx.ml.LinearClassifier", linear_classifier,
     "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform"},
    {"ai.onnx.ml.LinearRegressor", linear_regressor, "coefficients intercepts post_transform targets"},
    {"ai.onnx.ml.SVMClassifier", svm_classifier,
     "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform prob_a prob_b rho "
     "support_vectors vectors_per_class"},
    {"ai.onnx.ml.SVMRegressor", svm_regressor,
     "coefficients kernel_params kernel_type n_supports one_class post_transform rho support_vectors"},
});

}  // namespace

std::span<const Import> estimator_imports() { return kImports; }

}  // namespace cntk::onnx
