#pragma once

#include <unordered_set>

#include "graph/graph.h"

namespace cntk {

/// A graph's old weights are freed only when a sweep over it ends. So that loading never holds two copies of them all,
/// a sweep stops rewriting once it has made a small share of them anew, and leaves the rest to the next.
class FoldBudget {
 public:
  explicit FoldBudget(const Graph& graph);

  bool is_spent() const { return left_ < 0; }
  void spend(size_t bytes) { left_ -= static_cast<int64_t>(bytes); }
  /// Spends the size of each new constant that is one of the values, or one of their operands.
  void spend_on(const Values& patch);

 private:
  size_t new_bytes(const Value& value);

  std::unordered_set<const void*> known_;
  int64_t left_;
};

}  // namespace cntk
