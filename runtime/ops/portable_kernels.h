// Kernels that compile both for the host and, as run-time source, for a GPU. Each computes one item of its output,
// and its pointers may be to any storage type. They are the plain reference for tuned kernels, and serve where a back
// end has none. The includer provides CNTK_FN, Index, widen(), accumulator(), store() and the functions of <cmath>.
#ifndef CNTK_PORTABLE_KERNELS
#define CNTK_PORTABLE_KERNELS

// NOLINTBEGIN(modernize-avoid-c-arrays): device code has no standard library
namespace cntk::portable {

using Long = long long;

/// data [outer, extent, inner] at indices [count]. An index out of range gives `fill`.
struct Gather {
  double fill;
  Long extent, count, inner;

  CNTK_FN void operator()(Index i, const auto* data, const auto* indices, auto* out) const {
    const Index row = i / Index(inner);
    const Long index = indices[row % Index(count)];
    if (index < 0 || index >= extent) return store(out + i, fill);
    store(out + i, widen(data[(row / Index(count) * extent + index) * inner + i % Index(inner)]));
  }
};

/// a [batch, m, k] times b [batch, k, n]. An item is a run of columns, which lets a compiler vectorise.
struct MatMul {
  static constexpr int kRun = 64;
  Long m, k, n;

  CNTK_FN void operator()(Index i, const auto* a, const auto* b, auto* out) const {
    const Long runs = (n + kRun - 1) / kRun;
    const Long row = i / runs;
    const Long first = i % runs * kRun;
    const Long count = n - first < kRun ? n - first : kRun;
    decltype(widen(*a) * widen(*b)) sums[kRun] = {};
    for (Long inner = 0; inner < k; ++inner) {
      const auto factor = widen(a[row * k + inner]);
      const auto* line = b + (row / m * k + inner) * n + first;
      for (Long j = 0; j < count; ++j) sums[j] += factor * widen(line[j]);
    }
    for (Long j = 0; j < count; ++j) store(out + row * n + first + j, sums[j]);
  }
};

/// Compressed rows, written out as [rows, width].
struct Densify {
  Long width;

  CNTK_FN void operator()(Index i, const auto* starts, const auto* indices, const auto* values, auto* out) const {
    const Index row = i / Index(width);
    auto sum = accumulator(values);
    for (Long entry = starts[row]; entry < starts[row + 1]; ++entry) {
      if (indices[entry] == i % Index(width)) sum += widen(values[entry]);
    }
    store(out + i, sum);
  }
};

/// Compressed rows times table [.., width], plus bias.
struct Lookup {
  Long width;

  CNTK_FN void operator()(Index i, const auto* starts, const auto* table, const auto* bias, const auto* indices,
                          const auto* values, auto* out) const {
    const Index row = i / Index(width);
    const Index column = i % Index(width);
    auto sum = accumulator(values) + widen(bias[column]);
    for (Long entry = starts[row]; entry < starts[row + 1]; ++entry) {
      sum += widen(values[entry]) * widen(table[indices[entry] * width + column]);
    }
    store(out + i, sum);
  }
};

enum class Reduction : int { sum, mean, max, min, product, log_sum_exp };

CNTK_FN auto reduce(Reduction kind, const auto* first, Long count, Long step) {
  using Sum = decltype(accumulator(first));
  Sum result = kind == Reduction::product ? 1 : 0;
  if (count == 0) return result;
  result = widen(*first);
  for (Long j = 1; j < count; ++j) {
    const Sum value = widen(first[j * step]);
    if (kind == Reduction::sum || kind == Reduction::mean) {
      result += value;
    } else if (kind == Reduction::product) {
      result *= value;
    } else if (value != value || (kind == Reduction::min ? value < result : value > result)) {
      result = value;
    }
  }
  if (kind == Reduction::mean) return Sum(result / Sum(count));
  if constexpr (Sum(0.5) != Sum(0)) {
    if (kind == Reduction::log_sum_exp && result - result == 0) {
      Sum sum = 0;
      for (Long j = 0; j < count; ++j) sum += exp(widen(first[j * step]) - result);
      result += log(sum);
    }
  }
  return result;
}

/// x [outer, extent, inner] over its middle axis.
struct Reduce {
  Long extent, inner;
  Reduction kind;

  CNTK_FN void operator()(Index i, const auto* x, auto* out) const {
    store(out + i, reduce(kind, x + i / Index(inner) * extent * inner + i % Index(inner), extent, inner));
  }
};

/// x [frames, inner] over the frames of each segment.
struct SegmentReduce {
  Long inner;
  Reduction kind;

  CNTK_FN void operator()(Index i, const auto* x, const auto* offsets, auto* out) const {
    const Index segment = i / Index(inner);
    const Long count = offsets[segment + 1] - offsets[segment];
    store(out + i, reduce(kind, x + offsets[segment] * inner + i % Index(inner), count, inner));
  }
};

/// The k best along the middle axis of x [outer, extent, inner], best first; the earlier of equals wins.
struct TopK {
  Long extent, inner, k;
  int sign;

  CNTK_FN void operator()(Index i, const auto* x, auto* values, auto* indices) const {
    const auto* line = x + i / Index(inner) * extent * inner + i % Index(inner);
    const auto precedes = [&](Long a, Long b) {
      const auto first = widen(line[a * inner]);
      const auto second = widen(line[b * inner]);
      if (first != first || second != second) return second != second && (first == first || a < b);
      return first == second ? a < b : (first > second) == (sign > 0);
    };
    Long previous = -1;
    for (Long rank = 0; rank < k; ++rank) {
      Long best = -1;
      for (Long j = 0; j < extent; ++j) {
        if ((previous < 0 || precedes(previous, j)) && (best < 0 || precedes(j, best))) best = j;
      }
      const Long place = (i / Index(inner) * k + rank) * inner + i % Index(inner);
      store(values + place, widen(line[best * inner]));
      indices[place] = previous = best;
    }
  }
};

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

/// Channels last.
struct Pool {
  Window window;
  int channels, average, count_padding;

  CNTK_FN void operator()(Index i, const auto* x, auto* out) const {
    auto result = accumulator(x);
    int count = 0;
    window.for_each_tap<false>(i / channels, [&](Index, Index source) {
      const auto value = widen(x[source * channels + i % channels]);
      result = average != 0 ? result + value : count == 0 || value > result ? value : result;
      ++count;
    });
    if (average != 0 && count > 0) result /= count_padding != 0 ? Window::volume(window.kernel) : count;
    store(out + i, result);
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
      Long best = -1;
      window.for_each_tap<false>(target, [&](Index, Index source) {
        if (best < 0 || widen(x[source * channels + channel]) > widen(x[best * channels + channel])) best = source;
      });
      if (best == i / channels && target > winner) winner = target;
    });
    store(out + i, winner < 0 ? 0 : widen(pooled[winner * channels + channel]));
  }
};

/// Max-pools x [batch, channels, height, width] over boxes [batch, count, 4] of inclusive corners x1, y1, x2, y2.
struct RoiPool {
  double scale;
  int count, channels, height, width, out_height, out_width;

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
    const auto* image = x + (plane / channels / count * channels + plane % channels) * height * width;
    Real best = 0;
    for (Long row = begin[1]; row < end[1]; ++row) {
      for (Long column = begin[0]; column < end[0]; ++column) {
        const Real value = widen(image[row * width + column]);
        if ((row == begin[1] && column == begin[0]) || value > best) best = value;
      }
    }
    store(out + i, best);
  }
};

/// Numbers in (0, 1), from SplitMix64 of the seed, the call's number and the position.
struct RandomUniform {
  unsigned long long seed;

  CNTK_FN void operator()(Index i, const auto* call, auto* out) const {
    const auto mix = [](unsigned long long z) {
      z = (z ^ (z >> 30U)) * 0xbf58476d1ce4e5b9ULL;
      z = (z ^ (z >> 27U)) * 0x94d049bb133111ebULL;
      return z ^ (z >> 31U);
    };
    const auto bits = mix(mix(mix(seed) + *call) + (i + 1ULL) * 0x9e3779b97f4a7c15ULL);
    store(out + i, (double(bits >> 41U) + 0.5) / 8388608.0);
  }
};

}  // namespace cntk::portable
// NOLINTEND(modernize-avoid-c-arrays)

#endif
