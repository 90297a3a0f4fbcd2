#pragma once

#include "formats/cntk/network.h"

namespace cntk {

struct DumpOptions {
  /// Only this node, by name; or those whose whole name `pattern`, a regular expression, matches; else all.
  std::string node;
  std::string pattern;
  bool values = true;
  bool metadata = true;
};

/// The text of the dumpNode action: each node with its operands, and each parameter with its shape and values.
std::string dump_nodes(const Network& network, const DumpOptions& options);

}  // namespace cntk
