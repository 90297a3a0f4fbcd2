#include "modules/lowering.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "autodiff/markers.h"
#include "autodiff/ranking.h"
#include "base/text.h"
#include "formats/cntk/lowering.h"
#include "formats/cntk/translate_onnx.h"
#include "formats/onnx/import.h"
#include "modules/roles.h"
#include "ops/elementwise.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"
#include "ops/training.h"

namespace cntk {
namespace {

using Axes = Variable::Axes;
using Kind = Module::Variable::Kind;
using OptionalSetting = std::optional<double> StepSettings::*;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr size_t kRunningMean = 3;
constexpr size_t kRunningVariance = 4;
constexpr size_t kRunningCount = 5;

Value choose(const Value& condition, const Value& yes, const Value& no) {
  return call(Fn::select, {condition, yes, no});
}
Value equals(const Value& x, double y) { return call(Fn::equal, {x, number(x, y)}); }
Value mix(const Value& share, const Value& x, const Value& rest) { return share * x + (1 - share) * rest; }

Variable straight_through(const TranslateContext& context) {
  const Value& x = context[0].value;
  const Value sign = call(Fn::greater, {x, number(x, 0)}) * 2 + -1;
  return context[0].with(sign + gradient_only(call(Fn::clip, {x, number(x, -1), number(x, 1)})));
}

/// A criterion whose gradient with respect to x is `gradient`, whatever its value.
Variable with_gradient(const TranslateContext& context, const Variable& x, const Value& gradient) {
  TranslateContext fixed = context;
  for (Variable& operand : fixed.operands) operand.value = stop_gradient(operand.value);
  const Variable value =
      std::ranges::find(criterion_translations(), context.node.operation, &Translation::operation)->translate(fixed);
  const Value slope = reshape(stop_gradient(gradient), x.value.shape());
  return {value.value + sum_over_batch(context, x.with(slope * gradient_only(x.value))).value};
}

Variable lambda_rank(const TranslateContext& context) {
  const auto column = [&](size_t position) { return flatten_from(context[position].on_axes_of(context[0]).value, 0); };
  return with_gradient(context, context[0], rank_lambdas(column(0), column(1), column(2)));
}

/// `draw` gives numbers in (0, 1) in the shape of its argument. Returns 1 where an element is kept, and otherwise 0.
Value dropout_mask(const Value& x, const Value& rate, const std::function<Value(const Value&)>& draw) {
  // An image's numbers are drawn channels last, so that they don't stand in the way of that layout.
  return call(Fn::greater, {x.rank() > 3 ? move_axis(draw(move_axis(x, 1, -1)), -1, 1) : draw(x), rate});
}

class ModuleLowering {
 public:
  ModuleLowering(const Network& network, const ModuleRequest& request)
      : translator_(network, false), request_(request), is_for_steps_(!request.criteria.empty()) {
    for (const NetworkNode& node : network.nodes) {
      const bool gathers = (request.training || is_for_steps_) && node.operation.ends_with("BatchNormalization") &&
                           !node.attributes.flag("frozen");
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.operation == "Assign" ? i == 0 : gathers && i >= kRunningMean)
          assigned_.insert(&translator_.behind(node.inputs[i]));
      }
    }
    translator_.intercept = [this](const TranslateContext& context) { return translate(context); };
    translator_.onnx_seed = int64_t{request.rank} << 32;
    if (request.training)
      translator_.intercept_onnx = [this](const onnx::ImportContext& context) { return translate(context); };
  }

  TrainingModule lower() && {
    const Network& network = translator_.network;
    std::vector<int> roots = request_.criteria;
    roots.insert(roots.end(), request_.outputs.begin(), request_.outputs.end());
    Module& model = module_.model = {lower_behind(translator_, roots)};
    if (is_for_steps_) add_probes();
    for (Port& port : model.inputs) {
      port.sparse |=
          std::ranges::any_of(request_.sparse_inputs, [&](int node) { return network.nodes[node].uid == port.uid; });
    }
    for (const auto& [member, value] : given_) {
      module_.settings.push_back(
          {model.add_input(value), [member](const StepSettings& all) { return (all.*member).value_or(NAN); }});
    }
    for (State& state : states_) {
      state.variable.input = model.add_input(state.current);
      if (state.next != state.current) state.variable.output = model.add_output(state.next);
      model.variables.push_back(std::move(state.variable));
    }
    add_criteria(network, request_, translator_.variables, module_);
    for (const int node : request_.outputs) {
      if (taps_.contains(node)) module_.taps[model.outputs.size()] = taps_.at(node);
      add_output_port(translator_, node, network.nodes[node].shown_name(), model);
    }
    return std::move(module_);
  }

 private:
  struct State {
    Module::Variable variable;
    Value current;
    Value next;
  };

  /// Of a batch normalisation. ONNX's has no count.
  struct Statistics {
    State& mean;
    State& variance;
    State* count;
  };

  std::optional<Variable> translate(const TranslateContext& context) {
    note_visit(context);
    const std::string& operation = context.node.operation;
    if (operation == "Parameter") return parameter(context);
    if (operation == "EpochAccumulator" && is_for_steps_) return epoch_mean(context);
    if (operation == "Assign" && (request_.training || !is_for_steps_)) return assignment(context);
    if (!request_.training && !request_.differentiates) return std::nullopt;
    if (operation == "StopGradient") return context[0].with(stop_gradient(context[0].value));
    if (operation == "StraightThrough") return straight_through(context);
    if (operation == "LambdaRank") return lambda_rank(context);
    if (operation == "DummyCriterion")
      return with_gradient(context, context[2], context[1].on_axes_of(context[2]).value);
    if (!request_.training) return std::nullopt;
    if (operation == "Dropout") return dropout(context);
    if (operation == "BatchNormalization") return batch_normalization(context);
    if (operation == "Trace" && context.attributes().flag("logGradientToo")) return tapped(context);
    if (operation == "EnvironmentInput" && context.attributes().text("property") == "isTraining")
      return Variable{constant(Tensor::filled(DType::f32, {1}, 1))};
    return std::nullopt;
  }

  /// It may be inside a function that the node `visiting_` calls.
  Values translate(const onnx::ImportContext& context) {
    if (context.operation == "Dropout") return dropout(context);
    const bool normalizes = context.operation == "BatchNormalization" && !visiting_->attributes.flag("frozen");
    return normalizes ? batch_normalization(context) : Values{};
  }

  void add_probes() {
    for (const Port& port : module_.model.inputs)
      module_.probes.push_back({"the input " + quote(port.name), module_.model.graph.inputs[port.position]});
    for (const Value& measuring : translator_.measurements)
      module_.probes.push_back({"node " + quote(measuring.node->label()), measuring});
    for (const auto& [node, in_recurrence] : visited_) {
      const NetworkNode& source = translator_.network.nodes[node];
      if (!is_tensor(translator_.variables[node])) continue;
      module_.probes.push_back({format("node {} ({})", quote(source.shown_name()), source.operation),
                                translator_.variables[node].value, in_recurrence});
    }
  }

  /// -1 for a node that a translation has made up.
  int index_of(const NetworkNode& node) const {
    const std::span nodes = translator_.network.nodes;
    const bool is_listed = !std::less{}(&node, nodes.data()) && std::less{}(&node, nodes.data() + nodes.size());
    return is_listed ? static_cast<int>(&node - nodes.data()) : -1;
  }

  void note_visit(const TranslateContext& context) {
    visiting_ = &context.node;
    const bool is_a_guess =
        translator_.loop == nullptr && std::ranges::count(context.operands, Axes::step, &Variable::axes) != 0;
    if (index_of(context.node) >= 0 && !is_a_guess)
      visited_.emplace_back(index_of(context.node), translator_.loop != nullptr);
  }

  State& add_state(Module::Variable variable) {
    const Value value = input({variable.storage->dtype(), to_shape(variable.storage->extents())});
    return states_.emplace_back(std::move(variable), value, value);
  }

  Variable parameter(const TranslateContext& context) {
    const NetworkNode& node = context.node;
    const DType type = translator_.working_type(node.attributes.dtype("dtype"));
    const std::shared_ptr<DeviceVariable> storage =
        request_.storage_of ? request_.storage_of(index_of(node))
                            : std::make_shared<DeviceVariable>(node.attributes.tensor("value").converted(type));
    if (!is_learnable(node) && !assigned_.contains(&node) && !node.attributes.flag("variable"))
      return {constant(storage->read().converted(type))};
    return {
        add_state({.kind = Kind::parameter, .name = node.uid, .storage = storage, .source = index_of(node)}).current};
  }

  State& state_behind(const TranslateContext& context, size_t position) {
    if (context[position].axes != Axes::none || translator_.loop != nullptr)
      refuse("it can't change a parameter from inside a recurrence, or by samples");
    const int node = index_of(translator_.behind(context.node.inputs[position]));
    const auto found = std::ranges::find(states_, node, [](const State& state) { return state.variable.source; });
    if (found == states_.end()) fail("operand {} must be a parameter", position + 1);
    return *found;
  }

  State& state_holding(const Value& statistic) {
    const auto found = std::ranges::find(states_, statistic, &State::current);
    if (found == states_.end() || translator_.loop != nullptr)
      refuse("it can be trained only outside recurrences, with running statistics that the model stores; freeze it");
    return *found;
  }

  static void assign(State& state, const Value& next) {
    state.next = reshape(cast(stop_gradient(next), state.current.dtype()), state.current.shape());
  }

  /// The step's setting if it has one, and otherwise the node's. NaN stands for none.
  Value setting(OptionalSetting member, const Value& own) {
    if (!is_for_steps_) return own;
    auto found = std::ranges::find(given_, member, &std::pair<OptionalSetting, Value>::first);
    if (found == given_.end()) found = given_.emplace(given_.end(), member, input({own.dtype(), {}}));
    const Value given = cast(found->second, own.dtype());
    return choose(call(Fn::equal, {given, given}), given, own);
  }

  Variable dropout(const TranslateContext& context) {
    const Value& x = context[0].value;
    Value rate = setting(&StepSettings::dropout_rate, number(x, context.attributes().real_or("dropoutRate", 0)));
    if (translator_.loop != nullptr) rate = translator_.loop->add_fixed(rate);
    const int64_t seed = context.attributes().integer_or("fixedSeed", seed_of(context.node.uid)) ^ request_.rank;
    const Value keeps =
        dropout_mask(x, rate, [&](const Value& like) { return random_like(translator_, context[0].with(like), seed); });
    return context[0].with(x * (keeps * call(Fn::guarded_reciprocal, {1 - rate})));
  }

  /// A mode that the caller feeds stays in charge.
  Values dropout(const onnx::ImportContext& context) {
    if (context.given(2) && context.fixed(context[2]) == nullptr) return {};
    const Value& x = context[0];
    const Attributes& changed = visiting_->attributes;
    const Value own = changed.has("dropoutRate") ? number(x, changed.real("dropoutRate"))
                      : context.given(1)         ? reshape(cast(context[1], x.dtype()), {})
                                                 : number(x, context.real("ratio", 0.5));
    const Value rate = setting(&StepSettings::dropout_rate, own);
    const Value keeps = dropout_mask(x, rate, [&](const Value& like) { return context.random(like.type()); });
    return {x * (keeps * call(Fn::guarded_reciprocal, {1 - rate})),
            context.opset < 10 ? keeps : cast(keeps, DType::boolean)};
  }

  std::optional<Variable> tapped(const TranslateContext& context) {
    const Value& x = context[0].value;
    Scan* loop = translator_.loop;
    if ((loop == nullptr && context[0].axes == Axes::step) ||
        std::ranges::count(request_.outputs, index_of(context.node)) == 0 || !is_for_steps_)
      return std::nullopt;
    const Value tap = input({x.dtype(), loop == nullptr ? x.shape() : Shape{loop->axis.frames} + context[0].sample()});
    taps_[index_of(context.node)] = tap;
    return context[0].with(x + (loop == nullptr ? tap : loop->add_scanned(tap)));
  }

  Variable assignment(const TranslateContext& context) {
    State& target = state_behind(context, 0);
    if (context[1].axes != Axes::none) fail("the value must have no dynamic axis");
    assign(target, context[1].value);
    return context[1].with(stop_gradient(context[1].value));
  }

  Variable epoch_mean(const TranslateContext& context) {
    const Value rows = stop_gradient(context[0].flat().rows());
    const auto add_up = [&](const char* name, const Value& term) {
      State& sum = add_state(filled_variable(Kind::total, format("total/{}/{}", context.node.uid, name), DType::f64,
                                             evaluate(term.shape(), {})));
      return sum.next = sum.current + cast(term, DType::f64);
    };
    const Value sum = add_up("accumulated", column_sums(rows));
    return Variable{cast(sum / add_up("count", size_value(rows.dim(0))), rows.dtype())}.with_sample(
        context[0].sample());
  }

  std::optional<Variable> batch_normalization(const TranslateContext& context) {
    const double own_memory = context.attributes().real_or("normalizationTimeConstant", 0);
    const double own_blend = context.attributes().real_or("blendTimeConstant", 0);
    if (own_memory == kInfinity && own_blend == kInfinity) return std::nullopt;
    if (context[0].axes == Axes::step) refuse("batch normalisation can't be trained inside a recurrence");

    const Dim channels = product(context[1].sample());
    const Dim positions = floor_div(product(context[0].sample()), channels);
    const bool channels_first = positions != 1 && !context.attributes().flag("channelsLast");
    Variable x = context[0];
    if (positions == 1) {
      x = x.flat();
    } else if (!channels_first || x.sample()[0] != channels) {
      x = x.with_sample(channels_first ? Shape{channels, positions} : Shape{positions, channels});
    }
    const Value columns = channels_first ? move_axis(x.rows(), 1, -1) : x.rows();

    const Statistics statistics{state_behind(context, kRunningMean), state_behind(context, kRunningVariance),
                                &state_behind(context, kRunningCount)};
    const Value normalized = normalize_columns(columns, context[1].flat().value, context[2].flat().value, statistics,
                                               context.attributes().real("epsilon"), number(columns, own_memory),
                                               number(columns, own_blend));
    return x.with_rows(channels_first ? move_axis(normalized, -1, 1) : normalized).with_sample(context[0].sample());
  }

  /// Its momentum holds for a minibatch of any size.
  Values batch_normalization(const onnx::ImportContext& context) {
    const Value x = context[0].rank() == 1 ? unsqueeze(context[0], 1) : context[0];
    if (context[1].rank() != 1) refuse("with statistics for each position, it can't be trained; freeze it");
    const Statistics statistics{state_holding(context[kRunningMean]), state_holding(context[kRunningVariance]),
                                nullptr};
    const double minibatches = 1 / std::abs(std::log(context.real("momentum", 0.9F)));
    const Value normalized = normalize_columns(move_axis(x, 1, -1), cast(context[1], x.dtype()),
                                               cast(context[2], x.dtype()), statistics, context.real("epsilon", 1e-5F),
                                               cast(size_value(x.dim(0)), x.dtype()) * minibatches, number(x, 0));
    return {reshape(move_axis(normalized, -1, 1), context[0].shape()), statistics.mean.next, statistics.variance.next};
  }

  /// The time constants count samples. `memory` is that of the running statistics; if negative, they never forget.
  /// `blend` is the weight that they have beside the minibatch's own. With a count, the first minibatch stands alone.
  Value normalize_columns(const Value& x, const Value& scale, const Value& bias, const Statistics& statistics,
                          double epsilon, const Value& own_memory, const Value& own_blend) {
    constexpr double kCountOfALongRun = 5000;
    const Value memory = setting(&StepSettings::normalization_time_constant, own_memory);
    const Value blend = setting(&StepSettings::blend_time_constant, own_blend);
    const auto running = [&](const State& state) { return flatten_from(cast(state.next, x.dtype()), 0); };
    const Value samples = cast(size_value(x.dim(0)), x.dtype());
    const Value elements = cast(size_value(product(axes_of(x.shape(), 0, x.rank() - 1))), x.dtype());
    const Value count = statistics.count != nullptr ? running(*statistics.count) : number(x, kCountOfALongRun);
    const Value seen = expand(count, {x.dim(-1)});
    const Value fading = choose(seen, -call(Fn::elu, {-samples / memory}), number(x, 1));
    const Value new_share = choose(call(Fn::less, {memory, number(x, 0)}), samples / (samples + seen), fading);
    const Value running_share = choose(seen, number(x, 1) / (samples / blend + 1), number(x, 0));

    const Values batch = moments(x);
    const Value unbiased = batch[1] * (elements * call(Fn::guarded_reciprocal, {elements + -1}));
    const Value mean = stop_gradient(mix(new_share, batch[0], running(statistics.mean)));
    const Value variance = stop_gradient(mix(new_share, unbiased, running(statistics.variance)));
    assign(statistics.mean, mean);
    assign(statistics.variance, variance);
    if (statistics.count != nullptr)
      assign(*statistics.count, count + samples * (1 - equals(memory, kInfinity) * equals(blend, kInfinity)));

    const auto inverse_deviation = [&](const Value& spread) {
      return number(x, 1) / call(Fn::sqrt, {spread + epsilon});
    };
    const Value factors = mix(running_share, inverse_deviation(variance), inverse_deviation(batch[1]));
    return rescale(x, mix(running_share, mean, batch[0]), factors * scale, bias);
  }

  Translator translator_;
  const ModuleRequest& request_;
  bool is_for_steps_;
  TrainingModule module_;
  const NetworkNode* visiting_ = nullptr;
  std::map<int, Value> taps_;
  std::set<const NetworkNode*> assigned_;
  std::deque<State> states_;
  std::vector<std::pair<OptionalSetting, Value>> given_;
  std::vector<std::pair<int, bool>> visited_;  // each node, and whether it is in a recurrence
};

}  // namespace

TrainingModule lower_to_module(const Network& network, const ModuleRequest& request) {
  return ModuleLowering(network, request).lower();
}

}  // namespace cntk
