#include "step/step_graph.h"

#include <algorithm>

#include "autodiff/gradient.h"
#include "autodiff/markers.h"
#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/random.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "ops/training.h"
#include "passes/sparse_inputs.h"
#include "passes/streaming.h"
#include "step/arrangement.h"
#include "step/finite.h"
#include "step/used_rows.h"

namespace cntk {
namespace {

using Kind = Module::Variable::Kind;

Value sum_of(const Value& x) { return reshape(reduce(flatten_from(x, 0), "sum", {0}), {}); }

/// A sum is finite only if each term is. Tensors of one shape are added first, which takes one kernel for many.
Value all_finite(const Values& tensors) {
  Values sums;
  for (const Value& tensor : tensors) {
    const auto like = std::ranges::find(sums, tensor.type(), &Value::type);
    if (like == sums.end()) {
      sums.push_back(tensor);
    } else {
      *like = *like + tensor;
    }
  }
  Value total = scalar(DType::f32, 0);
  for (const Value& sum : sums) total = total + sum_of(sum.rank() > 1 ? column_sums(sum) : sum);
  return is_finite(total);
}

std::string update_label(const Module::Variable& variable) {
  return "update of " + variable.name.substr(0, variable.name.rfind('/'));
}

class StepBuilder final : public Update, public Exchange::Memory {
 public:
  StepBuilder(TrainingModule module, const StepOptions& options, const Device& device)
      : options_(options),
        device_(device),
        graph_{std::move(module)},
        outputs_(graph_.model.graph.outputs),
        variables_(graph_.model.variables) {
    if (graph_.criteria.empty()) fail("a step needs a criterion");
    if (!options.rule) graph_.learnables.clear();
    settle_precision(device.multiplies_in(is_half(options.precision) ? options.precision : DType::f16));
  }

  StepGraph build() {
    // What changes the inputs must reach the probes too.
    const size_t first_probe = outputs_.size();
    for (const TrainingModule::Probe& probe : graph_.probes) outputs_.push_back(probe.value);
    if (options_.carries_state) carry_state();
    take_sparse_inputs();
    for (size_t i = 0; i < graph_.probes.size(); ++i)
      graph_.probes[i].value = std::exchange(outputs_[first_probe + i], outputs_[graph_.criteria[0].output]);

    simplify_for_gradient(graph_.model.graph);
    arrange_parameters(graph_, device_);
    const size_t unlearned = variables_.size();
    const Values sums = add_up_criteria();
    is_finite_ = graph_.model.add_output(options_.rule ? is_finite(sums[0]) : scalar(type_, 1));
    for (size_t i = 0; i < sums.size(); ++i) add_total(i, sums[i]);
    add_report(sums);
    const int has_run = options_.exchange ? graph_.model.add_output(outputs_[is_finite_] * has_samples()) : is_finite_;
    for (size_t i = 0; i < unlearned; ++i) {
      if (variables_[i].output >= 0) changes_.push_back({has_run, {i}});
    }
    if (options_.rule) learn();
    drop_taps();
    drop_markers(graph_.model.graph);
    for (const Change& change : changes_) commit(change);
    label_new_nodes(outputs_, "update");
    return std::move(graph_);
  }

  Value setting(size_t position) override {
    Value& value = learner_settings_[position];
    if (value) return value;
    value = input({type_, {}});
    graph_.settings.push_back(
        {graph_.model.add_input(value), [position](const StepSettings& all) { return all.learner.at(position); }});
    return value;
  }

  Value samples() override { return samples_; }

  Value random_uniform(const Shape& shape) override {
    int& counter = graph_.model.call_counter;
    if (counter < 0) counter = graph_.model.add_input(input({DType::i64, {}}));
    return cntk::random_uniform(graph_.model.graph.inputs[counter], {type_, shape}, --noise_seed_);
  }

  Learnable used_rows(const Learnable& parameter) override {
    const auto found = used_rows_.find(parameter.value);
    if (found == used_rows_.end()) return parameter;
    Learnable part = parameter;
    part.value = gather(parameter.value, found->second.rows);
    part.gradient = found->second.gradient;
    return part;
  }

  Value add_state(const Learnable& parameter, const std::string& name, double initial) override {
    const size_t owner = variable_of(parameter.value);
    Module::Variable state = learner_state(parameter.uid + "/" + name, variables_[owner].storage->extents(), initial);
    state.arrangement = variables_[owner].arrangement;
    owners_[variables_.size()] = owner;
    const Value whole = graph_.model.add_variable(std::move(state));
    return parameter.value.is(op::gather) ? gather(whole, parameter.value.operand(1)) : whole;
  }

  Value add_scalar_state(const std::string& name, double initial) override {
    return graph_.model.add_variable(learner_state(name, {}, initial));
  }

  void assign(const Value& state, const Value& next) override { assign_if(applies_, state, next); }

  Value add_own_state(const std::string& name, const Type& type) override {
    return graph_.model.add_variable(filled_variable(Kind::state, name, type.dtype, evaluate(type.shape, {})));
  }

  void assign_own(const Value& state, const Value& next) override { assign_if(is_finite_, state, next); }

 private:
  /// Variables of one type that take their next values in one kernel, if the output `condition` is not 0.
  struct Change {
    int condition;
    std::vector<size_t> variables;
  };

  void settle_precision(bool multiplies_in_half) {
    DType& precision = graph_.model.precision;
    type_ = computed_as(precision);
    if (is_half(options_.precision) && (!multiplies_in_half || type_ != DType::f32))
      refuse("training in {} needs a GPU, and a model in single precision", name_of(options_.precision));
    precision = is_half(options_.precision) ? options_.precision : multiplies_in_half ? precision : type_;
  }

  Module::Variable learner_state(const std::string& name, const Extents& extents, double initial) const {
    Module::Variable state = filled_variable(Kind::state, name, type_, extents, initial);
    if (options_.share_state) options_.share_state(state);
    return state;
  }

  /// A process may have had no share of a minibatch.
  Value has_samples() const { return cast(size_value(min(Dim::symbol(std::string(kBatch)), 1)), type_); }

  /// The sum of each criterion, over all processes.
  Values add_up_criteria() {
    Values sums;
    for (const auto& [output, samples] : graph_.criteria) sums.push_back(cast(outputs_[output], type_));
    if (!options_.exchange) return sums;
    Values numbers;
    for (const Value& sum : sums) numbers.push_back(call(Fn::select, {has_samples(), sum, number(sum, 0)}));
    for (const auto& [output, samples] : graph_.criteria) numbers.push_back(size_value(samples));
    for (Value& each : numbers) each = reshape(cast(each, DType::f64), {1});
    const Value all = options_.exchange->add_up(concat(numbers, 0));
    const int64_t count = std::ssize(sums);
    shared_samples_ = graph_.model.add_output(slice(all, 0, count, count));
    for (int64_t i = 0; i < count; ++i) {
      if (graph_.criteria[i].samples != 0) sums[i] = cast(reshape(slice(all, 0, i, 1), {}), type_);
    }
    return sums;
  }

  void add_total(size_t criterion, const Value& sum) {
    const Value total = graph_.model.add_variable(filled_variable(Kind::total, total_name(criterion), DType::f64, {}));
    const Value term = cast(sum, DType::f64);
    assign_if(is_finite_, total, graph_.criteria[criterion].samples == 0 ? term : total + term);
  }

  void add_report(Values numbers) {
    numbers.insert(numbers.begin(), outputs_[is_finite_]);
    for (Value& each : numbers) each = reshape(cast(each, DType::f64), {1});
    if (options_.exchange) numbers.push_back(outputs_[shared_samples_]);
    graph_.report = graph_.model.add_output(concat(numbers, 0));
  }

  void replace_input(int position, const Value& given, const Value& in_its_place) {
    outputs_ = substitute(outputs_, {{std::exchange(graph_.model.graph.inputs[position], given), in_its_place}});
  }

  void take_sparse_inputs() {
    for (size_t i = 0; i < graph_.model.inputs.size(); ++i) {
      const Port& port = graph_.model.inputs[i];
      if (!port.sparse || !profits_from_sparse(graph_.model, i)) continue;
      take_as_sparse(graph_.model, i);
      // The host transposes the rows for the gradient.
      for (const int position : {port.sparse_starts, port.sparse_indices}) {
        const Value on_host = host_input(graph_.model.graph.inputs[position].type());
        replace_input(position, on_host, on_host);
      }
    }
  }

  void carry_state() {
    ModelGraph& model = graph_.model;
    // A criterion adds up sequences, but that does not flow back into them.
    model.batching = Batching::any;
    with_context("truncated back-propagation", [&] { carry_state_between_calls(model); });
    const Value sources = input({DType::i64, model.graph.inputs[model.continues].shape()});
    replace_input(model.continues, sources, cast(call(Fn::greater_equal, {sources, number(sources, 0)}), DType::f32));
    for (const CarriedState& state : model.carried) {
      Type type = model.graph.inputs[state.input].type();
      type.shape[0] = Dim::symbol(std::string(kCarriedRows));
      const Value last = input(type);
      replace_input(state.input, last, gather(last, sources));
    }
  }

  void learn() {
    constexpr double kFirstScale = 256;
    const bool scales =
        graph_.model.precision == DType::f16 || (options_.exchange && options_.exchange->may_overflow());
    const Value scale = scales ? add_scalar_state(std::string(kLossScale), kFirstScale) : scalar(type_, 1);
    std::vector<Learnable> parameters;
    Values variables;
    for (const auto& [variable, learnable] : graph_.learnables) {
      variables.push_back(graph_.model.current(variables_[variable]));
      parameters.emplace_back(learnable).value = cast(variables.back(), type_);
    }
    for (const auto& [port, tap] : graph_.taps) variables.push_back(tap);

    Graph graph = graph_.model.graph;
    const Value& loss = outputs_[graph_.criteria[0].output];
    graph.outputs.insert(graph.outputs.begin(), loss * cast(scale, loss.dtype()));
    const Values all = gradient(graph, variables).outputs;
    const auto first = all.end() - std::ssize(variables);
    Values gradients(first, first + std::ssize(parameters));
    std::copy_n(all.begin() + 1, outputs_.size(), outputs_.begin());
    auto of_tap = first + std::ssize(parameters);
    for (const auto& [port, tap] : graph_.taps) watch_gradient(port, *of_tap++ / cast(scale, tap.dtype()));

    for (size_t i = 0; i < parameters.size(); ++i)
      parameters[i].is_table = parameters[i].is_looked_up || is_of_look_ups(gradients[i]);

    Value unscaling = number(scale, 1) / scale;
    Value applies = outputs_[is_finite_];
    samples_ = cast(size_value(graph_.criteria[0].samples), type_);
    if (options_.exchange) {
      gradients = exchanged(parameters, gradients, scale);
      unscaling = number(scale, 1);
      applies = applies * call(Fn::greater, {samples_, number(samples_, 0)});
    }
    Values checked = gradients;
    for (size_t i = 0; i < parameters.size(); ++i) {
      parameters[i].gradient = cast(gradients[i], type_) * unscaling;
      const std::optional<UsedRows> used = find_used_rows(gradients[i]);
      if (!used || gradients[i].dtype() != type_) continue;
      checked[i] = used->gradient;
      used_rows_[parameters[i].value] = {used->rows, used->gradient * unscaling};
    }
    applies_ = options_.exchange ? graph_.model.add_output(applies) : is_finite_;
    if (scales) adjust_scale(scale, all_finite(checked));
    // What all the updates share would otherwise be counted as the first one's.
    label_new_nodes({outputs_[applies_]}, "update");
    options_.rule(*this, parameters);
  }

  Values exchanged(const std::vector<Learnable>& parameters, const Values& gradients, const Value& scale) {
    const Value counts = outputs_[shared_samples_];
    Exchange::Share share{
        .scale = scale, .has_samples = has_samples(), .samples = cast(reshape(slice(counts, 0, 0, 1), {}), type_)};
    for (size_t i = 0; i < parameters.size(); ++i) {
      share.uids.push_back(parameters[i].uid);
      share.gradients.push_back(cast(gradients[i], type_));
    }
    const Exchange::Sums sums = options_.exchange->add_up(share, *this);
    samples_ = sums.samples;
    return sums.gradients;
  }

  void watch_gradient(size_t watched, const Value& gradient) {
    Port& port = graph_.watched_gradients[watched] = graph_.model.outputs[watched];
    port.position = graph_.model.add_output(gradient);
  }

  void drop_taps() {
    ValueMap<Value> zeros;
    for (const auto& [port, tap] : graph_.taps) zeros[tap] = expand(number(tap, 0), tap.shape());
    outputs_ = substitute(outputs_, zeros);
    graph_.substitute_in_probes(zeros);
  }

  /// An overflow skips the step and halves the scale; a long run without one doubles it.
  void adjust_scale(const Value& scale, const Value& fits) {
    constexpr double kStepsToDouble = 1000;
    constexpr double kSmallest = 1.0 / (1 << 24);
    constexpr double kLargest = 1 << 24;
    label_new_nodes({fits}, "loss scale");
    const Value skipped = add_scalar_state(std::string(kSkippedSteps), 0);
    const Value streak = add_scalar_state("loss scale/streak", 0);
    const Value doubles = call(Fn::greater_equal, {streak + 1, number(streak, kStepsToDouble)});
    const Value factor = call(Fn::select, {fits, doubles + 1, number(scale, 0.5)});
    assign(scale, call(Fn::clip, {scale * factor, number(scale, kSmallest), number(scale, kLargest)}));
    assign(streak, (streak + 1) * fits * (1 - doubles));
    assign(skipped, skipped + (1 - fits));
    applies_ = graph_.model.add_output(outputs_[applies_] * fits);
  }

  /// A parameter of another precision than the module's is handed out converted, and a table perhaps in part.
  size_t variable_of(const Value& value) const {
    const Value& kept = is_copy(*value.node) || value.is(op::gather) ? value.operand(0) : value;
    for (size_t i = variables_by_value_.size(); i < variables_.size(); ++i)
      variables_by_value_.emplace(graph_.model.current(variables_[i]), i);
    if (const auto found = variables_by_value_.find(kept); found != variables_by_value_.end()) return found->second;
    throw std::logic_error("a learner has taken a computed value for a parameter or state");
  }

  void assign_if(int condition, const Value& state, const Value& next) {
    const size_t index = variable_of(state);
    Module::Variable& variable = variables_[index];
    const Value& current = graph_.model.current(variable);
    if (state.is(op::gather)) {
      const Value& rows = state.operand(1);
      const Value changed = call(Fn::select, {cast(outputs_[condition], DType::i64), rows, number(rows, -1)});
      variable.output = graph_.model.add_output(put_rows(expand(next, state.shape()), changed, current.dim(0)));
      return label_new_nodes({outputs_[variable.output]}, update_label(variable));
    }
    variable.output = graph_.model.add_output(expand(cast(next, current.dtype()), current.shape()));
    // A parameter changes together with its state, and so do all numbers.
    const size_t owner = current.rank() == 0 ? SIZE_MAX : owners_.contains(index) ? owners_.at(index) : index;
    const auto [together, is_new] =
        change_for_.try_emplace({condition, owner, to_string(current.type())}, changes_.size());
    (is_new ? changes_.emplace_back(condition) : changes_[together->second]).variables.push_back(index);
  }

  /// One node makes all the choices, so that the work before them fuses into it.
  void commit(const Change& change) {
    const Module::Variable& first = variables_[change.variables[0]];
    const Type type = graph_.model.current(first).type();
    Expression code;
    Values operands;
    const auto read = [&](const Value& value) {
      operands.push_back(value);
      return code.append({Fn::input, type.dtype, {static_cast<int>(operands.size()) - 1}});
    };
    const int condition = read(outputs_[change.condition]);
    for (const size_t index : change.variables) {
      const Module::Variable& variable = variables_[index];
      code.results.push_back(
          code.append({Fn::select,
                       type.dtype,
                       {condition, read(outputs_[variable.output]), read(graph_.model.current(variable))}}));
    }
    const Values chosen = apply_all(op::elementwise, operands, {{"code", code}, {"shape", type.shape}});
    if (!type.shape.empty()) label_new_nodes(chosen, update_label(first));
    for (size_t i = 0; i < chosen.size(); ++i) outputs_[variables_[change.variables[i]].output] = chosen[i];
  }

  const StepOptions& options_;
  const Device& device_;
  StepGraph graph_;
  Values& outputs_;
  std::deque<Module::Variable>& variables_;
  DType type_ = DType::f32;
  // Outputs, since the gradient makes their values anew.
  int is_finite_ = -1;       // 0 if the step has failed
  int applies_ = -1;         // whether the learner's update is kept
  int shared_samples_ = -1;  // with an exchange: those of each criterion on all processes
  Value samples_;
  std::vector<Change> changes_;
  std::map<std::tuple<int, size_t, std::string>, size_t> change_for_;  // by condition, owner and type
  mutable ValueMap<size_t> variables_by_value_;                        // filled as variables are looked for
  std::map<size_t, size_t> owners_;                                    // the parameter of each state that has one
  ValueMap<UsedRows> used_rows_;                                       // of each table that is looked up
  std::map<size_t, Value> learner_settings_;
  int64_t noise_seed_ = 0;
};

}  // namespace

void TrainingModule::substitute_in_probes(const ValueMap<Value>& replacements) {
  Values values;
  values.reserve(probes.size());
  for (const Probe& probe : probes) values.push_back(probe.value);
  values = substitute(values, replacements);
  for (size_t i = 0; i < values.size(); ++i) probes[i].value = values[i];
}

StepGraph build_step_graph(TrainingModule module, const StepOptions& options, const Device& device) {
  return StepBuilder(std::move(module), options, device).build();
}

void check_gradients(TrainingModule module) {
  Graph& graph = module.model.graph;
  Values variables;
  for (const auto& [variable, learnable] : module.learnables)
    variables.push_back(module.model.current(module.model.variables[variable]));
  graph.outputs = {graph.outputs[module.criteria.at(0).output]};
  simplify_for_gradient(graph);
  gradient(graph, variables);
}

}  // namespace cntk
