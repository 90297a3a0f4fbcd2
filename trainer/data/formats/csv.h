#pragma once

#include "data/formats/lines.h"
#include "data/formats/reader.h"

namespace cntk::data {

/// Columns are given by their heading, or by their number from 1; `a:b` is a range.
struct CsvOptions {
  /// By default, the first record is a header if none of its fields is a number.
  std::optional<bool> header;
  std::vector<std::string> columns;  ///< the values, in order
  std::string id_column;
};

/// A sample a record. A stream takes the columns that are called after it (`x`, or `x_0`, `x_1`...), or else its
/// share of the remaining ones, in order. A label's name may be that of any column or range.
std::unique_ptr<Reader> open_csv(Lines lines, std::vector<StreamRequest> requests, Shard shard, CsvOptions options);

}  // namespace cntk::data
