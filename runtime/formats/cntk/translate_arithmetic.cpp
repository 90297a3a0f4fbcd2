// Products, reductions and normalisations.
#include <algorithm>
#include <array>
#include <limits>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "formats/cntk/translation.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

using Axes = Variable::Axes;

Variable identity(const TranslateContext& context) { return context[0]; }

Variable parameter(const TranslateContext& context) {
  const DType type = context.translator.working_type(context.attributes().dtype("dtype"));
  return {constant(context.attributes().tensor("value").converted(type))};
}

/// How many of the operand's last axes the weights consume. A V1 matrix consumes as many as hold its inputs.
size_t consumed_axes(const Shape& weight_inputs, const Shape& operand) {
  if (weight_inputs.size() == 1 && !operand.empty() && !may_equal(operand.back(), weight_inputs[0])) {
    for (size_t count = 2; count <= operand.size(); ++count) {
      if (product(axes_of(operand, operand.size() - count)) == weight_inputs[0]) return count;
    }
  }
  const size_t count = std::min(weight_inputs.size(), operand.size());
  if (!std::ranges::equal(Shape(weight_inputs.size() - count, 1) + axes_of(operand, operand.size() - count),
                          weight_inputs, may_equal)) {
    fail("the weights take {}, but the operand is {}", to_string(weight_inputs), to_string(operand));
  }
  return count;
}

/// Row-major, CNTK's left operand is [inputs..., outputs...] and its right one [mapped..., inputs...].
Variable multiply(const Variable& weights, const Variable& x, int64_t output_rank) {
  if (output_rank < 0 || output_rank > weights.rank())
    fail("weights of {} can't have {} output axes", to_string(weights.sample()), output_rank);
  const Shape inputs = axes_of(weights.sample(), 0, weights.rank() - output_rank);
  const Shape outputs = axes_of(weights.sample(), inputs.size());
  const Shape mapped = axes_of(x.sample(), 0, x.rank() - consumed_axes(inputs, x.sample()));
  const Variable matrix = weights.with_sample({product(inputs), product(outputs)});
  if (weights.axes == Axes::none) {
    const Shape rows = product(mapped) == 1 ? Shape{} : mapped;
    return x.with(matmul(x.with_sample(rows + Shape{product(inputs)}).value, matrix.value))
        .with_sample(mapped + outputs);
  }
  const Variable& leader = x.axes > weights.axes ? x : weights;
  const Variable left = x.with_sample({product(mapped), product(inputs)});
  const Value result =
      matmul((x.axes == Axes::none ? left : left.on_axes_of(leader)).value, matrix.on_axes_of(leader).value);
  return leader.with(result).with_sample(mapped + outputs);
}

Variable times(const TranslateContext& context) {
  constexpr int64_t kSumsOverSequence = -2;
  const int64_t output_rank = context.attributes().integer_or("outputRank", 1);
  // In V1, a criterion has the shape [1].
  Variable result = multiply(context[0].with_rank_at_least(output_rank > 0 ? 1 : 0), context[1], output_rank);
  if (context.attributes().integer_or("inferInputRankToMap", 0) != kSumsOverSequence) return result;
  return {segment_reduce(result.value, result.sequences().axis.offsets, "sum"), Axes::batch};
}

Variable transpose_times(const TranslateContext& context) {
  if (context[0].rank() > 2)
    fail("only a vector or a matrix can be transposed, not {}", to_string(context[0].sample()));
  const Variable matrix = context[0].with_rank_at_least(2);
  return multiply(matrix.with(move_axis(matrix.value, -1, -2)), context[1],
                  context.attributes().integer_or("outputRank", 1));
}

/// The input holds one or more one-hot words, end to end.
Variable lookup_table(const TranslateContext& context) {
  const Variable table = context[0].with_rank_at_least(2);
  const Dim& words = table.value.dim(-2);
  return multiply(table, context[1].with_sample({floor_div(product(context[1].sample()), words), words}), 1).flat();
}

Variable diag_times(const TranslateContext& context) {
  const bool per_sample = product(context[0].sample()) == product(context[1].sample());
  return broadcast_call(Fn::mul,
                        {per_sample ? context[0].with_sample(context[1].sample()) : context[0].flat(), context[1]});
}

Variable khatri_rao_product(const TranslateContext& context) {
  return broadcast_call(Fn::mul, {context[0].flat(), context[1].with_sample({product(context[1].sample()), 1})}).flat();
}

Variable diagonal(const TranslateContext& context) {
  const Dim& size = context[0].value.dim(-1);
  return context[0].with(slice(context[0].flat().value, -1, 0, size, size.constant() + 1)).with_sample({size, 1});
}

/// CNTK works on the columns of a matrix. Without dynamic axes, a column is only the last axis of the sample.
template <Value (*Work)(const Value&)>
Variable by_columns(const TranslateContext& context) {
  const Variable& x = context[0];
  return x.with(Work((x.axes == Axes::none ? x.with_rank_at_least(1) : x.flat()).value)).with_sample(x.sample());
}

std::string reduction_kind(const std::string& name) {
  const std::map<std::string_view, std::string_view> kinds{
      {"Sum", "sum"}, {"Plus", "sum"}, {"Mean", "mean"},   {"LogSum", "log_sum_exp"},
      {"Max", "max"}, {"Min", "min"},  {"Prod", "product"}};
  if (!kinds.contains(name)) refuse("the reduction {} is not supported over these axes", quote(name));
  return std::string(kinds.at(name));
}

/// CNTK reduces a sequence by padding it with a neutral number. We reduce the packed frames instead.
Value reduce_padded_frames(const Value& x, const std::string& kind) {
  if (!x.is(op::gather) || !x.operand(1).is(op::unpack_index)) return {};
  constexpr double kHuge = std::numeric_limits<float>::max();
  const double fill = x.attributes().real("fill");
  const bool neutral = kind == "sum"       ? fill == 0
                       : kind == "product" ? fill == 1
                       : kind == "min"     ? fill >= kHuge
                                           : kind != "mean" && fill <= -kHuge;
  return neutral ? unsqueeze(segment_reduce(x.operand(0), x.operand(1).operand(0), kind), 1) : Value{};
}

Value reduce_positions(const Value& x, const std::string& name, const Ints& positions) {
  if (name != "Argmax" && name != "Argmin") {
    const Value packed = positions == Ints{1} ? reduce_padded_frames(x, reduction_kind(name)) : Value{};
    return packed ? packed : reduce(x, reduction_kind(name), positions);
  }
  // The index runs over all the reduced axes together.
  Ints order;
  Shape kept = x.shape();
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(positions, axis) == 0) order.push_back(axis);
  }
  const auto first_reduced = static_cast<int>(order.size());
  for (const int64_t axis : positions) {
    order.push_back(axis);
    kept[axis] = 1;
  }
  const Value best = arg_best(flatten_from(transpose(x, order), first_reduced), -1, name == "Argmax");
  return reshape(cast(best, x.dtype()), kept);
}

Variable reduce_elements(const TranslateContext& context) {
  const Attributes& attributes = context.attributes();
  const Ints axes = attributes.has("axisVec") ? attributes.ints("axisVec") : Ints{attributes.integer("axis")};
  const std::string& name = attributes.text("reductionOpName");
  const auto names = [&](int64_t axis) { return std::ranges::count(axes, axis) != 0; };

  Variable x = context[0];
  if (names(special_axis::kSequence) && !names(special_axis::kBatch)) {
    x = {segment_reduce(x.value, x.sequences().axis.offsets, reduction_kind(name)), Axes::batch};
  }
  for (const int64_t axis : axes) {
    if (axis < special_axis::kAllStatic) x = x.with_rank_at_least(axis + 1);
  }
  const bool over_rows = x.lead() != 0 && (names(special_axis::kAll) || names(special_axis::kBatch));
  if (over_rows && x.axes == Axes::step) refuse("a reduction over the batch can't be part of a recurrence");
  context.translator.mixes_sequences |= over_rows;

  Ints positions = over_rows ? Ints{0} : Ints{};
  Shape remaining;
  for (int position = x.lead(); position < x.value.rank(); ++position) {
    const int axis = x.value.rank() - 1 - position;
    const bool reduced =
        names(special_axis::kAll) || names(special_axis::kAllStatic) || names(axis) || names(axis - x.rank());
    if (reduced) positions.push_back(position);
    if (!reduced || attributes.integer_or("reductionKeepDimensions", 1) != 0)
      remaining.push_back(reduced ? 1 : x.value.dim(position));
  }
  const Value result = reduce_positions(x.value, name, positions);
  return (over_rows ? Variable{result} : x.with(result)).with_sample(remaining);
}

Variable sum_sample(const Variable& x) { return x.with(reduce(x.flat().value, "sum", {-1})).with_sample({}); }

Variable top_k_of(const TranslateContext& context) {
  const Variable x = context[0].with_rank_at_least(1);
  const Values best = top_k(x.value, -1, context.attributes().integer("numItems"));
  return x.with(cast(best[context.attributes().flag("output") ? 1 : 0], x.value.dtype()));
}

Variable unit_length(const Variable& x) {
  const Value flat = x.flat().value;
  return x.with(flat * call(Fn::guarded_reciprocal, {call(Fn::sqrt, {reduce(flat * flat, "sum", {-1})})}));
}

Variable cos_distance(const TranslateContext& context) {
  return sum_sample(broadcast_call(Fn::mul, {unit_length(context[0]), unit_length(context[1])}));
}

/// The negative samples of a row are later rows of the same call, wrapping round.
Variable cos_distance_with_negative_samples(const TranslateContext& context) {
  constexpr int64_t kMostNegatives = 1 << 16;
  const int64_t negatives = context.fixed_integer(3);
  if (negatives < 0 || negatives > kMostNegatives) fail("there can't be {} negative samples", negatives);
  context.translator.mixes_sequences = true;
  const Variable query = unit_length(context[0]);
  const Value documents = unit_length(context[1]).on_axes_of(query).rows();
  const Value count = size_value(documents.dim(0));
  Ints distances{0};
  for (int64_t i = 0; i < negatives; ++i) distances.push_back(context.fixed_integer(2) + i);
  const Value ahead = unsqueeze(iota(documents.dim(0)), 1) + constant(Tensor::of(distances));
  const Value paired = gather(documents, ahead - ahead / count * count);
  return query.with_rows(squeeze(reduce(paired * unsqueeze(query.rows(), 1), "sum", {-1}), -1));
}

Variable batch_normalization(const TranslateContext& context) {
  const Dim count = product(context[1].sample());
  Variable x = context[0];
  Shape shape = x.sample();
  if (count != product(shape)) {
    const bool channels_last = context.attributes().flag("channelsLast");
    if (!channels_last && (x.rank() == 0 || shape[0] != count))
      x = x.with_sample({count, floor_div(product(shape), count)});
    shape = channels_last ? Shape{count} : Shape{count} + Shape(x.rank() - 1, 1);
  }
  Variables operands{x};
  for (size_t i = 1; i <= 4; ++i) operands.push_back(context[i].with_sample(shape));
  return broadcast_apply(operands,
                         [&](const Values& v) {
                           return batch_normalize(v[0], v[1], v[2], v[3], v[4], context.attributes().real("epsilon"));
                         })
      .with_sample(context[0].sample());
}

template <bool Inverse>
Variable per_dimension_normalization(const TranslateContext& context) {
  const Shape shape = context[0].sample();
  return broadcast_apply({context[0], context[1].with_sample(shape), context[2].with_sample(shape)},
                         [](const Values& v) { return Inverse ? v[0] / v[2] + v[1] : (v[0] - v[1]) * v[2]; });
}

Variable epoch_accumulator(const TranslateContext& context) {
  context.translator.mixes_sequences = true;
  return {squeeze(reduce(context[0].rows(), "mean", {0}), 0)};
}

Variable environment_input(const TranslateContext& context) {
  const std::string& property = context.attributes().text("property");
  if (property != "isTraining") refuse("the environment has no property {}", quote(property));
  return {zeros(DType::f32, {1})};
}

Variable fill_like(const TranslateContext& context) {
  return context[0].with(
      expand(number(context[0].value, context.attributes().real("fillValue")), context[0].value.shape()));
}

Variable eye_like(const TranslateContext& context) {
  const Value& x = context[0].value;
  if (x.rank() != 2) fail("expected two axes, found {}", to_string(x.shape()));
  context.translator.mixes_sequences |= context[0].lead() != 0;
  return context[0].with(cast(call(Fn::equal, {unsqueeze(iota(x.dim(0)), 1), iota(x.dim(1))}), x.dtype()));
}

Variable straight_through(const TranslateContext& context) {
  const Value& x = context[0].value;
  return context[0].with(call(Fn::greater, {x, number(x, 0)}) * 2 + -1);
}

Variable cast_to(const TranslateContext& context) {
  constexpr int64_t kDouble = 2;
  const DType stored = context.attributes().integer("newDataType") == kDouble ? DType::f64 : DType::f32;
  return context[0].with(cast(context[0].value, context.translator.working_type(stored)));
}

constexpr auto kTranslations = std::to_array<Translation>({
    {"Assign", [](const TranslateContext& context) { return context[1]; }},
    {"BatchNormalization", batch_normalization},
    {"Cast", cast_to},
    {"ConstantOp", fill_like},
    {"CosDistance", cos_distance},
    {"CosDistanceWithNegativeSamples", cos_distance_with_negative_samples},
    {"DiagTimes", diag_times},
    {"Diagonal", diagonal},
    {"Dropout", identity},
    {"EnvironmentInput", environment_input},
    {"EpochAccumulator", epoch_accumulator},
    {"EyeLikeOp", eye_like},
    {"Hardmax", by_columns<hardmax>},
    {"KhatriRaoProduct", khatri_rao_product},
    {"LabelsToGraph", identity},
    {"LogSoftmax", by_columns<log_softmax>},
    {"LookupTable", lookup_table},
    {"NoOp", identity, true},
    {"Parameter", parameter},
    {"Pass", identity},
    {"PerDimMeanVarDeNormalization", per_dimension_normalization<true>},
    {"PerDimMeanVarNormalization", per_dimension_normalization<false>},
    {"ReduceElements", reduce_elements},
    {"Softmax", by_columns<softmax>},
    {"StopGradient", identity},
    {"StraightThrough", straight_through},
    {"SumAll", [](const TranslateContext& context) { return sum_over_batch(context, context[0]); }},
    {"SumColumnElements", [](const TranslateContext& context) { return sum_sample(context[0]).flat(); }},
    {"Times", times},
    {"TopK", top_k_of},
    {"Trace", identity},
    {"TransposeTimes", transpose_times},
});

}  // namespace

Variable sum_over_batch(const TranslateContext& context, const Variable& x) {
  if (x.axes == Axes::step) refuse("a sum over the batch can't be part of a recurrence");
  context.translator.mixes_sequences |= x.axes != Axes::none;
  return {reshape(reduce(sum_sample(x).rows(), "sum", {0}), {})};
}

std::span<const Translation> arithmetic_translations() { return kTranslations; }

}  // namespace cntk
