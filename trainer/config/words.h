#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cntk {

/// true, t or 1; false, f, 0 or nothing. It ignores case.
std::optional<bool> parse_flag(std::string_view text);

/// "; the nearest known key is 'x'", or nothing if none of `known` could have been meant.
std::string suggestion(std::string_view key, const std::vector<std::string>& known);

}  // namespace cntk
