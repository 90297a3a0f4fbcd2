#include "step/step_graph.h"

#include <algorithm>
#include <set>

#include "autodiff/gradient.h"
#include "autodiff/markers.h"
#include "formats/cntk/recurrence.h"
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
#include "step/training_lowering.h"
#include "step/used_rows.h"

namespace cntk {
namespace {

using Kind = Resident::Kind;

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

/// The rows of the nearest node that has any, looking back from `root`.
Dim samples_of(const Network& network, const Variables& variables, int root) {
  std::vector<int> nodes{root};
  std::set<int> seen{root};
  for (size_t next = 0; next < nodes.size(); ++next) {
    if (variables[nodes[next]].lead() != 0) return variables[nodes[next]].value.dim(0);
    for (const int input : network.nodes[nodes[next]].inputs) {
      if (seen.insert(input).second) nodes.push_back(input);
    }
  }
  return 1;
}

/// The nodes that `root` is computed from, and itself.
std::set<int> nodes_behind(const Network& network, int root) {
  std::set<int> nodes;
  for (const std::vector<int>& group : strongly_connected_groups(network, {root}))
    nodes.insert(group.begin(), group.end());
  return nodes;
}

std::string update_label(const Resident& resident) {
  return "update of " + resident.name.substr(0, resident.name.rfind('/'));
}

class StepBuilder final : public Update, public Exchange::Memory {
 public:
  StepBuilder(const Network& network, const StepOptions& options, bool multiplies_in_half)
      : network_(network), options_(options), outputs_(graph_.model.graph.outputs) {
    if (options.criteria.empty()) fail("a step needs a criterion");
    std::vector<int> roots = options.criteria;
    roots.insert(roots.end(), options.watched.begin(), options.watched.end());
    const Variables variables = lower_for_training(network, roots, options, graph_);
    settle_precision(multiplies_in_half);
    for (const int node : options.criteria) add_criterion(node, variables);
    for (const int node : options.watched) add_watched(node, variables[node]);
  }

  StepGraph build() {
    // What changes the inputs must reach the probes too.
    const size_t first_probe = outputs_.size();
    for (const Probe& probe : graph_.probes) outputs_.push_back(probe.value);
    if (options_.carries_state) carry_state();
    take_sparse_inputs();
    for (size_t i = 0; i < graph_.probes.size(); ++i)
      graph_.probes[i].value = std::exchange(outputs_[first_probe + i], outputs_[criteria_[0]]);

    simplify_for_gradient(graph_.model.graph);
    arrange_parameters(graph_);
    const size_t unlearned = graph_.residents.size();
    const Values sums = add_up_criteria();
    graph_.is_finite = graph_.model.add_output(options_.rule ? is_finite(sums[0]) : scalar(type_, 1));
    for (size_t i = 0; i < sums.size(); ++i) add_total(i, sums[i]);
    const int has_run =
        options_.exchange ? graph_.model.add_output(outputs_[graph_.is_finite] * has_samples()) : graph_.is_finite;
    for (size_t i = 0; i < unlearned; ++i) {
      if (graph_.residents[i].output >= 0) changes_.push_back({has_run, {i}});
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
    return value = graph_.add_setting(type_, [position](const StepSettings& all) { return all.learner.at(position); });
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
    const size_t owner = resident_of(parameter.value);
    Resident state{Kind::state, parameter.uid + "/" + name,
                   Tensor::filled(type_, graph_.residents[owner].initial.extents(), initial)};
    state.arrangement = graph_.residents[owner].arrangement;
    owners_[graph_.residents.size()] = owner;
    const Value whole = graph_.add_resident(std::move(state));
    return parameter.value.is(op::gather) ? gather(whole, parameter.value.operand(1)) : whole;
  }

  Value add_scalar_state(const std::string& name, double initial) override {
    return graph_.add_resident({Kind::state, name, Tensor::filled(type_, {}, initial)});
  }

  void assign(const Value& state, const Value& next) override { assign_if(applies_, state, next); }

  Value add_own_state(const std::string& name, const Type& type) override {
    return graph_.add_resident({Kind::state, name, Tensor::filled(type.dtype, evaluate(type.shape, {}), 0)});
  }

  void assign_own(const Value& state, const Value& next) override { assign_if(graph_.is_finite, state, next); }

 private:
  /// Residents of one type that take their next values in one kernel, if the output `condition` is not 0.
  struct Change {
    int condition;
    std::vector<size_t> residents;
  };

  void settle_precision(bool multiplies_in_half) {
    DType& precision = graph_.model.precision;
    type_ = computed_as(precision);
    if (is_half(options_.precision) && (!multiplies_in_half || type_ != DType::f32))
      refuse("training in {} needs a GPU, and a network in single precision", name_of(options_.precision));
    precision = is_half(options_.precision) ? options_.precision : multiplies_in_half ? precision : type_;
  }

  void add_criterion(int node, const Variables& variables) {
    const NetworkNode& source = network_.nodes[node];
    const bool covers_the_epoch = std::ranges::any_of(
        nodes_behind(network_, node), [&](int part) { return network_.nodes[part].operation == "EpochAccumulator"; });
    graph_.samples.push_back(covers_the_epoch ? 0 : samples_of(network_, variables, node));
    const Value& value = variables[node].value;
    const Value sum = sum_of(is_real(value.dtype()) ? value : cast(value, type_));
    label_new_nodes({sum}, source.shown_name());
    criteria_.push_back(graph_.model.add_output(sum));
  }

  /// A process may have had no share of a minibatch.
  Value has_samples() const { return cast(size_value(min(Dim::symbol(std::string(kBatch)), 1)), type_); }

  /// The sum of each criterion, over all processes.
  Values add_up_criteria() {
    Values sums;
    for (const int criterion : criteria_) sums.push_back(cast(outputs_[criterion], type_));
    if (!options_.exchange) return sums;
    Values numbers;
    for (const Value& sum : sums) numbers.push_back(call(Fn::select, {has_samples(), sum, number(sum, 0)}));
    for (const Dim& count : graph_.samples) numbers.push_back(size_value(count));
    for (Value& each : numbers) each = reshape(cast(each, DType::f64), {1});
    const Value all = options_.exchange->add_up(concat(numbers, 0));
    const int64_t count = std::ssize(sums);
    graph_.shared_samples = graph_.model.add_output(slice(all, 0, count, count));
    for (int64_t i = 0; i < count; ++i) {
      if (graph_.samples[i] != 0) sums[i] = cast(reshape(slice(all, 0, i, 1), {}), type_);
    }
    return sums;
  }

  void add_total(size_t criterion, const Value& sum) {
    const Value total = graph_.add_resident({Kind::total, total_name(criterion), Tensor::filled(DType::f64, {}, 0)});
    const Value term = cast(sum, DType::f64);
    graph_.sums.push_back(graph_.model.add_output(sum));
    assign_if(graph_.is_finite, total, graph_.samples[criterion] == 0 ? term : total + term);
  }

  void add_watched(int node, const Variable& variable) {
    const Value value = is_real(variable.value.dtype()) ? variable.value : cast(variable.value, type_);
    Port port{unique_name(network_, node), network_.nodes[node].uid};
    port.type = value.type();
    port.position = graph_.model.add_output(value);
    if (variable.axes == Variable::Axes::sequence) port.offsets = graph_.model.add_output(variable.axis.offsets);
    graph_.model.outputs.push_back(port);
  }

  void replace_input(int position, const Value& given, const Value& in_its_place) {
    outputs_ = substitute(outputs_, {{std::exchange(graph_.model.graph.inputs[position], given), in_its_place}});
  }

  void take_sparse_inputs() {
    for (size_t i = 0; i < graph_.model.inputs.size(); ++i) {
      Port& port = graph_.model.inputs[i];
      port.sparse |=
          std::ranges::any_of(options_.sparse_inputs, [&](int node) { return network_.nodes[node].uid == port.uid; });
      if (!profits_from_sparse(graph_.model, i) || !port.sparse) continue;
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

  std::vector<Learnable> find_learnables() {
    const std::set<int> reached = nodes_behind(network_, options_.criteria[0]);
    std::set<int> normalizing, spared;
    for (const NetworkNode& node : network_.nodes) {
      if (node.operation != "BatchNormalization") continue;
      normalizing.insert(node.inputs.begin() + 1, node.inputs.end());
      if (node.attributes.flag("disableRegularization")) spared.insert(node.inputs.begin() + 1, node.inputs.end());
    }
    std::vector<Learnable> found;
    for (const Resident& resident : graph_.residents) {
      if (!reached.contains(resident.node) || resident.output >= 0 || !is_learnable(network_.nodes[resident.node]))
        continue;
      graph_.learnables.push_back(resident.node);
      found.push_back({.uid = resident.name,
                       .value = cast(graph_.current(resident), type_),
                       .rate_multiplier = network_.nodes[resident.node].attributes.real_or("rate", 1),
                       .is_batch_normalization = normalizing.contains(resident.node),
                       .is_regularized = !spared.contains(resident.node)});
    }
    return found;
  }

  void learn() {
    constexpr double kFirstScale = 256;
    std::vector<Learnable> parameters = find_learnables();
    const bool scales =
        graph_.model.precision == DType::f16 || (options_.exchange && options_.exchange->may_overflow());
    const Value scale = scales ? add_scalar_state(std::string(kLossScale), kFirstScale) : scalar(type_, 1);
    Values variables;
    for (const Learnable& parameter : parameters)
      variables.push_back(graph_.current(graph_.residents[resident_of(parameter.value)]));
    for (const auto& [node, tap] : graph_.taps) variables.push_back(tap);

    Graph graph = graph_.model.graph;
    const Value& loss = outputs_[criteria_[0]];
    graph.outputs.insert(graph.outputs.begin(), loss * cast(scale, loss.dtype()));
    const Values all = gradient(graph, variables).outputs;
    const auto first = all.end() - std::ssize(variables);
    Values gradients(first, first + std::ssize(parameters));
    std::copy_n(all.begin() + 1, outputs_.size(), outputs_.begin());
    auto of_tap = first + std::ssize(parameters);
    for (const auto& [node, tap] : graph_.taps) watch_gradient(node, *of_tap++ / cast(scale, tap.dtype()));

    Value unscaling = number(scale, 1) / scale;
    Value applies = outputs_[graph_.is_finite];
    samples_ = cast(size_value(graph_.samples[0]), type_);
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
    applies_ = options_.exchange ? graph_.model.add_output(applies) : graph_.is_finite;
    if (scales) adjust_scale(scale, all_finite(checked));
    // What all the updates share would otherwise be counted as the first one's.
    label_new_nodes({outputs_[applies_]}, "update");
    options_.rule(*this, parameters);
  }

  Values exchanged(const std::vector<Learnable>& parameters, const Values& gradients, const Value& scale) {
    const Value counts = outputs_[graph_.shared_samples];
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

  void watch_gradient(int node, const Value& gradient) {
    for (size_t i = 0; i < options_.watched.size(); ++i) {
      if (options_.watched[i] != node) continue;
      Port& port = graph_.watched_gradients[i] = graph_.model.outputs[i];
      port.position = graph_.model.add_output(gradient);
    }
  }

  void drop_taps() {
    ValueMap<Value> zeros;
    for (const auto& [node, tap] : graph_.taps) zeros[tap] = expand(number(tap, 0), tap.shape());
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

  /// A parameter of another precision than the network's is handed out converted, and a table perhaps in part.
  size_t resident_of(const Value& value) const {
    const Value& kept = is_copy(*value.node) || value.is(op::gather) ? value.operand(0) : value;
    for (size_t i = residents_by_value_.size(); i < graph_.residents.size(); ++i)
      residents_by_value_.emplace(graph_.current(graph_.residents[i]), i);
    if (const auto found = residents_by_value_.find(kept); found != residents_by_value_.end()) return found->second;
    throw std::logic_error("a learner has taken a computed value for a parameter or state");
  }

  void assign_if(int condition, const Value& state, const Value& next) {
    const size_t index = resident_of(state);
    Resident& resident = graph_.residents[index];
    const Value& current = graph_.current(resident);
    if (state.is(op::gather)) {
      const Value& rows = state.operand(1);
      const Value changed = call(Fn::select, {cast(outputs_[condition], DType::i64), rows, number(rows, -1)});
      resident.output = graph_.model.add_output(put_rows(expand(next, state.shape()), changed, current.dim(0)));
      return label_new_nodes({outputs_[resident.output]}, update_label(resident));
    }
    resident.output = graph_.model.add_output(expand(cast(next, current.dtype()), current.shape()));
    // A parameter changes together with its state, and so do all numbers.
    const size_t owner = current.rank() == 0 ? SIZE_MAX : owners_.contains(index) ? owners_.at(index) : index;
    const auto [together, is_new] =
        change_for_.try_emplace({condition, owner, to_string(current.type())}, changes_.size());
    (is_new ? changes_.emplace_back(condition) : changes_[together->second]).residents.push_back(index);
  }

  /// One node makes all the choices, so that the work before them fuses into it.
  void commit(const Change& change) {
    const Resident& first = graph_.residents[change.residents[0]];
    const Type type = graph_.current(first).type();
    Expression code;
    Values operands;
    const auto read = [&](const Value& value) {
      operands.push_back(value);
      return code.append({Fn::input, type.dtype, {static_cast<int>(operands.size()) - 1}});
    };
    const int condition = read(outputs_[change.condition]);
    for (const size_t index : change.residents) {
      const Resident& resident = graph_.residents[index];
      code.results.push_back(code.append(
          {Fn::select, type.dtype, {condition, read(outputs_[resident.output]), read(graph_.current(resident))}}));
    }
    const Values chosen = apply_all(op::elementwise, operands, {{"code", code}, {"shape", type.shape}});
    if (!type.shape.empty()) label_new_nodes(chosen, update_label(first));
    for (size_t i = 0; i < chosen.size(); ++i) outputs_[graph_.residents[change.residents[i]].output] = chosen[i];
  }

  const Network& network_;
  const StepOptions& options_;
  StepGraph graph_;
  Values& outputs_;
  DType type_ = DType::f32;
  std::vector<int> criteria_;  // the outputs that hold their sums
  int applies_ = -1;           // the output that says whether the learner's update is kept
  Value samples_;
  std::vector<Change> changes_;
  std::map<std::tuple<int, size_t, std::string>, size_t> change_for_;  // by condition, owner and type
  mutable ValueMap<size_t> residents_by_value_;                        // filled as residents are looked for
  std::map<size_t, size_t> owners_;                                    // the parameter of each state that has one
  ValueMap<UsedRows> used_rows_;                                       // of each table that is looked up
  std::map<size_t, Value> learner_settings_;
  int64_t noise_seed_ = 0;
};

}  // namespace

Value StepGraph::add_resident(Resident resident) {
  const Tensor& initial = resident.initial;
  const auto& [split, permutation] = resident.arrangement;
  Shape shape = split.empty() ? to_shape(initial.extents()) : Shape{};
  for (const int64_t axis : permutation) shape.emplace_back(split[axis]);
  resident.input = model.add_input(input({initial.dtype(), shape}));
  return current(residents.emplace_back(std::move(resident)));
}

Value StepGraph::add_setting(DType dtype, std::function<double(const StepSettings&)> read) {
  settings.push_back({model.add_input(input({dtype, {}})), std::move(read)});
  return model.graph.inputs.back();
}

void StepGraph::substitute_in_probes(const ValueMap<Value>& replacements) {
  Values values;
  values.reserve(probes.size());
  for (const Probe& probe : probes) values.push_back(probe.value);
  values = substitute(values, replacements);
  for (size_t i = 0; i < values.size(); ++i) probes[i].value = values[i];
}

StepGraph build_step_graph(const Network& network, const StepOptions& options, bool multiplies_in_half) {
  return StepBuilder(network, options, multiplies_in_half).build();
}

}  // namespace cntk
