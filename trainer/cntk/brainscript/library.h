#pragma once

#include <string_view>

namespace cntk::bs {

/// A file of the folder `library`, by its name.
std::string_view library_text(std::string_view name);

}  // namespace cntk::bs
