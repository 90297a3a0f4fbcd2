#pragma once

#include "graph/model_graph.h"
#include "passes/passes.h"

namespace cntk {

/// Whether any output is an input with more rows, as a KV cache's present is.
bool has_presents(const ModelGraph& model);

/// Takes the keys and values that Attention reads out of the graph, where they are such outputs; see ops/kv_cache.h.
/// The ports stay, but no node reads a past, and a present is a mere stand-in. It comes before optimize().
void keep_caches_in_place(ModelGraph& model, const Target& target);

}  // namespace cntk
