#pragma once

#include <cstdint>
#include <vector>

namespace cntk::loader {

/// A place in the endless order of a data set.
struct Position {
  int64_t sweep = 0;
  int64_t window = 0;  ///< how many of the sweep's chunks come before it
  int64_t item = 0;

  bool operator==(const Position&) const = default;
};

/// All that decides the next minibatch, given the data and the settings.
struct Cursor {
  /// One of the sequences that truncated back-propagation works through side by side.
  struct Lane {
    Position sequence;
    int64_t frame = 0;  ///< the next one; 0 if the lane is free
    int64_t piece = 0;  ///< which sequence of the last minibatch it was

    bool operator==(const Lane&) const = default;
  };

  Position next;
  int64_t samples = 0;  ///< of all that comes before `next`
  std::vector<Lane> lanes;

  bool operator==(const Cursor&) const = default;
};

}  // namespace cntk::loader
