#pragma once

#include "checkpoint/progress.h"

namespace cntk::sgd {

/// The count of samples, rate and last criterion, if there is a checkpoint of CNTK's own.
std::optional<Progress> read_cntk_checkpoint(const std::string& path);

}  // namespace cntk::sgd
