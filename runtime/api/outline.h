#pragma once

#include "formats/read.h"

namespace cntk {

/// The outputs of a loaded function, as CNTK listed them. V1 also counts tagged nodes, and sorts all by name.
std::vector<int> listed_roots(const Network& network);

/// The values of a model file and what each is computed from, alike for every format.
struct Outline {
  struct Node {
    std::string name;
    std::string uid;
    std::string operation;
    std::vector<size_t> inputs;
    bool in_block = false;
  };

  explicit Outline(const ModelSource& source);

  /// By name or uid, in the source that it was made from. Fails with the nearest names.
  size_t find(const ModelSource& source, std::string_view name) const;

  std::vector<Node> nodes;
  std::vector<size_t> roots;
  std::vector<size_t> outputs;  ///< when none are named
};

}  // namespace cntk
