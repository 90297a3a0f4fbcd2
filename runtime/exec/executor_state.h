#pragma once

// What the files that implement Executor share.

#include <map>

#include "base/error.h"
#include "exec/batch_tiling.h"
#include "exec/control_runner.h"
#include "exec/executor.h"

namespace cntk {

size_t bytes_of(const Type& type, const Sizes& sizes);

template <class Work>
void naming_node(const Program::Step& step, const Work& work) {
  try {
    work();
  } catch (Error& error) {
    error.add_context("node " + step.node->label());
    throw;
  }
}

/// A segment's launches and memory layout, for one set of sizes.
struct Executor::Binding {
  struct BoundStep {
    std::shared_ptr<const Launch> launch;
    std::shared_ptr<const Launch> last_launch;  ///< if the last slice of its tiling is smaller
    std::vector<size_t> sample_bytes;           ///< in a batch tiling, how far each slot advances for a sample
    size_t scratch_offset = 0;
  };

  std::vector<BoundStep> steps;
  std::vector<BatchTiling> tilings;
  std::vector<std::pair<int, size_t>> slot_offsets;
  std::array<size_t, 2> bytes{};  // for each place
  int64_t number = 0;             // which no other has
};

/// The recording for the calls whose sizes differ at most in those that grow.
struct Executor::Replay {
  std::unique_ptr<Recording> recording;
  // What it holds, if it has a task for each step and so can be updated.
  std::vector<std::shared_ptr<const Launch>> launches;
  std::vector<void*> addresses;

  int64_t updates = 0;  ///< of this recording
  bool has_failed = false, resists_updates = false;
  int64_t calls = 0;
  // Of the last call.
  Ints key;
  int64_t binding = 0;  ///< 0 if the recording has been updated since
  uint64_t layout_version = 0;
};

struct Executor::SegmentState {
  explicit SegmentState(size_t kept) : bindings(kept), replays(kept) {}
  SegmentState(SegmentState&&) = default;

  /// A step's latest launch, and the values that its symbols had.
  struct Recent {
    std::vector<size_t> symbols;  ///< as positions among the segment's
    Ints values;
    std::shared_ptr<const Launch> launch;
  };

  /// Sizes that go up evenly from call to call, as a decoder's past does.
  struct Growth {
    Ints last, change;  ///< of the last call
    Ints stride;        ///< empty until there is such a trend
    bool is_given_up = false;
    bool goes_on = false;  ///< the last call followed it, and was replayed
  };

  Arena& arena(Place place) { return arenas[static_cast<size_t>(place)]; }

  LruCache<Ints, Binding> bindings;
  LruCache<Ints, Replay> replays;
  int64_t families = 0;  ///< how many have been put in `replays`
  std::vector<Recent> recent;
  Growth growth;
  const Binding* replayed = nullptr;  ///< while a recording is replayed
  std::array<Arena, 2> arenas;
  std::map<const Program*, std::unique_ptr<Executor>> bodies;
  std::map<const Program::Step*, ControlRunner> controls;
  std::vector<StepTime> times;
};

}  // namespace cntk
