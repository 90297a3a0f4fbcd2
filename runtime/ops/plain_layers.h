#pragma once

#include "ops/conv_pool.h"
#include "ops/leaves.h"
#include "ops/matmul.h"

namespace cntk {

/// A Dense, or a ConvNHWC that is not transposed, whose weights and bias are constants.
inline bool is_constant_layer(const Node& node) {
  return (node.is(op::dense) || node.is(op::conv_nhwc)) && !node.attributes().flag("transposed") &&
         node.input(kWeights).is(op::constant) && node.input(kBias).is(op::constant);
}

/// Such a layer with one group: a single product with a known matrix.
inline bool is_plain_layer(const Node& node) {
  return is_constant_layer(node) && node.attributes().integer_or("groups", 1) == 1;
}

/// Such a convolution with a filter for each channel.
inline bool is_depthwise_layer(const Node& node) {
  return is_constant_layer(node) && node.is(op::conv_nhwc) && node.input(kWeights).dim(-1) == 1 &&
         node.input(kWeights).dim(0) == node.attributes().integer("groups");
}

}  // namespace cntk
