// Losses and metrics.
#include <algorithm>

#include "operations/term.h"

namespace cntk::operations {
namespace {

Term total(const Term& x) { return reduce("Sum", x, {special_axis::kAllStatic}); }

/// The elements of a sample after its first `skipped` axes, or 0 while that is not known.
int64_t known_size(const Term& x, size_t skipped = 0) {
  if (!x.variable->type.shape) return 0;
  const Ints shape = shape_of(x);
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) return 0;
  return element_count(std::span(shape).subspan(std::min(skipped, shape.size())));
}

/// Broadcasting would hide labels that are class numbers where one-hot vectors are wanted.
void check_targets(const Call& x) {
  if (known_size(x[0]) == known_size(x[1]) || known_size(x[0]) == 0 || known_size(x[1]) == 0) return;
  fail("the outputs have the shape {}, but the targets have {}", to_string(x[0].variable->type.shape.value_or(Ints{})),
       to_string(x[1].variable->type.shape.value_or(Ints{})));
}

FunctionPtr cross_entropy_with_softmax(const Call& call) {
  check_targets(call);
  const Ints axes{call.settings.integer_or("axis", 0)};
  return Call{call.operands, {}, call.name}.block("CrossEntropyWithSoftmax", [&](const Call& x) {
    return reduce("LogSum", x[0], axes) - reduce("Sum", x[1] * x[0], axes);
  });
}

/// As in CNTK, 1e-6 keeps the logarithms finite.
Term binary_cross_entropy(const Call& x) {
  return op("Negate", {x[1] * op("Log", {x[0] + 1e-6}) + (1 - x[1]) * op("Log", {1 + 1e-6 - x[0]})});
}

FunctionPtr classification_error(const Call& call) {
  check_targets(call);
  const int64_t axis = call.settings.integer_or("axis", 0);
  const int64_t best = call.settings.integer_or("topN", 1);
  if (best < 1 || (best > 1 && axis != 0)) fail("topN can't be {} along this axis", best);
  if (best > 1) return primitive("ClassificationError", {call[0], call[1], static_cast<double>(best)}, {}, call.name);
  const std::optional<Ints>& shape = call[0].variable->type.shape;
  const bool is_vector = axis == 0 && (!shape || shape->size() < 2 || known_size(call[0], 1) == 1);
  return Call{call.operands, {}, call.name}.block("ClassificationError", [&](const Call& x) {
    if (is_vector) return 1 - reduce("Sum", x[1] * op("Hardmax", {x[0]}), {0});
    const Term is_best = op("Equal", {x[0], reduce("Max", x[0], {axis})});
    return reduce("Mean", reduce("Max", op("NotEqual", {is_best, x[1]}), {axis}), {special_axis::kAllStatic});
  });
}

FunctionPtr cosine_with_negative_samples(const Call& x) {
  const auto number = [&](const char* name) { return static_cast<double>(x.settings.integer(name)); };
  return primitive("CosDistanceWithNegativeSamples",
                   {x[0], x[1], number("shiftWindow"), number("numberOfNegativeSamples")}, {}, x.name);
}

/// The operands are the inputs, the labels, the weights, the biases and the distribution of the noise.
Term noise_contrastive_estimation(const Call& x) {
  const auto times = [](const Term& left, const Term& right) -> Term { return op("Times", {left, right}); };
  const Term shares = x[4] / total(x[4]);
  const Term expected = shares * static_cast<double>(x.settings.integer("numSamples"));
  const Term log_prior = op("Log", {expected});
  const Term drawn = op("StopGradient", {op("RandomSample", {shares}, x.settings)});
  const Term importance = expected / op("RandomSampleInclusionFrequency", {shares}, x.settings);
  const auto of_drawn = [&](const Term& by_class) -> Term {
    return op("TransposeTimes", {drawn, reshape(by_class, {functions::kInferred})});
  };
  const Term wrong = Term(op("TransposeTimes", {times(x[2], drawn), x[0]})) + of_drawn(x[3]);
  const Term noise_loss = total(of_drawn(importance) * op("LogAddExp", {wrong, of_drawn(log_prior)}));
  const Term right = total(x[0] * times(x[2], x[1])) + total(times(x[3], x[1]));
  const Term own_prior = total(times(reshape(log_prior, {1, functions::kInferred}), x[1]));
  return Term(op("LogAddExp", {right, own_prior})) - right + noise_loss - total(expected * log_prior);
}

FunctionPtr nce_loss(const Call& x) {
  // This product settles the size of the inputs, if the weights have left it open.
  op("TransposeTimes", {x[0], x[2]});
  return Call{{x[2], x[3], x[0], x[1], x[4]}, x.settings, x.name}.block("NCE", noise_contrastive_estimation);
}

}  // namespace

Table criterion_operations() {
  Table all{
      {"SquaredError", as_block("SquaredError", [](const Call& x) { return total(op("Square", {x[0] - x[1]})); })},
      {"CrossEntropyWithSoftmax", cross_entropy_with_softmax},
      {"BinaryCrossEntropy", as_block("BinaryCrossEntropy", binary_cross_entropy)},
      {"WeightedBinaryCrossEntropy", as_primitive("Logistic")},
      {"ClassificationError", classification_error},
      {"CosineDistance", as_primitive("CosDistance")},
      {"CosineDistanceWithNegativeSamples", cosine_with_negative_samples},
      {"NCELoss", nce_loss},
      {"NDCGAt1", as_primitive("NDCG")}};
  for (const char* name : {"EditDistanceError", "ForwardBackward", "LabelsToGraph", "LambdaRank"})
    all[name] = as_primitive(name);
  return all;
}

}  // namespace cntk::operations
