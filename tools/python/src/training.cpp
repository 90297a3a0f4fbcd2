// Schedules, learners, trainers and the processes that they work in.
#include <nanobind/stl/map.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/unique_ptr.h>

#include <mutex>

#include "base/file_lock.h"
#include "bindings.h"
#include "checkpoint/checkpoint.h"
#include "distributed/world.h"
#include "sgd/origins.h"
#include "training/evaluator.h"
#include "training/profile.h"
#include "training/trainer.h"

namespace cntk::python {
namespace {

using functions::Arguments;
using functions::Batch;
using functions::Distribution;
using functions::Evaluator;
using functions::LearnerPtr;
using functions::Profile;
using functions::Schedule;
using functions::Trainer;
using functions::VariableList;
using LiveLearner = functions::Learner;
using Rule = LiveLearner::Rule;

/// From pairs of a variable and its data.
Arguments to_arguments(const nb::list& pairs) {
  Arguments arguments;
  for (const nb::handle pair : pairs)
    arguments.emplace_back(nb::cast<functions::VariablePtr>(pair[0]), to_session_input(pair[1]));
  return arguments;
}

std::vector<double> sums_of(const std::vector<Total>& totals) {
  std::vector<double> sums;
  sums.reserve(totals.size());
  for (const Total& total : totals) sums.push_back(total.sum);
  return sums;
}

void bind_rules(nb::module_& module) {
  nb::class_<Schedule>(module, "Schedule")
      .def(nb::init<const std::vector<std::pair<int64_t, double>>&, int64_t, int64_t>())
      .def("copy", [](const Schedule& self) { return self; })
      .def("at", &Schedule::at)
      .def("as_momentum", &Schedule::as_momentum)
      .def_rw("minibatch_size", &Schedule::minibatch_size);
  nb::enum_<Rule::Kind>(module, "RuleKind")
      .value("sgd", Rule::Kind::sgd)
      .value("momentum", Rule::Kind::momentum)
      .value("nesterov", Rule::Kind::nesterov)
      .value("adagrad", Rule::Kind::adagrad)
      .value("fs_adagrad", Rule::Kind::fs_adagrad)
      .value("rms_prop", Rule::Kind::rms_prop)
      .value("adam", Rule::Kind::adam)
      .value("adamax", Rule::Kind::adamax)
      .value("ada_delta", Rule::Kind::ada_delta);
  nb::class_<Rule>(module, "Rule")
      .def(nb::init<Rule::Kind>())
      .def_rw("unit_gain", &Rule::unit_gain)
      .def_rw("mean_gradient", &Rule::mean_gradient)
      .def_rw("clipping_threshold", &Rule::clipping_threshold)
      .def_rw("clips_elements", &Rule::clips_elements)
      .def_rw("l1", &Rule::l1)
      .def_rw("l2", &Rule::l2)
      .def_rw("normalizes_multipliers", &Rule::normalizes_multipliers)
      .def_rw("epsilon", &Rule::epsilon)
      .def_rw("is_lazy", &Rule::is_lazy)
      .def_rw("rho", &Rule::rho)
      .def("set_rms_prop", [](Rule& self, double gamma, double increase, double decrease, double smallest,
                              double largest) { self.rms_prop = {gamma, increase, decrease, smallest, largest}; });
}

void bind_learners(nb::module_& module) {
  nb::class_<LiveLearner>(module, "Learner")
      .def(nb::init<VariableList, Schedule>())
      .def("__init__",
           [](LiveLearner* self, VariableList parameters, const Rule& rule, Schedule rate, Schedule momentum,
              Schedule variance_momentum, Schedule noise) {
             new (self)
                 LiveLearner(std::move(parameters), rule,
                             {std::move(rate), std::move(momentum), std::move(variance_momentum), std::move(noise)});
           })
      .def("__init__",
           [](LiveLearner* self, VariableList parameters, VariableList gradients, VariableList updates) {
             new (self)
                 LiveLearner(std::move(parameters), LiveLearner::Universal{std::move(gradients), std::move(updates)});
           })
      .def_prop_ro("samples", [](const LiveLearner& self) { return self.counts().samples; })
      .def_prop_ro("minibatches", [](const LiveLearner& self) { return self.counts().minibatches; })
      .def_prop_ro("sweeps", [](const LiveLearner& self) { return self.counts().sweeps; })
      .def_prop_ro("rate", &LiveLearner::rate)
      .def_prop_ro("news", &LiveLearner::news)
      .def("rate_schedule", &LiveLearner::rate_schedule, nb::rv_policy::copy)
      .def("reset_rate", &LiveLearner::reset_rate)
      .def("reset_state", &LiveLearner::reset_state)
      .def("set_mean_gradient", &LiveLearner::set_mean_gradient)
      .def("count", &LiveLearner::count)
      .def("update",
           [](LiveLearner& self, const nb::list& data, int64_t samples, bool ends_sweep, const std::string& device) {
             std::vector<Batch> gradients = to_batches(data);
             const WithoutGil released;
             return self.update(std::move(gradients), samples, ends_sweep, device);
           })
      .def("checkpoint",
           [](LiveLearner& self) {
             nb::dict arrays;
             for (const auto& [name, tensor] : self.checkpoint()) arrays[name.c_str()] = to_array(copy_of(tensor));
             return arrays;
           })
      .def("restore", [](LiveLearner& self, const std::map<std::string, nb::object>& arrays) {
        TrainStep::State state;
        for (const auto& [name, array] : arrays) state[name] = copy_of(to_tensor(array));
        self.restore(state);
      });
}

/// The launcher's processes meet when one first asks about the others.
distributed::World& joined_world() {
  static std::once_flag once;
  std::call_once(once, [] {
    if (distributed::World::launched() > 0) with_context("MPI can't be started", [] { distributed::world().join(); });
  });
  return distributed::world();
}

void bind_workers(nb::module_& module) {
  using Method = distributed::Settings::Method;
  nb::class_<Distribution>(module, "Distribution")
      .def_static("data_parallel",
                  [](int64_t after, int64_t bits, bool is_late) {
                    return Distribution{
                        {.method = Method::data_parallel, .gradients = {.is_late = is_late}, .bits = {bits}}, after};
                  })
      .def_static(
          "block_momentum",
          [](int64_t after, int64_t samples, std::optional<double> time_constant, double rate, bool is_nesterov,
             bool resets_learner) {
            const double momentum =
                time_constant ? momentum_from_time_constant(*time_constant / static_cast<double>(samples)).value
                              : 1 - 1.0 / distributed::world().size();
            return Distribution{{.method = Method::block_momentum,
                                 .block_samples = {samples},
                                 .block = {momentum, rate, is_nesterov, resets_learner}},
                                after};
          },
          nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg(), nb::arg());
  module.def("rank", [] { return joined_world().rank(); }, Unlocked());
  module.def("worker_count", [] { return joined_world().size(); }, Unlocked());
  module.def("gather", [](const std::string& text) { return joined_world().gather(text); }, Unlocked());
  module.def("meet", [] { joined_world().meet(); }, Unlocked());
  module.def("leave", [] { distributed::world().leave(); }, Unlocked());
}

/// Runs `work` without the GIL, and adds the times of the step's kernels to each profile.
template <class Work>
auto timed(functions::LinkedStep& step, const std::vector<Profile*>& profiles, const Work& work) {
  step.set_profiling(!profiles.empty());
  auto result = [&] {
    const WithoutGil released;
    return work();
  }();
  const std::vector<TimedKernel> kernels = profiles.empty() ? std::vector<TimedKernel>{} : step.take_profile();
  if (kernels.empty()) return result;
  for (Profile* profile : profiles) profile->add_minibatch(kernels);
  return result;
}

nb::tuple train(Trainer& trainer, const nb::list& pairs, bool ends_sweep, const VariableList& outputs,
                const std::string& device, const std::vector<Profile*>& profiles) {
  const Arguments arguments = to_arguments(pairs);
  Trainer::Trained trained =
      timed(trainer.step(), profiles, [&] { return trainer.train(arguments, ends_sweep, outputs, device); });
  return nb::make_tuple(trained.has_learned, trained.samples, trained.ends_sweep, trained.has_synchronized,
                        from_batches(std::move(trained.outputs)));
}

void bind_trainers(nb::module_& module) {
  using nb::arg;
  nb::class_<Profile>(module, "Profile")
      .def(nb::init<size_t>())
      .def("table", &Profile::table)
      .def("write", &Profile::write);
  nb::class_<FileLock>(module, "RunLock").def(nb::new_(&lock_run));
  module.def("checkpoint_note", &read_note, Unlocked());
  module.def("fingerprint_of_file", &sgd::fingerprint_of_file, Unlocked());
  nb::class_<Trainer>(module, "Trainer")
      .def(nb::init<VariableList, const VariableList&, std::vector<LearnerPtr>, std::optional<Distribution>>(), arg(),
           arg(), arg(), arg().none())
      .def("configure",
           [](Trainer& self, const std::string& precision, bool recomputes) {
             self.step().choices() = {functions::StepChoices::precision_called(precision), recomputes};
           })
      .def("train", &train)
      .def(
          "latest", [](Trainer& self) { return sums_of(self.latest()); }, Unlocked())
      .def(
          "totals", [](Trainer& self) { return sums_of(self.totals()); }, Unlocked())
      .def("reset_totals", &Trainer::reset_totals, Unlocked())
      .def("gradients", [](Trainer& self, const LiveLearner& learner) { return from_batches(self.gradients(learner)); })
      .def("save_checkpoint", &Trainer::save_checkpoint, Unlocked())
      .def("restore_checkpoint", &Trainer::restore_checkpoint, Unlocked());
  nb::class_<Evaluator>(module, "Evaluator")
      .def(nb::init<functions::VariablePtr>())
      .def("test", [](Evaluator& self, const nb::list& pairs, const std::string& device, bool over_all_workers,
                      const std::vector<Profile*>& profiles) {
        const Arguments arguments = to_arguments(pairs);
        const Total total = timed(self.step(), profiles, [&] {
          if (over_all_workers) joined_world();
          return self.test(arguments, device, over_all_workers);
        });
        return std::pair(total.sum, total.samples);
      });
}

}  // namespace

void bind_training(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("training");
  bind_rules(module);
  bind_learners(module);
  bind_workers(module);
  bind_trainers(module);
  bind_reading(module);
}

}  // namespace cntk::python
