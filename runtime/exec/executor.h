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
/// sizes were seen before allocates nothing, and where the stream can, replays recorded work.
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
  size_t arena_bytes() const;
  /// How often it has met new sizes.
  int64_t preparations() const { return preparations_; }

 private:
  struct Binding;
  class Binder;
  struct SegmentState;

  Launch bind_step(const Program::Step& step, SegmentState& state, const Sizes& sizes);
  Buffers buffers_of(const Program::Step& step);
  /// Does a step's work, naming its node in any error, and adds it to the profile if there is one.
  template <class Work>
  void timed(size_t segment, size_t position, int64_t calls, const Work& work);
  void measure(size_t segment, size_t position, Sizes& sizes);
  void* offered_for(int slot, const Sizes& sizes) const;
  /// The segment's steps after the host's, to be recorded.
  std::vector<Task> tasks_of(size_t segment, const Binding& binding, const Sizes& sizes);
  void run_segment(size_t segment, Sizes& sizes);
  void check_finite(const Program::Step& step);
  /// On the slice of a batch tiling that begins with this sample, or on everything.
  void run_step(size_t segment, const Binding& binding, size_t position, int64_t first_sample = 0,
                bool is_last = false);
  void run_steps(size_t segment, const Binding& binding, size_t begin, size_t end);

  const Program& program_;
  Stream& stream_;
  std::vector<SegmentState> segments_;
  std::vector<void*> addresses_;              // of each slot
  std::vector<void*> pointers_;               // of the step that is running
  std::vector<std::span<std::byte>> offers_;  // for each output, once there is any
  Ints key_;
  int64_t preparations_ = 0;
  uint64_t layout_version_ = 1;           // changes when any buffer moves, which invalidates recordings
  const Sizes* checked_sizes_ = nullptr;  // while looking for an overflow
  bool profiling_ = false;
  bool replays_ = true;
};

}  // namespace cntk
