#include "cuda/layer_problem.h"

#include "ops/conv_pool.h"

namespace cntk::cuda {

LayerProblem::LayerProblem(const Call& call)
    : node(call.node),
      channels(call.in[0].back()),
      columns(call.out[0].back()),
      rows(element_count(call.out[0]) / columns),
      fits_in_32_bits(std::max(rows, element_count(call.in[1])) < INT32_MAX / 2) {
  if (!node->is(op::conv_nhwc)) return;
  samples = call.in[0][0];
  fits_in_32_bits &= element_count(call.in[0]) / samples < INT32_MAX / 2;
  const WindowSizes window(call);
  for (size_t i = 0; i < window.kernel.size(); ++i) {
    const auto own = [&](const Ints& sizes) {
      const int64_t size = sizes[sizes.size() - 1 - i];
      fits_in_32_bits &= size <= INT16_MAX || &sizes == &window.wide || &sizes == &window.narrow;
      return static_cast<int>(size);
    };
    WindowAxis& axis = i == 0 ? across : down;
    axis = {own(window.wide),    own(window.narrow),    own(window.kernel),
            own(window.strides), own(window.dilations), -own(window.before)};
    // With steps of one, that is the plain convolution with its taps reversed.
    if (node->attributes().flag("transposed")) {
      std::swap(axis.size, axis.positions);
      axis.start = -axis.start - (axis.taps - 1) * axis.dilation;
    }
    has_windows |= axis.taps > 1 || axis.stride > 1 || axis.start != 0 || axis.positions != axis.size;
  }
}

bool LayerProblem::has_weights_by_output(const Node& layer) {
  return layer.is(op::conv_nhwc) ? !layer.attributes().flag("transposed") : layer.attributes().flag("transpose_b");
}

}  // namespace cntk::cuda
