#pragma once

#include "base/dtype.h"

namespace cntk::cpu {

/// Calls work(T{}) with an unsigned type as wide as `type`, for code that only moves elements.
template <class Work>
auto for_element_size(DType type, const Work& work) {
  const size_t size = size_of(type);
  return size == 1 ? work(uint8_t{}) : size == 2 ? work(uint16_t{}) : size == 4 ? work(uint32_t{}) : work(uint64_t{});
}

}  // namespace cntk::cpu
