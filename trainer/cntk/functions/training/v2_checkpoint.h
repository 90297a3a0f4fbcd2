#pragma once

#include "training/learner.h"

namespace cntk::functions {

/// The .ckp file of a Trainer of CNTK's V2 library.
struct V2Checkpoint {
  /// Fails unless it suits these learners.
  V2Checkpoint(std::string_view bytes, const std::vector<LearnerPtr>& own_learners);

  std::vector<TrainStep::State> learners;  ///< for Learner::restore()
  std::string note;                        ///< the script's external state, as our Python package would have saved it
};

}  // namespace cntk::functions
