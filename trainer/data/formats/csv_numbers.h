#pragma once

#include "data/formats/csv.h"

namespace cntk::data {

/// Whether a field is a number, with either decimal mark and any thousands separators, or else True or False.
bool is_numeric(std::string_view field);

/// The numbers of one file, all of which have the same decimal mark. One such as 1.500 or 1,500 is read only if the
/// options, the other numbers or the separator of fields show what its mark is.
class CsvNumbers {
 public:
  CsvNumbers(char separator, const CsvOptions& options);

  /// Takes note of what a field shows.
  void observe(std::string_view field);
  /// Fails unless the field is a number of this file, which `dtype` can hold.
  void add(std::string_view field, DType dtype, StreamData& stream);
  /// NaN for any other field.
  double value_of(std::string_view field);

 private:
  /// With a decimal point, and no separators.
  std::string plain(std::string_view field);
  bool is_plain(std::string_view field) const { return decimal_ == '.' || field.find('.') == std::string_view::npos; }

  char separator_;
  char decimal_;  // 0 until it is known
  bool has_thousands_;
  std::string advice_;
};

}  // namespace cntk::data
