#pragma once

#include <deque>

#include "step/step.h"

namespace cntk {

/// An order in which to keep a parameter's elements: as `split`, with the axes permuted. Empty for the model's own.
struct Arrangement {
  Extents split;
  Ints permutation;
};

/// A tensor that stays on the device from step to step.
struct Resident {
  enum class Kind { parameter, state, total };

  Kind kind;
  std::string name;
  Tensor initial;  ///< in the model's shape and order
  int node = -1;   ///< of a parameter
  int input = -1;
  int output = -1;  ///< its next value, if steps change it
  Arrangement arrangement;
};

/// A scalar input that is taken from the settings of each step.
struct SettingInput {
  int input;
  std::function<double(const StepSettings&)> read;
};

/// A node of the network, for finding where numbers stop being finite.
struct Probe {
  std::string description;
  Value value;
  bool in_recurrence = false;
};

/// The graph of a step, and what its inputs and outputs mean. Both are named by position, which passes keep.
struct StepGraph {
  Value add_resident(Resident resident);
  Value add_setting(DType dtype, std::function<double(const StepSettings&)> read);
  void substitute_in_probes(const ValueMap<Value>& replacements);
  const Value& current(const Resident& resident) const { return model.graph.inputs[resident.input]; }

  /// Its input ports are the data, and its output ports the watched nodes. `continues` holds StepData's.
  ModelGraph model;
  std::deque<Resident> residents;
  std::vector<SettingInput> settings;
  std::vector<int> learnables;
  /// For each criterion, its samples in a minibatch; 0 for one that covers the whole epoch by itself.
  std::vector<Dim> samples;
  /// For each criterion, the output that has its sum over a minibatch.
  std::vector<int> sums;
  int shared_samples = -1;  ///< with an exchange: an output that has them for all processes, as float64
  int is_finite = -1;       ///< an output that is 0 if the step has failed
  /// In the order of computation. They read the same inputs, but are no part of the graph.
  std::vector<Probe> probes;
  /// For each node whose gradient is to be seen: a term that is added to it, and is made zero once that is known.
  std::map<int, Value> taps;
  /// By the position among the watched nodes.
  std::map<size_t, Port> watched_gradients;
};

/// The number of sequences in the last minibatch, for carried state.
constexpr std::string_view kCarriedRows = "carried.rows";
constexpr std::string_view kLossScale = "loss scale/factor";
constexpr std::string_view kSkippedSteps = "loss scale/skipped";

inline std::string total_name(size_t criterion) { return format("total/{}", criterion); }

/// The whole step, before the passes. `model.precision` is that of its products.
StepGraph build_step_graph(const Network& network, const StepOptions& options, bool multiplies_in_half);

}  // namespace cntk
