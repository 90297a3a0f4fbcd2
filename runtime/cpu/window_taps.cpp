#include "cpu/window_taps.h"

#include <algorithm>

namespace cntk::cpu {

bool is_pointwise(const Call& call) {
  if (!call.attributes().has("kernel")) return true;
  const WindowSizes window(call);
  return element_count(window.kernel) * element_count(window.strides) == 1 && window.wide == window.narrow &&
         std::ranges::all_of(window.before, [](int64_t pad) { return pad == 0; });
}

WindowTaps::WindowTaps(const Call& call)
    : window_(call), strides_(row_major_strides(call.in[0])), offsets_(element_count(window_.kernel)) {
  const Ints tap_strides = row_major_strides(window_.kernel);
  for (size_t axis = 0; axis < window_.kernel.size(); ++axis) {
    for (int64_t tap = 0; tap < count(); ++tap) {
      reaches_.push_back(tap / tap_strides[axis] % window_.kernel[axis] * window_.dilations[axis]);
      offsets_[tap] += reaches_.back() * strides_[axis + 1];
    }
  }
}

template <class T>
void WindowTaps::find(const T* x, const T* outside, int64_t first, int64_t pixels, const T** taps) const {
  const int64_t tap_count = count();
  const int64_t last_axis = std::ssize(window_.kernel) - 1;
  const int64_t step = window_.strides.back() * strides_[last_axis + 1];
  // Marks the taps that fall off an axis, for a window that starts at `start` on it.
  const auto cut_off = [&](int64_t axis, int64_t start, const T** row) {
    const int64_t* reaches = &reaches_[axis * tap_count];
    const int64_t extent = window_.wide[axis];
    if (start >= 0 && start + reaches[tap_count - 1] < extent) return;
    for (int64_t tap = 0; tap < tap_count; ++tap)
      row[tap] = static_cast<uint64_t>(start + reaches[tap]) < static_cast<uint64_t>(extent) ? row[tap] : outside;
  };
  // A line at a time, because only the last axis changes along it.
  for (const int64_t end = first + pixels; first < end;) {
    std::array<int64_t, 8> starts{};
    int64_t rest = first;
    int64_t origin = 0;
    for (int64_t axis = last_axis; axis >= 0; rest /= window_.narrow[axis--]) {
      starts.at(axis) = rest % window_.narrow[axis] * window_.strides[axis] - window_.before[axis];
      origin += starts[axis] * strides_[axis + 1];
    }
    origin += rest * strides_[0];
    const int64_t line_end = std::min(end, round_up(first + 1, window_.narrow.back()));
    for (; first < line_end; ++first, origin += step, starts[last_axis] += window_.strides.back(), taps += tap_count) {
      std::ranges::transform(offsets_, taps, [=](int64_t offset) { return x + (origin + offset); });
      for (int64_t axis = 0; axis <= last_axis; ++axis) cut_off(axis, starts[axis], taps);
    }
  }
}

template void WindowTaps::find(const float*, const float*, int64_t, int64_t, const float**) const;
template void WindowTaps::find(const uint8_t*, const uint8_t*, int64_t, int64_t, const uint8_t**) const;

}  // namespace cntk::cpu
