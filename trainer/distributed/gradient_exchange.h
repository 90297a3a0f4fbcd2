#pragma once

#include "distributed/transport.h"
#include "step/step.h"

namespace cntk::distributed {

/// How gradients travel in data-parallel training.
struct GradientFormat {
  /// Up to Quantizer::kMostBits, matrices are quantised, and what that loses is added to their next gradient.
  int bits = 32;
  bool splits_at_zero = true;
  /// What is not quantised travels as float16.
  bool in_half = false;
  /// Each step applies the gradients of the one before, so they have a whole step in which to arrive.
  bool is_late = false;

  bool operator==(const GradientFormat&) const = default;
};

std::shared_ptr<Exchange> make_exchange(Transport& transport, const GradientFormat& format, const Device& device);

// What quantising has lost so far is in each rank's own state. A checkpoint has the sum, which suits any number of
// them.

/// Needs all processes.
void merge_unsent(TrainStep::State& state);
void share_out_unsent(TrainStep::State& state);

}  // namespace cntk::distributed
