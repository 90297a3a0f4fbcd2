// Products, windows, normalisations and recurrent layers.
#include <algorithm>
#include <array>
#include <cctype>
#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "formats/onnx/import.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/movement.h"
#include "ops/products.h"
#include "ops/recurrent.h"
#include "ops/reductions.h"
#include "ops/scan.h"
#include "ops/windows.h"

namespace cntk::onnx {
namespace {

Values gemm(const Site& site) {
  site.integer("broadcast", 1);
  const auto operand = [&](size_t position, std::string_view flag) {
    return site.integer(flag, 0) != 0 ? transpose(site[position], {1, 0}) : site[position];
  };
  const Value result = matmul(operand(0, "transA"), operand(1, "transB")) * site.real("alpha", 1);
  const double beta = site.real("beta", 1);
  return {site.given(2) ? result + site[2] * beta : result};
}

/// A vector with a number for each channel, shaped to broadcast to channels-first `x`.
Value per_channel(const Value& vector, const Value& x) {
  return reshape(vector, Shape{product(vector.shape())} + Shape(x.rank() - 2, 1));
}

Ints per_axis(const Site& site, std::string_view name, size_t count, int64_t least) {
  constexpr int64_t kLargest = 1 << 30;
  Ints values = site.ints(name, Ints(count, least));
  if (values.size() != count ||
      std::ranges::any_of(values, [&](int64_t value) { return value < least || value > kLargest; })) {
    fail("the attribute {} is {}; expected {} numbers from {} on", quote(name), to_string(values), count, least);
  }
  return values;
}

Window window_of(const Site& site, const Ints& kernel, bool transposed) {
  const size_t rank = kernel.size();
  expect_rank(site[0].type(), rank + 2, "the input");
  Window window{kernel, per_axis(site, "strides", rank, 1), per_axis(site, "dilations", rank, 1)};
  const Ints pads = per_axis(site, "pads", 2 * rank, 0);
  const std::string mode = site.text("auto_pad", "NOTSET");
  const bool keeps_size = mode.starts_with("SAME");
  const bool rounds_up = site.integer("ceil_mode", 0) != 0;
  const Ints extra = per_axis(site, "output_padding", rank, 0);
  const Ints wanted = site.ints("output_shape");

  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim& size = site[0].shape()[axis + 2];
    const int64_t stride = window.strides[axis];
    const auto share_before = [&](const Dim& total) {
      return mode == "SAME_UPPER" ? floor_div(total, 2) : total - floor_div(total, 2);
    };
    Dim before = pads[axis];
    Dim output;
    if (transposed) {
      const Dim full = (size - 1) * stride + extra[axis] + window.span(axis);
      output = wanted.size() >= rank ? wanted[wanted.size() - rank + axis]
               : keeps_size          ? size * stride
                                     : full - pads[axis] - pads[rank + axis];
      if (keeps_size || !wanted.empty()) before = share_before(max(full - output, 0));
    } else if (keeps_size) {
      output = floor_div(size + stride - 1, stride);
      before = share_before(max((output - 1) * stride + window.span(axis) - size, 0));
    } else {
      output =
          floor_div(size + pads[axis] + pads[rank + axis] - window.span(axis) + (rounds_up ? stride - 1 : 0), stride) +
          1;
      // No window may begin in the padding at the end.
      if (rounds_up) output = min(output, floor_div(size + pads[axis] - 1, stride) + 1);
    }
    window.pads.push_back(before);
    window.output.push_back(output);
  }
  return window;
}

template <bool Transposed>
Values convolution(const Site& site) {
  expect_rank_at_least(site[1].type(), 3, "the weights");
  const Ints kernel = site.ints("kernel_shape", evaluate(axes_of(site[1].shape(), 2), {}));
  const Value result =
      conv(site[0], site[1], window_of(site, kernel, Transposed), site.integer("group", 1), Transposed);
  return {site.given(2) ? result + per_channel(site[2], result) : result};
}

template <bool Average>
Values pooling(const Site& site) {
  site.integer("storage_order", 0);
  const bool counts_padding = site.integer("count_include_pad", 0) != 0;
  if (counts_padding && site.integer("ceil_mode", 0) != 0)
    refuse("'count_include_pad' together with 'ceil_mode' is not supported");
  const Pooling kind = !Average ? Pooling::max : counts_padding ? Pooling::average_with_padding : Pooling::average;
  return {pool(site[0], window_of(site, site.ints("kernel_shape"), false), kind)};
}

Value over_pixels(const Value& x, const std::string& kind) {
  expect_rank_at_least(x.type(), 3, "the input");
  const Value pixels = reshape(move_axis(x, 1, -1), {x.dim(0), product(axes_of(x.shape(), 2)), x.dim(1)});
  return reshape(reduce(pixels, kind, {1}), axes_of(x.shape(), 0, 2) + Shape(x.rank() - 2, 1));
}

Values batch_normalization(const Site& site) {
  if (site.integer("training_mode", 0) != 0) refuse("training mode is not supported");
  for (const char* only_for_training : {"momentum", "is_test", "spatial"}) site.reading(only_for_training);
  const Value& x = site[0];
  expect_rank_at_least(x.type(), 2, "the input");
  const auto statistic = [&](size_t i) { return site[i].rank() > 1 ? site[i] : per_channel(site[i], x); };
  return {batch_normalize(x, statistic(1), statistic(2), statistic(3), statistic(4), site.real("epsilon", 1e-5))};
}

Values local_response_normalization(const Site& site) {
  const Value& x = site[0];
  const int64_t size = site.integer("size", 1);
  const Value squares = reshape(x * x, {x.dim(0), 1, x.dim(1), product(axes_of(x.shape(), 2))});
  const Window window{{size, 1}, {1, 1}, {1, 1}, {(size - 1) / 2, 0}, axes_of(squares.shape(), 2)};
  const Value means = reshape(pool(squares, window, Pooling::average_with_padding), x.shape());
  return {x /
          call(Fn::pow, {means * site.real("alpha", 1e-4) + site.real("bias", 1), number(x, site.real("beta", 0.75))})};
}

Fn activation_named(std::string name) {
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (name != "sigmoid" && name != "tanh" && name != "relu") refuse("the activation {} is not supported", quote(name));
  return find_function(name).value_or(Fn::tanh);
}

/// One direction of an LSTM, GRU or RNN node.
RecurrentLayer layer_of(const Site& site, RecurrentLayer layer, int64_t direction, std::istream& activations) {
  using Cell = RecurrentLayer::Cell;
  const Dim hidden = site[2].dim(2);
  const auto own = [&](size_t input) { return squeeze(slice(site[input], 0, direction, 1), 0); };
  const auto reordered = [&](const Value& stacked, const Ints& order) {
    Values parts;
    for (const int64_t gate : order) parts.push_back(slice(stacked, 0, hidden * gate, hidden));
    return concat(parts, 0);
  };
  const Ints order = layer.cell == Cell::lstm ? Ints{0, 2, 3, 1} : layer.cell == Cell::gru ? Ints{1, 0, 2} : Ints{0};
  const Dim width = hidden * layer.gates();
  const Value biases = site.given(3) ? own(3) : zeros(site[0].dtype(), {2 * width.constant()});
  layer.input_weights = transpose(reordered(own(1), order), {1, 0});
  layer.state_weights = transpose(reordered(own(2), order), {1, 0});
  layer.input_bias = reordered(biases, order);
  layer.state_bias = reordered(slice(biases, 0, width, width), order);
  if (site.given(7)) layer.peepholes = reshape(reordered(own(7), {0, 2, 1}), {3, hidden});
  for (const size_t input : {5, 6}) layer.initial.push_back(site.given(input) ? own(input) : Value{});

  const std::array roles{&layer.gate, &layer.candidate, &layer.output};
  for (Fn* role : std::span(roles).subspan(layer.cell == Cell::plain ? 1 : 0, layer.cell == Cell::lstm  ? 3
                                                                              : layer.cell == Cell::gru ? 2
                                                                                                        : 1)) {
    if (std::string name; activations >> name) *role = activation_named(name);
  }
  return layer;
}

template <RecurrentLayer::Cell Kind>
Values recurrent(const Site& site) {
  for (const char* name : {"layout", "input_forget"}) {
    if (site.integer(name, 0) != 0) refuse("the attribute {} is not supported", quote(name));
  }
  // The first is plain from the weights; the others matter only to activations that are refused.
  for (const char* name : {"hidden_size", "output_sequence", "activation_alpha", "activation_beta"}) site.reading(name);
  expect_rank(site[0].type(), 3, "the input");
  const Dim& time = site[0].dim(0);
  const Dim& batch = site[0].dim(1);
  const SequenceAxis axis = site.given(4) ? axis_from_lengths(site[4], site.unique_name) : uniform_axis(batch, time);
  const Sequences x{pack(move_axis(site[0], 1, 0), axis), axis};

  const std::string direction = site.text("direction", "forward");
  std::istringstream activations(site.text("activations", ""));
  std::vector<Values> parts;
  for (int64_t i = 0; i < (direction == "bidirectional" ? 2 : 1); ++i) {
    const RecurrentLayer settings{.cell = Kind,
                                  .reverse = direction == "reverse" || i == 1,
                                  .reset_after_product = site.integer("linear_before_reset", 0) != 0};
    Values results = recur(x, layer_of(site, settings, i, activations));
    if (site.given(4)) {
      const Value starts = unsqueeze(slice(axis.offsets, 0, 0, batch), 1);
      const Value running = call(Fn::less, {iota(time), unsqueeze(cast(site[4], DType::i64), 1)});
      results[0] = gather(results[0], call(Fn::select, {running, starts + iota(time), number(starts, -1)}));
    }
    results[0] = move_axis(reshape(results[0], {batch, time, site[2].dim(2)}), 0, 1);
    parts.resize(results.size());
    for (size_t k = 0; k < results.size(); ++k) parts[k].push_back(unsqueeze(results[k], k == 0 ? 1 : 0));
  }
  Values outputs;
  for (const Values& directions : parts) outputs.push_back(concat(directions, outputs.empty() ? 1 : 0));
  return outputs;
}

Values max_roi_pool(const Site& site) {
  const Ints size = per_axis(site, "pooled_shape", 2, 1);
  const Value images = gather(site[0], checked_index(squeeze(slice(site[1], 1, 0, 1), 1), site[0].dim(0), false));
  return {squeeze(
      roi_pool(images, unsqueeze(slice(site[1], 1, 1, 4), 1), size[0], size[1], site.real("spatial_scale", 1)), 1)};
}

/// ONNX's Scan steps through whole tensors, which is one of ours over a single sequence.
Values scan_tensors(const Site& site) {
  if (site.opset < 9) refuse("Scan before opset 9 is not supported");
  const int64_t states = std::ssize(site.inputs) - site.integer("num_scan_inputs", 1);
  if (states < 0 || states >= std::ssize(site.inputs)) fail("there must be something to scan");
  Ints directions = site.ints("scan_input_directions");
  std::ranges::copy(site.ints("scan_output_directions"), std::back_inserter(directions));
  Scan scan(uniform_axis(1, site[states].dim(0)), std::ranges::count(directions, 1) != 0);

  Values arguments;
  for (int64_t i = 0; i < std::ssize(site.inputs); ++i) {
    arguments.push_back(squeeze(i < states ? scan.add_state(unsqueeze(site[i], 0)) : scan.add_scanned(site[i]), 0));
  }
  site.reading("body");
  Values results = site.read_body(arguments, [&](const Value& outer) { return scan.add_fixed(outer); });
  if (std::ssize(results) < states) fail("the body has too few outputs");
  if (scan.reverse && std::ranges::count(directions, 1) != std::ssize(site.inputs) + std::ssize(results) - 2 * states) {
    refuse("scanning in both directions at once is not supported");
  }
  for (int64_t i = 0; i < std::ssize(results); ++i) {
    results[i] = reshape(results[i], i < states ? scan.states[i].previous.shape()
                                                : Shape{Dim::symbol(std::string(kRows))} + results[i].shape());
  }
  scan.set_results(results);
  results = scan.build();
  for (Value& state : std::span(results).first(states)) state = squeeze(state, 0);
  return results;
}

Values cumulative_sum(const Site& site) {
  const int axis = normalized_axis(site.fixed(1).to_ints().at(0), site[0].rank());
  const Value x = move_axis(cast(site[0], is_real(site[0].dtype()) ? site[0].dtype() : DType::f64), axis, 0);
  Scan scan(uniform_axis(1, x.dim(0)), site.integer("reverse", 0) != 0);
  const Value before = scan.add_state(expand(number(x, 0), Shape{1} + axes_of(x.shape(), 1)));
  const Value after = before + scan.add_scanned(x);
  scan.set_results({after, site.integer("exclusive", 0) != 0 ? before : after});
  return {cast(move_axis(scan.build()[1], 0, axis), site[0].dtype())};
}

constexpr auto kImports = std::to_array<Import>({
    {"AveragePool", pooling<true>},
    {"BatchNormalization", batch_normalization},
    {"Conv", convolution<false>},
    {"ConvTranspose", convolution<true>},
    {"CumSum", cumulative_sum},
    {"GRU", recurrent<RecurrentLayer::Cell::gru>},
    {"Gemm", gemm},
    {"GlobalAveragePool", [](const Site& s) { return Values{over_pixels(s[0], "mean")}; }},
    {"GlobalMaxPool", [](const Site& s) { return Values{over_pixels(s[0], "max")}; }},
    {"LRN", local_response_normalization},
    {"LSTM", recurrent<RecurrentLayer::Cell::lstm>},
    {"MatMul", [](const Site& s) { return Values{matmul(s[0], s[1])}; }},
    {"MaxPool", pooling<false>},
    {"MaxRoiPool", max_roi_pool},
    {"RNN", recurrent<RecurrentLayer::Cell::plain>},
    {"Scan", scan_tensors},
});

}  // namespace

std::span<const Import> layer_imports() { return kImports; }

}  // namespace cntk::onnx
