#pragma once

// A minibatch looks up few rows of a large table. These let a step read and write only those.

#include <optional>

#include "graph/graph.h"

namespace cntk {

namespace op {
/// Writes some rows of its result, and leaves the others as they are. So its memory must be the table's own.
extern const Operation put_rows;
}  // namespace op

struct UsedRows {
  Value rows;      ///< each once, and then -1 for as many more as there might have been
  Value gradient;  ///< of each of them
};

/// Whether the gradient of a table is that of look-ups alone.
bool is_of_look_ups(const Value& gradient);
/// Nothing unless it is.
std::optional<UsedRows> find_used_rows(const Value& gradient);

/// The next value of a table with `count` rows. A row of -1 is not written.
Value put_rows(const Value& x, const Value& rows, const Dim& count);

}  // namespace cntk
