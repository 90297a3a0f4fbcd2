// Direct depthwise convolution.
//
// cuDNN takes seconds to choose among its engines for each such layer, and fuses few activations.

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "cuda/codegen.h"
#include "cuda/embedded.h"
#include "cuda/kernels.h"
#include "ops/conv_pool.h"
#include "ops/leaves.h"
#include "ops/matmul.h"

namespace cntk::cuda {
namespace {

/// A line is an image of one row.
Ints planar(Ints values, int64_t filler) {
  values.insert(values.begin(), 2 - values.size(), filler);
  return values;
}

/// The channels that move in one access.
int64_t run_of(const Node& node) {
  return std::gcd(node.attributes().integer("groups"), 16 / static_cast<int64_t>(size_of(node.types()[0].dtype)));
}

class DepthwiseKernel final : public Kernel {
 public:
  DepthwiseKernel(const Gpu& gpu, const Node& node) : gpu_(gpu) {
    const Tensor& given = *constant_of(node.input(kWeights));
    const int64_t channels = given.extents()[0];
    const int64_t taps = given.size() / channels;
    const Tensor by_taps(given.dtype(), {taps, channels});
    const size_t step = size_of(given.dtype());
    for (int64_t tap = 0; tap < taps; ++tap) {
      convert(given.data<std::byte>() + tap * step, given.dtype(), taps,
              by_taps.data<std::byte>() + tap * channels * step, given.dtype(), 1, channels);
    }
    weights_ = gpu.upload(by_taps);
  }

  Launch bind(const Call& call, Stream& any_stream) const override {
    CudaStream& stream = CudaStream::of(any_stream);
    const WindowSizes window(call);
    const Ints wide = planar(window.wide, 1);
    const Ints narrow = planar(window.narrow, 1);
    const Ints before = planar(window.before, 0);
    // Neighbours share most of what they read, but few pixels are better spread over more threads.
    constexpr int64_t kEnoughThreads = 1 << 18;
    const int64_t runs = element_count(call.out[0]) / run_of(*call.node);
    const int pixels = runs >= kEnoughThreads ? 4 : 1;
    check_fits_in_32_bits(std::max(element_count(call.in[0]), element_count(call.out[0])) / call.out[0].back(),
                          "pixels");
    const DepthwiseArguments<void, void> sizes{.weights = weights_.get(),
                                               .items = runs / narrow[1] * ceil_div(narrow[1], pixels),
                                               .height = static_cast<int>(wide[0]),
                                               .width = static_cast<int>(wide[1]),
                                               .result_height = static_cast<int>(narrow[0]),
                                               .result_width = static_cast<int>(narrow[1]),
                                               .top = static_cast<int>(before[0]),
                                               .left = static_cast<int>(before[1])};
    return {[&stream, sizes, function = gpu_.function(depthwise_source(*call.node, pixels))](const Buffers& buffers) {
      DepthwiseArguments image = sizes;
      image.x = buffers.in(0);
      image.bias = buffers.in(kBias);
      image.residual = buffers.input_count > kResidual ? buffers.in(kResidual) : nullptr;
      image.out = buffers.out();
      stream.launch_with(function, Grid::covering(image.items), image);
    }};
  }

 private:
  const Gpu& gpu_;
  std::shared_ptr<std::byte> weights_;
};

}  // namespace

bool accepts_depthwise(const Node& node) {
  if (!node.is(op::conv_nhwc) || !accepts_convolution(node) || node.attributes().flag("transposed")) return false;
  const Value& weights = node.input(kWeights);
  return weights.is(op::constant) && weights.rank() <= 4 && weights.dim(-1) == 1 &&
         weights.dim(0) == node.attributes().integer("groups");
}

std::string depthwise_source(const Node& node, int pixels) {
  const DType real = computed_as(node.types()[0].dtype);
  const Window window = Window::of(node.attributes());
  const Ints kernel = planar(window.kernel, 1);
  const Ints strides = planar(window.strides, 1);
  const Ints dilations = planar(window.dilations, 1);
  return format(R"({}{}
struct Window {{
  static constexpr int kChannels = {}, kHeight = {}, kWidth = {};
  static constexpr int kRowStride = {}, kColumnStride = {}, kRowDilation = {}, kColumnDilation = {};
}};
extern "C" __global__ void run(const DepthwiseArguments<{}, {}> image) {{
  await_turn();
  depthwise<Window, {}, {}>(image);
}}
)",
                activation_code(node), depthwise_text, node.attributes().integer("groups"), kernel[0], kernel[1],
                strides[0], strides[1], dilations[0], dilations[1], name_of(node.types()[0].dtype), name_of(real),
                run_of(node), pixels);
}

std::unique_ptr<Kernel> compile_depthwise(const Gpu& gpu, const Node& node) {
  return std::make_unique<DepthwiseKernel>(gpu, node);
}

}  // namespace cntk::cuda
