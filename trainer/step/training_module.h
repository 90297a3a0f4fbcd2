#pragma once

#include <map>

#include "exec/module.h"
#include "step/update.h"

namespace cntk {

/// What may change with every minibatch. Where one is missing, each node keeps its own.
struct StepSettings {
  std::vector<double> learner;
  std::optional<double> dropout_rate;
  std::optional<double> normalization_time_constant;
  std::optional<double> blend_time_constant;
  /// Decides the random numbers, in place of the step's own seed.
  std::optional<int64_t> seed;
  /// Decides them too, in place of the step's own count.
  std::optional<int64_t> steps;
};

/// A module's forward pass, and what a step needs to know of it. Inputs and outputs are named by position, which passes
/// keep.
struct TrainingModule {
  /// A scalar to add up over minibatches.
  struct Criterion {
    int output;
    Dim samples;  ///< in a minibatch; 0 for one that covers the whole epoch by itself
  };
  /// A scalar input that is taken from the settings of each step.
  struct Setting {
    int input;
    std::function<double(const StepSettings&)> read;
  };
  /// A value that users know, for finding where numbers stop being finite.
  struct Probe {
    std::string description;
    Value value;
    bool in_recurrence = false;
  };

  void substitute_in_probes(const ValueMap<Value>& replacements);

  /// Its input ports are the data, and its output ports what can be read after a step.
  Module model;
  /// The first is the one that training minimises.
  std::vector<Criterion> criteria;
  /// What a rule may change, by their places among the module's variables. They have no values or gradients yet.
  std::map<size_t, Learnable> learnables;
  std::vector<Setting> settings;
  /// In the order of computation. They read the same inputs, but are no part of the graph. Those that
  /// measure sizes are among them.
  std::vector<Probe> probes;
  /// For each output port whose gradient is to be seen: a term that is added to it, and is made zero once that is
  /// known.
  std::map<size_t, Value> taps;
};

}  // namespace cntk
