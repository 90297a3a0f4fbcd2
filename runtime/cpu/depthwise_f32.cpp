// Depthwise convolution microkernels.

#include "cpu/depthwise_f32.h"

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/depthwise_f32.cpp"
#include <hwy/foreach_target.h>

#include "cpu/vector_math-inl.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): vector types can't be template arguments
HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {
namespace {

enum class Work : uint8_t { convolution, maximum, average };

template <class X>
HWY_INLINE Vec widened(const X* from, auto count, float zero) {
  if constexpr (std::is_same_v<X, uint8_t>) {
    const auto bytes =
        std::is_same_v<decltype(count), Whole> ? hn::LoadU(kNarrow, from) : hn::LoadN(kNarrow, from, lanes_of(count));
    return hn::ConvertTo(kTag, hn::PromoteTo(kInts, bytes)) - all(zero);
  } else {
    return load(from, count);
  }
}

/// Without masks, a part of a vector takes several branches, too much code to repeat for each tap.
constexpr bool kHasMasks = HWY_TARGET <= HWY_AVX3;

template <class X>
HWY_NOINLINE Vec widened_part(const X* from, int64_t count, float zero) {
  return widened(from, count, zero);
}

HWY_NOINLINE void store_part(Vec x, float* to, int64_t count) { store(x, to, count); }

template <class X, class Count>
HWY_INLINE Vec read(const X* from, Count count, float zero = 0) {
  if constexpr (kHasMasks || std::is_same_v<Count, Whole>) {
    return widened(from, count, zero);
  } else {
    return widened_part(from, count, zero);
  }
}

HWY_INLINE void write(Vec x, float* to, Whole /*count*/) { store(x, to); }
HWY_INLINE void write(Vec x, float* to, int64_t count) { kHasMasks ? store(x, to, count) : store_part(x, to, count); }

template <class X, int Pixels, int Vectors>
HWY_INLINE void fetch_ahead(const DepthwiseRun& run, int64_t pixel, int64_t channel) {
  constexpr int64_t kCacheLine = 64 / sizeof(X);
  const X* ahead = reinterpret_cast<const X*>(run.ahead) + (pixel * run.channels + channel * Pixels) * run.ahead_step;
  for (int64_t i = 0; i < Pixels * Vectors * kLanes * run.ahead_step; i += kCacheLine)
    __builtin_prefetch(ahead + i, 0, 2);
}

HWY_INLINE void finish(const DepthwiseRun& run, Vec sum, int64_t pixel, int64_t channel, auto count) {
  const int64_t place = pixel * run.channels + channel;
  if (run.addend != nullptr) sum += read(run.addend + place, count);
  write(run.activation.clips ? rectified(sum, all(run.activation.ceiling)) : sum, run.result + place, count);
}

void activate(const DepthwiseRun& run, int64_t pixel, int64_t pixels) {
  float* results = run.result + pixel * run.channels;
  if (run.activation.other != nullptr) run.activation.other(results, results, results, results, pixels * run.channels);
}

template <class X, Work work, int Pixels, int Vectors>
HWY_INLINE void convolve_block(const DepthwiseRun& run, int64_t pixel, int64_t channel, auto count) {
  const auto operand = [&](const DepthwiseRun::Tap& tap, int p, int v) {
    return read(reinterpret_cast<const X*>(tap.x) + (pixel + p) * run.x_step + channel + v * kLanes, count, run.zero);
  };
  constexpr bool kPools = work != Work::convolution;
  Vec sums[Pixels][Vectors];
  CNTK_UNROLLED(int p = 0; p < Pixels; ++p) {
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v) {
      sums[p][v] = kPools ? operand(run.taps[0], p, v) : read(run.bias + channel + v * kLanes, count);
    }
  }
  if (!kPools) fetch_ahead<X, Pixels, Vectors>(run, pixel, channel);
  for (const DepthwiseRun::Tap& tap : run.taps.subspan(kPools ? 1 : 0)) {
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v) {
      const Vec weights = kPools ? all(0) : read(tap.weights + channel + v * kLanes, count);
      CNTK_UNROLLED(int p = 0; p < Pixels; ++p) {
        const Vec x = operand(tap, p, v);
        sums[p][v] = work == Work::maximum ? larger(x, sums[p][v])
                     : kPools              ? x + sums[p][v]
                                           : hn::MulAdd(x, weights, sums[p][v]);
      }
    }
  }
  CNTK_UNROLLED(int p = 0; p < Pixels; ++p) {
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v) {
      if (work == Work::average) sums[p][v] /= all(run.divisor);
      kPools ? write(sums[p][v], run.result + (pixel + p) * run.channels + channel + v * kLanes, count)
             : finish(run, sums[p][v], pixel + p, channel + v * kLanes, count);
    }
  }
}

template <class X, Work work, int Pixels, int Vectors>
void convolve_pixels(const DepthwiseRun& given, int64_t pixel) {
  const DepthwiseRun run = given;  // The compiler then knows that stores leave it alone.
  int64_t channel = 0;
  for (; channel + Vectors * kLanes <= run.channels; channel += Vectors * kLanes)
    convolve_block<X, work, Pixels, Vectors>(run, pixel, channel, Whole{});
  for_vectors(run.channels - channel,
              [&](int64_t i, auto count) { convolve_block<X, work, Pixels, 1>(run, pixel, channel + i, count); });
  activate(run, pixel, Pixels);
}

/// Inside, the block has all its pixels, and they meet no padding.
template <class X, int Taps, int Stride, bool IsInside>
HWY_INLINE void slide_block(const DepthwiseRun& run, int64_t pixel, int64_t channel, auto count) {
  Vec sums[kSlidingPixels];
  CNTK_UNROLLED(Vec & sum : sums) sum = read(run.bias + channel, count);
  fetch_ahead<X, kSlidingPixels, 1>(run, pixel, channel);
  const int64_t first = pixel * Stride;
  for (const DepthwiseRun::Tap& line : run.taps) {
    Vec weights[Taps];
    CNTK_UNROLLED(int tap = 0; tap < Taps; ++tap)
    weights[tap] = read(line.weights + tap * run.channels + channel, count);
    const X* next = reinterpret_cast<const X*>(line.x) + first * run.channels + channel;
#pragma GCC unroll 20
    for (int column = 0; column < (kSlidingPixels - 1) * Stride + Taps; ++column, next += run.channels) {
      if (!IsInside && (first + column < run.line.begin || first + column >= run.line.end)) continue;
      const Vec x = read(next, count, run.zero);
      CNTK_UNROLLED(int p = 0; p < kSlidingPixels; ++p) {
        if (const int tap = column - p * Stride; tap >= 0 && tap < Taps) sums[p] = hn::MulAdd(x, weights[tap], sums[p]);
      }
    }
  }
  CNTK_UNROLLED(int p = 0; p < kSlidingPixels; ++p) {
    if (IsInside || pixel + p < run.pixels) finish(run, sums[p], pixel + p, channel, count);
  }
}

template <class X, int Taps, int Stride>
HWY_FLATTEN void slide(const DepthwiseRun& given) {
  // Bfloat16 comes only with AMX, and few processors lack AVX2. Elsewhere the general code will do.
  constexpr bool kIsCommon = std::is_same_v<X, hwy::bfloat16_t> ? kHasMasks : HWY_TARGET != HWY_SSE2;
  const DepthwiseRun run = given;
  for (int64_t pixel = 0; pixel < run.pixels; pixel += kSlidingPixels) {
    const int64_t last = pixel + kSlidingPixels - 1;
    const bool is_inside =
        pixel * Stride >= run.line.begin && last * Stride + Taps <= run.line.end && last < run.pixels;
    int64_t channel = 0;
    for (; kIsCommon && is_inside && channel + kLanes <= run.channels; channel += kLanes)
      slide_block<X, Taps, Stride, true>(run, pixel, channel, Whole{});
    for_vectors(run.channels - channel,
                [&](int64_t i, auto count) { slide_block<X, Taps, Stride, false>(run, pixel, channel + i, count); });
    activate(run, pixel, std::min<int64_t>(kSlidingPixels, run.pixels - pixel));
  }
}

template <class X>
void slide_any(const DepthwiseRun& run) {
  constexpr std::array kWays{slide<X, 3, 1>, slide<X, 3, 2>, slide<X, 5, 1>,
                             slide<X, 5, 2>, slide<X, 7, 1>, slide<X, 7, 2>};
  kWays[run.line.taps - 3 + run.line.stride - 1](run);
}

template <class X, Work work>
void convolve_run(const DepthwiseRun& run) {
  int64_t pixel = 0;
  for (; pixel + 4 <= run.pixels; pixel += 4) convolve_pixels<X, work, 4, 2>(run, pixel);
  for (; pixel + 2 <= run.pixels; pixel += 2) convolve_pixels<X, work, 2, 4>(run, pixel);
  if (pixel < run.pixels) convolve_pixels<X, work, 1, 4>(run, pixel);
}

template <class X>
void convolve(const DepthwiseRun& run) {
  run.line.slides() ? slide_any<X>(run) : convolve_run<X, Work::convolution>(run);
}

}  // namespace

void target_depthwise(const DepthwiseRun& run) {
  const bool is_half = run.type == DType::bf16;
  if (run.type == DType::u8) return convolve<uint8_t>(run);
  if (run.bias != nullptr) return is_half ? convolve<hwy::bfloat16_t>(run) : convolve<float>(run);
  if (run.taps.empty()) return void(std::fill_n(run.result, run.pixels * run.channels, 0.0F));
  if (run.divisor != 0) return convolve_run<float, Work::average>(run);
  is_half ? convolve_run<hwy::bfloat16_t, Work::maximum>(run) : convolve_run<float, Work::maximum>(run);
}

}  // namespace cntk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(modernize-avoid-c-arrays)

#if HWY_ONCE
namespace cntk::cpu {

HWY_EXPORT(target_depthwise);

void convolve_depthwise(const DepthwiseRun& run) { HWY_DYNAMIC_DISPATCH(target_depthwise)(run); }

}  // namespace cntk::cpu
#endif
