#pragma once

#include "graph/operation.h"

namespace cntk {

/// Where a map finds the element at each position, in one of a call's buffers. Counted in elements.
struct View {
  int buffer;
  DType dtype;
  int64_t offset;
  Ints strides;
};

/// An expression, evaluated at every position of `extents`. Arithmetic, broadcasting, slicing, transposing and
/// concatenating are all maps, so a back end needs one kernel for them.
struct StridedMap {
  /// Merges the axes that every view crosses contiguously, and leaves at least two.
  StridedMap(Expression expression, const Extents& sizes, std::vector<View> inputs, std::vector<View> outputs);

  size_t input_count() const { return views.size() - code.results.size(); }
  /// The element offset of a row, which is a position on all axes but the last.
  int64_t row_offset(const View& view, int64_t row) const;

  Expression code;
  Extents extents;
  std::vector<View> views;  ///< the operands, and then the results
  int64_t size;
};

/// A whole input of a call, broadcast to `extents`.
View input_view(const Call& call, int input, const Extents& extents);
View output_view(const Call& call, int output);

/// The plain interpreter, for every type. Evaluates positions [begin, end) of the row-major order.
void run_map(const StridedMap& map, const Buffers& buffers, int64_t begin, int64_t end);

}  // namespace cntk
