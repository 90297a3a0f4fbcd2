#pragma once

#include "formats/read.h"

namespace cntk {

/// A feed-forward ONNX model in CNTK's terms, so that it can be edited and trained. The first axis of each input is
/// the batch. Nodes are named after ONNX's values; one that has no equivalent is Foreign.
Network network_from_onnx(const ModelSource& source);

}  // namespace cntk
