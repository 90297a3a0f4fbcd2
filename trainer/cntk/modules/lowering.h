#pragma once

#include "formats/cntk/network.h"
#include "step/training_module.h"

namespace cntk {

/// What a module is to compute of a network, by the numbers of its nodes.
struct ModuleRequest {
  /// The first is the one that training minimises. With any, the module takes a step's settings.
  std::vector<int> criteria;
  /// Each gets an output port.
  std::vector<int> outputs;
  /// Dropout drops, and batch normalisation gathers statistics. Turn it off to test or validate.
  bool training = true;
  /// Whether gradients will be taken, even if it is not training.
  bool differentiates = false;
  /// Inputs that are fed as sparse rows although the network declares them dense. It matters only for speed.
  std::vector<int> sparse_inputs;
  int rank = 0;  ///< among processes; each drops other units
  /// For a network whose parameters have no "value", because it is kept elsewhere.
  std::function<std::shared_ptr<DeviceVariable>(int parameter)> storage_of;
};

/// A parameter becomes a variable if it is learnable, is assigned to, or has the flag "variable". Any other is folded
/// in. The module keeps no reference to the network.
TrainingModule lower_to_module(const Network& network, const ModuleRequest& request);

}  // namespace cntk
