#include "functions/computation.h"

#include <algorithm>
#include <unordered_set>

#include "api/devices.h"
#include "api/session.h"
#include "base/error.h"
#include "functions/computation_graph.h"
#include "functions/shape_inference.h"
#include "passes/streaming.h"

namespace cntk::functions {
namespace {

std::atomic<int> allowed_threads = 0;

bool says_what_begins(const Batch& batch) { return !batch.begins.empty(); }

/// What a program depends on in its data: which arguments are sparse, their free sizes, and whether state is carried.
Ints form_of(const VariableList& arguments, const std::vector<Batch>& data) {
  Ints form{std::ranges::any_of(data, says_what_begins) ? 1 : 0, thread_count()};
  for (size_t i = 0; i < arguments.size(); ++i) {
    form.push_back(data[i].is_sparse() ? 1 : 0);
    if (!has_size(arguments[i]->type, kFree)) continue;
    form.insert(form.end(), data[i].shape.begin() + (arguments[i]->type.axes == DynamicAxes{} ? 0 : 1),
                data[i].shape.end());
  }
  return form;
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
  Variant(const Goal& goal, const VariableList& arguments, const std::vector<Batch>& data, bool weights_are_live)
      : form(form_of(arguments, data)), live(weights_are_live), goal_(goal), graph_(goal, arguments, data, live) {
    if (std::ranges::any_of(data, says_what_begins)) {
      graph_.model.batching = Batching::any;
      carry_state_between_calls(graph_.model);
    }
    const DType precision = computed_as(graph_.model.precision);
    model_ = std::make_shared<const Model>(std::move(graph_.model), open_device(goal.device), precision);
    session_ = std::make_unique<Session>(model_, thread_count(), false);
    fed_.resize(graph_.leaves.size());
  }

  /// False if something that is built into the program has changed.
  bool is_current() const {
    return graph_.source.is_current() && std::ranges::all_of(graph_.leaves, [](const ComputationGraph::Leaf& leaf) {
             return leaf.port >= 0 || leaf.version == leaf.variable->version();
           });
  }

  std::vector<Batch> run(const std::vector<Batch>& data, int64_t call, ForwardRecord* record) {
    const bool is_backward = record != nullptr && !goal_.roots.empty();
    for (size_t i = 0; i < data.size(); ++i) session_->set_input(graph_.data_ports[i], data[i].view());
    if (graph_.call_port >= 0) session_->set_input(graph_.call_port, {DType::i64, &call});
    feed_leaves(is_backward ? record : nullptr);
    if (std::ranges::none_of(data, &Batch::on_gpu)) {
      session_->run(states_for(data));
    } else {
      if (form[0] != 0) refuse("with data on a GPU, sequences can't be marked as beginning or going on");
      session_->enqueue(nullptr);
      session_->wait();
    }

    std::vector<Batch> results;
    for (size_t i = 0; i < goal_.outputs.size() + goal_.wrt.size(); ++i)
      results.push_back(Batch::copy_of(session_->output(i)));
    for (const ComputationGraph::Change& change : graph_.changes) {
      if (record != nullptr && change.is_statistic == is_backward) continue;
      if (record != nullptr && !is_backward) record->changed.emplace_back(change.variable, change.variable->value());
      change.variable->set_value(Batch::copy_of(session_->output(change.port)).values);
    }
    return results;
  }

  Session& session() { return *session_; }

  const Ints form;
  const bool live;
  int64_t quiet_calls = 0;  ///< since a value last changed

 private:
  void feed_leaves(const ForwardRecord* earlier) {
    ++quiet_calls;
    for (size_t i = 0; i < graph_.leaves.size(); ++i) {
      ComputationGraph::Leaf& leaf = graph_.leaves[i];
      if (leaf.port < 0 || (fed_[i] && leaf.version == leaf.variable->version() && earlier == nullptr)) continue;
      leaf.version = leaf.variable->version();
      Tensor value = leaf.variable->value();
      for (size_t k = 0; earlier != nullptr && k < earlier->changed.size(); ++k) {
        if (earlier->changed[k].first == leaf.variable) value = earlier->changed[k].second;
      }
      if (const std::optional<Tensor>& fed = fed_[i]; fed && fed->data() == value.data()) continue;
      session_->set_input(leaf.port, {value.dtype(), value.data(), value.extents()});
      fed_[i] = value;
      quiet_calls = 0;
    }
  }

  std::vector<State*> states_for(const std::vector<Batch>& data) {
    std::vector<State*> chosen;
    const auto flagged = std::ranges::find_if(data, says_what_begins);
    if (flagged == data.end() || model_->description().continues < 0) return chosen;
    for (size_t i = 0; i < flagged->begins.size(); ++i) {
      if (i == states_.size()) states_.emplace_back(model_);
      if (flagged->begins[i] != 0) states_[i].reset();
      if (flagged->begins[i] == 0 && !states_[i].has_begun)
        fail("sequence {} is said to go on, but no earlier call has marked its beginning", i);
      chosen.push_back(&states_[i]);
    }
    return chosen;
  }

  const Goal& goal_;
  ComputationGraph graph_;
  std::shared_ptr<const Model> model_;
  std::unique_ptr<Session> session_;
  std::vector<std::optional<Tensor>> fed_;  // for each leaf; the session reads it in place
  std::deque<State> states_;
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

Computation::Variant& Computation::variant_for(const std::vector<Batch>& data) {
  constexpr size_t kMostVariants = 8;
  const Ints form = form_of(arguments_, data);
  // Carried state belongs to one program, and what is differentiated is about to change.
  const bool stays_live = form[0] != 0 || goal_.training;
  bool live = stays_live;
  for (auto variant = variants_.begin(); variant != variants_.end();) {
    if (variant->form != form) {
      ++variant;
    } else if (!variant->is_current()) {
      live = true;
      variant = variants_.erase(variant);
    } else if (variant->live && !stays_live && variant->quiet_calls >= patience_) {
      variant->quiet_calls = 0;
      patience_ *= 2;
      live = false;
      break;
    } else {
      variants_.splice(variants_.begin(), variants_, variant);
      return *variant;
    }
  }
  variants_.emplace_front(goal_, arguments_, data, live);
  if (variants_.size() > kMostVariants) variants_.pop_back();
  return variants_.front();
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
  const bool is_backward = record != nullptr && !goal_.roots.empty();
  const int64_t call = is_backward ? record->call : ++calls_;
  if (record != nullptr) record->call = call;
  Variant& variant = variant_for(data);
  running_ = &variant.session();
  const auto finish = [this](Session*) { running_ = nullptr; };
  const std::unique_ptr<Session, decltype(finish)> guard(&variant.session(), finish);
  variant.session().set_cancelled(cancelled_);
  return variant.run(data, call, record);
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

}  // namespace cntk::functions
