// Evaluating and differentiating functions.
#include <algorithm>

#include "library.h"

namespace cntk::library {
namespace {

using functions::ForwardRecord;
using functions::Goal;
using Engine = FunctionView::Engine;

struct BackPropState {
  Feeds feeds;
  ForwardRecord record;
  VariableList roots;
  std::string device;
};

Batch fitted(Batch batch, const functions::Variable& variable) {
  if (batch.shape.empty() || !variable.type.shape || !variable.type.axes) return batch;
  const Ints& sample = *variable.type.shape;
  const int axes = variable.type.axes->count();
  const int64_t rows = batch.shape[0];
  if (!is_real(batch.values.dtype()) && is_real(variable.type.dtype.value_or(DType::f32)))
    batch.values = batch.values.converted(computed_as(variable.type.dtype.value_or(DType::f32)));
  if (std::ranges::all_of(sample, [](int64_t size) { return size > 0; })) {
    // A value's shape ends with the longest sequence and the batch, and a variable may take those for axes of its own.
    const bool is_one_sample = element_count(sample) == element_count(batch.shape) && !batch.is_sparse();
    if (is_one_sample && (axes == 0 || (rows > 1 && sample.size() >= batch.shape.size()))) {
      batch = Batch::dense(batch.values.reshaped(sample));
    } else if (element_count(sample) == element_count(std::span(batch.shape).subspan(1))) {
      batch.shape = sample;
      batch.shape.insert(batch.shape.begin(), rows);
    }
  }
  if (axes < 2) batch.sequence_starts = batch.begins = batch.continues = {};
  return batch;
}

/// Whether a frame's result may depend on other frames.
bool looks_along_sequences(const VariableList& outputs) {
  return std::ranges::any_of(functions_behind(outputs), [](const FunctionPtr& function) {
    if (function->body) return looks_along_sequences(function->body->outputs());
    const auto loses_its_axis = [&](const VariablePtr& operand) {
      return operand->type.axes && operand->type.axes->count() == 2 &&
             operand->type.axes != function->results[0].type.axes;
    };
    const std::string& operation = function->operation;
    return operation == "PastValue" || operation == "FutureValue" || operation == "OptimizedRNNStack" ||
           operation == "Foreign" || std::ranges::any_of(function->operands, loses_its_axis);
  });
}

/// Where data does not say, its sequences begin.
void mark_beginnings(Feeds& feeds) {
  Ints agreed;
  for (auto& [variable, batch] : feeds) {
    if (batch.begins.empty() && !batch.sequence_starts.empty())
      batch.begins.assign(batch.sequence_starts.size() - 1, 1);
    if (batch.begins.size() == agreed.size() && batch.begins != agreed)
      fail("the inputs disagree on whether a sequence begins here");
    if (!batch.begins.empty()) agreed = batch.begins;
  }
}

std::shared_ptr<Engine> engine_for(const Datum& function, const Goal& goal) {
  constexpr size_t kMostEngines = 16;
  const auto parts = [](const Goal& each) {
    return std::tie(each.outputs, each.roots, each.wrt, each.seeded, each.training, each.device);
  };
  auto& engines = function.object<FunctionView>()->engines;
  const auto found =
      std::ranges::find_if(engines, [&](const auto& engine) { return parts(engine->goal) == parts(goal); });
  if (found == engines.end()) {
    engines.push_front(std::make_shared<Engine>(goal));
    if (engines.size() > kMostEngines) engines.pop_back();
  } else {
    engines.splice(engines.begin(), engines, found);
  }
  return engines.front();
}

/// Inputs that the goal does not need are passed over.
Feeds needed_by(const Engine& engine, const Feeds& feeds) {
  Feeds needed;
  for (const VariablePtr& input : engine.computation.arguments()) {
    const auto found = std::ranges::find(feeds, input, &Feeds::value_type::first);
    if (found == feeds.end()) fail("there is no value for the input {}", input->shown());
    needed.push_back(*found);
  }
  return needed;
}

/// Gives the outputs, and then the gradients.
Datum run(const Datum& function, const Goal& goal, const Feeds& feeds, ForwardRecord* record, const Feeds& seeds = {}) {
  for (const auto& [variable, batch] : feeds) {
    if (variable->kind != functions::Variable::Kind::input)
      fail("{} is not an input, so it can't be given a value", variable->shown());
  }
  const std::shared_ptr<Engine> engine = engine_for(function, goal);
  VariableList variables = goal.outputs;
  variables.insert(variables.end(), goal.wrt.begin(), goal.wrt.end());
  std::vector<Batch> results;
  unlocked([&] {
    const std::scoped_lock lock(engine->turn);
    engine->continuity.run(needed_by(*engine, feeds), goal.roots.empty() ? goal.outputs : goal.roots,
                           [&](Feeds marked) {
                             std::vector<Batch> data;
                             for (auto& [variable, batch] : marked) data.push_back(std::move(batch));
                             for (const auto& [root, gradient] : seeds) data.push_back(gradient);
                             results = engine->computation.run(std::move(data), record);
                           });
  });
  std::vector<Datum> values;
  for (size_t i = 0; i < variables.size(); ++i) values.push_back(value_of(std::move(results[i]), *variables[i]));
  return values;
}

Datum forward(const Datum& a) {
  Goal goal{.outputs = a["outputs"].variables(), .device = a["device"].text()};
  const VariableList retained = a["retained"].variables();
  if (goal.outputs.empty() && retained.empty()) fail("no output was asked for");
  if (retained.empty()) return Datum::dictionary({{"values", run(a["self"], goal, feeds_of(a["arguments"]), nullptr)}});
  goal.training = true;
  for (const VariablePtr& root : retained) {
    if (std::ranges::count(goal.outputs, root) == 0) goal.outputs.push_back(root);
  }
  const auto state = std::make_shared<BackPropState>(feeds_of(a["arguments"]), ForwardRecord{}, retained, goal.device);
  return Datum::dictionary({{"values", run(a["self"], goal, state->feeds, &state->record)}, {"state", state}});
}

Datum backward(const Datum& a) {
  BackPropState& state = *a["state"].object<BackPropState>();
  const Feeds seeds = feeds_of(a["rootGradients"]);
  Goal goal{.wrt = a["inputs"].variables(), .seeded = true, .training = true, .device = state.device};
  for (const auto& [root, gradient] : seeds) {
    if (std::ranges::count(state.roots, root) == 0) fail("Forward() has kept no state for {}", root->shown());
    goal.roots.push_back(root);
  }
  if (goal.roots.empty()) fail("there is no gradient to go back from");
  return run(a["self"], goal, state.feeds, &state.record, seeds);
}

Datum gradients(const Datum& a) {
  const Goal goal{.outputs = a["outputs"].variables(),
                  .roots = {a["root"].variable()},
                  .wrt = a["inputs"].variables(),
                  .training = true,
                  .device = a["device"].text()};
  return run(a["self"], goal, feeds_of(a["arguments"]), nullptr);
}

}  // namespace

Feeds feeds_of(const Datum& pairs) {
  Feeds all;
  for (const Datum& pair : pairs.items) {
    const VariablePtr variable = pair.items.at(0).variable();
    if (!pair.items.at(1).is_given()) fail("the value for {} is null", variable->shown());
    all.emplace_back(variable, fitted(pair.items[1].batch(), *variable));
  }
  return all;
}

Datum value_of(Batch batch, const functions::Variable& variable) {
  const int axes =
      !batch.sequence_starts.empty() ? 2 : std::min(variable.type.axes.value_or(functions::DynamicAxes{}).count(), 1);
  return Datum::of_batch(std::move(batch), axes);
}

void Continuity::run(Feeds feeds, const VariableList& outputs, const std::function<void(Feeds)>& work) {
  const auto any = [&](const auto& test) {
    return std::ranges::any_of(feeds, test, [](const auto& feed) -> const Ints& { return feed.second.begins; });
  };
  const bool goes_on = any([](const Ints& begins) { return std::ranges::count(begins, 0) != 0; });
  if (state_ == State::open && any([](const Ints& begins) { return !begins.empty(); })) {
    if (!looks_along_sequences(outputs)) {
      state_ = State::needless;
    } else if (!goes_on) {
      try {
        work(feeds);
        state_ = State::carries;
        return;
      } catch (const Error& error) {
        if (error.kind() != Error::Kind::unsupported) throw;
        state_ = State::cannot;
      }
    }
  }
  if (state_ == State::carries || (goes_on && state_ != State::needless)) {
    mark_beginnings(feeds);
    return work(std::move(feeds));
  }
  for (auto& [variable, batch] : feeds) batch.begins = batch.continues = {};
  work(std::move(feeds));
}

Table computing_entries() {
  return {{"Function.Forward", forward}, {"Function.Backward", backward}, {"Function.Gradients", gradients}};
}

}  // namespace cntk::library
