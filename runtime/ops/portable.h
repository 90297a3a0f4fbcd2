#pragma once

#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>
#include <utility>

#include "base/error.h"
#include "graph/operation.h"

// The kernels in portable/ compile both for the host and, as run-time source, for a GPU. Each computes one item of its
// output, and its pointers may be to any storage type. They are the plain reference for tuned kernels, and serve where
// a back end has none. Each file there may use only the following, which a device provides too.
#define CNTK_FN inline
namespace cntk::portable {

using Index = int64_t;
using Long = long long;
using std::ceil, std::exp, std::floor, std::log, std::round;

auto widen(auto value) { return value; }

template <class T>
auto accumulator(const T* /*elements*/) {
  return std::conditional_t<std::is_floating_point_v<T>, double, decltype(T{} + int64_t{})>{};
}

/// For a sum of very many terms. A device's ordinary accumulator may be float32.
auto long_accumulator(const auto* elements) { return accumulator(elements); }

template <class T>
void store(T* place, auto value) {
  if constexpr (std::is_integral_v<T> && std::is_floating_point_v<decltype(value)>) {
    using Limits = std::numeric_limits<T>;
    *place = value >= static_cast<double>(Limits::max())     ? Limits::max()
             : value > static_cast<double>(Limits::lowest()) ? static_cast<T>(value)
                                                             : Limits::lowest();
  } else {
    *place = static_cast<T>(value);
  }
}

}  // namespace cntk::portable

namespace cntk {

/// One of the kernels in portable/, set up for a call. It takes the call's buffers, in order.
struct PortableKernel {
  std::string_view name;
  std::vector<std::byte> settings;  ///< the kernel object
  int64_t items;
  int64_t work_per_item;
  void (*run)(const void* settings, void* const* buffers, int64_t begin, int64_t end);
  /// The settings are the same in every call, so generated code may hold them as constants.
  bool fixed_settings = false;
};

/// `Elements` are the host types of the buffers.
template <class... Elements, class Kernel>
PortableKernel make_portable(std::string_view name, const Kernel& kernel, int64_t items, int64_t work_per_item) {
  std::vector<std::byte> settings(sizeof kernel);
  std::memcpy(settings.data(), &kernel, sizeof kernel);
  const auto run = [](const void* erased, void* const* buffers, int64_t begin, int64_t end) {
    [&]<size_t... I>(std::index_sequence<I...>) {
      const Kernel body = *static_cast<const Kernel*>(erased);
      for (int64_t i = begin; i < end; ++i) body(i, static_cast<Elements*>(buffers[I])...);
    }(std::index_sequence_for<Elements...>{});
  };
  return {name, std::move(settings), items, work_per_item, run};
}

/// Calls make(T{}) with the type in which the host computes on `dtype`.
template <class Make>
auto for_real_type(DType dtype, const Make& make) {
  if (!is_real(dtype)) refuse("{} is not supported here", name_of(dtype));
  return dtype == DType::f64 ? make(double{}) : make(float{});
}

template <class Make>
auto for_any_type(DType dtype, const Make& make) {
  if (dtype == DType::i64) return make(int64_t{});
  if (dtype == DType::i32) return make(int32_t{});
  if (dtype == DType::i8) return make(int8_t{});
  if (dtype == DType::i16) return make(int16_t{});
  if (dtype == DType::u16) return make(uint16_t{});
  if (dtype == DType::u32) return make(uint32_t{});
  if (dtype == DType::u64) return make(uint64_t{});
  return is_real(dtype) ? for_real_type(dtype, make) : make(uint8_t{});
}

}  // namespace cntk
