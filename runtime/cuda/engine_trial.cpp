#include "cuda/engine_trial.h"

#include <cmath>

#include "base/error.h"
#include "cuda/embedded.h"
#include "cuda/generic_kernel.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/training.h"

namespace cntk::cuda {
namespace {

/// The bare convolution on the plain kernel. To check, it takes one sample, and does not round to half precision. The
/// sizes may be other than the node's own.
Launch plain_convolution(const Gpu& gpu, CudaStream& stream, const Call& call, const WindowSizes& window,
                         ItemCode::Purpose purpose) {
  const bool is_gradient = call.node->is(op::conv_weight_gradient);
  const bool is_transposed = call.attributes().flag("transposed");
  const bool checks = purpose == ItemCode::Purpose::check;
  Attributes attributes = Window{window.kernel, window.strides, window.dilations, to_shape(window.before),
                                 to_shape(is_transposed ? window.wide : window.narrow)}
                              .attributes()
                              .with("groups", call.attributes().integer("groups"))
                              .with("transposed", is_transposed);
  if (!checks && is_half(call.output_type())) attributes.set("storage", call.output_type());
  Values inputs;
  for (const size_t i : {0, 1}) {
    Shape shape = to_shape(call.in[i]);
    if (checks && (i == 0 || is_gradient)) shape[0] = 1;
    inputs.push_back(input({call.input_type(i), shape}));
  }
  std::shared_ptr<std::byte> bias;
  if (!is_gradient) {
    inputs.push_back(zeros(computed_as(call.output_type()), {call.out[0].back()}));
    bias = gpu.upload(*constant_of(inputs.back()));
  }
  const Node node(call.node->operation(), inputs, attributes);
  return {[bias, run = generic_kernel(gpu, stream, Call(node, {}), purpose).run](const Buffers& buffers) {
    const std::array<void*, 4> pointers{buffers.pointers[0], buffers.pointers[1], bias ? bias.get() : buffers.out(),
                                        buffers.out()};
    run({pointers.data(), bias ? kResidual : kBias});
  }};
}

/// The error that is allowed, as a share of the largest result: some roundings to the type, and those of the sum.
double tolerance_for(DType type, int64_t terms) {
  const double drift = 0x1p-22 * std::sqrt(terms);
  if (type == DType::f64) return (1e-5 + drift) * 0x1p-26;
  return (type == DType::f32 ? 1e-5 : type == DType::f16 ? 3e-3 : 2e-2) + drift;
}

int64_t sample_size(const Extents& extents) { return element_count(extents) / extents[0]; }

}  // namespace

EngineTrial::EngineTrial(const Gpu& gpu, CudaStream& stream, Call call, const WindowSizes& window)
    : gpu_(gpu),
      stream_(stream),
      call_(std::move(call)),
      is_gradient_(call_.node->is(op::conv_weight_gradient)),
      terms_(element_count(call_.in[1]) / (is_gradient_ ? call_.in[1] : call_.out[0]).back()),
      filling_(gpu.function(sources(call_.output_type())[0])),
      comparing_(gpu.function(sources(call_.output_type())[1])),
      differences_(gpu.allocate(sizeof(TrialDifferences))) {
  for (size_t i = 0; i <= call_.in.size(); ++i) {
    const size_t bytes = i < call_.in.size() ? element_count(call_.in[i]) * size_of(call_.input_type(i))
                                             : element_count(call_.out[0]) * size_of(call_.output_type());
    pointers_.push_back(memory_.emplace_back(gpu.allocate(bytes)).get());
    if (i < call_.in.size()) fill(i, false);
  }
  const Launch plain = plain_convolution(gpu, stream, call_, window, ItemCode::Purpose::check);
  const int64_t count = is_gradient_ ? element_count(call_.out[0]) : sample_size(call_.out[0]);
  for (const bool is_poisoned : {true, false}) {
    expected_[is_poisoned] = gpu.allocate(count * size_of(computed_as(call_.output_type())));
    fill(0, is_poisoned);
    plain.run({std::array<void*, 3>{pointers_[0], pointers_[1], expected_[is_poisoned].get()}.data(), 2});
  }
  stream.synchronize();
}

EngineTrial::Verdict EngineTrial::judge(const Launch& engine, bool fused) {
  const std::shared_ptr<std::byte> scratch = gpu_.allocate(engine.scratch_bytes);
  if (!agrees(engine, fused, buffers_with(scratch), false)) return Verdict::wrong;
  fill(0, true);
  const bool keeps_places = agrees(engine, fused, buffers_with(scratch), true);
  fill(0, false);
  return keeps_places ? Verdict::right : Verdict::spreads;
}

float EngineTrial::milliseconds(const Launch& launch) {
  const std::shared_ptr<std::byte> scratch = gpu_.allocate(launch.scratch_bytes);
  return stream_.time([&] { launch.run(buffers_with(scratch)); });
}

std::array<std::string, 2> EngineTrial::sources(DType type) {
  const auto source = [](const std::string& arguments) {
    return format("{}extern \"C\" __global__ void run(const {} given) {{ await_turn(); work(given); }}\n",
                  engine_trial_text, arguments);
  };
  return {source(format("TrialFill<{}>", name_of(type))),
          source(format("TrialComparison<{}, {}>", name_of(type), name_of(computed_as(type))))};
}

/// Poison is NaN in the first pixel and infinity in a middle one.
void EngineTrial::fill(size_t input, bool is_poisoned) {
  const Extents& extents = call_.in[input];
  const int64_t count = element_count(extents);
  const Ints strides = row_major_strides(extents);
  int64_t middle = 0;
  for (size_t axis = 1; axis + 1 < extents.size(); ++axis) middle += extents[axis] / 2 * strides[axis];
  const bool has_samples = input == 0 || (input == 1 && is_gradient_);
  stream_.launch_with(filling_, Grid::covering(count),
                      TrialFill<void>{.to = pointers_[input],
                                      .count = count,
                                      .period = has_samples ? sample_size(extents) : count,
                                      .nan_at = is_poisoned ? 0 : -1,
                                      .infinity_at = is_poisoned ? middle : -1,
                                      .seed = static_cast<unsigned>(input + 1),
                                      .scale = input == 1 ? 2 / std::sqrt(static_cast<float>(terms_)) : 1});
}

bool EngineTrial::agrees(const Launch& engine, bool fused, const Buffers& buffers, bool is_poisoned) {
  const int64_t count = element_count(call_.out[0]);
  constexpr int kNanBytes = 0xff;
  stream_.fill(buffers.out(), kNanBytes, count * size_of(call_.output_type()));
  stream_.fill(differences_.get(), 0, sizeof(TrialDifferences));
  engine.run(buffers);
  stream_.launch_with(
      comparing_, Grid::covering(count),
      TrialComparison<void, void>{.found = buffers.out(),
                                  .expected = expected_[is_poisoned].get(),
                                  .bias = fused ? buffers.in(kBias) : nullptr,
                                  .residual = fused && call_.in.size() > kResidual ? buffers.in(kResidual) : nullptr,
                                  .differences = reinterpret_cast<TrialDifferences*>(differences_.get()),
                                  .count = count,
                                  .period = is_gradient_ ? count : sample_size(call_.out[0]),
                                  .channels = call_.out[0].back(),
                                  .factor = is_gradient_ ? static_cast<double>(call_.in[0][0]) : 1,
                                  .rectifies = fused && activation_of(*call_.node) ? 1 : 0});
  TrialDifferences found{};
  stream_.copy(&found, differences_.get(), sizeof found);
  stream_.synchronize();
  // A few results may all be small by chance, while their terms are not.
  const double scale = std::max<double>(found.largest_expected, 1);
  // TF32 has the digits of float16.
  const DType rounded = gpu_.uses_tf32 && call_.output_type() == DType::f32 ? DType::f16 : call_.output_type();
  return found.has_misplaced == 0 && found.largest_error <= tolerance_for(rounded, terms_) * scale;
}

Buffers EngineTrial::buffers_with(const std::shared_ptr<std::byte>& scratch) const {
  return {pointers_.data(), call_.in.size(), scratch.get()};
}

Launch with_repair(const Gpu& gpu, CudaStream& stream, const Call& call, const WindowSizes& window, Launch engine) {
  return {
      [first = std::move(engine.run),
       repair = plain_convolution(gpu, stream, call, window, ItemCode::Purpose::repair).run](const Buffers& buffers) {
        first(buffers);
        repair(buffers);
      },
      engine.scratch_bytes};
}

}  // namespace cntk::cuda
