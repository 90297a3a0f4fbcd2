// A learner's state, from the "smoothed gradients" that CNTK's checkpoints of both kinds hold.
#pragma once

#include <map>

#include "learners/learner.h"

namespace cntk {

using NamedState = std::map<std::string, Tensor>;

/// Adds `prefix`/<part> for each part of one parameter's state. CNTK lays the parts end to end. False if there are too
/// few numbers, or they don't divide, as when another kind of learner has left them.
bool add_cntk_state(const Learner& learner, const Tensor& smoothed, const Extents& parameter, const std::string& prefix,
                    NamedState& state);

/// Adds what the learner counts, if anything: FSAdaGrad its smoothed samples, and others their steps.
void add_cntk_count(const Learner& learner, double count, DType dtype, NamedState& state);

}  // namespace cntk
