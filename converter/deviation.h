#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace cntk::converter {

/// How far a value of the result is from the source's.
struct Deviation {
  /// The rows have `width` numbers, or none if that is not known.
  void add(const std::vector<double>& found, const std::vector<double>& expected, size_t width);

  /// The largest error, as a share of the largest magnitude.
  double largest() const { return gap == 0 ? 0 : gap / scale; }
  /// The root mean square of the errors, as a share of the value's own.
  double typical() const;

  double gap = 0, scale = 0, errors = 0, squares = 0;
  int64_t rows = 0, changed_rows = 0;  ///< in which another number is the largest
};

/// The most that a conversion may cost.
struct Tolerance {
  double error_of(const Deviation& deviation) const { return is_typical ? deviation.typical() : deviation.largest(); }

  double limit;
  bool is_typical;
};

}  // namespace cntk::converter
