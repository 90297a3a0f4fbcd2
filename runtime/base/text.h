#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace cntk {

std::string join(const std::vector<std::string>& parts, std::string_view separator = ", ");

/// The few candidates most like `wanted`, best first, quoted and joined for a message.
std::string nearest_names(std::string_view wanted, std::vector<std::string> candidates);

std::string to_utf8(std::u16string_view units);

/// Text from a file, fit to show in a message: quoted, shortened, and free of control characters.
std::string quote(std::string_view text);

}  // namespace cntk
