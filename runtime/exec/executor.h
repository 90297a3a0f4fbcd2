#pragma once

#include "base/lru_cache.h"
#include "exec/arena.h"
#include "exec/program.h"

namespace cntk {

struct StepTime {
  std::string label;
  std::string operation;
  double seconds = 0;
  int64_t calls = 0;
};

/// Runs a program on one stream, for one caller at a time.
///
/// Launches and a memory layout are prepared for each set of sizes, and the most recent sets are kept. A call whose
/// sizes were seen before allocates nothing, and where the stream can, replays recorded work. Where sizes grow from
/// call to call, the recording is updated for the next ones while the device is still at work.
class Executor {
 public:
  Executor(const Program& program, Stream& stream, size_t bindings_kept = 64);
  ~Executor();

  /// The memory must be in the place that the input's slot names, and stay valid until run() has finished.
  void set_input(size_t position, const void* address);
  /// Offers memory, in the place of the output's slot. The step that computes the output writes there if it fits, and
  /// output() tells whether that happened. Empty takes the offer back.
  void set_output(size_t position, std::span<std::byte> memory);
  /// Queues the work. `sizes` gives the inputs' symbols, and receives the measured ones.
  void run(Sizes& sizes);
  /// Valid once the stream has finished, until the next run.
  const void* output(size_t position) const { return addresses_[program_.outputs[position]]; }

  /// While on, waits for each step and adds up its time.
  void set_profiling(bool on) { profiling_ = on; }
  std::vector<StepTime> profile() const;
  void clear_profile();
  /// Runs again, and fails at the first node whose float16 result is not finite.
  void find_overflow(Sizes& sizes);

  /// For a caller whose input addresses change with every run.
  void disable_replay() { replays_ = false; }
  /// While on, the second call with some sizes is recorded, however many others there have been.
  void set_records_soon(bool on) { records_soon_ = on; }
  size_t arena_bytes() const;
  /// How often it has met new sizes.
  int64_t preparations() const { return preparations_; }

 private:
  struct Binding;
  class Binder;
  struct Replay;
  struct SegmentState;
  struct Offer {
    std::span<std::byte> memory;
    size_t position = 0;
  };

  /// For the sizes in key_. If it is new and `steps_run` is given, the first steps may be run as they are bound.
  const Binding& binding_for(size_t segment, const Sizes& sizes, size_t* steps_run);
  /// Gives a slot its address.
  void place(size_t segment, int slot, size_t offset, const Sizes& sizes);
  Buffers buffers_of(const Program::Step& step);
  /// Does a step's work, naming its node in any error, and adds it to the profile if there is one.
  template <class Work>
  void timed(size_t segment, size_t position, int64_t calls, const Work& work);
  void measure(size_t segment, size_t position, Sizes& sizes);
  void run_segment(size_t segment, Sizes& sizes);
  void check_finite(const Program::Step& step);
  /// On the slice of a batch tiling that begins with this sample, or on everything.
  void run_step(size_t segment, const Binding& binding, size_t position, int64_t first_sample = 0,
                bool is_last = false);
  void run_steps(size_t segment, const Binding& binding, size_t begin, size_t end);

  void watch_growth(size_t segment);
  Replay& replay_for(size_t segment);
  /// Queues the steps after the host's as a recording, unless it is too early to make one.
  bool replay(size_t segment, const Binding& binding, const Sizes& sizes, Replay& replay);
  void record(size_t segment, const Binding& binding, const Sizes& sizes, Replay& replay, bool in_a_chain);
  std::vector<Task> side_by_side(size_t segment, const Binding& binding, const Sizes& sizes);
  /// Drops the recording if it can't.
  void update(size_t segment, const Binding& binding, Replay& replay);
  /// Notes each step's launch and addresses, and visits those that have changed, until `visit` returns false.
  bool for_changed_steps(size_t segment, const Binding& binding, Replay& replay,
                         const std::function<bool(size_t)>& visit);
  void prepare_next(size_t segment, Sizes sizes);

  const Program& program_;
  Stream& stream_;
  std::vector<SegmentState> segments_;
  std::vector<void*> addresses_;  // of each slot
  std::vector<void*> pointers_;   // of the step that is running
  std::vector<Offer> offers_;     // for each slot, once there is any
  Ints key_;                      // the sizes of the segment that is running
  Ints family_;                   // the same, without those that grow
  int64_t preparations_ = 0;
  uint64_t layout_version_ = 1;           // changes when any buffer moves, which outdates recordings
  const Sizes* checked_sizes_ = nullptr;  // while looking for an overflow
  bool profiling_ = false;
  bool replays_ = true;
  bool records_soon_ = false;
};

}  // namespace cntk
