#pragma once

#include <functional>
#include <string_view>
#include <vector>

namespace cntk::data {

/// Appends the float or double values that spaces and tabs separate in `text`, correctly rounded.
///
/// Nearly all data is short decimals such as -12.375, which are read without a branch on any digit. For every other
/// word, read_other() is given where it begins.
template <class T>
void read_dense_numbers(std::string_view text, std::vector<T>& values, const std::function<T(const char*)>& read_other);

}  // namespace cntk::data
