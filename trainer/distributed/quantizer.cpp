#include "distributed/quantizer.h"

#include <cmath>

#include "distributed/sign_bits.h"
#include "ops/elementwise.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"

namespace cntk::distributed {
namespace {

constexpr int kByte = 8;

struct Coded {
  Value codes, lowest, step;
};

Value row_sums(const Value& x) { return reduce(x, "sum", {1}); }
Value row_means(const Value& x) { return reduce(x, "mean", {1}); }
Value quotient(const Value& a, const Value& b) { return a * call(Fn::guarded_reciprocal, {b}); }

Coded in_two_levels(const Value& x, bool splits_at_zero) {
  const Value is_high = call(Fn::greater_equal, {x, splits_at_zero ? number(x, 0) : row_means(x)});
  const Value highs = row_sums(is_high);
  const Value high_sum = row_sums(x * is_high);
  const Value low = quotient(row_sums(x) - high_sum, static_cast<double>(x.dim(1).constant()) - highs);
  return {is_high, low, quotient(high_sum, highs) - low};
}

Coded in_even_levels(const Value& x, int bits) {
  constexpr double kDeviations = 4;
  const double count = std::ldexp(1, bits);
  const Value mean = row_means(x);
  const Value deviation = call(Fn::sqrt, {row_means((x - mean) * (x - mean))});
  const Value step = deviation * (2 * kDeviations / count);
  const Value edge = mean - deviation * kDeviations;
  const Value codes = call(Fn::floor, {quotient(x - edge, step)});
  return {call(Fn::clip, {codes, number(x, 0), number(x, count - 1)}), edge + step * 0.5, step};
}

Value with_rows(const Value& x, int64_t rows) {
  return x.dim(0) == rows ? x : concat({x, expand(number(x, 0), {rows - x.dim(0), x.dim(1)})}, 0);
}

}  // namespace

int64_t Quantizer::rows_per_word() const { return std::max(kByte / bits_, 1); }

Value Quantizer::place_values(DType dtype, int sign) const {
  const Tensor values(DType::f64, {rows_per_word(), 1});
  for (int i = 0; i < rows_per_word(); ++i) values.data<double>()[i] = std::ldexp(1, sign * i * bits_);
  return constant(values.converted(dtype));
}

Quantizer::Result Quantizer::quantize(const Value& matrix, int64_t rows) const {
  if (has_kernels(matrix.dtype()) && splits_at_zero_) {
    const Packed packed = pack_signs(matrix, rows);
    const Value levels = slice(packed.levels, 0, 0, matrix.dim(0));
    const Value is_high = call(Fn::greater_equal, {matrix, number(matrix, 0)});
    return {packed, matrix - (slice(levels, 1, 0, 1) + is_high * slice(levels, 1, 1, 1))};
  }
  const auto [codes, lowest, step] =
      bits_ == 1 ? in_two_levels(matrix, splits_at_zero_) : in_even_levels(matrix, bits_);
  const Value grouped = reshape(with_rows(codes, rows), {rows / rows_per_word(), rows_per_word(), matrix.dim(1)});
  const Value words = squeeze(reduce(grouped * place_values(matrix.dtype(), 1), "sum", {1}), 1);
  return {{cast(words, bits_ <= kByte ? DType::u8 : DType::u16), with_rows(concat({lowest, step}, 1), rows)},
          matrix - (lowest + codes * step)};
}

Value Quantizer::restore(const Packed& packed) const {
  const DType dtype = packed.levels.dtype();
  const Dim width = packed.words.dim(-1);
  const Dim groups = floor_div(product(packed.words.shape()), width);
  if (has_kernels(dtype)) return add_up_signs({reshape(packed.words, {1, groups, width}), packed.levels});
  const Value levels = reshape(packed.levels, {groups, rows_per_word(), 2});
  const Value shifted =
      call(Fn::floor, {cast(reshape(packed.words, {groups, 1, width}), dtype) * place_values(dtype, -1)});
  const Value codes = shifted - call(Fn::floor, {shifted * std::ldexp(1, -bits_)}) * std::ldexp(1, bits_);
  return reshape(slice(levels, 2, 0, 1) + codes * slice(levels, 2, 1, 1), {groups * rows_per_word(), width});
}

Value Quantizer::restore_sum(const Packed& packed) const {
  if (has_kernels(packed.levels.dtype())) return add_up_signs(packed);
  const Shape shape{packed.words.dim(1) * rows_per_word(), packed.words.dim(2)};
  return reshape(reduce(reshape(restore(packed), {1, packed.words.dim(0), product(shape)}), "sum", {1}), shape);
}

}  // namespace cntk::distributed
