#include "checkpoint/checksum.h"

#include <absl/crc/crc32c.h>

namespace cntk {

// Debian's Abseil has a string_view of its own.
uint32_t crc32c(std::string_view bytes, uint32_t so_far) {
  return static_cast<uint32_t>(absl::ExtendCrc32c(absl::crc32c_t{so_far}, {bytes.data(), bytes.size()}));
}

}  // namespace cntk
