#pragma once

#include "library.h"
#include "training/trainer.h"

namespace cntk::library {

struct LearnerView {
  functions::LearnerPtr learner;
  Datum rate;  ///< the schedule, as it was given
  int64_t minibatch_size = 0;
};

struct TrainerView {
  TrainerView(const VariableList& model, VariableList its_criteria, const std::vector<functions::LearnerPtr>& learners)
      : criteria(std::move(its_criteria)), trainer(model, criteria, learners), tester(criteria, {}) {}

  VariableList criteria;
  functions::Trainer trainer;
  functions::LinkedStep tester;  ///< of all the criteria
  Continuity continuity;
  int64_t samples = 0;  ///< of the last minibatch
};

inline TrainerView& trainer_of(const Datum& arguments) { return *arguments["self"].object<TrainerView>(); }
inline functions::Learner& learner_of(const Datum& datum) { return *datum.object<LearnerView>()->learner; }

}  // namespace cntk::library
