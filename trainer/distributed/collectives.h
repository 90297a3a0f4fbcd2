#pragma once

#include "distributed/transport.h"

namespace cntk::distributed {

/// Collectives as nodes of one step's graph. A Send starts one, and a Receive waits for it, so other nodes run
/// meanwhile. The parts of one travel as a single message. They start in the order in which they were added.
class Collectives {
 public:
  explicit Collectives(Transport& transport) : transport_(&transport) {}

  // With `is_late`, the results are those of the step before, and zeros at first; the sizes must then be fixed.

  /// The parts have one type.
  Values sum(const Values& parts, bool is_late = false);
  /// Row r of each part goes to rank r, and row r of each result comes from it.
  Values all_to_all(const Values& parts);
  /// Each result has a first axis for the ranks.
  Values all_gather(const Values& parts, bool is_late = false);

  /// Null unless the node is a Send or a Receive.
  std::unique_ptr<Kernel> compile(const Node& node) const;

 private:
  class Channel;
  Values add(cntk_collective collective, const Values& parts, const Types& results, bool is_late);

  Transport* transport_;
  std::vector<std::shared_ptr<Channel>> channels_;
};

}  // namespace cntk::distributed
