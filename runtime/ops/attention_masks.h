#pragma once

// A causal mask or a bias by distance is as large as the scores, although it is computed from vectors. So an Attention
// may have the "mask_code" that computes its mask and factors, and that code's operands as its last inputs, each with
// four axes. The mask and factors among its inputs are then only their first rows, which layers share. For ordinary
// lengths those are all the rows. A longer call runs in parts, each of which computes as many for itself.

#include "graph/operation.h"

namespace cntk {

/// The results of `code` for `count` queries from `first` on. They have the sizes of `scores` [batch, heads, queries,
/// keys] on the last axis, and on those along which an operand varies.
Values mask_rows(const Expression& code, const Values& operands, const Shape& scores, const Dim& first,
                 const Dim& count);

/// [batch, heads, queries, keys]
Shape scores_shape(const Node& attention);
/// The whole mask and the factors, as far as the node has them.
Values masks_of(const Node& attention);

/// Whether the call is of an Attention that has only some rows of its mask.
bool lacks_mask_rows(const Call& call);
/// The result of such a call, from nodes that each take some of its queries.
Value attention_in_parts(const Call& call);

}  // namespace cntk
