#pragma once

#include "graph/graph.h"

namespace cntk::converter {

/// Folds constants and linear layers, and hoists out of loops. Unlike the runtime's passes, it keeps channels first.
void simplify_for_export(Graph& graph);

/// Replaces what ONNX has no operation for with what it has. Run last: the result can no longer be evaluated.
void spell_out(Graph& graph);

}  // namespace cntk::converter
