// Leaves, and layers: operations that make parameters of their own.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "operations.h"

namespace cntk::functions {
namespace {

using Kind = Variable::Kind;

std::optional<DType> type_in(const Settings& settings) {
  if (!settings.has("type")) return std::nullopt;
  const std::string type = settings.text("type");
  if (type != "float32" && type != "float64") fail("the type is {}; expected float32 or float64", quote(type));
  return type == "float32" ? DType::f32 : DType::f64;
}

Initializer fixed(double value) { return {.kind = "fixedValue", .value = value}; }

Initializer drawn(const Settings& settings, const std::string& kind = "glorotUniform", double scale = 1) {
  return {settings.text("init", kind), settings.number("init_scale", settings.has("init") ? 1 : scale)};
}

/// A layer's own, which is named after it.
VariablePtr part(const VariablePtr& x, const Settings& settings, const char* role, const Ints& shape,
                 const Initializer& initializer, Kind kind = Kind::parameter) {
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 1; }))
    fail("its weights would depend on a size that varies, in {}", to_string(sample_of(x)));
  const std::string layer = settings.text("name", "");
  return make_leaf(kind, shape, x->type.dtype, initializer, layer.empty() ? role : format("{}.{}", layer, role));
}

/// One number for each channel, in a shape that broadcasts over the other axes.
VariablePtr with_bias(const VariablePtr& x, const Settings& settings) {
  if (!settings.flag("bias", true)) return x;
  Ints shape(sample_of(x).size(), 1);
  shape[0] = sample_of(x)[0];
  return primitive("Plus", {x, part(x, settings, "b", shape, fixed(0))});
}

VariablePtr input(const VariableList& /*none*/, const Settings& settings) {
  if (settings.text("name").empty()) fail("it needs a name, by which it finds its data");
  Ints shape = settings.integers("shape");
  if (std::ranges::any_of(shape, [](int64_t size) { return size < -1 || size == 0; }))
    fail("the sizes in {} must be above 0, or -1 where they vary", to_string(shape));
  std::ranges::replace(shape, -1, kFree);
  DynamicAxes axes{.batch = true};
  if (settings.flag("sequence", settings.has("axis")))
    axes.sequence = settings.text("axis", std::string(kDefaultSequenceAxis));
  return make_input({shape, type_in(settings).value_or(DType::f32), axes, settings.flag("sparse", false)});
}

VariablePtr parameter(const VariableList& /*none*/, const Settings& settings) {
  const Ints shape = settings.sizes("shape");
  Initializer initializer = settings.has("value") ? fixed(settings.number("value")) : drawn(settings);
  if (shape.empty()) initializer.output_rank = 0;
  return make_leaf(Kind::parameter, shape, type_in(settings), initializer);
}

VariablePtr constant(const VariableList& /*none*/, const Settings& settings) {
  return make_leaf(Kind::constant, settings.sizes("shape", Ints{}), type_in(settings),
                   fixed(settings.number("value", 0)));
}

VariablePtr placeholder(const VariableList& like, const Settings& settings) {
  return make_placeholder({settings.sizes("shape"), like[0]->type.dtype, like[0]->type.axes});
}

VariablePtr embedding(const VariableList& x, const Settings& settings) {
  Ints shape = sample_of(x[0]);
  shape.push_back(settings.size("outputs"));
  return primitive("Times", {part(x[0], settings, "W", shape, drawn(settings)), x[0]}, {{"outputRank", 1}});
}

VariablePtr dense(const VariableList& x, const Settings& settings) {
  return with_bias(embedding(x, settings), settings);
}

VariablePtr convolution(const VariableList& x, const Settings& settings) {
  Ints shape = settings.sizes("window");
  const int64_t channels = sample_of(x[0]).empty() ? 0 : sample_of(x[0])[0];
  const Attributes attributes = window_attributes(x[0], settings, Ints(shape.size(), 1), channels);
  Initializer initializer = drawn(settings);
  initializer.filter_rank = std::ssize(shape);
  initializer.output_rank = -1;
  shape.insert(shape.begin(), {settings.size("outputs"), channels});
  return with_bias(primitive("Convolution", {part(x[0], settings, "W", shape, initializer), x[0]}, attributes),
                   settings);
}

VariablePtr batch_normalization(const VariableList& x, const Settings& settings) {
  if (sample_of(x[0]).empty()) fail("a sample needs an axis of channels");
  const Ints channels{sample_of(x[0])[0]};
  return primitive(
      "BatchNormalization",
      {x[0], part(x[0], settings, "scale", channels, fixed(1)), part(x[0], settings, "b", channels, fixed(0)),
       part(x[0], settings, "mean", channels, fixed(0), Kind::constant),
       part(x[0], settings, "variance", channels, fixed(1), Kind::constant),
       part(x[0], settings, "count", {}, fixed(0), Kind::constant)},
      {{"spatial", sample_of(x[0]).size() > 1},
       {"normalizationTimeConstant", settings.number("time_constant", 5000)},
       {"blendTimeConstant", 0.0},
       {"epsilon", settings.number("epsilon", 1e-5)}});
}

VariablePtr layer_normalization(const VariableList& x, const Settings& settings) {
  if (sample_of(x[0]).empty()) fail("a sample needs an axis");
  const Ints last{sample_of(x[0]).back()};
  const VariablePtr centred = primitive("Minus", {x[0], reduced(x[0], "Mean", {0}, true)});
  const VariablePtr variance = reduced(primitive("ElementTimes", {centred, centred}), "Mean", {0}, true);
  const VariablePtr deviation =
      primitive("Sqrt", {primitive("Plus", {variance, filled(settings.number("epsilon", 1e-5))})});
  const VariablePtr normal = primitive("ElementTimes", {centred, primitive("Reciprocal", {deviation})});
  return primitive("Plus", {primitive("ElementTimes", {normal, part(x[0], settings, "scale", last, fixed(1))}),
                            part(x[0], settings, "b", last, fixed(0))});
}

/// All its weights are one parameter, laid out as cuDNN's.
Recipe recurrent(std::string_view cell, int64_t gates) {
  return {cell, 1, [cell, gates](const VariableList& x, const Settings& settings) {
            if (x[0]->type.axes.value_or(DynamicAxes{}).sequence.empty()) fail("{} is not a sequence", x[0]->shown());
            const int64_t hidden = settings.size("outputs");
            const int64_t layers = settings.size("layers", 1);
            const int64_t directions = settings.flag("bidirectional", false) ? 2 : 1;
            const int64_t inputs = element_count(sample_of(x[0])) + element_count(Ints{layers - 1, directions, hidden});
            const Ints shape{element_count(Ints{directions, gates, hidden, inputs + layers * (hidden + 2)})};
            const Initializer initializer = drawn(settings, "uniform1", 1 / std::sqrt(hidden));
            return primitive("OptimizedRNNStack", {x[0], part(x[0], settings, "W", shape, initializer)},
                             {{"hiddenSize", hidden},
                              {"numLayers", layers},
                              {"bidirectional", directions == 2},
                              {"recurrentOp", std::string(cell)}});
          }};
}

}  // namespace

std::vector<Recipe> layer_recipes() {
  return {{"input", 0, input},
          {"parameter", 0, parameter},
          {"constant", 0, constant},
          {"placeholder", 1, placeholder},
          {"dense", 1, dense},
          {"embedding", 1, embedding},
          {"convolution", 1, convolution},
          {"batch_normalization", 1, batch_normalization},
          {"layer_normalization", 1, layer_normalization},
          recurrent("lstm", 4),
          recurrent("gru", 3)};
}

}  // namespace cntk::functions
