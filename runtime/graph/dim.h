#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"

namespace cntk {

/// The values of the symbols in one call.
class Sizes {
 public:
  void set(std::string_view symbol, int64_t value);
  /// Fails if the symbol has no value.
  int64_t get(std::string_view symbol) const;
  bool has(std::string_view symbol) const;
  void clear() { values_.clear(); }

 private:
  std::vector<std::pair<std::string, int64_t>> values_;
};

/// A step of a size in postfix order: an operand, or an operation on the two before it.
struct DimStep {
  enum class Kind : uint8_t { number, symbol, add, multiply, floor_div, min };
  Kind kind;
  int64_t number = 0;
  std::string symbol;
};

/// The size of an axis: a number, or a polynomial in non-negative symbols, floor divisions, minima and maxima.
/// Polynomials are kept in a normal form, so that == tells when two sizes are certainly equal.
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor): numbers are sizes
  static Dim symbol(std::string name);

  bool is_constant() const { return terms_ == nullptr; }
  /// Refuses a size that is not known until the model runs.
  int64_t constant() const;
  bool is_symbol() const;
  /// Whether that can be proved.
  bool never_negative() const;
  void collect_symbols(std::vector<std::string>& symbols) const;

  int64_t evaluate(const Sizes& sizes) const;
  Dim substitute(std::string_view symbol, const Dim& replacement) const;
  std::string to_string() const;
  std::vector<DimStep> steps() const;
  static Dim from_steps(std::span<const DimStep> steps);

  friend bool operator==(const Dim& a, const Dim& b);
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim floor_div(const Dim& a, const Dim& b);
  friend Dim min(const Dim& a, const Dim& b);
  friend Dim max(const Dim& a, const Dim& b);

 private:
  struct Factor;
  struct Term;
  static Dim of(Factor factor);
  static Dim of(std::vector<Term> terms);
  std::vector<Term> all_terms() const;
  bool never_negative(int splits_left) const;

  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

Dim operator+(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
Dim floor_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
inline Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }

/// False only when the sizes certainly differ. What is left open here is checked when the sizes are known.
inline bool may_equal(const Dim& a, const Dim& b) { return !(a - b).is_constant() || a == b; }

/// Row-major.
using Shape = std::vector<Dim>;

Shape to_shape(std::span<const int64_t> extents);
bool is_static(std::span<const Dim> shape);
Extents evaluate(std::span<const Dim> shape, const Sizes& sizes);
Dim product(std::span<const Dim> shape);
std::string to_string(std::span<const Dim> shape);

/// The axes [begin, end) of a shape. An `end` past the last axis means all the rest.
Shape axes_of(const Shape& shape, size_t begin, size_t end = SIZE_MAX);
Shape operator+(Shape front, const Shape& back);

}  // namespace cntk
