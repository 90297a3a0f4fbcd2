#include "cuda/uneven_padding.h"

#include <utility>

#include "cuda/map_launch.h"

namespace cntk::cuda {

WindowSizes evened(WindowSizes window) {
  for (size_t axis = 0; axis < window.kernel.size(); ++axis) {
    const int64_t room =
        window.wide[axis] + 2 * window.before[axis] - (window.kernel[axis] - 1) * window.dilations[axis] - 1;
    if (room >= 0 && room / window.strides[axis] + 1 == window.narrow[axis]) window.after[axis] = window.before[axis];
  }
  return window;
}

Launch with_padding_written_out(const Gpu& gpu, CudaStream& stream, const Call& call, WindowSizes window,
                                const std::function<Launch(const Call&, const WindowSizes&)>& bind) {
  const bool is_result = call.attributes().flag("transposed");
  const Extents& given = is_result ? call.out[0] : call.in[0];
  Call padded = call;
  Extents& whole = is_result ? padded.out[0] : padded.in[0];
  for (size_t axis = 0; axis < window.wide.size(); ++axis)
    whole[axis + 1] = window.wide[axis] += window.before[axis] + std::exchange(window.after[axis], 0);
  const DType type = call.input_type(0);
  View inside{0, type, 0, row_major_strides(whole)};
  for (size_t axis = 0; axis < window.wide.size(); ++axis)
    inside.offset += std::exchange(window.before[axis], 0) * inside.strides[axis + 1];
  const Launch convolve = bind(padded, window);
  if (!convolve.run) return {};

  const View own{1, type, 0, row_major_strides(given)};
  const StridedMap map(Expression::copy(computed_as(type)), given, {is_result ? inside : own},
                       {is_result ? own : inside});
  const size_t bytes = round_up(element_count(whole) * size_of(type), 256);
  return {[=, &stream, copy = map_launch(gpu, stream, *call.node, {map}).run](const Buffers& buffers) {
            const size_t wide = is_result ? buffers.input_count : 0;
            const std::array<void*, 2> both{buffers.scratch, buffers.pointers[wide]};
            std::vector<void*> pointers(buffers.pointers, buffers.pointers + buffers.input_count + 1);
            pointers[wide] = buffers.scratch;
            if (!is_result) {
              stream.fill(buffers.scratch, 0, bytes);
              copy({both.data(), 1});
            }
            convolve.run({pointers.data(), buffers.input_count, static_cast<std::byte*>(buffers.scratch) + bytes});
            if (is_result) copy({both.data(), 1});
          },
          bytes + convolve.scratch_bytes};
}

}  // namespace cntk::cuda
