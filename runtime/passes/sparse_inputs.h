#pragma once

#include "graph/model_graph.h"

namespace cntk {

/// Whether an input is multiplied by weights, so that taking it as compressed rows would save work.
bool profits_from_sparse(const ModelGraph& model, size_t index);

/// Makes the graph take an input as compressed rows, so that its products with weights become look-ups. Run before the
/// other passes. The input must have rows, and samples of a fixed size.
void take_as_sparse(ModelGraph& model, size_t index);

/// x times a table, plus any bias, as look-ups. Empty unless x is sparse rows, which may have been sliced, delayed,
/// joined or added since.
Value look_up_sparse_rows(const Value& x, const Value& table, const Value& bias = {});

}  // namespace cntk
