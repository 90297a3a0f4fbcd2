#pragma once

#include "data/formats/reader.h"
#include "options.h"

namespace cntk::scoring {

/// Reads through the reader of a config, with all its transforms, but in order and in whole sequences.
std::unique_ptr<data::Reader> open_configured(const Options& options, const std::vector<data::StreamRequest>& requests);

}  // namespace cntk::scoring
