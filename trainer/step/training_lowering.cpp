#include "step/training_lowering.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "autodiff/markers.h"
#include "autodiff/ranking.h"
#include "base/text.h"
#include "formats/cntk/lowering.h"
#include "formats/cntk/translation.h"
#include "ops/elementwise.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"
#include "ops/training.h"

namespace cntk {
namespace {

using Axes = Variable::Axes;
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

/// FNV-1a, which unlike std::hash is the same in every release.
int64_t seed_of(std::string_view uid) {
  uint64_t hash = 0xcbf29ce484222325ULL;
  for (const char letter : uid) hash = (hash ^ static_cast<uint8_t>(letter)) * 0x100000001b3ULL;
  return static_cast<int64_t>(hash);
}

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

class TrainingLowering {
 public:
  TrainingLowering(const Network& network, const StepOptions& options, StepGraph& graph)
      : translator_(network, false), training_(options.training), rank_(options.rank), graph_(graph) {
    for (const NetworkNode& node : network.nodes) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const bool is_assigned =
            node.operation == "Assign" ? i == 0 : node.operation == "BatchNormalization" && i >= kRunningMean;
        if (is_assigned) assigned_.insert(&translator_.behind(node.inputs[i]));
      }
    }
    translator_.intercept = [this](const TranslateContext& context) { return translate(context); };
  }

  Variables lower(const std::vector<int>& roots) {
    graph_.model = lower_behind(translator_, roots);
    for (const Port& port : graph_.model.inputs)
      graph_.probes.push_back({"the input " + quote(port.name), graph_.model.graph.inputs[port.position]});
    for (const auto& [node, in_recurrence] : visited_) {
      const NetworkNode& source = translator_.network.nodes[node];
      graph_.probes.push_back({format("node {} ({})", quote(source.shown_name()), source.operation),
                               translator_.variables[node].value, in_recurrence});
    }
    for (const auto& [member, value] : given_) {
      graph_.settings.push_back(
          {graph_.model.add_input(value), [member](const StepSettings& all) { return (all.*member).value_or(NAN); }});
    }
    for (State& state : states_) {
      state.resident.input = graph_.model.add_input(state.current);
      if (state.next != state.current) state.resident.output = graph_.model.add_output(state.next);
      graph_.residents.push_back(std::move(state.resident));
    }
    return std::move(translator_.variables);
  }

 private:
  struct State {
    Resident resident;
    Value current;
    Value next;
  };

  std::optional<Variable> translate(const TranslateContext& context) {
    note_visit(context);
    const std::string& operation = context.node.operation;
    if (operation == "Parameter") return parameter(context);
    if (operation == "StopGradient") return context[0].with(stop_gradient(context[0].value));
    if (operation == "StraightThrough") return straight_through(context);
    if (operation == "LambdaRank") return lambda_rank(context);
    if (operation == "DummyCriterion")
      return with_gradient(context, context[2], context[1].on_axes_of(context[2]).value);
    if (operation == "EpochAccumulator") return epoch_mean(context);
    if (!training_) return std::nullopt;
    if (operation == "Dropout") return dropout(context);
    if (operation == "BatchNormalization") return batch_normalization(context);
    if (operation == "Assign") return assignment(context);
    if (operation == "Trace" && context.attributes().flag("logGradientToo")) return tapped(context);
    if (operation == "EnvironmentInput" && context.attributes().text("property") == "isTraining")
      return Variable{constant(Tensor::filled(DType::f32, {1}, 1))};
    return std::nullopt;
  }

  /// -1 for a node that a translation has made up.
  int index_of(const NetworkNode& node) const {
    const std::span nodes = translator_.network.nodes;
    const bool is_listed = !std::less{}(&node, nodes.data()) && std::less{}(&node, nodes.data() + nodes.size());
    return is_listed ? static_cast<int>(&node - nodes.data()) : -1;
  }

  void note_visit(const TranslateContext& context) {
    const bool is_a_guess =
        translator_.loop == nullptr && std::ranges::count(context.operands, Axes::step, &Variable::axes) != 0;
    if (index_of(context.node) >= 0 && !is_a_guess)
      visited_.emplace_back(index_of(context.node), translator_.loop != nullptr);
  }

  State& add_state(Resident resident) {
    const Value value = input({resident.initial.dtype(), to_shape(resident.initial.extents())});
    return states_.emplace_back(std::move(resident), value, value);
  }

  std::optional<Variable> parameter(const TranslateContext& context) {
    if (!is_learnable(context.node) && !assigned_.contains(&context.node) && !context.attributes().flag("variable"))
      return std::nullopt;
    const DType type = translator_.working_type(context.attributes().dtype("dtype"));
    const Tensor value = context.attributes().tensor("value").converted(type);
    return Variable{add_state({Resident::Kind::parameter, context.node.uid, value, index_of(context.node)}).current};
  }

  State& state_behind(const TranslateContext& context, size_t position) {
    if (context[position].axes != Axes::none || translator_.loop != nullptr)
      refuse("it can't change a parameter from inside a recurrence, or by samples");
    const int node = index_of(translator_.behind(context.node.inputs[position]));
    const auto found = std::ranges::find(states_, node, [](const State& state) { return state.resident.node; });
    if (found == states_.end()) fail("operand {} must be a parameter", position + 1);
    return *found;
  }

  static void assign(State& state, const Value& next) {
    state.next = reshape(cast(stop_gradient(next), state.current.dtype()), state.current.shape());
  }

  /// The step's setting if it has one, and otherwise the node's. NaN stands for none.
  Value setting(OptionalSetting member, double own, DType type) {
    auto found = std::ranges::find(given_, member, &std::pair<OptionalSetting, Value>::first);
    if (found == given_.end()) found = given_.emplace(given_.end(), member, input({type, {}}));
    const Value given = cast(found->second, type);
    return choose(call(Fn::equal, {given, given}), given, scalar(type, own));
  }

  Variable dropout(const TranslateContext& context) {
    const Value& x = context[0].value;
    Value rate = setting(&StepSettings::dropout_rate, context.attributes().real_or("dropoutRate", 0), x.dtype());
    if (translator_.loop != nullptr) rate = translator_.loop->add_fixed(rate);
    // An image's numbers are drawn channels last, so that they don't stand in the way of that layout.
    const bool is_image = x.rank() > 3;
    const Value drawn = random_like(translator_, context[0].with(is_image ? move_axis(x, 1, -1) : x),
                                    context.attributes().integer_or("fixedSeed", seed_of(context.node.uid)) ^ rank_);
    const Value keeps = call(Fn::greater, {is_image ? move_axis(drawn, -1, 1) : drawn, rate});
    return context[0].with(x * (keeps / (1 - rate)));
  }

  std::optional<Variable> tapped(const TranslateContext& context) {
    const Value& x = context[0].value;
    Scan* loop = translator_.loop;
    if (loop == nullptr && context[0].axes == Axes::step) return std::nullopt;
    const Value tap = input({x.dtype(), loop == nullptr ? x.shape() : Shape{loop->axis.frames} + context[0].sample()});
    graph_.taps[index_of(context.node)] = tap;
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
      State& sum = add_state({Resident::Kind::total, format("total/{}/{}", context.node.uid, name),
                              Tensor::filled(DType::f64, evaluate(term.shape(), {}), 0)});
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

    const DType type = columns.dtype();
    const Value normalized =
        normalize_columns(context, columns, setting(&StepSettings::normalization_time_constant, own_memory, type),
                          setting(&StepSettings::blend_time_constant, own_blend, type));
    return x.with_rows(channels_first ? move_axis(normalized, -1, 1) : normalized).with_sample(context[0].sample());
  }

  /// The time constants count samples. `memory` is that of the running statistics; if negative, they never forget.
  /// `blend` is the weight that they have beside the minibatch's own. The first minibatch stands alone.
  Value normalize_columns(const TranslateContext& context, const Value& x, const Value& memory, const Value& blend) {
    const auto running = [&](size_t position) {
      return flatten_from(cast(state_behind(context, position).next, x.dtype()), 0);
    };
    const Value samples = cast(size_value(x.dim(0)), x.dtype());
    const Value elements = cast(size_value(product(axes_of(x.shape(), 0, x.rank() - 1))), x.dtype());
    const Value seen = expand(running(kRunningCount), {x.dim(-1)});
    const Value fading = choose(seen, -call(Fn::elu, {-samples / memory}), number(x, 1));
    const Value new_share = choose(call(Fn::less, {memory, number(x, 0)}), samples / (samples + seen), fading);
    const Value running_share = choose(seen, number(x, 1) / (samples / blend + 1), number(x, 0));

    const Values batch = moments(x);
    const Value unbiased = batch[1] * (elements * call(Fn::guarded_reciprocal, {elements + -1}));
    const Value mean = stop_gradient(mix(new_share, batch[0], running(kRunningMean)));
    const Value variance = stop_gradient(mix(new_share, unbiased, running(kRunningVariance)));
    assign(state_behind(context, kRunningMean), mean);
    assign(state_behind(context, kRunningVariance), variance);
    assign(state_behind(context, kRunningCount),
           running(kRunningCount) + samples * (1 - equals(memory, kInfinity) * equals(blend, kInfinity)));

    const auto inverse_deviation = [&](const Value& spread) {
      return number(x, 1) / call(Fn::sqrt, {spread + context.attributes().real("epsilon")});
    };
    const Value factors = mix(running_share, inverse_deviation(variance), inverse_deviation(batch[1]));
    return rescale(x, mix(running_share, mean, batch[0]), factors * context[1].flat().value, context[2].flat().value);
  }

  Translator translator_;
  bool training_;
  int64_t rank_;
  StepGraph& graph_;
  std::set<const NetworkNode*> assigned_;
  std::deque<State> states_;
  std::vector<std::pair<OptionalSetting, Value>> given_;
  std::vector<std::pair<int, bool>> visited_;  // each node, and whether it is in a recurrence
};

}  // namespace

bool is_learnable(const NetworkNode& parameter) {
  return parameter.attributes.flag("learnable") && parameter.attributes.real_or("rate", 1) != 0;
}

Variables lower_for_training(const Network& network, const std::vector<int>& roots, const StepOptions& options,
                             StepGraph& graph) {
  return TrainingLowering(network, options, graph).lower(roots);
}

}  // namespace cntk
