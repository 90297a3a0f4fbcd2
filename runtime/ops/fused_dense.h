#pragma once

#include "graph/operation.h"

namespace cntk {

namespace op {
/// A decoder's Dense with "transpose_b", or with "bits" its BlockQuantizedDense, and the work on either side. For a few
/// rows each of those would cost a GPU as much as the product does.
///
/// With "epsilon", x first goes through Normalize. With "gated", the result is multiplied by that of a second layer,
/// the gate, to which the "activation" then belongs. What passes between these is kept in the type "operands".
extern const Operation fused_dense;
}  // namespace op

/// Where a FusedDense, or a layer by itself, has its inputs after x and the layer's own. 0 for those that it has not.
struct FusedDenseInputs {
  FusedDenseInputs(const Attributes& attributes, size_t count);

  size_t for_a_layer;  ///< weights and bias, and perhaps scales and zeros
  size_t gate = 0;
  size_t scale = 0;  ///< of the normalisation, whose bias follows
  size_t residual = 0;
};

}  // namespace cntk
