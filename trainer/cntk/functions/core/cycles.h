#pragma once

// The functions of a recurrence keep each other alive, so counting references would never free them or their weights.

#include "functions/function.h"

namespace cntk::functions {

/// Those of `functions`, which are in the order of functions_behind(), that read a later one or themselves.
std::vector<FunctionPtr> closing_cycles(const std::vector<FunctionPtr>& functions);

/// Remembers the recurrences among `functions`, which are in the order of functions_behind(). Now and then it also
/// calls free_unused_cycles().
void watch_for_cycles(const std::vector<FunctionPtr>& functions);

/// How many references to `function` there would be after one to each of `dropped` had gone.
int64_t references_left(const Function& function, std::vector<Function*> dropped);

/// Takes apart the recurrences that nothing else refers to.
void free_unused_cycles();

}  // namespace cntk::functions
