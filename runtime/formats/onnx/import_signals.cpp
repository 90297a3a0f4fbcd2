// Spectra and their windows.
#include <array>
#include <cmath>
#include <numbers>

#include "formats/onnx/axes.h"
#include "formats/onnx/element_types.h"
#include "formats/onnx/fft.h"
#include "ops/checks.h"

namespace cntk::onnx {
namespace {

/// The angles of `count` steps, of which `period` make a turn.
Value angles(const Dim& count, const Dim& period) {
  const Value steps = cast(iota(count), DType::f64);
  return steps * (2 * std::numbers::pi) / size_like(steps, period);
}

/// The first `count` terms of the transform of x [..., n, 1 or 2], as [..., count, 2]. The signal has `period` numbers,
/// of which x has the first.
Value transform(const ImportContext& context, const Value& x, const Dim& period, const Dim& count, bool inverse) {
  const int64_t parts = x.dim(-1).constant();
  if (parts != 1 && parts != 2) fail("a number has {} parts; expected 1 if it is real, or 2", parts);
  const Shape outer = axes_of(x.shape(), 0, x.rank() - 2);
  const Value sums =
      fft(context, move_axis(reshape(x, {product(outer), x.dim(-2), parts}), 2, 1), period, count, inverse);
  return reshape(move_axis(inverse ? sums / size_like(x, period) : sums, 1, 2), outer + Shape{count, 2});
}

Values fourier_transform(const ImportContext& context) {
  const Value& x = context[0];
  const Value listed = context.operand_or(2, "axis");
  const Axes axis(context, listed ? listed : size_value(context.opset < 20 ? 1 : -2), x.rank());
  const Shape signal = axes_of(x.shape(), 0, x.rank() - 1);
  if (axis.are_fixed() && axis.fixed() == Ints{x.rank() - 1}) fail("the last axis holds the parts of a number");
  const Shape split = axis.around(signal);
  const bool inverse = context.flag("inverse");
  const bool gives_reals = inverse && context.flag("onesided");
  const Dim period = context.given(1) ? context.size(context[1]) : gives_reals ? (split[1] - 1) * 2 : split[1];
  const Dim half = floor_div(period, 2) + 1;

  Value lines = move_axis(reshape(x, split + Shape{x.dim(-1)}), 1, 2);
  lines = slice(lines, 2, 0, min(split[1], gives_reals ? half : period));
  if (gives_reals) {
    // A term stands for its mirror image too, unless it is its own.
    const Value terms = iota(lines.dim(2));
    lines = lines * unsqueeze(cast(2 - equal(terms, 0) - equal(terms * 2, size_value(period)), x.dtype()), 1);
  }
  const Dim count = context.flag("onesided") && !inverse ? half : period;
  const Value result = slice(transform(context, lines, period, count, inverse), 3, 0, gives_reals ? 1 : 2);
  Shape shape;
  for (int i = 0; i < std::ssize(signal); ++i)
    shape.push_back(context.size(axis.pick(size_value(count), i, size_value(signal[i]))));
  return {reshape(move_axis(result, 2, 1), shape + Shape{result.dim(3)})};
}

Values short_time_transform(const ImportContext& context) {
  const Value x = context[0].rank() == 2 ? unsqueeze(context[0], 2) : context[0];
  expect_rank(x.type(), 3, "the signal");
  const Dim step = context.size(context[1]);
  const Dim length = context.given(2) ? context[2].dim(0) : context.given(3) ? context.size(context[3]) : x.dim(1);
  const Value starts = iota(floor_div(x.dim(1) - length, step) + 1) * size_value(step);
  Value frames = gather(x, unsqueeze(starts, 1) + iota(length), 1);
  if (context.given(2)) frames = frames * unsqueeze(context[2], 1);
  const Dim count = context.flag("onesided", true) ? floor_div(length, 2) + 1 : length;
  return {transform(context, frames, length, count, false)};
}

DType output_type(const ImportContext& context) {
  return context.result_type("output_datatype", element_type_of(DType::f32));
}

Values cosine_window(const ImportContext& context, double mean, double first, double second) {
  const Dim size = context.size(context[0]);
  const Value turned = angles(size, context.flag("periodic", true) ? size : size - 1);
  return {cast(mean - call(Fn::cos, {turned}) * first + call(Fn::cos, {turned * 2}) * second, output_type(context))};
}

Values hamming_window(const ImportContext& context) {
  if (context.opset < 29) return cosine_window(context, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(context, context.real("alpha", 0.54), context.real("beta", 0.46), 0);
}

/// Triangles whose corners are the bins nearest below frequencies that are evenly spaced on the mel scale.
Values mel_weights(const ImportContext& context) {
  constexpr double kKnee = 700;
  const Dim bands = context.size(context[0]);
  const Dim length = context.size(context[1]);
  const auto real = [&](size_t position) { return cast(reshape(context[position], {}), DType::f64); };
  const auto mel = [&](size_t position) { return call(Fn::log, {real(position) / kKnee + 1}); };
  const Value steps = cast(iota(bands + 2), DType::f64);
  const Value hertz = (call(Fn::exp, {steps * (mel(4) - mel(3)) / size_like(steps, bands + 2) + mel(3)}) - 1) * kKnee;
  const Value corners = call(Fn::floor, {hertz * size_like(steps, length + 1) / real(2)});
  const Value bins = unsqueeze(cast(iota(floor_div(length, 2) + 1), DType::f64), 1);
  const Value peaks = slice(corners, 0, 1, bands);
  const Value feet = select(less(bins, peaks), slice(corners, 0, 0, bands), slice(corners, 0, 2, bands));
  const Value slopes = select(peaks - feet, maximum((bins - feet) / (peaks - feet), 0), 0);
  return {cast(select(bins - peaks, slopes, 1), output_type(context))};
}

constexpr std::string_view kWindow = "output_datatype periodic";

constexpr auto kImports = std::to_array<Import>({
    {"BlackmanWindow", [](const ImportContext& s) { return cosine_window(s, 0.42, 0.5, 0.08); }, kWindow},
    {"DFT", fourier_transform, "axis inverse onesided"},
    {"HammingWindow", hamming_window, "alpha beta output_datatype periodic"},
    {"HannWindow", [](const ImportContext& s) { return cosine_window(s, 0.5, 0.5, 0); }, kWindow},
    {"MelWeightMatrix", mel_weights, "output_datatype"},
    {"STFT", short_time_transform, "onesided"},
});

}  // namespace

std::span<const Import> signal_imports() { return kImports; }

}  // namespace cntk::onnx
