#include "base/dtype.h"

#include <hwy/base.h>

#include <array>
#include <cstring>
#include <limits>
#include <type_traits>

#include "base/processor.h"

namespace cntk {
namespace {

struct Boolean {
  uint8_t byte;
};

template <class Visitor>
void visit(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::f32:
      return visitor(float{});
    case DType::f64:
      return visitor(double{});
    case DType::f16:
      return visitor(hwy::float16_t{});
    case DType::bf16:
      return visitor(hwy::bfloat16_t{});
    case DType::i64:
      return visitor(int64_t{});
    case DType::i32:
      return visitor(int32_t{});
    case DType::i8:
      return visitor(int8_t{});
    case DType::u8:
      return visitor(uint8_t{});
    case DType::boolean:
      return visitor(Boolean{});
    case DType::i16:
      return visitor(int16_t{});
    case DType::u16:
      return visitor(uint16_t{});
    case DType::u32:
      return visitor(uint32_t{});
    case DType::u64:
      return visitor(uint64_t{});
  }
}

template <class To, class From>
To convert_one(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_same_v<From, Boolean>) {
    return convert_one<To>(value.byte != 0 ? 1 : 0);
  } else if constexpr (std::is_same_v<From, hwy::float16_t>) {
    return convert_one<To>(hwy::F32FromF16(value));
  } else if constexpr (std::is_same_v<From, hwy::bfloat16_t>) {
    return convert_one<To>(hwy::F32FromBF16(value));
  } else if constexpr (std::is_same_v<To, Boolean>) {
    return Boolean{static_cast<uint8_t>(value != 0)};
  } else if constexpr (std::is_same_v<To, hwy::float16_t>) {
    return hwy::F16FromF32(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, hwy::bfloat16_t>) {
    return hwy::BF16FromF32(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    return value > static_cast<From>(Limits::lowest()) ? static_cast<To>(value) : Limits::lowest();
  } else {
    return static_cast<To>(value);
  }
}

}  // namespace

size_t size_of(DType dtype) {
  size_t size = 0;
  visit(dtype, [&](auto element) { size = sizeof(element); });
  return size;
}

std::string_view name_of(DType dtype) {
  constexpr std::array<std::string_view, 13> kNames{"float32", "float64", "float16", "bfloat16", "int64",
                                                    "int32",   "int8",    "uint8",   "bool",     "int16",
                                                    "uint16",  "uint32",  "uint64"};
  return kNames.at(static_cast<size_t>(dtype));
}

void convert(const void* from, DType from_type, int64_t from_stride, void* to, DType to_type, int64_t to_stride,
             int64_t count) {
  if (count == 0) return;
  if (from_type == to_type && from_stride == 1 && to_stride == 1) {
    std::memcpy(to, from, count * size_of(to_type));
    return;
  }
  const bool narrows = from_type == DType::f32 && to_type == DType::f16;
  const bool widens = from_type == DType::f16 && to_type == DType::f32;
  const bool in_groups = (narrows || widens) && from_stride == 1 && to_stride == 1;
  const int64_t done = in_groups ? processor::convert_halves(from, to, narrows, count) : 0;
  visit(from_type, [&]<class From>(From) {
    visit(to_type, [&]<class To>(To) {
      for (int64_t i = done; i < count; ++i) {
        From element;  // The source may lie unaligned in a file.
        std::memcpy(&element, static_cast<const std::byte*>(from) + i * from_stride * int64_t{sizeof(From)},
                    sizeof(From));
        static_cast<To*>(to)[i * to_stride] = convert_one<To>(element);
      }
    });
  });
}

}  // namespace cntk
