#pragma once

// What the structure of a network tells training.

#include <set>

#include "formats/cntk/variable.h"
#include "modules/lowering.h"

namespace cntk {

/// Whether training changes a parameter by its gradient.
bool is_learnable(const NetworkNode& parameter);

/// Adds the request's criteria to a module that has the lowered `variables`, and lists the learnables of the first.
void add_criteria(const Network& network, const ModuleRequest& request, const Variables& variables,
                  TrainingModule& module);

}  // namespace cntk
