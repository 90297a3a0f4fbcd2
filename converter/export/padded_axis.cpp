#include "converter/export/padded_axis.h"

#include <limits>

#include "converter/export/verbatim.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/reductions.h"
#include "ops/sequences.h"
#include "ops/shape_ops.h"

namespace cntk::converter {
namespace {

Value integer(int64_t number) { return scalar(DType::i64, static_cast<double>(number)); }
Value less(const Value& a, const Value& b) { return call(Fn::less, {a, b}); }
/// -1 stands for no row.
Value row_if(const Value& condition, const Value& row) { return call(Fn::select, {condition, row, integer(-1)}); }
Value for_each_frame(const PaddedAxis& axis, const Value& rows) {
  return flatten_from(expand(rows, {axis.batch, axis.time}), 0);
}

Values shift_rows(const PaddedAxis& axis, int64_t delay) {
  const Value beyond = delay > 0 ? integer(delay - 1) - axis.positions : axis.positions - integer(delay) - axis.lengths;
  const Value first_initial = unsqueeze(iota(axis.batch) * integer(std::abs(delay)), 1);
  return {for_each_frame(axis, row_if(less(beyond, integer(0)), axis.starts + axis.positions - integer(delay))),
          for_each_frame(axis, row_if(less(integer(-1), beyond), first_initial + beyond))};
}

Value edge_rows(const PaddedAxis& axis, const Attributes& attributes) {
  const Value last = axis.lengths - integer(1);
  const Value distance = call(Fn::min, {integer(attributes.integer("distance")), last});
  return squeeze(
      row_if(less(integer(-1), last), axis.starts + (attributes.flag("from_end") ? last - distance : distance)), 1);
}

/// Position j of the result is the number of frames that ask for no more than j positions, up to and including them.
Value chosen_positions(const PaddedAxis& axis, const Value& counts, const std::string& symbol,
                       std::optional<PaddedAxis>& made) {
  const Value padded = axis.unpacked(counts, 0);
  const Value wanted = verbatim("CumSum", {padded, integer(1)}, padded.type()) *
                       (1 - static_cast<double>(std::numeric_limits<float>::epsilon()));
  const Value whole = cast(wanted, DType::i64);
  const Value emitted = whole + cast(less(cast(whole, DType::f64), wanted), DType::i64);
  const PaddedAxis& result = made.emplace(call(Fn::max, {reduce(emitted, "max", {1}), integer(0)}), symbol);
  // A negative count takes back nothing that has been emitted, so it is the first frame to go beyond j that counts.
  const Value beyond = less(unsqueeze(result.positions, 1), unsqueeze(emitted, 1));
  return for_each_frame(
      result, squeeze(reduce(call(Fn::select, {beyond, axis.positions, size_value(axis.time)}), "min", {2}), 2));
}

Value window_rows(const PaddedAxis& axis, const Attributes& attributes, std::optional<PaddedAxis>& made) {
  const int64_t stride = attributes.integer("stride");
  const int64_t reach = (attributes.integer("kernel") - 1) * attributes.integer("dilation");
  const std::string& padding = attributes.text("padding");
  const int64_t lost = padding == "none" ? reach : 0;
  const Value counts = call(Fn::max, {axis.lengths + integer(stride - 1 - lost), integer(0)}) / integer(stride);
  const PaddedAxis& result = made.emplace(counts, floor_div(max(axis.time + (stride - 1 - lost), 0), stride));

  Value first = integer(padding == "causal" ? -reach : 0);
  if (padding == "centered")
    first = (axis.lengths - integer(1) - (counts - integer(1)) * integer(stride)) / integer(2) - integer(reach / 2);
  const Value window_starts = expand(first + result.positions * integer(stride), {result.batch, result.time});
  const Value taps =
      unsqueeze(window_starts, 2) + iota(attributes.integer("kernel")) * integer(attributes.integer("dilation"));
  const Value inside = less(integer(-1), taps) * less(taps, unsqueeze(axis.lengths, 2));
  return reshape(row_if(inside, unsqueeze(axis.starts, 2) + taps), {result.frames(), taps.dim(2)});
}

}  // namespace

PaddedAxis::PaddedAxis(const Value& sequence_lengths, Dim padded_length)
    : batch(sequence_lengths.dim(0)),
      time(std::move(padded_length)),
      lengths(reshape(sequence_lengths, {batch, 1})),
      positions(iota(time)),
      starts(unsqueeze(iota(batch) * size_value(time), 1)) {}

PaddedAxis::PaddedAxis(const Value& sequence_lengths, const std::string& symbol)
    : PaddedAxis(sequence_lengths, Dim::symbol(symbol)) {
  positions = range_to(reduce(lengths, "max", {0}), symbol);
}

Value PaddedAxis::mask() const { return less(positions, lengths); }

Value PaddedAxis::unpacked(const Value& x, double fill) const {
  const Value present = reshape(cast(mask(), x.dtype()), Shape{batch, time} + Shape(x.rank() - 1, 1));
  return call(Fn::select, {present, reshape(x, Shape{batch, time} + axes_of(x.shape(), 1)), number(x, fill)});
}

Values padded_indices(const Node& node, const Attributes& attributes, const Values& inputs,
                      const std::function<const PaddedAxis&(size_t)>& axis_of, std::optional<PaddedAxis>& made) {
  const auto offsets = [&] { return iota(made->batch + 1) * size_value(made->time); };
  if (node.is(op::length_offsets)) {
    made.emplace(inputs[0], attributes.text("measured") + ".longest");
    return {offsets()};
  }
  if (node.is(op::uniform_offsets)) {
    const Dim& length = attributes.shape("length")[0];
    made.emplace(expand(size_value(length), {attributes.shape("shape")[0] - 1}), length);
    return {offsets()};
  }
  if (node.is(op::where_index) || node.is(op::window_index)) {
    const Value rows = node.is(op::where_index)
                           ? chosen_positions(axis_of(0), inputs[1], attributes.text("measured") + ".longest", made)
                           : window_rows(axis_of(0), attributes, made);
    return {offsets(), rows};
  }
  if (node.is(op::shift_index)) return shift_rows(axis_of(0), attributes.integer("delay"));
  if (node.is(op::edge_index)) return {edge_rows(axis_of(0), attributes)};
  if (node.is(op::owner_index)) {
    const PaddedAxis& axis = axis_of(0);
    return {checked_index(for_each_frame(axis, unsqueeze(iota(axis.batch), 1)), axis.batch, false)};
  }
  if (node.is(op::unpack_index)) return {row_if(axis_of(0).mask(), axis_of(0).starts + axis_of(0).positions)};
  if (node.is(op::pack_index)) {
    const PaddedAxis& axis = axis_of(0);
    return {for_each_frame(axis,
                           unsqueeze(iota(axis.batch) * size_value(attributes.shape("width")[0]), 1) + axis.positions)};
  }
  if (node.is(op::align_index)) {
    return {
        for_each_frame(axis_of(0), axis_of(1).starts + axis_of(0).positions * less(integer(1), axis_of(1).lengths))};
  }
  if (node.is(op::frame_index)) {
    const PaddedAxis& axis = axis_of(0);
    return {for_each_frame(axis, row_if(axis.mask(), axis_of(1).starts + reshape(inputs[2], {axis.batch, axis.time})))};
  }
  return {};
}

}  // namespace cntk::converter
