// The linear models and support vector machines of ai.onnx.ml.
#include <array>

#include "formats/onnx/classifiers.h"
#include "formats/onnx/domains.h"
#include "ops/estimators.h"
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

/// The kernel of each row and each support vector. It is in float64, because a distance comes from large squares that
/// nearly cancel.
Value kernels(const ImportContext& context, const Dim& count) {
  const Value x = cast(feature_rows(context), DType::f64);
  const Value vectors = attribute_rows(context, "support_vectors", count, DType::f64);
  std::vector<double> settings = context.reals("kernel_params");  // gamma, a constant term, and the degree
  settings.resize(3);
  const std::string kind = context.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  if (kind == "RBF") return call(Fn::exp, {context.apply("com.microsoft.CDist", {x, vectors})[0] * -settings[0]});
  Value products = times_rows(x, vectors);
  if (kind == "LINEAR") return products;
  const Value shifted = products * settings[0] + settings[1];
  return kind == "POLY" ? call(Fn::pow, {shifted, number(x, settings[2])}) : call(Fn::tanh, {shifted});
}

Values svm_regressor(const ImportContext& context) {
  refuse_transform(context);
  const int64_t count = context.integer("n_supports", 0);
  const Value scores =
      count == 0 ? linear_scores(context, 1, "rho")
                 : times_rows(kernels(context, count), attribute_rows(context, "coefficients", 1, DType::f64)) +
                       attribute_vector(context, "rho", DType::f64);
  return {cast(context.flag("one_class") ? less(number(scores, 0), scores) * 2 - 1 : scores, DType::f32)};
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
  const Value all = kernels(context, total);
  const Value coefficients = attribute_rows(context, "coefficients", pairs.classes - 1, all.dtype());
  Values sums;
  Dim start = 0;
  for (const int64_t count : counts) {
    sums.push_back(times_rows(slice(all, 1, start, count), slice(coefficients, 1, start, count)));
    start = start + count;
  }
  const Value joined = concat(sums, 1);
  return gather(joined, constant(Tensor::of(pairs.first)), 1) + gather(joined, constant(Tensor::of(pairs.second)), 1) +
         attribute_vector(context, "rho", all.dtype());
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
