#pragma once

#include "data/formats/csv_header.h"

namespace cntk::data {

using Columns = std::vector<size_t>;

struct CsvColumns {
  std::vector<Columns> of_streams;
  /// Those of each stream's columns, a line each. Empty unless each column has its own.
  std::vector<std::string> headings;
  std::optional<size_t> id;
  /// If the order of the inputs or of headed columns has decided anything, what it decided.
  std::string report;
};

/// A stream takes the columns that are headed by its name in any letter case: `x`, or `x_0`, `x_1`... by their numbers.
/// Failing those, it takes the headings that it had in training. The other streams share all the other columns, in
/// order. `row` is the first, for messages.
CsvColumns assign_columns(const CsvHeader& header, const CsvRecord& row, const std::vector<StreamRequest>& requests,
                          const CsvOptions& options);

}  // namespace cntk::data
