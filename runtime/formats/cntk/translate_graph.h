#pragma once

#include "formats/cntk/translation.h"

namespace cntk {

/// A Foreign node that stands for a whole "graph". That has an input for each operand and, if it "draws", a counter of
/// calls; its results follow so many "measurements". Files never hold it.
Variable translate_graph(const TranslateContext& context);

}  // namespace cntk
