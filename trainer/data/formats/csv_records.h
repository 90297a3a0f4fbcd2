#pragma once

#include <deque>
#include <vector>

#include "data/formats/lines.h"

namespace cntk::data {

struct CsvRecord {
  /// Spreadsheets may end every record with empty fields.
  size_t filled_width() const;

  std::vector<std::string> fields;
  int64_t line = 0;  ///< on which it begins
  /// How many records of nothing but empty fields come just before it.
  int64_t empty_before = 0;
};

/// The records of a CSV file, as RFC 4180 and spreadsheets write them. The separator is whichever of tab, semicolon and
/// comma most of the first lines hold outside quotes, unless a line `sep=` names it.
class CsvRecords {
 public:
  /// With `has_decimal_commas`, a file that has neither of the others, nor quotes, is one column.
  CsvRecords(Lines lines, bool has_decimal_commas);

  /// The next that is not empty. False at the end.
  bool next(CsvRecord& record);

  char separator() const { return separator_; }
  const Lines& lines() const { return lines_; }

  /// The first few, until next() takes them.
  std::deque<CsvRecord> first;

 private:
  std::optional<std::string_view> next_line();
  bool read(CsvRecord& record);
  void split(std::string_view line, CsvRecord& record);

  Lines lines_;
  std::vector<std::string> first_lines_;
  int64_t line_ = 0;  // the number of the last that next_line() gave
  char separator_ = 0;
};

/// As headings are compared: in lower case, with underscores for spaces and hyphens.
std::string folded(std::string_view heading);

}  // namespace cntk::data
