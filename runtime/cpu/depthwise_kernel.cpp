// Direct depthwise convolution, and pooling.
//
// Each weight serves one product, so copying the operand out with its padding would cost as much as the arithmetic.
// Instead, pixels at the edges leave out the taps that fall in the padding. A quantised layer reads and writes bytes,
// but multiplies in float32: with one product for each lane, integers would be no faster.

#include <algorithm>

#include "cpu/depthwise_f32.h"
#include "cpu/gemm_int8.h"
#include "cpu/indirect_conv.h"
#include "cpu/kernels.h"
#include "cpu/stream.h"
#include "cpu/vector_copy.h"
#include "cpu/vector_epilogue.h"
#include "ops/plain_layers.h"
#include "ops/quantized.h"

namespace cntk::cpu {
namespace {

using Tap = DepthwiseRun::Tap;

constexpr int64_t kStagedFloats = 2048;

/// Pooling that leaves the last axes alone takes them as more channels.
SlidingWindow window_of(const Call& call) {
  SlidingWindow window(call);
  while (call.node->is(op::pool_nhwc) && window.kernel.size() > 1 && window.kernel.back() == 1 &&
         window.strides.back() == 1 && window.before.back() == 0 && window.wide.back() == window.narrow.back()) {
    window.channels *= window.wide.back();
    for (Ints* axes :
         {&window.kernel, &window.strides, &window.dilations, &window.before, &window.wide, &window.narrow})
      axes->pop_back();
  }
  return window;
}

class DepthwiseConvolution {
 public:
  /// Without weights, it pools.
  DepthwiseConvolution(const Call& call, const float* weights, const ThreadPool& pool)
      : window_(window_of(call)),
        weights_(weights),
        operand_type_(call.input_type(0)),
        result_type_(call.output_type()),
        residual_(call.node->is(op::quantized_layer) ? kQuantizedResidual : kResidual),
        gives_reals_too_(call.attributes().flag("result_real_too")),
        averages_(call.attributes().flag("average")),
        counts_padding_(call.attributes().flag("count_padding")),
        activation_(activation_of(*call.node)),
        sample_pixels_(element_count(window_.narrow)),
        pixels_(window_.batch * sample_pixels_),
        members_(pool.members_for(pixels_ * element_count(window_.kernel) * window_.channels / 4)),
        x_strides_(row_major_strides(window_.wide)),
        tap_strides_(row_major_strides(window_.kernel)),
        result_strides_(row_major_strides(window_.narrow)),
        ahead_step_(std::clamp<int64_t>(ceil_div(element_count(window_.wide), sample_pixels_), 1, 4)),
        lead_((window_.kernel[0] * window_.dilations[0] - window_.before[0]) * x_strides_[0]),
        pixel_bytes_(window_.channels * window_.element_bytes),
        staged_pixels_(result_type_ != DType::f32 ? round_up(ceil_div(kStagedFloats, window_.channels), kSlidingPixels)
                                                  : 0) {
    if (result_type_ != DType::u8) return;
    result_scale_ = static_cast<float>(call.attributes().tensor("result_scale").at(0));
    result_zero_ = static_cast<int32_t>(call.attributes().tensor("result_zero").at(0));
  }

  void reserve_scratch(ThreadPool& pool) const {
    pool.reserve_scratch(
        members_, staged_pixels_ * window_.channels * sizeof(float) + element_count(window_.kernel) * sizeof(Tap));
  }

  void run(const Buffers& buffers, ThreadPool& pool) const {
    pool.run(members_, [&](int member) {
      auto* staged = pool.scratch_of<float>(member);
      auto* taps = reinterpret_cast<Tap*>(staged + staged_pixels_ * window_.channels);
      const float zero = operand_type_ == DType::u8 ? static_cast<float>(*buffers.in<uint8_t>(kOperandZero)) : 0;
      const int64_t end = pixels_ * (member + 1) / members_;
      for (int64_t pixel = pixels_ * member / members_, count = 0; pixel < end; pixel += count) {
        const int64_t position = pixel % window_.narrow.back();
        count = std::min(end - pixel, pixels_with_same_taps(position));
        if (staged_pixels_ > 0) count = std::min(count, staged_pixels_);
        const int64_t sample = pixel / sample_pixels_;
        const std::byte* x = buffers.in<std::byte>(0) + sample * x_strides_[0] * window_.wide[0] * pixel_bytes_;
        const int64_t start = pixel * window_.channels;
        const std::span listed(taps, list_taps(pixel, x, taps));
        const int64_t divisor = counts_padding_ ? element_count(window_.kernel) : std::ssize(listed);
        float* reals = result_type_ == DType::f32 ? buffers.out<float>() + start
                       : gives_reals_too_         ? buffers.out<float>(1) + start
                                                  : staged;
        convolve_depthwise({.taps = listed,
                            .divisor = averages_ ? static_cast<float>(divisor) : 0,
                            .type = operand_type_,
                            .zero = zero,
                            .x_step = window_.strides.back() * window_.channels,
                            .bias = weights_ != nullptr ? buffers.in<float>(kBias) : nullptr,
                            .addend = buffers.input_count > residual_ ? buffers.in<float>(residual_) + start : nullptr,
                            .result = reals,
                            .pixels = count,
                            .channels = window_.channels,
                            .activation = activation_,
                            .ahead = x + (pixel % sample_pixels_ * ahead_step_ + lead_) * pixel_bytes_,
                            .ahead_step = ahead_step_,
                            .line = line_at(position)});
        if (result_type_ == DType::bf16)
          epilogue_ops().narrow(reals, buffers.out<uint16_t>() + start, count, window_.channels, window_.channels);
        if (result_type_ == DType::u8) {
          byte_ops().quantize(reals, result_scale_, result_zero_, false, buffers.out<uint8_t>() + start,
                              count * window_.channels);
        }
      }
    });
  }

 private:
  /// These two take a position on the last axis.
  DepthwiseRun::Line line_at(int64_t position) const {
    if (weights_ == nullptr || window_.dilations.back() != 1) return {};
    const int64_t first = position * window_.strides.back() - window_.before.back();
    return {window_.kernel.back(), window_.strides.back(), -first, window_.wide.back() - first};
  }

  /// The rest of the line if the filter slides. Otherwise the rest of its interior, or one pixel at its edges.
  int64_t pixels_with_same_taps(int64_t position) const {
    if (line_at(position).slides()) return window_.narrow.back() - position;
    const int64_t first = position * window_.strides.back() - window_.before.back();
    const int64_t room = window_.wide.back() - 1 - first - (window_.kernel.back() - 1) * window_.dilations.back();
    if (first < 0 || room < 0) return 1;
    return std::min(room / window_.strides.back() + 1, window_.narrow.back() - position);
  }

  /// Returns the end of the list, which grows by one axis at a time.
  Tap* list_taps(int64_t pixel, const std::byte* sample, Tap* taps) const {
    taps[0] = {sample, weights_};
    int64_t count = 1;
    for (size_t axis = window_.kernel.size(); axis-- > 0;) {
      const int64_t position = pixel / result_strides_[axis] % window_.narrow[axis];
      const int64_t first = position * window_.strides[axis] - window_.before[axis];
      if (axis + 1 == window_.kernel.size() && line_at(position).slides()) {
        taps[0].x += first * pixel_bytes_;
        continue;
      }
      const int64_t dilation = window_.dilations[axis];
      const int64_t begin = first < 0 ? ceil_div(-first, dilation) : 0;
      const int64_t end =
          std::min(window_.kernel[axis], ceil_div(std::max<int64_t>(window_.wide[axis] - first, 0), dilation));
      if (begin >= end) return taps;
      for (int64_t tap = end; tap-- > begin;) {
        const int64_t x_offset = (first + tap * dilation) * x_strides_[axis] * pixel_bytes_;
        const int64_t weights_offset = weights_ != nullptr ? tap * tap_strides_[axis] * window_.channels : 0;
        for (int64_t i = 0; i < count; ++i)
          taps[(tap - begin) * count + i] = {taps[i].x + x_offset, taps[i].weights + weights_offset};
      }
      count *= end - begin;
    }
    return taps + count;
  }

  SlidingWindow window_;
  const float* weights_;
  DType operand_type_, result_type_;
  size_t residual_;
  bool gives_reals_too_, averages_, counts_padding_;
  Activation activation_;
  int64_t sample_pixels_, pixels_;
  int members_;
  Ints x_strides_, tap_strides_, result_strides_;  // in pixels
  int64_t ahead_step_, lead_;
  int64_t pixel_bytes_;
  int64_t staged_pixels_;  // a result in a narrow type is rounded from so many at a time
  float result_scale_ = 1;
  int32_t result_zero_ = 0;
};

/// What each step of the operand's bytes is multiplied by.
Tensor dequantized_weights(const Node& layer) {
  const Tensor weights = constant_of(layer.input(kWeights))->converted(DType::f32);
  const double step = constant_of(layer.input(kOperandScale))->at(0);
  const int64_t taps = weights.size() / weights.extents()[0];
  for (int64_t channel = 0; channel < weights.extents()[0]; ++channel) {
    const double zero = layer.attributes().tensor("zeros").at(channel);
    const double scale = layer.attributes().tensor("scales").at(channel) * step;
    for (float& weight : std::span(weights.data<float>() + channel * taps, taps))
      weight = static_cast<float>((weight - zero) * scale);
  }
  return weights;
}

bool is_quantized_depthwise_layer(const Node& node) {
  if (!node.is(op::quantized_layer) || !node.attributes().has("kernel")) return false;
  const Value& weights = node.input(kWeights);
  return weights.is(op::constant) && node.input(kOperandScale).is(op::constant) && weights.dim(-1) == 1 &&
         weights.dim(0) == node.attributes().integer("groups") && node.input(0).dtype() == DType::u8 &&
         node.types()[0].dtype != DType::i8;
}

class DepthwiseKernel final : public Kernel {
 public:
  explicit DepthwiseKernel(const Node& node) {
    if (node.is(op::pool_nhwc)) return;
    const Tensor given = node.is(op::quantized_layer) ? dequantized_weights(node) : *constant_of(node.input(kWeights));
    const int64_t channels = given.extents()[0];
    const int64_t taps = given.size() / channels;
    weights_ = Tensor(DType::f32, {taps, channels});
    copy_ops().transpose(given.data<float>(), taps, weights_.data<float>(), channels, channels, taps);
  }

  Launch bind(const Call& call, Stream& stream) const override {
    if (element_count(call.in[0]) == 0) return {};
    ThreadPool& pool = CpuStream::pool_of(stream);
    const DepthwiseConvolution convolution(call, call.node->is(op::pool_nhwc) ? nullptr : weights_.data<float>(), pool);
    convolution.reserve_scratch(pool);
    return {[convolution, &pool](const Buffers& buffers) { convolution.run(buffers, pool); }};
  }

 private:
  Tensor weights_;  // [taps, channels]
};

}  // namespace

bool accepts_depthwise(const Node& node) {
  return is_quantized_depthwise_layer(node) ||
         (computed_as(node.types()[0].dtype) == DType::f32 && (is_depthwise_layer(node) || node.is(op::pool_nhwc)));
}

std::unique_ptr<Kernel> compile_depthwise(const Node& node) { return std::make_unique<DepthwiseKernel>(node); }

}  // namespace cntk::cpu
