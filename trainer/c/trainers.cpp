// The C functions for trainers.
#include <cmath>
#include <sstream>

#include "api/devices.h"
#include "base/text.h"
#include "by_name.h"
#include "handles.h"

namespace cntk::functions {
namespace {

using Kind = Learner::Rule::Kind;

constexpr auto kRules = std::to_array<std::pair<std::string_view, Kind>>({{"sgd", Kind::sgd},
                                                                          {"momentum", Kind::momentum},
                                                                          {"nesterov", Kind::nesterov},
                                                                          {"adagrad", Kind::adagrad},
                                                                          {"adam", Kind::adam}});

VariableList leaves_of_kind(const VariableList& roots, Variable::Kind kind) {
  VariableList leaves = leaves_behind(roots);
  std::erase_if(leaves, [&](const VariablePtr& leaf) { return leaf->kind != kind; });
  return leaves;
}

LearnerPtr learner_called(const std::string& name, const Settings& settings, VariableList parameters) {
  const auto* found = std::ranges::find(kRules, name, [](const auto& entry) { return entry.first; });
  if (found == kRules.end()) {
    std::vector<std::string> names;
    for (const auto& [known, kind] : kRules) names.emplace_back(known);
    fail("there is no such learner, only {}", join(names));
  }
  Learner::Rule rule{
      .kind = found->second, .mean_gradient = true, .clips_elements = false, .normalizes_multipliers = false};
  rule.l1 = settings.number("l1", 0);
  rule.l2 = settings.number("l2", 0);
  rule.clipping_threshold = settings.number("clip_norm", rule.clipping_threshold);
  Learner::Schedules schedules{checked_rate(settings.number("rate"))};
  if (rule.kind != Kind::sgd && rule.kind != Kind::adagrad) schedules.momentum = settings.number("momentum", 0.9);
  if (rule.kind == Kind::adam) {
    schedules.variance_momentum = settings.number("variance_momentum", 0.999);
    rule.epsilon = settings.number("epsilon", rule.epsilon);
    rule.is_lazy = settings.flag("lazy", false);
  }
  settings.expect_no_more();
  return std::make_shared<Learner>(std::move(parameters), rule, schedules);
}

}  // namespace

double checked_rate(double rate) {
  if (!(rate >= 0) || std::isinf(rate)) fail("the rate can't be {}", rate);
  return rate;
}

StepChoices choices_of(const Settings& settings, StepChoices absent) {
  return {settings.has("precision") ? StepChoices::precision_called(settings.text("precision")) : absent.precision,
          settings.flag("recompute", absent.recomputes)};
}

LearnerPtr make_learner(const std::string& name, const Settings& settings, const VariablePtr& loss,
                        VariableList parameters) {
  if (leaves_of_kind({loss}, Variable::Kind::input).empty()) fail("the loss depends on no input");
  if (parameters.empty()) parameters = leaves_of_kind({loss}, Variable::Kind::parameter);
  choices_of(settings);
  return with_context(name, [&] { return learner_called(name, settings, parameters); });
}

cntk_progress progress_of(const std::vector<Total>& totals) {
  const auto mean = [&](size_t i) {
    return i < totals.size() && totals[i].samples > 0 ? totals[i].sum / static_cast<double>(totals[i].samples) : NAN;
  };
  return {sizeof(cntk_progress), totals[0].samples, mean(0), mean(1)};
}

void save_checkpoint(Trainer& trainer, const std::string& path, MinibatchSource* reader) {
  std::string position;
  for (const int64_t number : reader == nullptr ? Ints{} : reader->position()) position += format("{} ", number);
  trainer.save_checkpoint(path, position);
}

void restore_checkpoint(Trainer& trainer, const std::string& path, MinibatchSource* reader) {
  std::istringstream note(trainer.restore_checkpoint(path));
  if (reader == nullptr) return;
  Ints position;
  for (int64_t number = 0; note >> number;) position.push_back(number);
  if (position.empty()) fail("{}: the trainer has been restored, but no reader was saved with it", path);
  reader->seek(position);
}

}  // namespace cntk::functions

using cntk::guarded;
using cntk::required;
namespace functions = cntk::functions;

struct cntk_trainer {  // NOLINT(readability-identifier-naming): the C header's name
  cntk_trainer(const functions::VariableList& criteria, const functions::LearnerPtr& its_learner, std::string on_device)
      : inputs(functions::leaves_of_kind(criteria, functions::Variable::Kind::input)),
        learner(its_learner),
        device(std::move(on_device)),
        trainer({}, criteria, {its_learner}),
        tester(criteria, {}) {}

  functions::Arguments arguments(const cntk_minibatch* minibatch) const {
    functions::Arguments all;
    for (const functions::VariablePtr& input : inputs)
      all.emplace_back(input, required(minibatch, "minibatch").data_for(*input));
    return all;
  }

  functions::VariableList inputs;
  functions::LearnerPtr learner;
  std::string device;
  functions::Trainer trainer;
  functions::LinkedStep tester;
};

cntk_status cntk_trainer_create(const cntk_trainer_options* options, cntk_trainer** trainer) {
  return guarded([&] {
    required(trainer, "trainer") = nullptr;
    const cntk_trainer_options given = cntk::complete(&required(options, "options"));
    functions::VariableList criteria{required(given.loss, "loss").variable};
    if (given.metric != nullptr) criteria.push_back(given.metric->variable);
    const functions::Settings settings(given.settings, given.setting_count);
    const functions::LearnerPtr learner =
        functions::make_learner(&required(given.learner, "learner"), settings, criteria[0],
                                functions::variables_of(given.parameters, given.parameter_count, "parameters"));
    const std::string device = functions::device_or_cpu(given.device);
    cntk::open_device(device);  // The first step would find this out too, but later.
    *trainer = new cntk_trainer(criteria, learner, device);
    (*trainer)->trainer.step().choices() = functions::choices_of(settings);
  });
}

void cntk_trainer_free(cntk_trainer* trainer) { cntk::free_handle(trainer); }

cntk_status cntk_trainer_train(cntk_trainer* trainer, const cntk_minibatch* minibatch) {
  return guarded([&] {
    cntk_trainer& own = required(trainer, "trainer");
    own.trainer.train(own.arguments(minibatch), false, {}, own.device);
  });
}

cntk_status cntk_trainer_progress(cntk_trainer* trainer, cntk_progress* progress) {
  return guarded([&] {
    functions::Trainer& own = required(trainer, "trainer").trainer;
    cntk::give(functions::progress_of(own.totals()), required(progress, "progress"));
    own.reset_totals();
  });
}

cntk_status cntk_trainer_test(cntk_trainer* trainer, const cntk_minibatch* minibatch, cntk_progress* progress) {
  return guarded([&] {
    cntk_trainer& own = required(trainer, "trainer");
    functions::Arguments arguments = own.arguments(minibatch);
    own.tester.run(arguments, {.device = own.device});
    cntk::give(functions::progress_of(own.tester.latest()), required(progress, "progress"));
  });
}

cntk_status cntk_trainer_set_rate(cntk_trainer* trainer, double rate) {
  return guarded([&] { required(trainer, "trainer").learner->reset_rate(functions::checked_rate(rate)); });
}

cntk_status cntk_trainer_save_checkpoint(cntk_trainer* trainer, const char* path, cntk_reader* reader) {
  return guarded([&] {
    functions::save_checkpoint(required(trainer, "trainer").trainer, &required(path, "path"),
                               reader == nullptr ? nullptr : reader->source.get());
  });
}

cntk_status cntk_trainer_restore_checkpoint(cntk_trainer* trainer, const char* path, cntk_reader* reader) {
  return guarded([&] {
    functions::restore_checkpoint(required(trainer, "trainer").trainer, &required(path, "path"),
                                  reader == nullptr ? nullptr : reader->source.get());
  });
}
