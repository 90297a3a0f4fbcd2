#pragma once

#include "ops/sequences.h"

namespace cntk {

namespace op {
/// Both take offsets and the order of the sequences by length, and then the values of a Scan, group by group.
/// StepLoop is what a Scan becomes when a device has no kernel for its body: the executor runs the body once a step,
/// on frames that are stored step by step, longest sequence first. It has states, but gives only what is emitted.
extern const Operation scan, step_loop, length_order, step_index;
}  // namespace op

/// In a body, the number of sequences that are still running.
constexpr std::string_view kRows = "step.rows";

/// A recurrence over packed sequences, in the form in which it is built and rewritten.
/// The body works on one frame of each running sequence: its values are [rows, ...]. It may hold constants itself.
struct Scan {
  struct State {
    Value initial;   ///< [batch, ...]
    Value previous;  ///< in the body
    Value next;      ///< in the body
  };
  struct Feed {
    Value outer;
    Value inner;
  };

  /// Inputs before the first state.
  static constexpr size_t kScheduleInputs = 2;

  Scan(SequenceAxis along, bool backwards) : axis(std::move(along)), reverse(backwards) {}
  explicit Scan(const Node& node);

  // Each returns what stands for its argument in the body.
  Value add_state(const Value& initial);
  Value add_scanned(const Value& frames);
  Value add_per_sequence(const Value& rows);
  Value add_fixed(const Value& value);

  /// The final states [batch, ...], and then the emitted values [frames, ...].
  Values build() const;
  /// Inputs: previous states, scanned, per-sequence, fixed. Outputs: next states, emitted.
  Graph body() const;
  /// Takes the next states and the emitted values from the outputs of a rewritten body().
  void set_results(const Values& outputs);

  SequenceAxis axis;
  bool reverse;
  std::vector<State> states;
  std::vector<Feed> scanned;       ///< a row for each frame
  std::vector<Feed> per_sequence;  ///< a row for each sequence
  std::vector<Feed> fixed;         ///< the same for all
  Values emitted;
};

}  // namespace cntk
