// A function's type is found by translating it, with stand-ins for its operands. The rules here only cover operands
// that are not fully known yet.
#include "functions/shape_inference.h"

#include <algorithm>
#include <array>
#include <map>

#include "base/text.h"
#include "builder/open_shapes.h"
#include "builder/shape_inference.h"
#include "formats/cntk/translate_onnx.h"
#include "functions/cycles.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"

namespace cntk::functions {
namespace {

using Lowered = cntk::Variable;
using Axes = Lowered::Axes;

constexpr std::string_view kFrames = "frames.";

bool is_among(const std::string& operation, std::initializer_list<std::string_view> operations) {
  return std::ranges::count(operations, operation) != 0;
}

bool is_delay(const Function& function) { return cntk::is_delay({.operation = function.operation}); }

/// Passes what is learned about a block's argument on to the variable behind it.
void settle(VariablePtr variable, const std::function<void(VariableType&)>& change) {
  for (; variable && variable->owner == nullptr; variable = variable->actual()) change(variable->type);
}

/// Column-major, with 0 for each size that is not known.
std::optional<Ints> as_open_shape(const VariableType& type) {
  if (!type.shape) return std::nullopt;
  Ints sizes(type.shape->rbegin(), type.shape->rend());
  for (int64_t& size : sizes) size = std::max<int64_t>(size, 0);
  return sizes;
}

void settle_open_sizes(const Function& function) {
  for (size_t i = 0; i < function.operands.size(); ++i) {
    const VariablePtr& operand = function.operands[i];
    if (operand->owner != nullptr || !has_size(operand->type, kInferred) || has_size(operand->type, kFree)) continue;
    std::vector<std::optional<Ints>> shapes;
    for (const VariablePtr& each : function.operands) shapes.push_back(as_open_shape(each->type));
    // A stack decides the whole shape of its weights, which scripts often give as (-1, 1).
    const bool is_stack = function.operation == "OptimizedRNNStack" && i == 1;
    const Ints declared = is_stack ? Ints{0} : shapes[i].value_or(Ints{});
    // Unlike V1, an operand of an elementwise operation keeps its rank.
    for (std::optional<Ints>& shape : shapes) {
      if (!shape || !scalar_function_of(function.operation)) continue;
      if (shape->empty()) shape.reset();
      if (shape) shape->resize(declared.size(), 1);
    }
    const NetworkNode user{.operation = function.operation, .attributes = function.attributes};
    if (const std::optional<Ints> shape = complete_shape(declared, user, i, shapes))
      settle(operand, [&](VariableType& type) { type.shape = Ints(shape->rbegin(), shape->rend()); });
  }
}

std::optional<DType> result_dtype(const Function& function) {
  if (function.attributes.has("newDataType")) {
    const int64_t code = function.attributes.integer("newDataType");
    return code == 2 ? DType::f64 : code == 4 ? DType::f16 : DType::f32;
  }
  // Constants follow the other operands.
  std::optional<DType> of_constant;
  bool waits = false;
  bool has_integers = false;
  for (const VariablePtr& operand : function.operands) {
    // CNTK's operations take whole numbers as reals.
    if (operand->type.dtype && !is_real(*operand->type.dtype) && function.operation != "NoOp") {
      has_integers = true;
      continue;
    }
    if (operand->type.dtype && operand->kind != Variable::Kind::constant) return operand->type.dtype;
    if (!of_constant) of_constant = operand->type.dtype;
    waits |= !operand->type.dtype && !operand->has_value();
  }
  return waits ? std::nullopt : has_integers ? of_constant.value_or(DType::f32) : of_constant;
}

std::optional<DynamicAxes> guess_axes(const Function& function) {
  const VariableList& operands = function.operands;
  const Attributes& attributes = function.attributes;
  const auto is_dynamic = [](int64_t axis) { return axis > special_axis::kAllStatic && axis != special_axis::kEnd; };
  if (operands.empty() || is_criterion(function.operation) || attributes.integer_or("inferInputRankToMap", 0) < -1 ||
      std::ranges::any_of(attributes.ints_or("axisVec", {attributes.integer_or("axis", 0)}), is_dynamic) ||
      is_among(function.operation, {"ConvolutionSequenceShape", "SumAll", "ToBatch", "ToSequence", "UnpackBatch",
                                    "UnpackSequence", "Where"}))
    return std::nullopt;
  if (is_delay(function)) return operands[0]->type.axes;
  if (is_among(function.operation,
               {"GatherPacked", "PackedIndex", "ReconcileDynamicAxis", "ScatterPacked", "ToSequenceLike"}))
    return operands.back()->type.axes;
  DynamicAxes most;
  bool all_known = true;
  for (const VariablePtr& operand : operands) {
    const std::optional<DynamicAxes>& axes = operand->type.axes;
    all_known &= axes.has_value();
    if (axes && axes->count() > most.count()) most = *axes;
  }
  return all_known || most.count() > 0 ? std::optional(most) : std::nullopt;
}

/// An elementwise result is taken to have the shape of its known operands, which gets a recurrence started.
std::optional<Ints> guess_shape(const Function& function) {
  if (function.operation == "ReconcileDynamicAxis") return function.operands.at(0)->type.shape;
  if (!scalar_function_of(function.operation) && !is_delay(function)) return std::nullopt;
  std::optional<Ints> widest;
  for (const VariablePtr& operand : function.operands) {
    const VariableType& type = operand->type;
    if (!type.shape || has_size(type, kInferred)) continue;
    const bool is_one_number = std::ranges::count(*type.shape, 1) == std::ssize(*type.shape);
    if (is_one_number && type.axes == DynamicAxes{}) continue;
    const auto weight = [](const Ints& shape) { return std::pair(shape.size(), -std::ranges::count(shape, 1)); };
    if (!widest || weight(*type.shape) > weight(*widest)) widest = type.shape;
  }
  return widest;
}

/// Enough for any setting of an ONNX node.
bool is_small(const Shape& shape) {
  constexpr int64_t kMostElements = 1024;
  return is_static(shape) && product(shape).constant() <= kMostElements;
}

/// Translates one function on stand-ins.
class Trial {
 public:
  Trial(Function& function, DynamicAxes assumed) : function_(function), assumed_(std::move(assumed)) {
    network_.nodes.resize(function.operands.size() + 1, {.operation = "Input"});
    NetworkNode& node = network_.nodes.back();
    node = {.operation = function.operation, .uid = function.uid, .name = function.name};
    node.attributes = function.attributes;
    if (node.operation == "Crop" && !node.attributes.has("offset")) node.attributes.set("offset", Ints{0, 0});
    for (const VariablePtr& operand : function.operands) {
      node.inputs.push_back(static_cast<int>(operands_.size()));
      operands_.push_back(stand_in(*operand));
    }
  }

  /// Fills in the shape and axes of an output.
  void find(size_t output, VariableType& type) {
    NetworkNode& node = network_.nodes.back();
    node.attributes.set("output", static_cast<int64_t>(output));
    Translator translator(network_, false);
    // The sizes that earlier nodes have measured are still in their traces.
    static std::atomic<int64_t> trials = 0;
    translator.symbol_count = ++trials << 20;
    const Lowered result = translator.translate(node, operands_);
    if (is_onnx(node.operation)) {
      function_.results[output].traced = std::make_shared<const Lowered>(result);
      type.dtype = declared_dtype(result);
      type.needs_gradient &= is_real(result.value.dtype());
    }
    Ints shape;
    for (const Dim& size : result.sample()) {
      const bool will_be_settled = size.to_string().find("inferred.") != std::string::npos;
      shape.push_back(size.is_constant() ? size.constant() : will_be_settled ? kInferred : kFree);
    }
    type.shape = shape;
    type.axes = {result.axes != Axes::none, result.axes == Axes::sequence ? name_of(result.axis) : ""};
  }

 private:
  Lowered stand_in(const Variable& operand) {
    const bool is_for_onnx = is_onnx(function_.operation);
    if (is_for_onnx && operand.traced) return *operand.traced;
    const Ints sizes = operand.type.shape.value_or(Ints{});
    Shape sample;
    for (const int64_t size : sizes) {
      const std::string symbol = format("{}.{}", size == kFree ? "free" : "inferred", sizes.size() - sample.size());
      const bool has_name =
          is_for_onnx && sample.size() < operand.named_sizes.size() && operand.named_sizes[sample.size()] != -1;
      sample.push_back(size >= 0  ? Dim(size)
                       : has_name ? operand.named_sizes[sample.size()]
                                  : Dim::symbol(is_for_onnx ? operand.uid + symbol : symbol));
    }
    // Some operations take a setting as a constant operand.
    if (operand.kind == Variable::Kind::constant && (is_for_onnx ? is_small(sample) : product(sample) == 1))
      return {constant(operand.value())};
    const bool is_index = operand.owner != nullptr && is_among(operand.owner->operation, {"PackedIndex", "Where"});
    const DType dtype = is_for_onnx ? computed_as(operand.type.dtype.value_or(DType::f32))
                        : is_index  ? DType::i64
                                    : DType::f32;
    const DynamicAxes axes = operand.type.axes.value_or(assumed_);
    const Dim batch = Dim::symbol("batch");
    if (axes.count() == 0) return {input({dtype, sample})};
    if (axes.count() == 1) return {input({dtype, Shape{batch} + sample}), Axes::batch};
    SequenceAxis& axis = sequences_[axes.sequence];
    if (!axis.offsets)
      axis = {host_input({DType::i64, {batch + 1}}), Dim::symbol(std::string(kFrames) + axes.sequence)};
    return Lowered::of({input({dtype, Shape{axis.frames} + sample}), axis});
  }

  std::string name_of(const SequenceAxis& axis) const {
    if (is_onnx(function_.operation)) return axis.frames.to_string().substr(kFrames.size());
    for (const auto& [name, known] : sequences_) {
      if (known.offsets == axis.offsets) return name;
    }
    VariablePtr source = function_.operands.at(0);
    // Sequences that are cut in the same way share their axis.
    if (const Attributes& attributes = function_.attributes; attributes.has("newSequenceAxisLengthScalingFactor")) {
      const std::string original = source->type.axes.value_or(assumed_).sequence;
      const int64_t factor = attributes.integer("newSequenceAxisLengthScalingFactor");
      const int64_t more = attributes.integer("newSequenceAxisLengthAdditiveFactor");
      return factor == 1 && more == 0 ? original : format("{}_times_{}_plus_{}", original, factor, more);
    }
    while (source->actual()) source = source->actual();
    return function_.attributes.text_or("sequenceAxisNamePrefix", "whereNodeDynamicAxis_conditionVar_") + source->uid;
  }

  Function& function_;
  DynamicAxes assumed_;
  Network network_;
  Variables operands_;
  std::map<std::string, SequenceAxis> sequences_;
};

std::string operand_shapes(const Function& function) {
  std::vector<std::string> shapes;
  for (const VariablePtr& operand : function.inputs(true))
    shapes.push_back(to_string(operand->type.shape.value_or(Ints{})));
  return join(shapes);
}

/// Where operands are only partly known, a failure just leaves the result unknown.
void translate(Function& function, size_t output, VariableType& type) {
  const auto any_operand = [&](const auto& test) {
    return std::ranges::any_of(function.operands, [&](const VariablePtr& operand) { return test(operand->type); });
  };
  const bool lacks_axes = any_operand([](const VariableType& given) { return !given.axes; });
  const bool lacks_sizes = any_operand([](const VariableType& given) { return has_size(given, kInferred); });
  const std::optional<DynamicAxes> guessed = type.axes;
  const DynamicAxes sequence{true, std::string(kDefaultSequenceAxis)};
  for (const DynamicAxes& assumed : {sequence, DynamicAxes{true}, DynamicAxes{}}) {
    try {
      Trial(function, assumed).find(output, type);
      if (lacks_axes) type.axes = guessed;
      return;
    } catch (const Error& error) {
      if (lacks_axes) continue;
      const bool has_free_size = any_operand([](const VariableType& given) { return has_size(given, kFree); });
      if (lacks_sizes || (has_free_size && error.kind() == Error::Kind::unsupported)) return;
      throw Error(error.kind(), format("{}; the operands' shapes are {}", error.what(), operand_shapes(function)));
    }
  }
}

/// The translation would take the surplus axes for more filters.
void check_filter_rank(const Function& function) {
  if (function.operation != "Convolution" || function.attributes.has("mapCount")) return;
  const Ints filters = function.operands.at(0)->type.shape.value_or(Ints{});
  const Ints sample = function.operands.at(1)->type.shape.value_or(Ints{});
  if (filters.size() > sample.size() + 1) {
    fail("the filters {} need an operand with {} axes, the first for its channels, but it has the shape {}",
         to_string(filters), filters.size() - 1, to_string(sample));
  }
}

VariableType primitive_type(Function& function, size_t output) {
  const VariableList& operands = function.operands;
  function.results[output].traced = nullptr;
  VariableType type{.dtype = result_dtype(function), .axes = guess_axes(function)};
  type.sparse = function.attributes.flag("oneHotOutputSparse") || function.attributes.flag("OutputSparse") ||
                (function.operation == "NoOp" && operands.at(0)->type.sparse);
  type.needs_gradient = std::ranges::any_of(operands, [](const VariablePtr& x) { return x->type.needs_gradient; }) &&
                        !is_among(function.operation, {"Assign", "ConstantOp", "EyeLikeOp", "StopGradient"});
  for (const VariablePtr& operand : operands) {
    if (operand->has_value() && !operand->type.dtype) operand->type.dtype = type.dtype;
  }
  if (std::ranges::all_of(operands, [](const VariablePtr& x) { return x->type.shape.has_value(); })) {
    check_filter_rank(function);
    settle_open_sizes(function);
    translate(function, output, type);
  } else if (type.axes) {
    type.shape = guess_shape(function);
  }
  // Within a recurrence, what an earlier round or a hint has found still holds.
  if (is_delay(function) && !type.shape) type.shape = function.results[output].type.shape;
  return type;
}

/// A fault in the body of a block goes to `fault`, as the rest of the body may still tell the types.
std::vector<VariableType> result_types(Function& function, std::optional<Error>& fault) {
  std::vector<VariableType> types;
  if (function.body) {
    for (size_t i = 0; i < function.formals.size(); ++i) function.formals[i]->type = function.operands[i]->type;
    try {
      infer_types(functions_behind(function.body->outputs()));
    } catch (const Error& error) {
      if (!fault) fault = error;
    }
    for (const VariablePtr& output : function.body->outputs()) types.push_back(output->type);
  } else if (function.user) {
    const VariableList outputs = function.user->infer();
    function.add_results(outputs.size());
    for (const VariablePtr& output : outputs) {
      if (!output->name.empty()) function.results[types.size()].name = output->name;
      types.push_back(output->type);
    }
  } else {
    for (size_t i = 0; i < function.results.size(); ++i) types.push_back(primitive_type(function, i));
  }
  return types;
}

}  // namespace

bool has_size(const VariableType& type, int64_t size) {
  return type.shape && std::ranges::count(*type.shape, size) != 0;
}

// An early round through a recurrence sees guesses, so only a fault that remains in the last round counts.
void infer_types(const std::vector<FunctionPtr>& functions, bool tolerant) {
  constexpr int kMostRounds = 64;
  const bool repeats = !closing_cycles(functions).empty();
  for (int round = 0; round < kMostRounds; ++round) {
    bool changed = false;
    std::optional<Error> fault;
    for (const FunctionPtr& function : functions) {
      try {
        const std::vector<VariableType> types = result_types(*function, fault);
        for (size_t i = 0; i < types.size(); ++i)
          changed |= std::exchange(function->results[i].type, types[i]) != types[i];
      } catch (const Error& error) {
        if (!fault) fault = error;
      }
    }
    if (repeats && changed) continue;
    if (fault && !tolerant) throw *fault;
    return;
  }
  fail("the shape of a recurrence's state changes at every step");
}

}  // namespace cntk::functions
