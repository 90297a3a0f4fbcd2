#pragma once

#include <string>
#include <string_view>

namespace cntk::data {

/// In lower case, with its dot.
std::string extension_of(std::string_view path);

}  // namespace cntk::data
