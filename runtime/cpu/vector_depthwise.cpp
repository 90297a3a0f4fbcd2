#include "cpu/vector_depthwise.h"

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vector_depthwise.cpp"
#include <hwy/foreach_target.h>

#include "cpu/vector_math-inl.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): vector types can't be template arguments
HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {
namespace {

template <class X, bool Pools, int Pixels, int Vectors>
HWY_INLINE void convolve_block(const DepthwiseRun& run, int64_t pixel, int64_t channel, auto count) {
  Vec sums[Pixels][Vectors];
  CNTK_UNROLLED(int p = 0; p < Pixels; ++p) {
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v) {
      sums[p][v] = Pools ? all(run.taps.empty() ? 0 : -kInfinity) : load(run.bias + channel + v * kLanes, count);
    }
  }
  constexpr int64_t kCacheLine = 64 / sizeof(X);
  const X* ahead = reinterpret_cast<const X*>(run.ahead) + (pixel * run.channels + channel * Pixels) * run.ahead_step;
  for (int64_t i = 0; i < Pixels * Vectors * kLanes * run.ahead_step; i += kCacheLine)
    __builtin_prefetch(ahead + i, 0, 2);
  const int64_t first = pixel * run.x_step + channel;
  for (const DepthwiseRun::Tap& tap : run.taps) {
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v) {
      const Vec weights = Pools ? all(0) : load(tap.weights + channel + v * kLanes, count);
      CNTK_UNROLLED(int p = 0; p < Pixels; ++p) {
        const Vec x = load(reinterpret_cast<const X*>(tap.x) + first + p * run.x_step + v * kLanes, count);
        sums[p][v] = Pools ? hn::Max(sums[p][v], x) : hn::MulAdd(x, weights, sums[p][v]);
      }
    }
  }
  CNTK_UNROLLED(int p = 0; p < Pixels; ++p) {
    CNTK_UNROLLED(int v = 0; v < Vectors; ++v) {
      const int64_t place = (pixel + p) * run.channels + channel + v * kLanes;
      const Vec sum = run.addend != nullptr ? sums[p][v] + load(run.addend + place, count) : sums[p][v];
      store(run.activation.clips ? rectified(sum, all(run.activation.ceiling)) : sum, run.result + place, count);
    }
  }
}

template <class X, bool Pools, int Pixels, int Vectors>
void convolve_pixels(const DepthwiseRun& given, int64_t pixel) {
  const DepthwiseRun run = given;  // The compiler then knows that stores leave it alone.
  int64_t channel = 0;
  for (; channel + Vectors * kLanes <= run.channels; channel += Vectors * kLanes)
    convolve_block<X, Pools, Pixels, Vectors>(run, pixel, channel, Whole{});
  for_vectors(run.channels - channel,
              [&](int64_t i, auto count) { convolve_block<X, Pools, Pixels, 1>(run, pixel, channel + i, count); });
  float* results = run.result + pixel * run.channels;
  if (run.activation.other != nullptr) run.activation.other(results, results, results, results, Pixels * run.channels);
}

template <class X, bool Pools>
void convolve_run(const DepthwiseRun& run) {
  int64_t pixel = 0;
  for (; pixel + 4 <= run.pixels; pixel += 4) convolve_pixels<X, Pools, 4, 2>(run, pixel);
  for (; pixel + 2 <= run.pixels; pixel += 2) convolve_pixels<X, Pools, 2, 4>(run, pixel);
  if (pixel < run.pixels) convolve_pixels<X, Pools, 1, 4>(run, pixel);
}

}  // namespace

void target_depthwise(const DepthwiseRun& run) {
  if (!run.is_half) return convolve_run<float, false>(run);
  run.bias != nullptr ? convolve_run<hwy::bfloat16_t, false>(run) : convolve_run<hwy::bfloat16_t, true>(run);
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
