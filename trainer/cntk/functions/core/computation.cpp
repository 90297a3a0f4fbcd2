#include "functions/computation.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "functions/compiled_goal.h"
#include "functions/shape_inference.h"

namespace cntk::functions {
namespace {

std::atomic<int> allowed_threads = 0;
std::atomic<int> chosen_precision = -1;

bool says_what_begins(const Batch& batch) { return !batch.begins.empty(); }

/// What a program depends on, besides its graph.
Ints form_of(const std::vector<Batch>& data, const VariableList& arguments, bool has_exact_sizes) {
  Ints form{std::ranges::any_of(data, says_what_begins) ? 1 : 0, thread_count(), chosen_precision};
  for (size_t i = 0; i < arguments.size(); ++i) {
    form.push_back(data[i].is_sparse() ? 1 : 0);
    if (!has_exact_sizes || !has_size(arguments[i]->type, kFree)) continue;
    form.insert(form.end(), data[i].shape.begin() + (arguments[i]->type.axes == DynamicAxes{} ? 0 : 1),
                data[i].shape.end());
  }
  return form;
}

DataOf data_of(const VariableList& arguments, const std::vector<Batch>& data) {
  return [&](const VariablePtr& input) {
    const auto found = std::ranges::find(arguments, input);
    return found == arguments.end() ? nullptr : &data[found - arguments.begin()];
  };
}

/// The states with which a model goes on from `earlier` ones, which may be those of another program for its graph.
std::vector<State> states_for(const Ints& begins, const std::vector<State>& earlier,
                              const std::shared_ptr<const Model>& model) {
  std::vector<State> states;
  for (size_t i = 0; i < begins.size(); ++i) {
    if (begins[i] == 0 && i >= earlier.size())
      fail("sequence {} is said to go on, but the function's last call did not mark it, or had other outputs", i);
    const bool has_same_model = begins[i] == 0 && &earlier[i].model() == model.get();
    states.push_back(has_same_model ? earlier[i] : State(model));
    if (begins[i] == 0 && !has_same_model) states.back().restore(earlier[i].save());
  }
  return states;
}

/// The first data settles the sizes that an input left to be inferred.
void settle_by_data(Variable& argument, const Batch& data) {
  if (!argument.type.shape) return;
  auto given = data.shape.rbegin();
  for (auto size = argument.type.shape->rbegin(); size != argument.type.shape->rend(); ++size, ++given) {
    if (*size == kInferred) *size = *given;
  }
}

}  // namespace

/// A goal, compiled for one form of data.
class Computation::Variant {
 public:
  Variant(const Goal& goal, const VariableList& arguments, const std::vector<Batch>& data, bool has_exact_sizes,
          std::optional<bool> live, int64_t& compilations)
      : form(form_of(data, arguments, has_exact_sizes)),
        goal_(goal),
        graph_(std::make_shared<LinkedGraph>(results_of(goal), data_of(arguments, data))) {
    if (has_exact_sizes) graph_->fix_sizes(data_of(arguments, data));
    compiled_ = CompiledGoal::of(goal, *graph_, arguments, form, live, std::ranges::any_of(data, says_what_begins),
                                 compilations);
    runner_ = compiled_->take_runner();
  }
  ~Variant() { compiled_->give_back(std::move(runner_)); }

  const std::shared_ptr<const Model>& model() const { return compiled_->model; }
  Session& session() const { return runner_->session; }
  bool is_current(const DataOf& data) const {
    return graph_->is_current(data) && (!is_live() || runner_->binding->shares_with_writers());
  }
  bool is_live() const { return runner_->binding != nullptr; }

  std::vector<Batch> run(const std::vector<Batch>& data, std::vector<State>& states, int64_t call,
                         ForwardRecord* record) {
    const bool is_backward = record != nullptr && !goal_.roots.empty();
    for (size_t i = 0; i < data.size(); ++i) session().set_input(compiled_->data_ports[i], data[i].view());
    if (compiled_->call_port) session().set_input(*compiled_->call_port, {DType::i64, &call});
    std::optional<VariableBinding::Lease> lease;
    if (is_live()) lease.emplace(*runner_->binding);
    if (record != nullptr && !is_backward) fill(*record, call);
    feed_variables(is_backward ? record : nullptr);
    if (std::ranges::none_of(data, &Batch::on_gpu)) {
      std::vector<State*> pointers;
      for (State& state : states) pointers.push_back(&state);
      session().run(pointers);
    } else {
      if (!states.empty()) refuse("with data on a GPU, sequences can't be marked as beginning or going on");
      session().enqueue(nullptr);
      session().wait();
    }

    std::vector<Batch> results;
    for (size_t i = 0; i < goal_.outputs.size() + goal_.wrt.size(); ++i)
      results.push_back(Batch::copy_of(session().output(i)));
    for (const CompiledGoal::Bound& bound : compiled_->variables) {
      if (bound.next_port && (record == nullptr || bound.is_statistic != is_backward))
        bound.storage->write(Batch::copy_of(session().output(*bound.next_port)).values);
    }
    return results;
  }

  const Ints form;
  int64_t quiet_calls = 0;  ///< since a value last changed

 private:
  void fill(ForwardRecord& record, int64_t call) const {
    record = {.call = call, .is_current = [graph = graph_] { return graph->has_same_settings(); }};
    for (const VariablePtr& leaf : graph_->leaves()) record.values[leaf] = leaf->value();
  }

  void feed_variables(const ForwardRecord* forward) {
    ++quiet_calls;
    for (size_t i = 0; i < compiled_->variables.size(); ++i) {
      const CompiledGoal::Bound& bound = compiled_->variables[i];
      CompiledGoal::Runner::Fed& fed = runner_->fed[i];
      if (std::exchange(fed.version, bound.storage->version()) != bound.storage->version()) quiet_calls = 0;
      const VariablePtr& leaf = graph_->variable_of(bound.node);
      const Tensor* earlier =
          forward != nullptr && forward->values.contains(leaf) ? &forward->values.at(leaf) : nullptr;
      const bool has_changed = earlier != nullptr && earlier->data() != bound.storage->read().data();
      if (std::exchange(fed.is_storage, !has_changed) && !has_changed) continue;
      fed.earlier = has_changed ? bound.arrangement.kept(*earlier) : Tensor();
      const Extents extents = evaluate(bound.arrangement.kept_shape(bound.storage->extents()), {});
      session().set_input(bound.port, {.dtype = bound.storage->dtype(),
                                       .values = has_changed ? fed.earlier.data() : runner_->binding->address(i),
                                       .shape = extents,
                                       .on_gpu = !has_changed && !model()->device().shares_host_memory()});
    }
  }

  const Goal& goal_;
  std::shared_ptr<LinkedGraph> graph_;
  std::shared_ptr<CompiledGoal> compiled_;
  std::unique_ptr<CompiledGoal::Runner> runner_;
};

Computation::Computation(Goal goal) : goal_(std::move(goal)) {
  for (const VariablePtr& variable : goal_.wrt) {
    if (variable->owner != nullptr)
      refuse("there are gradients only for inputs and parameters, and {} is a function's output", variable->shown());
  }
  // Only what the results are computed from must be fed, even where a block reads more.
  std::unordered_set<const Variable*> seen;
  for (VariableList pending = results_of(goal_); !pending.empty();) {
    const VariablePtr variable = pending.back();
    pending.pop_back();
    if (!seen.insert(variable.get()).second) continue;
    const Function* owner = variable->owner;
    if (variable->kind == Variable::Kind::input) arguments_.push_back(variable);
    if (const VariablePtr actual = variable->actual()) {
      pending.push_back(actual);
    } else if (variable->kind == Variable::Kind::placeholder) {
      fail("the placeholder {} has not been replaced", variable->shown());
    }
    if (owner != nullptr && owner->body) pending.push_back(owner->body->outputs()[variable->position]);
    if (owner != nullptr && !owner->body)
      pending.insert(pending.end(), owner->operands.rbegin(), owner->operands.rend());
  }
}

Computation::~Computation() = default;

Computation::Variant& Computation::variant_for(const std::vector<Batch>& data, bool has_exact_sizes) {
  constexpr size_t kMostVariants = 8;
  const Ints form = form_of(data, arguments_, has_exact_sizes);
  // What is differentiated is about to change.
  const bool stays_live = goal_.training || !goal_.roots.empty();
  std::optional<bool> live = stays_live ? std::optional(true) : std::nullopt;
  for (auto variant = variants_.begin(); variant != variants_.end();) {
    if (variant->form != form) {
      ++variant;
    } else if (!variant->is_current(data_of(arguments_, data))) {
      live = true;
      variant = variants_.erase(variant);
    } else if (variant->is_live() && !stays_live && variant->quiet_calls >= patience_) {
      variant->quiet_calls = 0;
      patience_ *= 2;
      live = false;
      break;
    } else {
      variants_.splice(variants_.begin(), variants_, variant);
      return *variant;
    }
  }
  variants_.emplace_front(goal_, arguments_, data, has_exact_sizes, live, compilations_);
  if (variants_.size() > kMostVariants) variants_.pop_back();
  return variants_.front();
}

std::vector<Batch> Computation::run(Variant& variant, const std::vector<Batch>& data, ForwardRecord* record) {
  if (*goal_.calls != last_call_) states_.clear();
  const auto marked = std::ranges::find_if(data, says_what_begins);
  std::vector<State> states = states_for(marked == data.end() ? Ints{} : marked->begins, states_, variant.model());
  const bool is_backward = record != nullptr && !goal_.roots.empty();
  running_ = &variant.session();
  const auto finish = [this](Session*) { running_ = nullptr; };
  const std::unique_ptr<Session, decltype(finish)> guard(&variant.session(), finish);
  variant.session().set_cancelled(cancelled_);
  std::vector<Batch> results = variant.run(data, states, is_backward ? record->call : ++runs_, record);
  states_ = std::move(states);
  last_call_ = ++*goal_.calls;
  return results;
}

std::vector<Batch> Computation::run(std::vector<Batch> data, ForwardRecord* record) {
  const size_t wanted = arguments_.size() + (goal_.seeded ? goal_.roots.size() : 0);
  if (data.size() != wanted) fail("expected {} values, found {}", wanted, data.size());
  const std::scoped_lock lock(mutex_);
  for (size_t i = 0; i < arguments_.size(); ++i) {
    fit(data[i], *arguments_[i]);
    settle_by_data(*arguments_[i], data[i]);
  }
  for (Batch& gradient : std::span(data).subspan(arguments_.size())) {
    if (gradient.is_sparse()) refuse("the gradient of a root can't be sparse");
    gradient = Batch::dense(gradient.values.reshaped({gradient.values.size()}));
  }
  if (record != nullptr && !goal_.roots.empty() && record->is_current && !record->is_current())
    fail("a dropout rate or a seed has changed since the forward pass");

  // An operation may need a size that is free, or the data may break what has been assumed of one.
  bool has_compiled = needs_exact_sizes_;
  try {
    if (!needs_exact_sizes_) {
      Variant& general = variant_for(data, false);
      has_compiled = true;
      return run(general, data, record);
    }
  } catch (const Error& error) {
    const auto has_free_size = [](const VariablePtr& argument) { return has_size(argument->type, kFree); };
    if (error.kind() == Error::Kind::device || std::ranges::none_of(arguments_, has_free_size)) throw;
  }
  Variant& exact = variant_for(data, true);
  needs_exact_sizes_ |= !has_compiled;
  return run(exact, data, record);
}

void Computation::set_cancelled(bool cancelled) {
  cancelled_ = cancelled;
  if (Session* session = running_) session->set_cancelled(cancelled);
}

void set_thread_count(int threads) {
  if (threads < 0) fail("there can't be {} threads", threads);
  allowed_threads = threads;
}

int thread_count() { return allowed_threads; }

void set_precision(std::optional<DType> precision) {
  if (precision && precision != DType::f32 && !is_half(*precision))
    fail("the precision must be float32, float16 or bfloat16, not {}", name_of(*precision));
  chosen_precision = precision ? static_cast<int>(*precision) : -1;
}

std::optional<DType> precision() {
  const int chosen = chosen_precision;
  return chosen < 0 ? std::nullopt : std::optional(static_cast<DType>(chosen));
}

}  // namespace cntk::functions
