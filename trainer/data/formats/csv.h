#pragma once

#include "data/formats/lines.h"
#include "data/formats/reader.h"

namespace cntk::data {

/// Each setting that is absent is told from the file, which is refused if it leaves a doubt. Columns are given by their
/// heading, or by their number from 1; `a:b` is a range.
struct CsvOptions {
  /// A setting as the user would write it, for messages.
  std::string_view spelled(std::string_view flag, std::string_view key) const { return is_from_config ? key : flag; }

  std::optional<bool> header;
  std::vector<std::string> columns;  ///< the values, in order
  std::string id_column;
  std::optional<char> decimal_mark;
  std::optional<bool> ends_in_totals;
  /// Otherwise they are from a command line, where a label's name must be that of a column or a range.
  bool is_from_config = false;
};

/// A sample a record. See assign_columns() for the columns that each stream takes; `tell` hears of any that it takes
/// by their place.
std::unique_ptr<Reader> open_csv(Lines lines, std::vector<StreamRequest> requests, Shard shard, CsvOptions options,
                                 Warn warn, Warn tell);

}  // namespace cntk::data
