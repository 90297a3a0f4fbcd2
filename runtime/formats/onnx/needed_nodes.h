#pragma once

#include <set>

#include "onnx.pb.h"

namespace cntk::onnx {

/// The part of a graph or function that some of its values are computed from.
struct NeededNodes {
  NeededNodes(const google::protobuf::RepeatedPtrField<NodeData>& all, const std::vector<std::string>& outputs);

  /// Each after those that it reads, and otherwise in the file's order.
  std::vector<const NodeData*> nodes;
  /// The outputs, and all that those nodes and their bodies read.
  std::set<std::string, std::less<>> names;
};

}  // namespace cntk::onnx
