#pragma once

#include <span>
#include <vector>

#include "base/file.h"

namespace cntk::loader {

/// A file of features in HTK's format, in either byte order, and perhaps compressed. Errors name it.
class HtkFile {
 public:
  explicit HtkFile(std::string path);

  const std::string& path() const { return path_; }
  int64_t frames() const { return frames_; }
  int64_t width() const { return width_; }
  /// The frames [begin, end).
  std::vector<float> read(int64_t begin, int64_t end) const;

 private:
  template <class T>
  T number_at(size_t offset) const;

  std::string path_;
  MappedFile file_;
  bool is_swapped_ = true;
  bool is_compressed_ = false;
  int64_t frames_ = 0;
  int64_t width_ = 0;
};

/// The bytes of such a file, big-endian and of the kind USER, with frames of 10 ms.
std::string htk_bytes(std::span<const float> values, int64_t width);

}  // namespace cntk::loader
