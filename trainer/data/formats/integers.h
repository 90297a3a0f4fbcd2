// Numbers on their way to an input of an integer type, which they reach exactly or not at all.
#pragma once

#include <string_view>

#include "base/dtype.h"

namespace cntk::data {

/// Fails unless the integer type `dtype` holds the number. Any number is a truth value.
void check_integer(double number, DType dtype);

/// The value of text such as 12, 12.0 or 1.2e1. T is uint64_t if that is the type, and otherwise int64_t.
template <class T>
T parse_integer(std::string_view text, DType dtype);

}  // namespace cntk::data
