#pragma once

namespace cntk {

/// The release, and the commit that it was built from.
const char* version();

}  // namespace cntk
