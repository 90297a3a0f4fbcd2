#include "base/pages.h"

namespace cntk {

// Windows has no transparent huge pages to choose among.
void prefault(std::byte* /*memory*/, size_t /*bytes*/) {}

}  // namespace cntk
