// Indirect convolution: a GEMM reads the pixels under each window in place, with no im2col copy.

#include "cpu/indirect_conv.h"

#include <algorithm>
#include <cstring>

#include "cpu/vector_epilogue.h"
#include "ops/conv_pool.h"

namespace cntk::cpu {
namespace {

/// The strides of the spatial axes, in bytes.
Ints strides_of(const Extents& spatial, int64_t pixel_bytes) {
  Ints strides = row_major_strides(spatial);
  for (int64_t& stride : strides) stride *= pixel_bytes;
  return strides;
}

}  // namespace

SlidingWindow::SlidingWindow(const Call& layer)
    : channels(layer.in[0].back()), element_bytes(static_cast<int64_t>(size_of(layer.input_type(0)))) {
  if (!layer.attributes().has("kernel")) {
    wide = narrow = {element_count(layer.in[0]) / channels};
    return;
  }
  const WindowSizes sizes(layer);
  batch = layer.in[0][0];
  kernel = sizes.kernel;
  strides = sizes.strides;
  dilations = sizes.dilations;
  before = sizes.before;
  wide = sizes.wide;
  narrow = sizes.narrow;
}

bool SlidingWindow::is_pointwise() const {
  return element_count(kernel) * element_count(strides) == 1 && wide == narrow &&
         std::ranges::all_of(before, [](int64_t pad) { return pad == 0; });
}

int64_t taps_in_a_run(const Attributes& layer) {
  return layer.has("kernel") && layer.ints("dilations").back() == 1 ? layer.ints("kernel").back() : 1;
}

IndirectConv::IndirectConv(SlidingWindow window, int64_t most_block_rows, Staging staging)
    : window_(std::move(window)),
      staging_(staging),
      windows_in_slab_(element_count(std::span(window_.narrow).subspan(1))),
      span_((window_.kernel[0] - 1) * window_.dilations[0] + 1),
      lines_start_(round_up(static_cast<int64_t>(sizeof(Slabs) + most_block_rows * sizeof(void*)), kCacheLine)),
      always_copies_(staging.overread > 0 || staging.pitch > 0) {
  if (staging_.pitch == 0) staging_.pitch = window_.channels * window_.element_bytes;
  for (size_t axis = 0; axis < window_.kernel.size(); ++axis) {
    const int64_t reach =
        (window_.narrow[axis] - 1) * window_.strides[axis] + (window_.kernel[axis] - 1) * window_.dilations[axis] + 1;
    padded_.push_back(std::max(reach, window_.before[axis] + window_.wide[axis]));
    always_copies_ |= axis > 0 && (window_.before[axis] != 0 || padded_[axis] != window_.wide[axis]);
  }
  never_copies_ = !always_copies_ && window_.before[0] == 0 && padded_[0] == window_.wide[0];
  strides_ = strides_of(window_.wide, window_.channels * window_.element_bytes);
  padded_strides_ = strides_of(padded_, staging_.pitch);
  const int64_t steps = ceil_div(most_block_rows - 1, windows_in_slab_);
  const int64_t gap = padded_[0] - (window_.narrow[0] - 1) * window_.strides[0];
  const int64_t most = steps * window_.strides[0] + ceil_div(steps, window_.narrow[0]) * gap + span_;
  most_slabs_ = never_copies_ ? 0 : std::min(most, window_.batch * padded_[0]);
}

Ints IndirectConv::offsets(int64_t step) const {
  Ints all = byte_offsets(step);
  for (int64_t& offset : all) offset /= window_.element_bytes;
  return all;
}

Ints IndirectConv::byte_offsets(int64_t step) const {
  const Ints tap_strides = row_major_strides(window_.kernel);
  Ints all;
  for (int64_t tap = 0; tap < element_count(window_.kernel); tap += step) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < padded_.size(); ++axis)
      offset += tap / tap_strides[axis] % window_.kernel[axis] * window_.dilations[axis] * padded_strides_[axis];
    all.push_back(offset);
  }
  return all;
}

IndirectConv::Slabs IndirectConv::slabs_of(const GemmGrid::Block& block) const {
  const auto first_slab = [&](int64_t row) {
    const int64_t line = row / windows_in_slab_;
    return line / window_.narrow[0] * padded_[0] + line % window_.narrow[0] * window_.strides[0];
  };
  return {first_slab(block.first_row), first_slab(block.first_row + block.rows - 1) + span_};
}

bool IndirectConv::lies_in_operand(const Slabs& slabs) const {
  const int64_t first_inside = slabs.begin - slabs.begin % padded_[0] + window_.before[0];
  return never_copies_ ||
         (!always_copies_ && slabs.begin >= first_inside && slabs.end <= first_inside + window_.wide[0]);
}

void IndirectConv::copy(size_t axis, int64_t begin, int64_t end, const std::byte* from, uint8_t filler,
                        std::byte* to) const {
  const int64_t stride = padded_strides_[axis];
  const int64_t low = std::clamp(window_.before[axis], begin, end);
  const int64_t high = std::clamp(window_.before[axis] + window_.wide[axis], low, end);
  std::memset(to, filler, (low - begin) * stride);
  std::memset(to + (high - begin) * stride, filler, (end - high) * stride);
  if (low == high) return;
  from += (low - window_.before[axis]) * strides_[axis];
  to += (low - begin) * stride;
  if (axis + 1 < padded_.size()) {
    for (int64_t i = 0; i < high - low; ++i)
      copy(axis + 1, 0, padded_[axis + 1], from + i * strides_[axis], filler, to + i * stride);
  } else if (staging_.narrows) {
    epilogue_ops().narrow(reinterpret_cast<const float*>(from), reinterpret_cast<uint16_t*>(to), high - low,
                          window_.channels, stride / 2);
  } else if (stride != strides_[axis]) {
    epilogue_ops().spread(reinterpret_cast<const uint8_t*>(from), reinterpret_cast<uint8_t*>(to), high - low,
                          strides_[axis], stride);
  } else {
    std::memcpy(to, from, (high - low) * stride);
  }
}

const std::byte* const* IndirectConv::find_bytes(const std::byte* x, uint8_t filler, const GemmGrid::Block& block,
                                                 std::byte* scratch) const {
  auto& copied = *reinterpret_cast<Slabs*>(scratch);
  auto** origins = reinterpret_cast<const std::byte**>(scratch + sizeof(Slabs));
  if (block.is_first) copied = {};

  const Slabs needed = slabs_of(block);
  const std::byte* memory = x;
  int64_t shift = 0;  // from a slab's number to its place in that memory
  if (lies_in_operand(needed)) {
    shift = needed.begin / padded_[0] * (window_.wide[0] - padded_[0]) - window_.before[0];
  } else {
    std::byte* lines = scratch + lines_start_;
    if (needed.begin < copied.begin || needed.end > copied.end) {
      copied = needed;
      for (int64_t sample = needed.begin / padded_[0]; sample * padded_[0] < needed.end; ++sample) {
        const int64_t first = sample * padded_[0];
        const int64_t begin = std::max(needed.begin, first);
        copy(0, begin - first, std::min(needed.end - first, padded_[0]), x + sample * window_.wide[0] * strides_[0],
             filler, lines + (begin - needed.begin) * padded_strides_[0]);
      }
    }
    memory = lines;
    shift = -copied.begin;
  }

  // A line at a time, because only the last axis changes along it.
  const int64_t step = window_.strides.back() * padded_strides_.back();
  for (int64_t row = 0; row < block.rows;) {
    int64_t rest = block.first_row + row;
    const int64_t line_end = std::min(block.rows, row + window_.narrow.back() - rest % window_.narrow.back());
    int64_t place = 0;
    for (size_t axis = padded_.size(); axis-- > 0; rest /= window_.narrow[axis])
      place += rest % window_.narrow[axis] * window_.strides[axis] * padded_strides_[axis];
    place += (rest * padded_[0] + shift) * padded_strides_[0];
    for (; row < line_end; ++row, place += step) origins[row] = memory + place;
  }
  return origins;
}

}  // namespace cntk::cpu
