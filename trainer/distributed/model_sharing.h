#pragma once

#include "distributed/settings.h"

namespace cntk::distributed {

/// A method in which each rank learns by itself, and they combine their parameters after each block of samples.
class ModelSharing {
 public:
  virtual ~ModelSharing() = default;

  /// All ranks have the same parameters. Needs all processes.
  virtual void begin(TrainStep& step) = 0;
  /// After a block, of which this rank has had `own_samples`.
  virtual void share(TrainStep& step, int64_t own_samples) = 0;
  /// After the last share(): gives all ranks the same parameters. Needs all processes.
  virtual void end(TrainStep& /*step*/) {}

  /// Whether share() needs all processes.
  virtual bool is_synchronous() const { return true; }

  virtual void save(TrainStep::State& /*state*/) const {}
  virtual void restore(const TrainStep::State& /*state*/) {}
};

/// Null for a method that shares gradients, or nothing.
std::unique_ptr<ModelSharing> make_model_sharing(const Settings& settings);

}  // namespace cntk::distributed
