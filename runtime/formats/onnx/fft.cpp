// The Cooley-Tukey FFT, with large radices whose butterflies are matrix products, so that every device runs it and it
// has a gradient. A length that is open, or has a large prime factor, goes through Bluestein's algorithm.
#include "formats/onnx/fft.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "formats/onnx/assumptions.h"
#include "formats/onnx/import.h"
#include "ops/evaluate.h"
#include "ops/matmul.h"

namespace cntk::onnx {
namespace {

constexpr int64_t kLargestRadix = 64;
/// Up to here, one product is faster than two with the transposes between them.
constexpr int64_t kLongestDirect = 256;

struct Complex {
  /// Of a tensor whose last axis but one holds the parts.
  static Complex of(const Value& x) { return {item(x, -2, 0), x.dim(-2) == 1 ? number(x, 0) : item(x, -2, 1)}; }
  Value joined() const { return stack({real, imaginary}, -2); }
  Complex operator*(const Complex& b) const {
    return {real * b.real - imaginary * b.imaginary, real * b.imaginary + imaginary * b.real};
  }

  Value real, imaginary;
};

class Transform {
 public:
  Transform(const ImportContext& context, DType type, bool inverse)
      : context_(context), type_(type), inverse_(inverse) {}

  Value of(const Value& x, const Dim& period, const Dim& count) const {
    if (is_short(period)) return direct(x, period, count);
    const int64_t radix = period.is_constant() ? radix_of(period.constant()) : 1;
    if (radix == 1) return bluestein(x, period, count);
    const int64_t rest = period.constant() / radix;
    return slice(split(padded(x, period), radix, rest, [&](const Value& part) { return of(part, rest, rest); }), 2, 0,
                 count);
  }

 private:
  static bool is_short(const Dim& period) {
    Assumptions& assumptions = Assumptions::current();
    if (period.is_constant()) return period.constant() <= kLongestDirect;
    return assumptions.avoids_guards() ||
           assumptions.may_count_on(max(period - kLongestDirect, 0), true, "a Fourier transform is short");
  }

  /// The factor that gives the fewest and most even stages, or 1 if all are large.
  static int64_t radix_of(int64_t n) {
    const auto length = static_cast<double>(n);
    const double even = std::pow(length, 1 / std::ceil(std::log(length) / std::log(kLargestRadix)));
    const auto distance = [&](int64_t radix) { return std::abs(std::log(static_cast<double>(radix) / even)); };
    int64_t best = 1;
    for (int64_t radix = 2; radix <= kLongestDirect; ++radix) {
      if (n % radix == 0 && (best == 1 || distance(radix) < distance(best))) best = radix;
    }
    return best;
  }

  /// Tables are larger than what the passes fold.
  static Value folded(const Value& table, const Dim& period) {
    return period.is_constant() && is_static(table.shape()) ? constant(evaluate({{}, {table}}, {}, {})[0]) : table;
  }

  static Value padded(const Value& x, const Dim& length) { return x.dim(2) == length ? x : gather(x, iota(length), 2); }

  /// The roots of unity that are these steps round a circle of `period`. Those on an axis are exact.
  Complex roots(const Value& steps, const Dim& period) const {
    const Value phases = floor_mod(steps, size_value(period));
    const Value angles =
        cast(phases, DType::f64) * ((inverse_ ? 2 : -2) * std::numbers::pi) / cast(size_value(period), DType::f64);
    const auto part = [&](Fn fn, int quarter) {
      const Value is_zero = equal(floor_mod(phases * 4, size_value(period * 2)), size_value(period * quarter));
      return folded(cast(select(is_zero, number(angles, 0), call(fn, {angles})), type_), period);
    };
    return {part(Fn::cos, 1), part(Fn::sin, 0)};
  }

  Value direct(const Value& x, const Dim& period, const Dim& count) const {
    const Complex circle = roots(iota(period), period);
    const Value phases = floor_mod(unsqueeze(iota(x.dim(2)), 1) * iota(count), size_value(period));
    const Value cosines = gather(circle.real, phases);
    const Value sines = gather(circle.imaginary, phases);
    Values rows{concat({cosines, sines}, 1)};
    if (x.dim(1) == 2) rows.push_back(concat({-sines, cosines}, 1));
    return reshape(matmul(flatten_from(x, 1), folded(concat(rows, 0), period)), {x.dim(0), 2, count});
  }

  /// Transforms of length `radix`, the twiddle factors, and then transforms of length `rest`.
  template <class Rest>
  Value split(const Value& x, const Dim& radix, const Dim& rest, const Rest& transform_rest) const {
    const Dim& lines = x.dim(0);
    const Value columns = transpose(reshape(x, {lines, x.dim(1), radix, rest}), {0, 3, 1, 2});
    const Value first = direct(reshape(columns, {lines * rest, x.dim(1), radix}), radix, radix);
    const Complex turned = Complex::of(reshape(first, {lines, rest, 2, radix})) *
                           roots(unsqueeze(iota(rest), 1) * iota(radix), radix * rest);
    const Value second = transform_rest(reshape(transpose(turned.joined(), {0, 3, 2, 1}), {lines * radix, 2, rest}));
    return reshape(transpose(reshape(second, {lines, radix, 2, rest}), {0, 2, 3, 1}), {lines, 2, radix * rest});
  }

  /// For a length that is a power of an open radix.
  Value in_stages(const Value& x, const Dim& radix, int stages) const {
    if (stages == 1) return direct(x, radix, radix);
    return split(x, radix, product(Shape(stages - 1, radix)),
                 [&](const Value& part) { return in_stages(part, radix, stages - 1); });
  }

  /// The transform as a circular convolution with a chirp, at a length that is easy.
  Value bluestein(const Value& x, const Dim& period, const Dim& count) const {
    constexpr int kStages = 4;
    const Dim radix =
        period.is_constant()
            ? 0
            : context_.size(
                  call(Fn::ceil, {call(Fn::sqrt, {call(Fn::sqrt, {cast(size_value(period * 2), DType::f64)})})}));
    const Dim length = period.is_constant()
                           ? static_cast<int64_t>(std::bit_ceil(2 * static_cast<uint64_t>(period.constant())))
                           : product(Shape(kStages, radix));
    const auto easy = [&](const Value& signal, bool inverse) {
      const Transform transform(context_, type_, inverse);
      return period.is_constant() ? transform.of(signal, length, length) : transform.in_stages(signal, radix, kStages);
    };
    const auto chirp = [&](const Value& places) { return roots(places * places, period * 2); };
    const Complex kernel = chirp(minimum(iota(length), size_value(length) - iota(length)));
    const Value filter =
        easy(unsqueeze(Complex{kernel.real, -kernel.imaginary}.joined(), 0), false) / size_like(x, length);
    const Value spectrum = easy(padded((Complex::of(x) * chirp(iota(x.dim(2)))).joined(), length), false);
    const Value sums = easy((Complex::of(spectrum) * Complex::of(filter)).joined(), true);
    return (Complex::of(slice(sums, 2, 0, count)) * chirp(iota(count))).joined();
  }

  const ImportContext& context_;
  DType type_;
  bool inverse_;
};

}  // namespace

Value fft(const ImportContext& context, const Value& x, const Dim& period, const Dim& count, bool inverse) {
  return Transform(context, x.dtype(), inverse).of(x, period, count);
}

}  // namespace cntk::onnx
