#pragma once

#include "graph/graph.h"

namespace cntk {

namespace op {
extern const Operation tree_ensemble, couple_pairs;
}  // namespace op

/// Decision trees. A link is the position of a branch, or leaf() of that of a leaf.
struct Forest {
  /// Its own inverse.
  static int64_t leaf(int64_t position) { return -1 - position; }

  enum class Test : uint8_t { less_equal, less, greater_equal, greater, equal, not_equal };
  struct Branch {
    int64_t feature;
    Test test;
    double threshold;
    bool missing_is_true;  ///< a feature that is NaN passes
    int64_t if_true, if_false;
  };
  /// What a leaf gives to one output.
  struct Vote {
    int64_t leaf, output;
    double weight;
  };

  int64_t outputs = 0, leaves = 0;
  Ints roots;
  std::vector<Branch> branches;
  std::vector<Vote> votes;
};

/// The "sum", "min" or "max" of the votes that x [rows, features] gets, as [rows, outputs]. No votes give 0.
/// Fails on a link that leads nowhere, or in a circle.
Value forest_scores(const Value& x, const Forest& forest, const std::string& kind);

/// The probability of each class, from [rows, classes, classes] with that of each class against each other. This is the
/// second method of Wu, Lin and Weng (2004), and stops where libsvm does.
Value couple_pairs(const Value& pairwise);

}  // namespace cntk
