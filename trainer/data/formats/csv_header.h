#pragma once

#include "data/formats/csv.h"
#include "data/formats/csv_records.h"

namespace cntk::data {

/// What comes before the rows of a table.
struct CsvHeader {
  std::vector<std::string> headings;  ///< none, or one for each column
  size_t width = 0;
  /// If there are no headings: the line of a text that has been taken for a title, or 0.
  int64_t lone_title = 0;
};

/// Removes any title and header from the file's first records. Fails if a row may be either a header or data, or if
/// there are no rows.
CsvHeader take_header(CsvRecords& records, const std::vector<StreamRequest>& requests, const CsvOptions& options);

}  // namespace cntk::data
