#pragma once

#include "data/loader/source.h"

namespace cntk::loader {

/// The names of the deserialisers of the program's plug-ins.
std::vector<std::string> plugin_deserializers();

/// Reads the section of one of those.
Sources plugin_sources(const std::string& type, const Config& section);

}  // namespace cntk::loader
