// Losses and metrics. As in CNTK, each is one number for the whole call.
#include <array>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "formats/cntk/translation.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/metrics.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

/// An operand as [rows, size], on the axes that the operands have between them.
Value matrix_of(const TranslateContext& context, size_t position) {
  return context[position].flat().on_axes_of(leader_of(context.operands)).rows();
}

Variable total(const TranslateContext& context, const Value& rows) {
  return sum_over_batch(context, leader_of(context.operands).with_rows(rows));
}

Variable one_number(const TranslateContext& context, const Value& result) {
  context.translator.mixes_sequences = true;
  return {cast(result, context[0].value.dtype())};
}

Value column(const Value& matrix, int64_t index) { return slice(matrix, 1, index, 1); }

/// For each row of `scores`, the one at that row's index.
Value picked(const Value& scores, const Value& indices) {
  const Value chosen = call(Fn::equal, {checked_index(indices, scores.dim(1), false), iota(scores.dim(1))});
  return reduce(call(Fn::select, {cast(chosen, scores.dtype()), scores, number(scores, 0)}), "sum", {1});
}

Variable squared_error(const TranslateContext& context) {
  const Value difference = matrix_of(context, 0) - matrix_of(context, 1);
  return total(context, difference * difference);
}

Variable cross_entropy_with_softmax(const TranslateContext& context) {
  return total(context, -(matrix_of(context, 1) * log_softmax(matrix_of(context, 0))));
}

Variable cross_entropy(const TranslateContext& context) {
  return total(context, -(matrix_of(context, 0) * call(Fn::guarded_log, {matrix_of(context, 1)})));
}

Variable classification_error(const TranslateContext& context) {
  const Value best = top_k(matrix_of(context, 0), 1, context.operands.size() > 2 ? context.fixed_integer(2) : 1)[1];
  const Value hits = cast(call(Fn::equal, {best, arg_best(matrix_of(context, 1), 1)}), context[0].value.dtype());
  return total(context, 1 - reduce(hits, "sum", {1}));
}

Variable logistic(const TranslateContext& context) {
  const Value probabilities = matrix_of(context, 0);
  const Value labels = matrix_of(context, 1);
  const Value losses = -call(Fn::guarded_log, {labels * probabilities + (1 - labels) * (1 - probabilities)});
  if (context.operands.size() == 2) return total(context, losses);
  const Value weights = matrix_of(context, 2);
  return {total(context, losses * weights).value / total(context, weights).value *
          cast(size_value(losses.dim(0)), losses.dtype())};
}

Variable matrix_l1(const TranslateContext& context) { return total(context, call(Fn::abs, {matrix_of(context, 0)})); }

Variable matrix_l2(const TranslateContext& context) {
  return {call(Fn::sqrt, {total(context, matrix_of(context, 0) * matrix_of(context, 0)).value})};
}

/// The scores of every word, from hidden units and a matrix with a column for each word.
Value word_scores(const TranslateContext& context) {
  const Value hidden = matrix_of(context, 1);
  return matmul(hidden, transpose(reshape(context[2].value,
                                          {floor_div(product(context[2].sample()), hidden.dim(1)), hidden.dim(1)}),
                                  {1, 0}));
}

/// A label holds the word, its class, and the range of the class's words.
Variable class_based_cross_entropy(const TranslateContext& context) {
  const Value labels = matrix_of(context, 0);
  const Value scores = word_scores(context);
  const Value words = cast(iota(scores.dim(1)), scores.dtype());
  const Value in_class =
      call(Fn::greater_equal, {words, column(labels, 2)}) * call(Fn::less, {words, column(labels, 3)});
  const Value masked = call(Fn::select, {in_class, scores, number(scores, -std::numeric_limits<float>::max())});
  return total(context, -(picked(log_softmax(masked), column(labels, 0)) +
                          picked(log_softmax(matrix_of(context, 3)), column(labels, 1))));
}

/// A label is a word, negated to ask for its unnormalised score; or pairs of a word and its log-probability as noise,
/// the true word first.
Variable noise_contrastive_estimation(const TranslateContext& context) {
  const Value labels = matrix_of(context, 0);
  const Value scores = word_scores(context) + context[3].flat().value;
  const int64_t mode = context.attributes().integer("evalMode");
  if (mode == 0 || mode == 1 || labels.dim(1) == 1) {
    const Value word = column(labels, 0);
    const Value normalised =
        mode == 0 ? number(word, 1) : call(Fn::greater, {reduce(word, "max", {0}), number(word, 0)});
    return total(context, -picked(call(Fn::select, {normalised, log_softmax(scores), scores}), call(Fn::abs, {word})));
  }
  const int64_t pairs = labels.dim(1).constant() / 2;
  const Value rows = unsqueeze(iota(labels.dim(0)) * size_value(scores.dim(1)), 1);
  const Value chosen =
      gather(flatten_from(scores, 0), rows + checked_index(slice(labels, 1, 0, pairs, 2), scores.dim(1), false));
  const Value is_true = cast(call(Fn::equal, {iota(pairs), scalar(DType::i64, 0)}), scores.dtype());
  const Value noise = slice(labels, 1, 1, pairs, 2) * (is_true * 2 + -1) + std::log(static_cast<double>(pairs - 1));
  return total(context, call(Fn::log_add_exp, {chosen, noise}) - call(Fn::select, {is_true, chosen, noise}));
}

Variable forward_backward(const TranslateContext& context) {
  const Values labels = top_k(matrix_of(context, 0), 1, 1);
  const Value scores = log_softmax(matrix_of(context, 1));
  // CNTK marks the frame at which a label begins with a 2.
  const Value begins = cast(call(Fn::equal, {labels[0], number(labels[0], 2)}), DType::i64);
  const int64_t blank = context.attributes().integer("BlankTokenId");
  const Value losses =
      ctc_loss({scores, leader_of(context.operands).sequences().axis},
               squeeze(call(Fn::select, {begins, labels[1], number(begins, -1)}), 1),
               blank < 0 ? scores.dim(1).constant() - 1 : blank, context.attributes().integer("DelayConstraint"));
  return one_number(context, reshape(reduce(losses, "sum", {0}), {}));
}

/// The share of tokens that are wrong, times the number of frames: CNTK divides every metric by that.
Variable edit_distance_error(const TranslateContext& context) {
  const Attributes& attributes = context.attributes();
  const auto tokens = [&](size_t position) {
    const Sequences x = context[position].flat().sequences();
    return Sequences{squeeze(arg_best(x.frames, 1), 1), x.axis};
  };
  const EditCosts costs{attributes.real("SubstitutionPenalty"), attributes.real("DeletionPenalty"),
                        attributes.real("InsertionPenalty"), attributes.flag("SquashInputs"),
                        attributes.ints("TokensToIgnore")};
  const Value sums = reduce(edit_counts(tokens(0), tokens(1), costs), "sum", {0});
  const Value frames = cast(size_value(context[0].value.dim(0)), DType::f64);
  return one_number(context,
                    reshape(column(sums, 0) * frames / column(sums, attributes.flag("firstIsReference") ? 1 : 2), {}));
}

template <bool IsLoss>
Variable ranking(const TranslateContext& context) {
  const Value gain = mean_ndcg(flatten_from(matrix_of(context, 0), 0), flatten_from(matrix_of(context, 1), 0),
                               flatten_from(matrix_of(context, 2), 0), !IsLoss);
  return one_number(context,
                    (IsLoss ? 1 - gain : gain) * 100 * cast(size_value(matrix_of(context, 0).dim(0)), DType::f64));
}

constexpr auto kTranslations = std::to_array<Translation>({
    {"ClassBasedCrossEntropyWithSoftmax", class_based_cross_entropy},
    {"ClassificationError", classification_error},
    {"CrossEntropy", cross_entropy},
    {"CrossEntropyWithSoftmax", cross_entropy_with_softmax},
    {"DummyCriterion", [](const TranslateContext& context) { return sum_over_batch(context, context[0]); }},
    {"EditDistanceError", edit_distance_error},
    {"ForwardBackward", forward_backward},
    {"LambdaRank", ranking<true>},
    {"Logistic", logistic},
    {"MatrixL1Reg", matrix_l1},
    {"MatrixL2Reg", matrix_l2},
    {"NCEBasedCrossEntropyWithSoftmax", noise_contrastive_estimation},
    {"NDCG", ranking<false>},
    {"SquaredError", squared_error},
});

}  // namespace

std::span<const Translation> criterion_translations() { return kTranslations; }

}  // namespace cntk
