#pragma once

#include <string_view>
#include <vector>

namespace cntk::data {

/// The fields of a line of an image map, without the quotes that a spreadsheet puts round some. Tabs separate them; a
/// hand-written line may have a space between its path and its label.
std::vector<std::string_view> map_fields(std::string_view line);

}  // namespace cntk::data
