#include "cpu/vector_epilogue.h"

#include <algorithm>
#include <utility>

// Highway compiles the rest of this file once for each instruction set. AVX3_SPR rounds to bfloat16 in one instruction.
#undef HWY_DISABLED_TARGETS
#define HWY_DISABLED_TARGETS (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX10_2 | HWY_ALL_SVE)
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/vector_epilogue.cpp"
#include <hwy/foreach_target.h>

#include "cpu/vector_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace cntk::cpu::HWY_NAMESPACE {
namespace {

template <class D>
HWY_INLINE auto load_as(D tag, const hn::TFromD<D>* from, auto count) {
  return std::is_same_v<decltype(count), Whole> ? hn::LoadU(tag, from) : hn::LoadN(tag, from, lanes_of(count));
}

template <class D>
HWY_INLINE void store_as(hn::Vec<D> x, D tag, hn::TFromD<D>* to, auto count) {
  std::is_same_v<decltype(count), Whole> ? hn::StoreU(x, tag, to) : hn::StoreN(x, tag, to, lanes_of(count));
}

HWY_INLINE auto to_halves(Vec x) { return hn::BitCast(kHalves, hn::DemoteTo(kBf16, x)); }

/// With `IsBare` the layer has no more than a bias and a clip, and the loop is free of branches.
/// It holds copies, so that the compiler knows that stores leave them alone.
template <class Result, bool IsBytes, bool IsBare>
struct Finishing {
  Epilogue layer;
  Sums sums;
  float steps_in_one = 1 / layer.result_scale;

  int64_t place_of(int64_t row, int64_t i) const {
    return (sums.first_row + row) * layer.columns + sums.first_column + i;
  }
  float* sum_at(int64_t row, int64_t i) const { return static_cast<float*>(sums.values) + row * sums.stride + i; }

  void put(Vec real, int64_t place, auto count) const {
    Result* to = static_cast<Result*>(layer.result) + place;
    if (!IsBare && sizeof(Result) == 1 && layer.reals != nullptr) store(real, layer.reals + place, count);
    if constexpr (sizeof(Result) == 4) store(real, to, count);
    if constexpr (sizeof(Result) == 2) store_as(to_halves(real), kHalves, to, count);
    if constexpr (sizeof(Result) == 1)
      store_as(to_bytes(real * all(steps_in_one), layer.result_zero), kNarrow, to, count);
  }

  Vec addend_at(int64_t place, auto count) const {
    const bool is_real = IsBytes || layer.addend_type == DType::f32;
    const auto* first = static_cast<const uint16_t*>(layer.addend) + (is_real ? 2 * place : place);
    // Rows lie far apart, so the processor would not guess which come next.
    constexpr int64_t kAhead = 128;
    __builtin_prefetch(first + kAhead, 0, 2);
    if (is_real) return load(reinterpret_cast<const float*>(first), count);
    return load(reinterpret_cast<const hwy::bfloat16_t*>(first), count);
  }

  /// Leaves them among the sums if they still need an activation.
  void finish_columns(int64_t i, auto count) const {
    const int64_t column = sums.first_column + i;
    const Vec floor = all(layer.activation.clips ? 0 : -kInfinity);
    const Vec ceiling = all(layer.activation.clips ? layer.activation.ceiling : kInfinity);
    const Vec bias = load(layer.bias + column);
    const Vec factor = IsBytes ? load(layer.scales + column) * all(layer.operand_scale) : all(1);
    const auto offset =
        IsBytes ? hn::LoadU(kInts, layer.column_sums + column) * hn::Set(kInts, layer.operand_zero) : hn::Zero(kInts);
    for (int64_t row = 0; row < sums.rows; ++row) {
      Vec real = load(sum_at(row, i));
      if constexpr (IsBytes) {
        auto exact = hn::BitCast(kInts, real) - offset;
        if (!IsBare && sums.row_sums != nullptr)
          exact -= hn::Set(kInts, sums.row_sums[row]) * hn::LoadU(kInts, layer.weight_zeros + column);
        real = hn::ConvertTo(kTag, exact);
      }
      real = hn::MulAdd(real, factor, bias);
      if (!IsBare && layer.addend != nullptr) real += addend_at(place_of(row, i), count);
      real = clamped(real, floor, ceiling);
      !IsBare&& layer.activation.other != nullptr ? store(real, sum_at(row, i)) : put(real, place_of(row, i), count);
    }
  }

  void run() const {
    for_vectors(sums.columns, [&](int64_t i, auto count) { finish_columns(i, count); });
    if (IsBare || layer.activation.other == nullptr) return;
    layer.activation.finish(sum_at(0, 0), sums.stride, sums.rows, sums.columns);
    for (int64_t row = 0; row < sums.rows; ++row)
      for_vectors(sums.columns, [&](int64_t i, auto count) { put(load(sum_at(row, i)), place_of(row, i), count); });
  }
};

template <class Result, bool IsBytes>
HWY_FLATTEN void finish_as(const Epilogue& layer, const Sums& sums) {
  const bool is_bare = layer.addend == nullptr && layer.reals == nullptr && layer.activation.other == nullptr &&
                       sums.row_sums == nullptr;
  is_bare ? Finishing<Result, IsBytes, true>{layer, sums}.run() : Finishing<Result, IsBytes, false>{layer, sums}.run();
}

void finish(const Epilogue& layer, const Sums& sums) {
  if (layer.scales != nullptr)
    return layer.result_type == DType::u8 ? finish_as<uint8_t, true>(layer, sums) : finish_as<float, true>(layer, sums);
  layer.result_type == DType::bf16 ? finish_as<uint16_t, false>(layer, sums) : finish_as<float, false>(layer, sums);
}

/// Calls move(from, to, count to read, count to write) for each vector of each pixel.
template <int64_t Lanes>
HWY_INLINE void for_padded_pixels(int64_t pixels, int64_t channels, int64_t pitch, const auto& move) {
  if (pitch == channels) pitch = channels *= std::exchange(pixels, 1);
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    int64_t i = 0;
    for (; i + Lanes <= channels; i += Lanes) move(pixel * channels + i, pixel * pitch + i, Whole{}, Whole{});
    for (; i < pitch; i += Lanes)
      move(pixel * channels + i, pixel * pitch + i, std::max<int64_t>(channels - i, 0), pitch - i);
  }
}

void narrow(const float* from, uint16_t* to, int64_t pixels, int64_t channels, int64_t pitch) {
  // Several pixels of a colour image fit in a vector.
  if (channels < pitch && kLanes % pitch == 0 && pixels * pitch >= 2 * kLanes) {
    const int64_t together = kLanes / pitch;
    const auto lanes = hn::And(hn::Iota(kInts, 0), hn::Set(kInts, static_cast<int32_t>(pitch - 1)));
    const auto is_channel = hn::RebindMask(kTag, lanes < hn::Set(kInts, static_cast<int32_t>(channels)));
    for (; pixels >= together; pixels -= together, from += together * channels, to += kLanes)
      hn::StoreU(to_halves(hn::Expand(load(from, together * channels), is_channel)), kHalves, to);
  }
  for_padded_pixels<kLanes>(pixels, channels, pitch, [&](int64_t source, int64_t target, auto read, auto written) {
    store_as(to_halves(load(from + source, read)), kHalves, to + target, written);
  });
}

void spread(const uint8_t* from, uint8_t* to, int64_t pixels, int64_t channels, int64_t pitch) {
  constexpr hn::ScalableTag<uint8_t> kBytes;
  for_padded_pixels<4 * kLanes>(pixels, channels, pitch, [&](int64_t source, int64_t target, auto read, auto written) {
    store_as(load_as(kBytes, from + source, read), kBytes, to + target, written);
  });
}

}  // namespace

const EpilogueOps& target_epilogue() {
  static constexpr EpilogueOps kOps{finish, narrow, spread};
  return kOps;
}

}  // namespace cntk::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace cntk::cpu {

HWY_EXPORT(target_epilogue);

const EpilogueOps& epilogue_ops() { return HWY_DYNAMIC_DISPATCH(target_epilogue)(); }

}  // namespace cntk::cpu
#endif
