#pragma once

#include "cuda/stream.h"
#include "ops/strided_map.h"

namespace cntk::cuda {

/// A generated kernel for a map.
struct MapCode {
  /// With `has_fixed_rows`, all sizes but the first are written into the code. Each thread takes `run` neighbours.
  MapCode(const StridedMap& map, bool has_fixed_rows, int run);

  /// The most neighbours that a thread can move in one access.
  static int widest_run(const StridedMap& map, bool has_fixed_rows);

  std::string source;
  Ints numbers;  ///< the arguments after the addresses of the views
};

/// Whether only the first axis of a node's values can change between calls.
bool has_fixed_rows(const Node& node);

Launch map_launch(const Gpu& gpu, CudaStream& stream, const Node& node, std::vector<StridedMap> maps);

}  // namespace cntk::cuda
