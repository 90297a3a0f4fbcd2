#pragma once

#include <string_view>

namespace cntk {

/// How many letters must be added, dropped or replaced to turn one text into the other.
size_t edit_distance_ignoring_case(std::string_view a, std::string_view b);

}  // namespace cntk
