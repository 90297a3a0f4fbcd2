// The layers, learners and readers of train.h, for .NET's CNTK.Training.
#include "../by_name.h"

#include "training.h"

namespace cntk::library {
namespace {

functions::Settings settings_of(const Datum& dictionary) {
  std::list<std::vector<double>> numbers;
  std::vector<cntk_setting> all;
  for (const Datum& entry : dictionary.items) {
    std::vector<double>& own = numbers.emplace_back();
    if (entry.kind == CNTK_DATUM_BOOL) own.push_back(entry.flag() ? 1 : 0);
    for (const Datum& item : entry.items) own.push_back(item.number());
    all.push_back(
        {entry.key.c_str(), entry.kind == CNTK_DATUM_TEXT ? entry.string.c_str() : nullptr, own.data(), own.size()});
  }
  return {all.data(), all.size()};
}

Datum learner(const Datum& a) {
  return std::make_shared<LearnerView>(functions::make_learner(a["name"].text(), settings_of(a["settings"]),
                                                               a["loss"].variable(), a["parameters"].variables()));
}

void configure(const Datum& a) {
  functions::StepChoices& choices = trainer_of(a).trainer.step().choices();
  choices = functions::choices_of(settings_of(a["settings"]), choices);
}

Datum means_of(const std::vector<Total>& totals) {
  const cntk_progress progress = functions::progress_of(totals);
  return std::vector<Datum>{progress.samples, progress.loss, progress.metric};
}

Datum progress(const Datum& a) {
  const Datum means = means_of(trainer_of(a).trainer.totals());
  trainer_of(a).trainer.reset_totals();
  return means;
}

Datum test(const Datum& a) {
  TrainerView& view = trainer_of(a);
  Feeds feeds = feeds_of(a["arguments"]);
  unlocked([&] { view.tester.run(feeds, {.device = a["device"].text()}); });
  return means_of(view.tester.latest());
}

Entry checkpointing(decltype(functions::save_checkpoint)* act) {
  return without_result([act](const Datum& a) {
    act(trainer_of(a).trainer, a["path"].text(),
        a["reader"].is_given() ? a["reader"].object<functions::MinibatchSource>().get() : nullptr);
  });
}

}  // namespace

Table by_name_entries() {
  return {{"Node.Create",
           [](const Datum& a) {
             return functions::create_variable(a["operation"].text(), a["operands"].variables(),
                                               settings_of(a["settings"]));
           }},
          {"Node.Load",
           [](const Datum& a) {
             return functions::load_node(a["path"].text(), a["node"].is_given() ? a["node"].text().c_str() : nullptr);
           }},
          {"Node.CloseLoop",
           without_result([](const Datum& a) { functions::close_loop(a["state"].variable(), a["next"].variable()); })},
          {"Node.SetSeed", without_result([](const Datum& a) { cntk_train_set_seed(a["seed"].whole()); })},
          {"Reader.Open",
           [](const Datum& a) { return functions::open_reader(settings_of(a["settings"]), a["sweeps"].whole()); }},
          {"Learner.FromName", learner},
          {"Learner.SetRate", without_result([](const Datum& a) {
             learner_of(a["self"]).reset_rate(functions::checked_rate(a["rate"].number()));
           })},
          {"Trainer.Configure", without_result(configure)},
          {"Trainer.Progress", progress},
          {"Trainer.Test", test},
          {"Trainer.SaveWithReader", checkpointing(functions::save_checkpoint)},
          {"Trainer.RestoreWithReader", checkpointing(functions::restore_checkpoint)}};
}

}  // namespace cntk::library
