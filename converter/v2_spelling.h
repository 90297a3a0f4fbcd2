#pragma once

#include "formats/cntk/network.h"

namespace cntk::converter {

/// A network that CNTK's V2 library would accept, if it has the operations.
struct V2Spelling {
  Network network;
  /// Of each node's sample, column-major, with -3 for a free size. Not known behind a node that we can't compute.
  std::vector<std::optional<Ints>> shapes;
};

/// V1 has operations that V2 lacks, and it and we are lenient about shapes and dynamic axes where V2 is strict. This
/// writes such nodes out in V2's own. A node keeps its place, and those that help it are appended. One that can't be
/// written out becomes Foreign.
V2Spelling spell_for_v2(const Network& network, const std::vector<int>& roots);

}  // namespace cntk::converter
