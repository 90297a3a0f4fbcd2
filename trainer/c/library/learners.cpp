// Schedules and learners.
#include "training.h"

namespace cntk::library {
namespace {

using functions::Learner;
using functions::Schedule;
using Kind = Learner::Rule::Kind;

bool unit_gain = true;

/// Its "stages" are pairs of a number of epochs and a value.
Schedule schedule_of(const Datum& given) {
  if (given.kind != CNTK_DATUM_DICTIONARY) fail("a schedule is null or missing");
  std::vector<std::pair<int64_t, double>> stages;
  for (const Datum& stage : given["stages"].items)
    stages.emplace_back(stage.items.at(0).whole(), stage.items.at(1).number());
  return {stages, given["epochSize"].whole(), given["minibatchSize"].whole()};
}

Datum momentum_from_time_constants(const Datum& a) {
  Datum made = a["schedule"];
  if (!made.is_given())
    made = Datum::dictionary({{"stages", std::vector<std::vector<Datum>>{{1, a["time_constant"]}}}, {"epochSize", 0}});
  Datum stages = made["stages"];
  for (Datum& stage : stages.items) stage.items.at(1) = Schedule(stage.items.at(1).number()).as_momentum().at(0);
  made.set("stages", stages);
  made.set("minibatchSize", 1);
  return made;
}

Entry built_in(Kind kind) {
  return [kind](const Datum& a) {
    constexpr double kLongMemory = 720000;
    const Datum& options = a["additionalOptions"];
    Learner::Rule rule{.kind = a["adamax"].flag() ? Kind::adamax : kind};
    rule.unit_gain = a["unitGain"].whole_or(unit_gain ? 1 : 0) != 0;
    rule.mean_gradient = options["minibatchSize"].whole_or(1) == 0;
    rule.l1 = options["l1"].number_or(0);
    rule.l2 = options["l2"].number_or(0);
    rule.clipping_threshold = options["clippingThreshold"].number_or(rule.clipping_threshold);
    rule.clips_elements = options["clipsElements"].whole_or(1) != 0;
    rule.normalizes_multipliers = a["needAveMultiplier"].whole_or(1) != 0;
    rule.epsilon = a["epsilon"].number_or(rule.epsilon);
    rule.rho = a["rho"].number_or(rule.rho);
    if (kind == Kind::rms_prop)
      rule.rms_prop = {a["gamma"].number(), a["inc"].number(), a["dec"].number(), a["min"].number(), a["max"].number()};

    Learner::Schedules schedules{schedule_of(a["learningRateSchedule"])};
    const bool has_variance = kind == Kind::adam || kind == Kind::fs_adagrad;
    if (has_variance || kind == Kind::momentum || kind == Kind::nesterov)
      schedules.momentum = schedule_of(a["momentumSchedule"]);
    if (const Datum& given = a["varianceMomentumSchedule"]; has_variance)
      schedules.variance_momentum = given.is_given() ? schedule_of(given) : Schedule(kLongMemory).as_momentum();
    if (options["noise"].is_given()) schedules.noise = schedule_of(options["noise"]);
    return std::make_shared<LearnerView>(std::make_shared<Learner>(a["parameters"].variables(), rule, schedules),
                                         a["learningRateSchedule"], options["minibatchSize"].whole_or(0));
  };
}

Datum universal(const Datum& a) {
  const Learner::Universal update{a["gradients"].variables(), root_of(a["updateFunc"])->outputs()};
  return std::make_shared<LearnerView>(std::make_shared<Learner>(a["parameters"].variables(), update));
}

/// One whose owner makes the updates.
Datum user_defined(const Datum& a) {
  const Datum& rate = a["learningRateSchedule"];
  return std::make_shared<LearnerView>(std::make_shared<Learner>(a["parameters"].variables(), schedule_of(rate)), rate);
}

Datum update(const Datum& a) {
  Learner& learner = learner_of(a["self"]);
  std::vector<Batch> gradients;
  for (const Datum& gradient : a["gradients"].items) gradients.push_back(gradient.batch());
  bool has_learned = false;
  unlocked([&] {
    has_learned = learner.update(gradients, a["samples"].whole(), a["endsSweep"].flag(), a["device"].text());
  });
  return has_learned;
}

/// The schedule begins now, or else with the first sample that the learner has seen.
void set_rate(const Datum& a) {
  LearnerView& view = *a["self"].object<LearnerView>();
  const Schedule rate = schedule_of(a["schedule"]);
  const Learner::Counts& counts = view.learner->counts();
  view.learner->reset_rate(
      a["beginsNow"].flag() ? rate : rate.delayed(-(rate.counts_sweeps() ? counts.sweeps : counts.samples)));
  view.rate = a["schedule"];
}

void set_minibatch_size(const Datum& a) {
  LearnerView& view = *a["self"].object<LearnerView>();
  view.learner->set_mean_gradient(a["size"].whole() == 0);
  view.minibatch_size = a["size"].whole();
}

/// CNTK's arrays hold no integers, so those are vectors and numbers.
Datum checkpoint(Learner& learner) {
  Datum all = Datum::dictionary({});
  for (const auto& [name, tensor] : learner.checkpoint()) {
    all.set(name, is_real(tensor.dtype())    ? Datum::of_batch(Batch::dense(tensor))
                  : tensor.extents().empty() ? Datum(tensor.to_ints()[0])
                                             : Datum(tensor.to_ints()));
  }
  return all;
}

void restore(const Datum& a) {
  TrainStep::State state;
  for (const Datum& entry : a["checkpoint"].items) {
    state[entry.key] = entry.kind == CNTK_DATUM_TENSOR   ? entry.batch().values
                       : entry.kind == CNTK_DATUM_VECTOR ? Tensor::of(entry.wholes())
                                                         : Tensor::of({entry.whole()}).reshaped({});
  }
  learner_of(a["self"]).restore(state);
}

Entry property(const std::function<Datum(Learner&)>& get) {
  return [get](const Datum& a) { return get(learner_of(a["self"])); };
}

}  // namespace

Table learner_entries() {
  return {
      {"Schedule.At", [](const Datum& a) { return schedule_of(a["self"]).at(a["count"].whole()); }},
      {"MomentumAsTimeConstantSchedule", momentum_from_time_constants},
      {"DefaultUnitGainValue", [](const Datum&) { return unit_gain; }},
      {"SetDefaultUnitGainValue", without_result([](const Datum& a) { unit_gain = a["value"].flag(); })},
      {"SGDLearner", built_in(Kind::sgd)},
      {"MomentumSGDLearner", built_in(Kind::momentum)},
      {"NesterovLearner", built_in(Kind::nesterov)},
      {"AdaGradLearner", built_in(Kind::adagrad)},
      {"FSAdaGradLearner", built_in(Kind::fs_adagrad)},
      {"RMSPropLearner", built_in(Kind::rms_prop)},
      {"AdamLearner", built_in(Kind::adam)},
      {"AdaDeltaLearner", built_in(Kind::ada_delta)},
      {"UniversalLearner", universal},
      {"Learner.Create", user_defined},
      {"Learner.Parameters", property([](Learner& x) { return x.parameters(); })},
      {"Learner.LearningRate", property([](Learner& x) { return x.rate(); })},
      {"Learner.Samples", property([](Learner& x) { return x.counts().samples; })},
      {"Learner.Minibatches", property([](Learner& x) { return x.counts().minibatches; })},
      {"Learner.Sweeps", property([](Learner& x) { return x.counts().sweeps; })},
      {"Learner.IsCompatibleMode", property([](Learner& x) { return x.rule() != nullptr && x.rule()->mean_gradient; })},
      {"Learner.CreateCheckpoint", property(checkpoint)},
      {"Learner.RestoreFromCheckpoint", without_result(restore)},
      {"Learner.Schedule", [](const Datum& a) { return a["self"].object<LearnerView>()->rate; }},
      {"Learner.SetSchedule", without_result(set_rate)},
      {"Learner.MinibatchSize", [](const Datum& a) { return a["self"].object<LearnerView>()->minibatch_size; }},
      {"Learner.SetMinibatchSize", without_result(set_minibatch_size)},
      {"Learner.ResetSmoothedGradients", without_result([](const Datum& a) { learner_of(a["self"]).reset_state(); })},
      {"Learner.Count", without_result([](const Datum& a) {
         learner_of(a["self"]).count(a["samples"].whole(), a["endsSweep"].flag());
       })},
      {"Learner.Update", update}};
}

}  // namespace cntk::library
