#include "operations.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"
#include "functions/shape_inference.h"
#include "plugins/operations.h"

namespace cntk::functions {
namespace {

Ints reversed(const Ints& numbers) { return {numbers.rbegin(), numbers.rend()}; }

/// Negative axes count from the last.
int64_t column_major(int64_t axis, const VariablePtr& x) {
  const int64_t rank = std::ssize(sample_of(x));
  if (axis < -rank || axis >= rank) fail("a sample of the shape {} has no axis {}", to_string(sample_of(x)), axis);
  return axis < 0 ? -axis - 1 : rank - 1 - axis;
}

Ints column_major(Ints axes, const VariablePtr& x) {
  for (int64_t& axis : axes) axis = column_major(axis, x);
  return axes;
}

VariablePtr sequence(const VariablePtr& x) {
  if (x->type.axes.value_or(DynamicAxes{}).sequence.empty()) fail("{} is not a sequence", x->shown());
  return x;
}

VariablePtr reshape(const VariableList& x, const Settings& settings) {
  const Ints shape = settings.integers("shape");
  if (std::ranges::count(shape, -1) > 1 ||
      std::ranges::any_of(shape, [](int64_t size) { return size < -1 || size == 0; }))
    fail("the shape {} may have one -1, and otherwise sizes above 0", to_string(shape));
  return primitive("Reshape", x, {{"newShape", reversed(shape)}});
}

VariablePtr transpose(const VariableList& x, const Settings& settings) {
  const Ints axes = reversed(column_major(settings.integers("axes"), x[0]));
  if (axes.size() != sample_of(x[0]).size() || std::set(axes.begin(), axes.end()).size() != axes.size())
    fail("the axes must be those of the shape {}, each once", to_string(sample_of(x[0])));
  return primitive("TransposeAxes", x, {{"axisVec", axes}});
}

VariablePtr slice(const VariableList& x, const Settings& settings) {
  return primitive("Slice", x,
                   {{"axisVec", Ints{column_major(settings.integer("axis", -1), x[0])}},
                    {"beginIndexVec", Ints{settings.integer("begin", 0)}},
                    {"endIndexVec", Ints{settings.integer("end", 0)}}});
}

VariablePtr concatenate(const VariableList& x, const Settings& settings) {
  return primitive("Splice", x, {{"axis", column_major(settings.integer("axis", -1), x[0])}});
}

VariablePtr dropout(const VariableList& x, const Settings& settings) {
  const double rate = settings.number("rate");
  if (rate < 0 || rate >= 1) fail("the rate must be at least 0 and less than 1, not {}", rate);
  // Without a fixed seed, the mask would depend on the uid, and so on all that the process has made before.
  const auto seed = static_cast<int64_t>(random_stream(next_seed(), 0) >> 33);
  return primitive("Dropout", x, {{"dropoutRate", rate}, {"rngSeed", seed}, {"fixedSeed", seed}});
}

Recipe pooling(std::string_view name, bool averages) {
  return {name, 1, [averages](const VariableList& x, const Settings& settings) {
            const Ints window = settings.sizes("window");
            return primitive("Pooling", x,
                             window_attributes(x[0], settings, window, 1)
                                 .with("poolingWindowShape", reversed(window))
                                 .with("poolingType", averages));
          }};
}

Recipe reduction(std::string_view name, const std::string& kind) {
  return {name, 1, [kind](const VariableList& x, const Settings& settings) {
            const Ints axes =
                settings.has("axes") ? column_major(settings.integers("axes"), x[0]) : Ints{special_axis::kAllStatic};
            return reduced(x[0], kind, axes, settings.flag("keep_axes", false));
          }};
}

Recipe sequence_reduction(std::string_view name, const std::string& kind) {
  return {name, 1, [kind](const VariableList& x, const Settings&) {
            return reduced(sequence(x[0]), kind, {special_axis::kSequence});
          }};
}

Recipe delay(std::string_view name, const std::string& operation) {
  return {name, 1, [operation](const VariableList& x, const Settings& settings) {
            return primitive(operation, {sequence(x[0]), filled(settings.number("initial", 0))},
                             {{"offset", settings.size("steps", 1)}});
          }};
}

/// As CNTK spells it: a delay shifts a 1 into zeros, and the frame that has it is gathered.
Recipe edge(std::string_view name, const std::string& operation) {
  return {name, 1, [operation](const VariableList& x, const Settings&) {
            const VariablePtr zeros = primitive("ReconcileDynamicAxis", {filled(0), sequence(x[0])});
            const VariablePtr marks = primitive(operation, {zeros, filled(1)}, {{"offset", 1}});
            const VariablePtr where = primitive("Where", {marks}, {{"newDynamicAxes", Ints{special_axis::kBatch}}});
            return primitive("GatherPacked", {x[0], primitive("PackedIndex", {x[0], where})});
          }};
}

/// One of CNTK's operations that has no attributes.
Recipe plain(std::string_view name, const std::string& operation, int operands = 1) {
  return {name, operands, [operation](const VariableList& x, const Settings&) { return primitive(operation, x); }};
}

std::vector<Recipe> all_recipes() {
  std::vector<Recipe> all{
      plain("abs", "Abs"),
      plain("cos", "Cos"),
      plain("elu", "ELU"),
      plain("equal", "Equal", 2),
      plain("exp", "Exp"),
      plain("greater", "Greater", 2),
      plain("identity", "NoOp"),
      plain("less", "Less", 2),
      plain("log", "Log"),
      plain("log_softmax", "LogSoftmax"),
      plain("minus", "Minus", 2),
      plain("multiply", "ElementTimes", 2),
      plain("negate", "Negate"),
      plain("plus", "Plus", 2),
      plain("pow", "Pow", 2),
      plain("relu", "ReLU"),
      plain("select", "Select", 3),
      plain("sigmoid", "StableSigmoid"),
      plain("sin", "Sin"),
      plain("softmax", "Softmax"),
      plain("sqrt", "Sqrt"),
      plain("stop_gradient", "StopGradient"),
      plain("tanh", "Tanh"),
      {"divide", 2,
       [](const VariableList& x, const Settings&) {
         return primitive("ElementTimes", {x[0], primitive("Reciprocal", {x[1]})});
       }},
      {"times", 2,
       [](const VariableList& x, const Settings&) { return primitive("Times", {x[1], x[0]}, {{"outputRank", 1}}); }},
      {"reshape", 1, reshape},
      {"transpose", 1, transpose},
      {"slice", 1, slice},
      {"concatenate", Recipe::kOneOrMore, concatenate},
      {"dropout", 1, dropout},
      pooling("max_pooling", false),
      pooling("average_pooling", true),
      reduction("reduce_sum", "Sum"),
      reduction("reduce_mean", "Mean"),
      reduction("reduce_max", "Max"),
      reduction("argmax", "Argmax"),
      sequence_reduction("sequence_sum", "Sum"),
      sequence_reduction("sequence_mean", "Mean"),
      sequence_reduction("sequence_max", "Max"),
      {"sequence_broadcast", 2,
       [](const VariableList& x, const Settings&) {
         return primitive("ReconcileDynamicAxis", {x[0], sequence(x[1])});
       }},
      edge("sequence_first", "PastValue"),
      edge("sequence_last", "FutureValue"),
      delay("past_value", "PastValue"),
      delay("future_value", "FutureValue")};
  for (const std::vector<Recipe>& more : {layer_recipes(), criterion_recipes()})
    all.insert(all.end(), more.begin(), more.end());
  return all;
}

VariablePtr from_plugin(const std::string& operation, const VariableList& operands, const Settings& settings) {
  const int64_t result = settings.integer("result", 0);
  const size_t count = program_plugins().operation(operation)->result_count;
  if (result < 0 || std::cmp_greater_equal(result, count)) fail("it has {} results, which count from 0", count);
  const auto function = std::make_shared<Function>("Foreign", operands,
                                                   plugin_node(program_plugins(), operation, settings.rest(), 0), "");
  function->add_results(count);
  infer_types({function});
  return function->outputs()[result];
}

VariablePtr from_recipe(const std::string& operation, const VariableList& operands, const Settings& settings) {
  static const std::vector<Recipe> recipes = all_recipes();
  const auto recipe = std::ranges::find(recipes, operation, &Recipe::name);
  if (recipe == recipes.end()) {
    std::vector<std::string> names = program_plugins().operation_names();
    for (const Recipe& known : recipes) names.emplace_back(known.name);
    fail("there is no such operation; the nearest are {}", nearest_names(operation, names));
  }
  if (recipe->operands == Recipe::kOneOrMore ? operands.empty() : recipe->operands != std::ssize(operands))
    fail("it can't have {} operands", operands.size());
  return recipe->make(operands, settings);
}

}  // namespace

VariablePtr create_variable(const std::string& operation, const VariableList& operands, const Settings& settings) {
  return with_context(operation, [&] {
    const std::string name = settings.text("name", "");
    // A plug-in's comes first, so that an operation that we add later does not take its place.
    const bool is_plugins = program_plugins().operation(operation) != nullptr;
    VariablePtr made = (is_plugins ? from_plugin : from_recipe)(operation, operands, settings);
    settings.expect_no_more();
    if (made->owner != nullptr) made->owner->name = name;
    made->name = name;
    return made;
  });
}

VariablePtr primitive(const std::string& operation, VariableList operands, Attributes attributes) {
  return make_function(operation, std::move(operands), std::move(attributes))->output();
}

VariablePtr filled(double value) {
  return make_leaf(Variable::Kind::constant, {}, std::nullopt, {.kind = "fixedValue", .value = value});
}

VariablePtr reduced(const VariablePtr& x, const std::string& kind, const Ints& axes, bool keeps_axes) {
  return primitive("ReduceElements", {x},
                   {{"reductionOpName", kind}, {"axisVec", axes}, {"reductionKeepDimensions", keeps_axes}});
}

Ints sample_of(const VariablePtr& x) {
  if (!x->type.shape) fail("the shape of {} is not known", x->shown());
  return *x->type.shape;
}

Attributes window_attributes(const VariablePtr& x, const Settings& settings, const Ints& strides, int64_t channels) {
  if (sample_of(x).size() != strides.size() + 1)
    fail("a window of {} axes needs samples with channels and as many more, not {}", strides.size(),
         to_string(sample_of(x)));
  Ints steps = reversed(settings.sizes("strides", strides));
  if (steps.size() == 1) steps.resize(strides.size(), steps[0]);
  if (steps.size() != strides.size()) fail("there must be one stride, or one for each axis of the window");
  Ints padding(steps.size(), settings.flag("pad", false) ? 1 : 0);
  steps.push_back(channels);
  padding.push_back(0);
  return {{"strides", steps}, {"autoPadding", padding}};
}

}  // namespace cntk::functions
