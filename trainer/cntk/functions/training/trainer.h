#pragma once

#include "training/workers.h"

namespace cntk::functions {

/// Minimises a loss, a minibatch at a time. Calls from several threads take turns.
class Trainer {
 public:
  struct Trained {
    /// False for an empty minibatch, or if every rate is 0.
    bool has_learned = false;
    int64_t samples = 0;  ///< of all workers
    bool ends_sweep = false;
    bool has_synchronized = false;
    std::vector<Batch> outputs;
  };

  /// `criteria` has the loss, and then any metrics. `model` is only saved in checkpoints, and may be empty. Parameters
  /// that no learner has stay as they are.
  Trainer(VariableList model, const VariableList& criteria, std::vector<LearnerPtr> learners,
          std::optional<Distribution> distribution = {});

  /// No arguments are an empty minibatch. If the loss is not finite, it throws NotFinite and changes nothing.
  Trained train(Arguments arguments, bool ends_sweep = false, const VariableList& outputs = {},
                const std::string& device = "cpu");

  /// For each criterion, the sum over the last minibatch. Fails if that had no samples. It waits for the forward pass.
  std::vector<Total> latest();
  /// The same since reset_totals(). It waits for the device.
  std::vector<Total> totals();
  void reset_totals();
  /// Those of the last minibatch, for a learner whose owner makes the updates.
  std::vector<Batch> gradients(const Learner& learner);

  /// Writes the model, and beside it `path`.ckp, which has all that restoring needs. Each appears whole or not at all.
  /// `note` is the caller's, and each worker may have its own.
  void save_checkpoint(const std::string& path, const std::string& note = {});
  /// Returns the note. Changes nothing if it fails.
  std::string restore_checkpoint(const std::string& path);

  /// For its choices, and for profiling.
  LinkedStep& step() { return step_; }

 private:
  void check_learners() const;

  std::recursive_mutex mutex_;
  VariableList roots_;
  std::vector<LearnerPtr> learners_;
  LinkedStep step_;
  std::optional<Workers> workers_;
  Workers::Outcome last_;
};

}  // namespace cntk::functions
