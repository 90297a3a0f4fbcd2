#pragma once

#include "data/lines.h"
#include "data/reader.h"

namespace cntk::data {

/// CNTK's text format: `[id] |stream values... |stream index:value... |# comment`.
std::unique_ptr<Reader> open_ctf(Lines lines, std::vector<StreamRequest> requests, Shard shard);

}  // namespace cntk::data
