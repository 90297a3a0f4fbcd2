#pragma once

#include "learners/learner.h"

namespace cntk::functions {

/// One learner among those of a step.
struct RulePart {
  std::vector<std::string> uids;  ///< of its parameters
  /// Without one, the state is just each parameter's latest gradient, "<position>/gradient".
  std::optional<cntk::Learner> rule;
};

/// What the names of a learner's state begin with. Next comes a parameter's position, if it belongs to one.
std::string state_prefix(size_t part);

/// Appends the settings of the next part that has a rule. At a rate of 0, it leaves even its state alone.
void add_settings(const LearnerSettings& settings, std::vector<double>& numbers);

UpdateRule combined_rule(std::vector<RulePart> parts);

}  // namespace cntk::functions
