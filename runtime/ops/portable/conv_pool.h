#pragma once

#include "ops/portable.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): device code has no standard library
namespace cntk::portable {

/// Whether a value takes over from the maximum so far. NaN is larger than any number.
CNTK_FN bool exceeds(auto value, auto largest) {
  return !(value <= largest) && largest == largest;  // NOLINT(misc-redundant-expression)
}

/// A window that slides over up to four axes; unused axes have size 1. Position `o` of the output, at tap `t`,
/// reads position o * stride + t * dilation - pad of the input.
struct Window {
  static constexpr int kAxes = 4;
  int in[kAxes], out[kAxes], kernel[kAxes], stride[kAxes], dilation[kAxes], pad[kAxes];

  static CNTK_FN Index volume(const int* sizes) { return Index(sizes[0]) * sizes[1] * sizes[2] * sizes[3]; }

  /// Calls visit(tap, partner) for each tap that joins `position` to a partner within bounds. Forwards, `position`
  /// is in the output and the partner in the input; backwards, the other way round. Positions include the batch.
  template <bool backwards>
  CNTK_FN void for_each_tap(Index position, const auto& visit) const {
    const int* own = backwards ? in : out;
    const int* other = backwards ? out : in;
    int at[kAxes];
    for (int axis = kAxes - 1; axis >= 0; --axis) {
      at[axis] = int(position % own[axis]);
      position /= own[axis];
    }
    const auto along = [&](int axis, Index tap, Index partner, const auto& inner) {
      for (int t = 0; t < kernel[axis]; ++t) {
        const int reach = t * dilation[axis] - pad[axis];
        if (backwards && (at[axis] - reach) % stride[axis] != 0) continue;
        const int to = backwards ? (at[axis] - reach) / stride[axis] : at[axis] * stride[axis] + reach;
        if (to >= 0 && to < other[axis]) inner(tap * kernel[axis] + t, partner * other[axis] + to);
      }
    };
    along(0, 0, position, [&](Index t0, Index p0) {
      along(1, t0, p0,
            [&](Index t1, Index p1) { along(2, t1, p1, [&](Index t2, Index p2) { along(3, t2, p2, visit); }); });
    });
  }

  /// The position of the first maximum in the window of `target`. The values at neighbouring positions are `step`
  /// apart.
  CNTK_FN Index best_position(Index target, const auto* x, Index step) const {
    Index best = -1;
    decltype(widen(*x)) largest = 0;
    for_each_tap<false>(target, [&](Index, Index source) {
      const auto value = widen(x[source * step]);
      if (best >= 0 && !exceeds(value, largest)) return;
      best = source;
      largest = value;
    });
    return best;
  }
};

/// Channels last. A transposed convolution runs its window backwards.
struct Convolve {
  Window window;
  int in_channels, out_channels, groups, transposed;

  CNTK_FN void operator()(Index i, const auto* x, const auto* weights, const auto* bias, auto* out) const {
    const int channel = int(i % out_channels);
    const int ins = in_channels / groups;
    const int outs = out_channels / groups;
    const Index taps = Window::volume(window.kernel);
    const int first = channel / outs * ins;
    auto sum = accumulator(x) + widen(bias[channel]);
    const auto add = [&](Index tap, Index source) {
      for (int c = 0; c < ins; ++c) {
        const Index weight =
            transposed != 0 ? ((first + c) * taps + tap) * outs + channel % outs : (channel * taps + tap) * ins + c;
        sum += widen(x[source * in_channels + first + c]) * widen(weights[weight]);
      }
    };
    if (transposed != 0) {
      window.for_each_tap<true>(i / out_channels, add);
    } else {
      window.for_each_tap<false>(i / out_channels, add);
    }
    store(out + i, sum);
  }
};

/// The gradient of a convolution's weights, from its operand and the gradient of its result. Channels last.
struct ConvolveWeightGradient {
  Window window;
  Long batch;
  int in_channels, out_channels, groups;

  CNTK_FN void operator()(Index i, const auto* x, const auto* gradient, auto* out) const {
    const int ins = in_channels / groups;
    const Index taps = Window::volume(window.kernel);
    const Index channel = i / ins / taps;
    const Index input = channel / (out_channels / groups) * ins + i % ins;
    Window one_tap = window;
    Index tap = i / ins % taps;
    for (int axis = Window::kAxes - 1; axis >= 0; --axis) {
      one_tap.pad[axis] -= int(tap % window.kernel[axis]) * window.dilation[axis];
      one_tap.kernel[axis] = 1;
      tap /= window.kernel[axis];
    }
    auto sum = accumulator(x);
    for (Index target = 0; target < batch * Window::volume(window.out); ++target) {
      one_tap.for_each_tap<false>(target, [&](Index, Index source) {
        sum += widen(x[source * in_channels + input]) * widen(gradient[target * out_channels + channel]);
      });
    }
    store(out + i, sum);
  }
};

/// Channels last.
struct Pool {
  Window window;
  int channels, average, count_padding;

  CNTK_FN void operator()(Index i, const auto* x, auto* out) const {
    auto result = accumulator(x);
    int count = 0;
    window.for_each_tap<false>(i / channels, [&](Index, Index source) {
      const auto value = widen(x[source * channels + i % channels]);
      result = average != 0 ? result + value : count == 0 || exceeds(value, result) ? value : result;
      ++count;
    });
    if (average != 0 && count > 0) result /= count_padding != 0 ? Window::volume(window.kernel) : count;
    store(out + i, result);
  }
};

/// The tap of each window's first maximum.
struct PoolMaxima {
  Window window;
  int channels;

  CNTK_FN void operator()(Index i, const auto* x, auto* out) const {
    const Index best = window.best_position(i / channels, x + i % channels, channels);
    Index found = 0;
    window.for_each_tap<false>(i / channels, [&](Index tap, Index source) { found = source == best ? tap : found; });
    store(out + i, found);
  }
};

// The gradients of a pooling's operand x.

struct MaxPoolGradient {
  Window window;
  int channels;

  CNTK_FN void operator()(Index i, const auto* /*x*/, const auto* gradient, const auto* maxima, auto* out) const {
    auto sum = accumulator(gradient);
    window.for_each_tap<true>(i / channels, [&](Index tap, Index target) {
      const Index at = target * channels + i % channels;
      if (maxima[at] == tap) sum += widen(gradient[at]);
    });
    store(out + i, sum);
  }
};

struct AveragePoolGradient {
  Window window;
  int channels, count_padding;

  CNTK_FN Index divisor(Index target) const {
    if (count_padding != 0) return Window::volume(window.kernel);
    Index count = 0;
    window.for_each_tap<false>(target, [&](Index, Index) { ++count; });
    return count;
  }

  CNTK_FN void operator()(Index i, const auto* /*x*/, const auto* gradient, auto* out) const {
    auto sum = accumulator(gradient);
    window.for_each_tap<true>(i / channels, [&](Index, Index target) {
      sum += decltype(sum)(widen(gradient[target * channels + i % channels])) / divisor(target);
    });
    store(out + i, sum);
  }
};

/// Puts each pooled value where the maximum of its window lies in x. Where windows overlap, the last one wins.
struct Unpool {
  Window window;
  int channels;

  CNTK_FN void operator()(Index i, const auto* pooled, const auto* x, auto* out) const {
    const Index channel = i % channels;
    Long winner = -1;
    window.for_each_tap<true>(i / channels, [&](Index, Index target) {
      if (target > winner && window.best_position(target, x + channel, channels) == i / channels) winner = target;
    });
    store(out + i, winner < 0 ? 0 : widen(pooled[winner * channels + channel]));
  }
};

/// Max-pools x [batch, channels, height, width] over boxes [batch, count, 4] of inclusive corners x1, y1, x2, y2.
/// With `locates`, gives instead where in x each maximum lies, or -1 for an empty bin.
struct RoiPool {
  double scale;
  int count, channels, height, width, out_height, out_width, locates;

  CNTK_FN void operator()(Index i, const auto* x, const auto* boxes, auto* out) const {
    using Real = decltype(widen(*x));
    const Index plane = i / out_width / out_height;
    const auto* box = boxes + plane / channels * 4;
    const auto corner = [&](int which) {
      const double place = round(double(widen(box[which])) * scale);
      return place > -1e9 && place < 1e9 ? Long(place) : Long(0);
    };
    Long begin[2];
    Long end[2];
    for (int axis = 0; axis < 2; ++axis) {
      const Long span = corner(axis + 2) - corner(axis) + 1;
      const Real bin = Real(span < 1 ? 1 : span) / Real(axis == 0 ? out_width : out_height);
      const Index at = axis == 0 ? i % out_width : i / out_width % out_height;
      const Long limit = axis == 0 ? width : height;
      const auto clamp = [&](Long place) { return place < 0 ? 0 : place > limit ? limit : place; };
      begin[axis] = clamp(corner(axis) + Long(floor(Real(at) * bin)));
      end[axis] = clamp(corner(axis) + Long(ceil(Real(at + 1) * bin)));
    }
    const Long first = (plane / channels / count * channels + plane % channels) * height * width;
    Real best = 0;
    Long source = -1;
    for (Long row = begin[1]; row < end[1]; ++row) {
      for (Long place = first + row * width + begin[0]; place < first + row * width + end[0]; ++place) {
        if (source >= 0 && !exceeds(widen(x[place]), best)) continue;
        best = widen(x[place]);
        source = place;
      }
    }
    if (locates != 0) return store(out + i, source);
    store(out + i, best);
  }
};

}  // namespace cntk::portable
// NOLINTEND(modernize-avoid-c-arrays)
