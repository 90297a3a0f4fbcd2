#pragma once

// What train.h does by names and settings, for cntk_call() to offer too.

#include "operations.h"
#include "training/minibatch_source.h"
#include "training/trainer.h"

namespace cntk::functions {

/// By name or uid. Details of blocks are left out: they can't be computed on their own.
VariablePtr find_behind(const VariableList& roots, const std::string& name);
/// Null stands for the model's one output.
VariablePtr load_node(const std::string& path, const char* name);
void close_loop(const VariablePtr& state, const VariablePtr& next);

/// With no `parameters`, it has all that the loss depends on.
LearnerPtr make_learner(const std::string& name, const Settings& settings, const VariablePtr& loss,
                        VariableList parameters);
/// From those of a trainer's settings that are not its learner's.
StepChoices choices_of(const Settings& settings, StepChoices absent = {});
cntk_progress progress_of(const std::vector<Total>& totals);
double checked_rate(double rate);

/// 0 sweeps have no end.
std::shared_ptr<MinibatchSource> open_reader(const Settings& settings, int64_t sweeps);
/// The reader may be null.
void save_checkpoint(Trainer& trainer, const std::string& path, MinibatchSource* reader);
void restore_checkpoint(Trainer& trainer, const std::string& path, MinibatchSource* reader);

}  // namespace cntk::functions
