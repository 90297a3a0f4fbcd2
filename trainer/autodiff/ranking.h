#pragma once

#include "graph/graph.h"

namespace cntk {

/// What LambdaRank uses in place of a gradient of the scores. The operands are those of mean_ndcg().
Value rank_lambdas(const Value& scores, const Value& gains, const Value& queries);

}  // namespace cntk
