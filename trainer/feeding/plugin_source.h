#pragma once

#include "feeding/source.h"

namespace cntk::feeding {

/// The names of the deserialisers of the program's plug-ins.
std::vector<std::string> plugin_deserializers();

/// Reads the section of one of those.
Sources plugin_sources(const std::string& type, const Config& section);

}  // namespace cntk::feeding
