#pragma once

#include "input/input.h"

namespace cntk::input {

/// Reads through the reader of a config, with all its transforms, but in order and in whole sequences.
std::unique_ptr<data::Reader> open_configured(const std::string& path, const Options& options,
                                              const std::vector<data::StreamRequest>& requests);

}  // namespace cntk::input
