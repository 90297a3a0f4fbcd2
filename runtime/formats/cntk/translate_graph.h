#pragma once

#include "formats/cntk/translation.h"

namespace cntk {

/// A Foreign node that stands for a whole "graph", which has an input for each operand. Its symbols take the operands'
/// sizes, but for any in the bodies of its nodes. Files never hold it.
Variable translate_graph(const Site& site);

}  // namespace cntk
