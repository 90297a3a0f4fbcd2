// Operations along the sequence axis. Those that close a loop are in recurrence.cpp.
#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/cntk/translation.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/recurrent.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

using Axes = Variable::Axes;

Variable delay(const TranslateContext& context) {
  const Shape sample = broadcast_shapes(context[0].sample(), context[1].sample());
  Sequences x = context[0].with_rank_at_least(std::ssize(sample)).sequences();
  x.frames = expand(x.frames, Shape{x.axis.frames} + sample);
  const Value initial = initial_rows(context.node, context[1], x.axis.batch(), sample);
  const int64_t steps = context.attributes().integer("offset");
  return context[0].with(shift(x, context.node.operation == "PastValue" ? steps : -steps, initial));
}

/// The number that a value holds throughout, if that is plain to see.
std::optional<double> number_throughout(Value value) {
  while (value.is(op::reshape) || is_copy(*value.node)) value = Value(value.operand(0));
  return uniform_number(value);
}

/// CNTK marks the first or last frame by shifting a 1 into zeros. Returns whether it is the last.
std::optional<bool> marked_edge(Value condition) {
  if (condition.is(op::reshape)) condition = Value(condition.operand(0));
  if (!condition.is(op::shift) || std::abs(condition.attributes().integer("delay")) != 1 ||
      number_throughout(condition.operand(0)) != 0 || number_throughout(condition.operand(2)) != 1) {
    return std::nullopt;
  }
  return condition.attributes().integer("delay") < 0;
}

Value edge_rows(const SequenceAxis& axis, bool from_end) {
  return edge_frames({iota(axis.frames), axis}, from_end).operand(1);
}

Variable where_true(const TranslateContext& context) {
  const Sequences condition = context[0].with_sample({}).sequences();
  if (const std::optional<bool> last = marked_edge(condition.frames)) {
    return {edge_rows(condition.axis, *last) - edge_rows(condition.axis, false), Axes::batch};
  }
  const Sequences positions = where(condition, context.translator.symbol_for(context[0].value));
  const bool one_for_each_sequence = context.attributes().ints_or("newDynamicAxes", {}).size() == 1;
  return one_for_each_sequence ? Variable{edge_frames(positions, false), Axes::batch} : Variable::of(positions);
}

Variable packed_index(const TranslateContext& context) {
  const SequenceAxis source = context[0].sequences().axis;
  const Variable positions = context[1].with_sample({});
  // The first or last frame needs no measuring, so such a model runs without a pause and can be fed in pieces.
  const Value& difference = positions.value;
  if (function_of(*difference.node) == Fn::sub && difference.operand(0).is(op::edge_index) &&
      difference.operand(0).operand(0) == source.offsets) {
    return positions.with(difference.operand(0));
  }
  return positions.with(frame_index(positions.sequences(), source));
}

Variable gather_packed(const TranslateContext& context) {
  const Value rows = context[1].with_sample({}).value;
  const bool known_good = rows.is(op::frame_index) || rows.is(op::edge_index);
  return context[1].with(
      gather(context[0].value, known_good ? rows : checked_index(rows, context[0].value.dim(0), false)));
}

Variable scatter_packed(const TranslateContext& context) {
  const Variable rows = context[1].with_sample({});
  return context[2].with(scatter_rows(context[0].on_axes_of(rows).value, rows.value, context[2].value.dim(0)));
}

Variable unpack_sequence(const TranslateContext& context) {
  const Sequences x = context[0].sequences();
  const Value rows = unpack_index(x.axis, context.translator.symbol_for(x.axis.offsets));
  const bool is_mask = context.attributes().flag("output");
  return {is_mask ? cast(call(Fn::greater_equal, {rows, number(rows, 0)}), x.frames.dtype())
                  : gather(x.frames, rows, 0, context.attributes().real("sequenceUnpackPaddingValue")),
          Axes::batch};
}

const Value& padded_batch(const Variable& x) {
  if (x.axes != Axes::batch || x.rank() == 0)
    fail("the operand must have a batch axis and a static one, and no sequence axis");
  return x.value;
}

Variable to_sequence(const TranslateContext& context) {
  if (const std::optional<Variable> convolved = sequential_convolution(context)) return *convolved;
  const Value& x = padded_batch(context[0]);
  const SequenceAxis axis =
      context.operands.size() == 1
          ? uniform_axis(x.dim(0), x.dim(1))
          : axis_from_lengths(context[1].with_sample({}).value, context.translator.symbol_for(context[1].value));
  return Variable::of({pack(x, axis), axis});
}

Variable to_sequence_like(const TranslateContext& context) {
  const SequenceAxis axis = context[1].sequences().axis;
  return Variable::of({pack(padded_batch(context[0]), axis), axis});
}

Variable rnn_stack(const TranslateContext& context) {
  const Attributes& attributes = context.attributes();
  const auto stack = [&](const Sequences& x) {
    return cudnn_stack(x, context[1].value, attributes.text("recurrentOp"), attributes.integer("numLayers"),
                       attributes.integer("hiddenSize"), attributes.flag("bidirectional"));
  };
  if (!attributes.flag("alongSample")) return context[0].with(stack(context[0].flat().sequences()));
  // Each sample [steps, inputs] is a sequence of its own.
  const Value x = context[0].rows();
  const SequenceAxis axis = uniform_axis(x.dim(0), x.dim(1));
  const Value result = stack({flatten_from(pack(x, axis), 1), axis});
  return context[0].with_rows(reshape(result, {x.dim(0), x.dim(1), result.dim(1)}));
}

/// With a sequence axis, a change in the size of a sample stacks neighbouring frames into one, or splits one.
Variable legacy_reshape(const TranslateContext& context) {
  const Dim size = context.attributes().integer("rows");
  const Dim old_size = product(context[0].sample());
  if (size.constant() < 1) fail("a sample can't have {} rows", size.constant());
  if (context[0].axes == Axes::none) return context[0].with_sample({floor_div(old_size, size), size});

  Variable result = context[0];
  if (size != old_size) {
    const Sequences x = context[0].flat().sequences();
    const std::string symbol = context.translator.new_symbol();
    if (const int64_t stacked = floor_div(size, old_size).constant(); stacked > 0) {
      result = Variable::of(sliding_windows(x, {.kernel = stacked, .stride = stacked}, symbol));
    } else {
      const Dim parts = floor_div(old_size, size);
      const SequenceAxis axis{x.axis.offsets * size_value(parts), x.axis.frames * parts};
      result = Variable::of({reshape(x.frames, {axis.frames, size}), axis});
    }
  }
  Ints image = context.attributes().ints("newShape");
  std::ranges::reverse(image);
  const auto open = std::ranges::find(image, 0);
  if (image.empty() || std::ranges::count(image, 0) > 1) return result.with_sample({size});
  if (open != image.end()) {
    *open = 1;
    *open = size.constant() / element_count(image);
  }
  return result.with_sample(to_shape(image));
}

constexpr auto kTranslations = std::to_array<Translation>({
    {"FutureValue", delay},
    {"GatherPacked", gather_packed, true},
    {"LegacyReshape", legacy_reshape},
    {"OptimizedRNNStack", rnn_stack},
    {"PackedIndex", packed_index, true},
    {"PastValue", delay},
    {"ReconcileDynamicAxis", [](const TranslateContext& context) { return context[0].on_axes_of(context[1]); }},
    {"ScatterPacked", scatter_packed, true},
    {"ToSequence", to_sequence},
    {"ToSequenceLike", to_sequence_like},
    {"UnpackSequence", unpack_sequence},
    {"Where", where_true},
});

}  // namespace

Value initial_rows(const NetworkNode& delay, const Variable& initial, const Dim& batch, const Shape& sample) {
  constexpr int64_t kLongestDelay = 1 << 12;
  const int64_t steps = delay.attributes.integer("offset");
  if (steps < 1 || steps > kLongestDelay)
    refuse("a delay of {} steps is not supported; the limit is {}", steps, kLongestDelay);
  const Variable padded = initial.with_rank_at_least(std::ssize(sample));
  Value rows = unsqueeze(padded.rows(), 1);
  if (initial.axes == Axes::sequence) {
    Values frames;
    for (int64_t i = 0; i < steps; ++i)
      frames.push_back(unsqueeze(edge_frames(padded.sequences(), delay.operation == "PastValue", i), 1));
    rows = concat(frames, 1);
  }
  return expand(rows, Shape{batch, steps} + sample);
}

std::span<const Translation> sequence_translations() { return kTranslations; }

}  // namespace cntk
