#pragma once

#include <string>

namespace cntk::scoring {

/// With its quotes. Bytes that are not UTF-8 become the replacement character.
std::string json_string(const std::string& text);

}  // namespace cntk::scoring
