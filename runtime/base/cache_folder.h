#pragma once

#include <string>

namespace cntk {

/// Where we keep what is this user's own and can be made again. It need not exist. Empty if there is no place for one.
std::string cache_folder();

}  // namespace cntk
