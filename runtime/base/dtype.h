#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace cntk {

/// f16 and bf16 are storage types only: arithmetic on them is done in f32.
enum class DType : uint8_t { f32, f64, f16, bf16, i64, i32, i8, u8, boolean, i16, u16, u32, u64 };
constexpr DType kLastDType = DType::u64;

size_t size_of(DType dtype);
std::string_view name_of(DType dtype);

constexpr bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }
constexpr bool is_real(DType dtype) { return dtype == DType::f32 || dtype == DType::f64 || is_half(dtype); }
constexpr DType computed_as(DType dtype) { return is_half(dtype) ? DType::f32 : dtype; }

/// Converts `count` elements, which lie `from_stride` and `to_stride` elements apart.
/// Reals become integers by truncation, saturating; NaN becomes the lowest integer, so that it is never a valid index.
void convert(const void* from, DType from_type, int64_t from_stride, void* to, DType to_type, int64_t to_stride,
             int64_t count);

}  // namespace cntk
