#pragma once

#include <cstring>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace cntk::loader {

/// Takes little-endian numbers from the bytes of a file, and fails rather than pass their end.
class Bytes {
 public:
  Bytes(std::string_view file, int64_t offset) : rest_(file) { take(offset); }

  size_t left() const { return rest_.size(); }

  std::string_view take(int64_t count, size_t size_of_each = 1) {
    if (count < 0 || static_cast<size_t>(count) > rest_.size() / size_of_each) fail("the file is cut short or damaged");
    const size_t size = count * size_of_each;
    return std::exchange(rest_, rest_.substr(size)).substr(0, size);
  }

  template <class T>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  template <class T>
  std::vector<T> numbers(int64_t count) {
    const std::string_view bytes = take(count, sizeof(T));
    std::vector<T> all(count);
    bytes.copy(reinterpret_cast<char*>(all.data()), bytes.size());
    return all;
  }

 private:
  std::string_view rest_;
};

}  // namespace cntk::loader
