#pragma once

#include <cstring>
#include <string>
#include <string_view>

#include "base/tensor.h"

namespace cntk::v1 {

/// Reads the parts of which V1 files are made. Nothing is allocated until the bytes for it have been seen.
class Cursor {
 public:
  explicit Cursor(std::string_view bytes) : bytes_(bytes) {}

  std::string_view take(size_t count);

  template <class T>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }
  int64_t size() { return number<int64_t>(); }
  int64_t integer() { return number<int32_t>(); }
  int64_t flag() { return number<uint8_t>() != 0 ? 1 : 0; }
  /// A number of things that are each at least a byte long.
  int64_t count();
  double real(DType type);

  /// UTF-16 in the file; UTF-8 here.
  std::string text();
  void skip_narrow_text();

  /// Passes the marker if it comes next.
  bool accept(std::string_view marker);
  void expect(std::string_view marker);

  /// Column-major. Early files hold an image's width, height and channels in the same place.
  Ints shape(bool may_be_image = false);
  Ints flags();
  /// Dense or sparse, as row-major [columns, rows].
  Tensor matrix();

  [[noreturn]] void fail_damaged(std::string_view expected) const;

 private:
  Tensor sparse_elements(DType type);

  std::string_view bytes_;
  size_t position_ = 0;
};

}  // namespace cntk::v1
