// Trainers, evaluators, and their logs.
#include "sgd/tensorboard.h"
#include "training.h"
#include "training/evaluator.h"

namespace cntk::library {
namespace {

using functions::Trainer;

/// What a checkpoint's note begins with, if it is a dictionary. Python and the C interface have notes of their own.
constexpr std::string_view kDictionaryNote = "dictionary\n";

struct EvaluatorView {
  explicit EvaluatorView(VariablePtr its_metric) : metric(std::move(its_metric)), evaluator(metric) {}

  VariablePtr metric;
  functions::Evaluator evaluator;
  Continuity continuity;
};

Datum create_trainer(const Datum& a) {
  VariableList criteria{root_of(a["lossFunction"])->output()};
  if (a["evaluationFunction"].is_given()) criteria.push_back(root_of(a["evaluationFunction"])->output());
  std::vector<functions::LearnerPtr> learners;
  for (const Datum& learner : a["learners"].items) learners.push_back(learner.object<LearnerView>()->learner);
  return std::make_shared<TrainerView>(a["model"].is_given() ? root_of(a["model"])->outputs() : VariableList{},
                                       criteria, learners);
}

Datum train(const Datum& a) {
  TrainerView& view = trainer_of(a);
  const VariableList outputs = a["outputs"].variables();
  Trainer::Trained trained;
  unlocked([&, feeds = feeds_of(a["arguments"])] {
    view.continuity.run(feeds, view.criteria, [&](Feeds marked) {
      trained = view.trainer.train(std::move(marked), a["endsSweep"].flag(), outputs, a["device"].text());
    });
  });
  view.samples = trained.samples;
  std::vector<Datum> values;
  for (Batch& batch : trained.outputs) values.push_back(value_of(std::move(batch), *outputs[values.size()]));
  return Datum::dictionary({{"hasLearned", trained.has_learned}, {"values", values}});
}

Datum latest_mean(const Datum& a) {
  TrainerView& view = trainer_of(a);
  const auto criterion = static_cast<size_t>(a["criterion"].whole());
  if (criterion >= view.criteria.size()) fail("the trainer has no evaluation function");
  double sum = 0;
  unlocked([&] { sum = view.trainer.latest()[criterion].sum; });
  return sum / static_cast<double>(view.samples);
}

Datum gradients(const Datum& a) {
  std::vector<Datum> all;
  for (Batch& batch : trainer_of(a).trainer.gradients(learner_of(a["learner"])))
    all.push_back(Datum::of_batch(std::move(batch)));
  return all;
}

void save_checkpoint(const Datum& a) {
  synchronize_buffers();
  trainer_of(a).trainer.save_checkpoint(a["path"].text(), std::string(kDictionaryNote) + encode(a["externalState"]));
}

Datum restore_checkpoint(const Datum& a) {
  const std::string note = trainer_of(a).trainer.restore_checkpoint(a["path"].text());
  return decode(note.starts_with(kDictionaryNote) ? note.substr(kDictionaryNote.size()) : "");
}

Datum test(const Datum& a) {
  EvaluatorView& view = *a["self"].object<EvaluatorView>();
  Total total;
  unlocked([&, feeds = feeds_of(a["arguments"])] {
    view.continuity.run(feeds, {view.metric},
                        [&](Feeds marked) { total = view.evaluator.test(std::move(marked), a["device"].text()); });
  });
  return total.samples == 0 ? 0 : total.sum / static_cast<double>(total.samples);
}

Datum create_log(const Datum& a) {
  const VariableList roots = a["model"].is_given() ? root_of(a["model"])->outputs() : VariableList{};
  return std::make_shared<sgd::TensorBoard>(a["folder"].text(), functions::Flattened(roots).network);
}

}  // namespace

Table trainer_entries() {
  return {{"Trainer.Create", create_trainer},
          {"Trainer.TrainMinibatch", train},
          {"Trainer.LatestMean", latest_mean},
          {"Trainer.LatestSamples", [](const Datum& a) { return trainer_of(a).samples; }},
          {"Trainer.Gradients", gradients},
          {"Trainer.SaveCheckpoint", without_result(save_checkpoint)},
          {"Trainer.RestoreFromCheckpoint", restore_checkpoint},
          {"Evaluator.Create",
           [](const Datum& a) { return std::make_shared<EvaluatorView>(root_of(a["evaluationFunction"])->output()); }},
          {"Evaluator.TestMinibatch", test},
          {"TensorBoard.Create", create_log},
          {"TensorBoard.WriteValue", without_result([](const Datum& a) {
             a["self"].object<sgd::TensorBoard>()->add(a["name"].text(), a["value"].number(), a["step"].whole());
           })}};
}

}  // namespace cntk::library
