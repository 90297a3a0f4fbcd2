#pragma once

#include "checkpoint/checkpoint.h"
#include "formats/cntk/network.h"
#include "learners/learner.h"

namespace cntk::sgd {

/// If there is a checkpoint of the `cntk` program: its count of samples, rate, minibatch size and last criterion, and
/// its learner's state, unless that does not suit `learner` and the parameters that `criterion` depends on.
std::optional<Checkpoint> read_cntk_checkpoint(const std::string& path, const Network& network, int criterion,
                                               const Learner& learner);

}  // namespace cntk::sgd
