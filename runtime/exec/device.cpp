#include "exec/device.h"

#include <cstring>

namespace cntk {

void Stream::copy_matrices(std::span<const MatrixCopy> copies) {
  for (const auto& [to, from, to_type, from_type, to_stride, from_stride, rows, columns] : copies) {
    for (int64_t row = 0; row < rows; ++row) {
      std::byte* line = static_cast<std::byte*>(to) + row * to_stride * size_of(to_type);
      if (from == nullptr) {
        std::memset(line, 0, columns * size_of(to_type));
      } else {
        convert(static_cast<const std::byte*>(from) + row * from_stride * size_of(from_type), from_type, 1, line,
                to_type, 1, columns);
      }
    }
  }
}

}  // namespace cntk
