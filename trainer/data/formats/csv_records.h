#pragma once

#include <vector>

#include "data/formats/lines.h"

namespace cntk::data {

/// The records of a CSV file, as RFC 4180 and spreadsheets write them. The separator is a tab, a semicolon or a comma:
/// the first of these that the first record holds outside quotes, unless a line `sep=` names it.
class CsvRecords {
 public:
  explicit CsvRecords(Lines source) : lines(std::move(source)) {}

  /// Fills `fields`, skipping records that are wholly empty. False at the end.
  bool next();
  char separator() const { return separator_; }

  Lines lines;
  std::vector<std::string> fields;

 private:
  void split(std::string_view line);

  char separator_ = 0;
};

}  // namespace cntk::data
