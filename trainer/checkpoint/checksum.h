#pragma once

#include <cstdint>
#include <string_view>

namespace cntk {

/// To go on from earlier bytes, pass their result.
uint32_t crc32c(std::string_view bytes, uint32_t so_far = 0);

}  // namespace cntk
