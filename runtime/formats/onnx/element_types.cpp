#include "formats/onnx/element_types.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "formats/onnx/idioms.h"

namespace cntk::onnx {
namespace {

/// In the order of DType.
constexpr std::array kElementTypes{1, 11, 10, 16, 7, 6, 3, 2, 9, 5, 4, 12, 13};

constexpr auto kNarrowTypes = std::to_array<NarrowType>({
    {10, DType::f32, 16, -65504, 65504, 10, 15, true},            // float16
    {16, DType::f32, 16, -0x1.fep127, 0x1.fep127, 7, 127, true},  // bfloat16
    {17, DType::f32, 8, -448, 448, 3, 7},                         // float8 E4M3FN
    {18, DType::f32, 8, -240, 240, 3, 8},                         // float8 E4M3FNUZ
    {19, DType::f32, 8, -57344, 57344, 2, 15, true},              // float8 E5M2
    {20, DType::f32, 8, -57344, 57344, 2, 16},                    // float8 E5M2FNUZ
    {23, DType::f32, 4, -6, 6, 1, 1},                             // float4 E2M1
    {27, DType::f32, 6, -7.5, 7.5, 3, 1},                         // float6 E2M3
    {28, DType::f32, 6, -28, 28, 2, 3},                           // float6 E3M2
    {24, DType::f32, 8, 0x1p-127, 0x1p127, 0, 127},               // float8 E8M0
    {21, DType::u8, 4, 0, 15},
    {22, DType::i8, 4, -8, 7},
    {25, DType::u8, 2, 0, 3},
    {26, DType::i8, 2, -2, 1},
});

}  // namespace

const NarrowType* narrow_type(int64_t element_type) {
  const auto* found = std::ranges::find(kNarrowTypes, element_type, &NarrowType::number);
  return found == kNarrowTypes.end() ? nullptr : found;
}

bool is_half_type(int64_t element_type) {
  return element_type == element_type_of(DType::f16) || element_type == element_type_of(DType::bf16);
}

DType dtype_of(int64_t element_type) {
  const auto* found = std::ranges::find(kElementTypes, element_type);
  if (found != kElementTypes.end()) return static_cast<DType>(found - kElementTypes.begin());
  if (const NarrowType* narrow = narrow_type(element_type)) return narrow->widened;
  constexpr int64_t kString = 8;
  if (element_type == kString) refuse("strings are not supported");
  refuse("the element type {} is not supported", element_type);
}

int32_t element_type_of(DType dtype) { return kElementTypes[static_cast<size_t>(dtype)]; }

double decoded(const NarrowType& type, unsigned bits) {
  const auto code = static_cast<int>(bits);
  const int sign_bit = 1 << (type.bits - 1);
  if (!is_real(type.widened)) return code > type.highest ? code - 2 * sign_bit : code;
  if (type.lowest > 0) return code == UINT8_MAX ? NAN : std::ldexp(1, code - type.bias);
  // The types whose bias is even have NaN in the place of minus zero.
  if (code == sign_bit && type.bias % 2 == 0) return NAN;
  const int one = 1 << type.fraction_bits;
  const int exponent = code % sign_bit / one;
  double magnitude =
      std::ldexp(code % one + (exponent > 0 ? one : 0), std::max(exponent, 1) - type.bias - type.fraction_bits);
  if (magnitude > type.highest) magnitude = type.has_infinity && code % one == 0 ? HUGE_VAL : NAN;
  return code >= sign_bit ? -magnitude : magnitude;
}

Value rounded(const Value& x, const NarrowType& type, bool saturates) {
  const Value power = clamp(call(Fn::binade, {x}), std::ldexp(1, 1 - type.bias), 0x1p127);
  const Value spacing = power * std::ldexp(1, -type.fraction_bits);
  const Value nearest = call(Fn::round, {x / spacing}) * spacing;
  // Float4 and float6 have neither infinity nor NaN.
  if (type.bits < 8) return select(equal(x, x), clamp(nearest, type.lowest, type.highest), 0);
  if (saturates) return clamp(nearest, type.lowest, type.highest);
  return select(less(number(x, type.highest), call(Fn::abs, {nearest})), x * (type.has_infinity ? HUGE_VAL : NAN),
                nearest);
}

}  // namespace cntk::onnx
