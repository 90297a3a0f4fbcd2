#include "ops/sequences.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/offsets.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

/// Calls visit(sequence, position, frame) for every frame.
template <class Visit>
void for_each_frame(const Offsets& offsets, const Visit& visit) {
  for (int64_t sequence = 0; sequence < offsets.count; ++sequence) {
    for (int64_t t = 0; t < offsets.length(sequence); ++t) visit(sequence, t, offsets[sequence] + t);
  }
}

/// New offsets, followed by an index of the shape that the attributes give.
Types infer_axis_and_index(const Attributes& attributes, const Types& inputs) {
  return {inputs.at(0), {DType::i64, attributes.shape("shape")}};
}

Offsets offsets_for_measuring(const Node& node, const Sizes& sizes, const Buffers& buffers) {
  return {buffers.in<int64_t>(0), node.input(0).dim(0).evaluate(sizes) - 1};
}

void run_owner_index(const Call& call, const Buffers& buffers) {
  for_each_frame(Offsets::of(call, buffers),
                 [&](int64_t sequence, int64_t, int64_t frame) { buffers.out<int64_t>()[frame] = sequence; });
}

/// Rows of the operand, and rows of the initial values; each frame has one or the other.
void run_shift_index(const Call& call, const Buffers& buffers) {
  const Offsets offsets = Offsets::of(call, buffers);
  const int64_t delay = call.attributes().integer("delay");
  for_each_frame(offsets, [&](int64_t sequence, int64_t t, int64_t frame) {
    const int64_t beyond = delay > 0 ? delay - t - 1 : t - delay - offsets.length(sequence);
    buffers.out<int64_t>(0)[frame] = beyond < 0 ? frame - delay : -1;
    buffers.out<int64_t>(1)[frame] = beyond < 0 ? -1 : sequence * std::abs(delay) + beyond;
  });
}

void run_edge_index(const Call& call, const Buffers& buffers) {
  const Offsets offsets = Offsets::of(call, buffers);
  const bool from_end = call.attributes().flag("from_end");
  const int64_t wanted = call.attributes().integer("distance");
  for (int64_t i = 0; i < offsets.count; ++i) {
    const int64_t distance = std::min(wanted, offsets.length(i) - 1);
    buffers.out<int64_t>()[i] = distance < 0 ? -1 : from_end ? offsets[i + 1] - 1 - distance : offsets[i] + distance;
  }
}

void run_align_index(const Call& call, const Buffers& buffers) {
  const Offsets target = Offsets::of(call, buffers, 0);
  const Offsets source = Offsets::of(call, buffers, 1);
  for_each_frame(target, [&](int64_t i, int64_t t, int64_t frame) {
    if (source.length(i) != 1 && source.length(i) != target.length(i)) {
      fail("sequences of lengths {} and {} are combined frame by frame", source.length(i), target.length(i));
    }
    buffers.out<int64_t>()[frame] = source[i] + (source.length(i) == 1 ? 0 : t);
  });
}

int64_t measure_longest(const Node& node, const Sizes& sizes, const Buffers& buffers) {
  return offsets_for_measuring(node, sizes, buffers).longest();
}

void run_unpack_index(const Call& call, const Buffers& buffers) {
  auto* rows = buffers.out<int64_t>();
  std::fill_n(rows, element_count(call.out[0]), -1);
  for_each_frame(Offsets::of(call, buffers),
                 [&](int64_t i, int64_t t, int64_t frame) { rows[i * call.out[0][1] + t] = frame; });
}

void run_pack_index(const Call& call, const Buffers& buffers) {
  const Offsets offsets = Offsets::of(call, buffers);
  const int64_t width = call.attributes().shape("width")[0].evaluate(call.sizes);
  if (offsets.longest() > width) fail("a sequence of {} frames is taken from an axis of {}", offsets.longest(), width);
  for_each_frame(offsets, [&](int64_t i, int64_t t, int64_t frame) { buffers.out<int64_t>()[frame] = i * width + t; });
}

void run_uniform_offsets(const Call& call, const Buffers& buffers) {
  const int64_t length = call.attributes().shape("length")[0].evaluate(call.sizes);
  for (int64_t i = 0; i < call.out[0][0]; ++i) buffers.out<int64_t>()[i] = i * length;
}

// A bound on what one number in the data can make us allocate.
constexpr int64_t kLongestMadeSequence = 1 << 24;

int64_t measure_lengths(const Node& node, const Sizes& sizes, const Buffers& buffers) {
  int64_t frames = 0;
  for (const int64_t length : std::span(buffers.in<int64_t>(0), node.input(0).dim(0).evaluate(sizes))) {
    if (length < 0 || length > kLongestMadeSequence) fail("{} can't be the length of a sequence", length);
    frames += length;
  }
  return frames;
}

void run_length_offsets(const Call& call, const Buffers& buffers) {
  buffers.out<int64_t>()[0] = 0;
  std::partial_sum(buffers.in<int64_t>(0), buffers.in<int64_t>(0) + call.in[0][0], buffers.out<int64_t>() + 1);
}

/// Calls emit(position) as often as the counts of one sequence ask for.
template <class Emit>
void repeat_positions(const double* counts, int64_t length, const Emit& emit) {
  // Counts such as 1/3, added up in single precision, must not overshoot into an extra frame.
  constexpr double kMargin = 1 - static_cast<double>(std::numeric_limits<float>::epsilon());
  double wanted = 0;
  int64_t emitted = 0;
  for (int64_t t = 0; t < length; ++t) {
    wanted += counts[t];
    if (wanted > kLongestMadeSequence) fail("a condition asks for a sequence of {} frames", wanted);
    for (; emitted < static_cast<int64_t>(std::ceil(wanted * kMargin)); ++emitted) emit(t);
  }
}

int64_t measure_where(const Node& node, const Sizes& sizes, const Buffers& buffers) {
  const Offsets offsets = offsets_for_measuring(node, sizes, buffers);
  int64_t frames = 0;
  for (int64_t i = 0; i < offsets.count; ++i) {
    repeat_positions(buffers.in<double>(1) + offsets[i], offsets.length(i), [&](int64_t) { ++frames; });
  }
  return frames;
}

void run_where_index(const Call& call, const Buffers& buffers) {
  const Offsets offsets = Offsets::of(call, buffers);
  int64_t frames = buffers.out<int64_t>(0)[0] = 0;
  for (int64_t i = 0; i < offsets.count; ++i) {
    repeat_positions(buffers.in<double>(1) + offsets[i], offsets.length(i),
                     [&](int64_t t) { buffers.out<int64_t>(1)[frames++] = t; });
    buffers.out<int64_t>(0)[i + 1] = frames;
  }
}

void run_frame_index(const Call& call, const Buffers& buffers) {
  const Offsets source = Offsets::of(call, buffers, 1);
  for_each_frame(Offsets::of(call, buffers), [&](int64_t i, int64_t, int64_t frame) {
    const int64_t t = buffers.in<int64_t>(2)[frame];
    if (t < 0 || t >= source.length(i)) fail("position {} is outside a sequence of {} frames", t, source.length(i));
    buffers.out<int64_t>()[frame] = source[i] + t;
  });
}

Types infer_scatter_index(const Attributes& attributes, const Types& inputs) {
  expect_rank(inputs.at(0), 1, "the rows");
  return {inputs[0], {DType::i64, {attributes.shape("count").at(0) + 1}}};
}

/// A counting sort: the sources in the order of their targets, and the offsets of each target's run.
void run_scatter_index(const Call& call, const Buffers& buffers) {
  const std::span rows(buffers.in<int64_t>(0), call.in[0][0]);
  const std::span offsets(buffers.out<int64_t>(1), call.out[1][0]);
  const int64_t count = std::ssize(offsets) - 1;
  // Sources that go nowhere come after the last run.
  const auto target = [&](int64_t row) { return row < 0 || row >= count ? count : row; };
  const bool drops_strays = call.attributes().flag("drops_strays");
  std::ranges::fill(offsets, 0);
  for (const int64_t row : rows) {
    if (target(row) == count && !drops_strays) reject_index(row, count);
    ++offsets[target(row)];
  }
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  for (int64_t i = std::ssize(rows) - 1; i >= 0; --i) buffers.out<int64_t>(0)[--offsets[target(rows[i])]] = i;
}

/// Where the windows of one sequence lie.
struct WindowPlacement {
  WindowPlacement(const Attributes& attributes, int64_t length)
      : kernel(attributes.integer("kernel")),
        stride(attributes.integer("stride")),
        dilation(attributes.integer("dilation")) {
    const int64_t reach = (kernel - 1) * dilation;
    const std::string& padding = attributes.text("padding");
    const int64_t last_start = length - 1 - (padding == "none" ? reach : 0);
    count = last_start < 0 ? 0 : last_start / stride + 1;
    if (padding == "causal") first = -reach;
    if (padding == "centered") first = last_start % stride / 2 - reach / 2;
  }

  int64_t kernel, stride, dilation;
  int64_t count = 0;
  int64_t first = 0;
};

int64_t measure_windows(const Node& node, const Sizes& sizes, const Buffers& buffers) {
  const Offsets offsets = offsets_for_measuring(node, sizes, buffers);
  int64_t frames = 0;
  for (int64_t i = 0; i < offsets.count; ++i) frames += WindowPlacement(node.attributes(), offsets.length(i)).count;
  return frames;
}

void run_window_index(const Call& call, const Buffers& buffers) {
  const Offsets offsets = Offsets::of(call, buffers);
  auto* rows = buffers.out<int64_t>(1);
  auto* result_offsets = buffers.out<int64_t>(0);
  result_offsets[0] = 0;
  for (int64_t i = 0; i < offsets.count; ++i) {
    const WindowPlacement windows(call.attributes(), offsets.length(i));
    for (int64_t window = 0; window < windows.count; ++window) {
      for (int64_t tap = 0; tap < windows.kernel; ++tap) {
        const int64_t t = windows.first + window * windows.stride + tap * windows.dilation;
        *rows++ = t >= 0 && t < offsets.length(i) ? offsets[i] + t : -1;
      }
    }
    result_offsets[i + 1] = result_offsets[i] + windows.count;
  }
}

Types infer_shift(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 3);
  const Shape& x = inputs[0].shape;
  expect_shape(inputs[2], Shape{inputs[1].shape.at(0) - 1, std::abs(attributes.integer("delay"))} + axes_of(x, 1),
               "the initial state");
  return {{common_type({inputs[0], inputs[2]}), x}};
}

Values decompose_shift(const Node& node) {
  const Value& x = node.input(0);
  const Value& initial = node.input(2);
  const Values rows = apply_all(op::shift_index, {node.input(1)}, node.attributes().with("shape", Shape{x.dim(0)}));
  const auto fill = uniform_number(is_copy(*initial.node) ? initial.operand(0) : initial);
  if (fill) return {gather(x, rows[0], 0, *fill)};
  const Value initial_rows = reshape(initial, Shape{initial.dim(0) * initial.dim(1)} + axes_of(x.shape(), 1));
  return {gather(x, rows[0]) + gather(initial_rows, rows[1])};
}

Attributes one_for_each(const Dim& row) { return {{"shape", Shape{row}}}; }

}  // namespace

const Operation op::shift{.name = "Shift",
                          .summary = "An earlier or later frame of each sequence",
                          .attributes = "delay",
                          .infer = infer_shift,
                          .decompose = decompose_shift};

const Operation op::owner_index{.name = "OwnerIndex",
                                .summary = "The sequence that each frame belongs to",
                                .attributes = "shape",
                                .infer = infer_index<1>,
                                .host = run_owner_index};

const Operation op::shift_index{.name = "ShiftIndex",
                                .summary = "The rows that a Shift reads",
                                .attributes = "shape delay",
                                .infer = infer_index<2>,
                                .host = run_shift_index};

const Operation op::edge_index{.name = "EdgeIndex",
                               .summary = "The first or last frame of each sequence",
                               .attributes = "shape from_end distance",
                               .infer = infer_index<1>,
                               .host = run_edge_index};

const Operation op::align_index{.name = "AlignIndex",
                                .summary = "Matches the frames of two sequence axes",
                                .attributes = "shape",
                                .infer = infer_index<1>,
                                .host = run_align_index};

const Operation op::unpack_index{.name = "UnpackIndex",
                                 .summary = "The rows of a batch that is padded to its longest sequence",
                                 .attributes = "shape measured",
                                 .infer = infer_index<1>,
                                 .host = run_unpack_index,
                                 .measure = measure_longest};

const Operation op::pack_index{.name = "PackIndex",
                               .summary = "The rows of a padded batch that hold frames",
                               .attributes = "shape width",
                               .infer = infer_index<1>,
                               .host = run_pack_index};

const Operation op::uniform_offsets{.name = "UniformOffsets",
                                    .summary = "The offsets of sequences of one length",
                                    .attributes = "shape length",
                                    .infer = infer_index<1>,
                                    .host = run_uniform_offsets};

const Operation op::length_offsets{.name = "LengthOffsets",
                                   .summary = "Offsets from lengths",
                                   .attributes = "shape measured",
                                   .infer = infer_index<1>,
                                   .host = run_length_offsets,
                                   .measure = measure_lengths};

const Operation op::where_index{.name = "WhereIndex",
                                .summary = "A new sequence axis, of the positions that a condition selects",
                                .attributes = "shape measured",
                                .infer = infer_axis_and_index,
                                .host = run_where_index,
                                .measure = measure_where};

const Operation op::frame_index{.name = "FrameIndex",
                                .summary = "Positions within sequences, as packed rows",
                                .attributes = "shape",
                                .infer = infer_index<1>,
                                .host = run_frame_index};

const Operation op::scatter_index{.name = "ScatterIndex",
                                  .summary = "Groups rows by their destination",
                                  .attributes = "count drops_strays",
                                  .infer = infer_scatter_index,
                                  .host = run_scatter_index};

const Operation op::window_index{.name = "WindowIndex",
                                 .summary = "The taps of a window that slides along each sequence",
                                 .attributes = "shape measured kernel stride dilation padding",
                                 .infer = infer_axis_and_index,
                                 .host = run_window_index,
                                 .measure = measure_windows};

Value broadcast_to_frames(const Value& x, const SequenceAxis& axis) {
  return gather(x, apply(op::owner_index, {axis.offsets}, one_for_each(axis.frames)));
}

Value edge_frames(const Sequences& x, bool from_end, int64_t distance) {
  const Attributes attributes = one_for_each(x.axis.batch()).with("from_end", from_end).with("distance", distance);
  return gather(x.frames, apply(op::edge_index, {x.axis.offsets}, attributes));
}

Value align(const Sequences& x, const SequenceAxis& axis) {
  if (x.axis == axis) return x.frames;
  expect_shape(x.axis.offsets.type(), axis.offsets.shape(), "the offsets");
  return gather(x.frames, apply(op::align_index, {axis.offsets, x.axis.offsets}, one_for_each(axis.frames)));
}

Value shift(const Sequences& x, int64_t delay, const Value& initial) {
  return apply(op::shift, {x.frames, x.axis.offsets, initial}, {{"delay", delay}});
}

Value unpack_index(const SequenceAxis& axis, const std::string& symbol) {
  return apply(op::unpack_index, {axis.offsets},
               {{"shape", Shape{axis.batch(), Dim::symbol(symbol)}}, {"measured", symbol}});
}

Value pack(const Value& x, const SequenceAxis& axis) {
  Value rows = reshape(x, Shape{x.dim(0) * x.dim(1)} + axes_of(x.shape(), 2));
  if (axis.offsets.is(op::uniform_offsets) && rows.dim(0) == axis.frames) return rows;
  return gather(rows, apply(op::pack_index, {axis.offsets}, one_for_each(axis.frames).with("width", Shape{x.dim(1)})));
}

SequenceAxis uniform_axis(const Dim& batch, const Dim& length) {
  return {apply(op::uniform_offsets, {}, one_for_each(batch + 1).with("length", Shape{length})), batch * length};
}

SequenceAxis axis_from_lengths(const Value& lengths, const std::string& symbol) {
  expect_rank(lengths.type(), 1, "the lengths");
  const Attributes attributes = one_for_each(lengths.dim(0) + 1).with("measured", symbol);
  return {apply(op::length_offsets, {cast(lengths, DType::i64)}, attributes), Dim::symbol(symbol)};
}

Sequences where(const Sequences& counts, const std::string& symbol) {
  expect_shape(counts.frames.type(), {counts.axis.frames}, "the condition");
  const Values made = apply_all(op::where_index, {counts.axis.offsets, cast(counts.frames, DType::f64)},
                                one_for_each(Dim::symbol(symbol)).with("measured", symbol));
  return {made[1], {made[0], Dim::symbol(symbol)}};
}

Value frame_index(const Sequences& positions, const SequenceAxis& source) {
  expect_shape(positions.frames.type(), {positions.axis.frames}, "the positions");
  expect_shape(positions.axis.offsets.type(), source.offsets.shape(), "the offsets");
  return apply(op::frame_index, {positions.axis.offsets, source.offsets, cast(positions.frames, DType::i64)},
               one_for_each(positions.axis.frames));
}

Value scatter_rows(const Value& x, const Value& rows, const Dim& count) {
  const Values groups = apply_all(op::scatter_index, {cast(rows, DType::i64)}, {{"count", Shape{count}}});
  return segment_reduce(gather(x, groups[0]), groups[1], "sum");
}

Sequences sliding_windows(const Sequences& x, const SequenceWindow& window, const std::string& symbol) {
  using Padding = SequenceWindow::Padding;
  if (std::min({window.kernel, window.stride, window.dilation}) < 1 ||
      std::max({window.kernel, window.stride, window.dilation}) > kLongestMadeSequence) {
    fail("a window's size, stride or dilation is out of range");
  }
  const bool keeps_axis = window.stride == 1 && window.padding != Padding::none;
  const Dim frames = keeps_axis ? x.axis.frames : Dim::symbol(symbol);
  Attributes attributes{{"shape", Shape{frames, window.kernel}},
                        {"kernel", window.kernel},
                        {"stride", window.stride},
                        {"dilation", window.dilation},
                        {"padding", window.padding == Padding::none     ? "none"
                                    : window.padding == Padding::causal ? "causal"
                                                                        : "centered"}};
  if (!keeps_axis) attributes.set("measured", symbol);
  const Values made = apply_all(op::window_index, {x.axis.offsets}, attributes);
  return {gather(x.frames, made[1]), keeps_axis ? x.axis : SequenceAxis{made[0], frames}};
}

}  // namespace cntk
