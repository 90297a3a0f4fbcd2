#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace cntk::sgd {

/// A value for each epoch, counted from 0. The last holds for all later ones.
template <class T>
struct Schedule {
  std::vector<T> values;

  T at(int64_t epoch) const { return values[std::min<size_t>(epoch, values.size() - 1)]; }
  /// Whether the epoch has a value of its own.
  bool names(int64_t epoch) const { return epoch < std::ssize(values); }
  bool is_zero_through(int64_t epoch) const {
    return std::all_of(values.begin(), values.begin() + std::min(epoch + 1, std::ssize(values)),
                       [](T value) { return value == 0; });
  }
};

}  // namespace cntk::sgd
