#pragma once

#include <optional>

#include "graph/graph.h"

// ONNX's element types, by their numbers in its files. The narrow ones are widened on reading: halves and smaller reals
// to float32, and integers of 2 or 4 bits to bytes.
namespace cntk::onnx {

/// A type with fewer bits than the one in which we compute on it.
struct NarrowType {
  int32_t number;
  DType widened;
  int bits;
  double lowest, highest;
  /// Of a real: its bits after the point, and the bias of its exponent.
  int fraction_bits = 0, bias = 0;
  bool has_infinity = false;
};

/// Null if the type is not narrow.
const NarrowType* narrow_type(int64_t element_type);
bool is_half_type(int64_t element_type);

/// The type in which a tensor is held; halves keep their own. Refuses strings and complex numbers.
DType dtype_of(int64_t element_type);
int32_t element_type_of(DType dtype);

/// The number that these bits stand for.
double decoded(const NarrowType& type, unsigned bits);

/// The nearest numbers that a narrow real type has. Those out of range become its largest if `saturates`, and otherwise
/// infinity, or NaN where there is none.
Value rounded(const Value& x, const NarrowType& type, bool saturates);

}  // namespace cntk::onnx
