#include "builder/open_shapes.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/cntk/translation.h"

namespace cntk {
namespace {

/// A shape that is wholly open takes the other's rank too.
Ints filled_from(Ints declared, Ints other) {
  if (std::ranges::count(declared, 0) == std::ssize(declared) && !other.empty()) return other;
  declared.resize(std::max(declared.size(), other.size()), 0);
  other.resize(declared.size(), 1);
  for (size_t axis = 0; axis < declared.size(); ++axis) {
    if (declared[axis] == 0) declared[axis] = other[axis];
  }
  return declared;
}

Ints product_weights(Ints shape, const NetworkNode& user, const Ints& operand) {
  const bool transposed = user.operation == "TransposeTimes" && shape.size() <= 2;
  if (transposed && shape.size() == 1) return {operand.empty() ? 1 : operand[0]};
  if (transposed) std::swap(shape[0], shape[1]);
  const int64_t outputs = user.attributes.integer_or("outputRank", 1);
  const int64_t mapped = user.attributes.integer_or("inferInputRankToMap", -1);
  if (mapped >= 0 && shape.back() == 0)
    shape.resize(std::max(std::ssize(shape), outputs + std::ssize(operand) - mapped), 0);
  for (int64_t axis = std::max<int64_t>(outputs, 0); axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0) shape[axis] = axis - outputs < std::ssize(operand) ? operand[axis - outputs] : 1;
  }
  if (transposed) std::swap(shape[0], shape[1]);
  return shape;
}

Ints convolution_weights(const Ints& declared, const Attributes& attributes, const Ints& operand) {
  Ints kernel = attributes.ints("kernelShape");
  if (declared.size() > operand.size() + 1 && kernel.size() >= operand.size())
    fail("the operand {} has no axis for its channels; give it one of size 1", shown_shape(operand));
  for (size_t axis = kernel.size(); axis < operand.size(); ++axis) kernel.push_back(operand[axis]);
  const int64_t maps = element_count(attributes.ints("mapCount"));
  if (declared.size() == 2) return filled_from(declared, {maps, element_count(kernel)});
  kernel.push_back(maps);
  return filled_from(declared, kernel);
}

/// V2's weights are [window..., channels, maps]. A transposed convolution has the maps of its operand.
Ints convolution_map(Ints shape, const Attributes& attributes, const Ints& operand) {
  if (operand.empty() || shape.size() < operand.size()) return shape;
  const size_t channels = attributes.flag("transpose") ? shape.size() - 1 : operand.size() - 1;
  if (shape[channels] == 0) shape[channels] = operand.back() / std::max<int64_t>(attributes.integer_or("groups", 1), 1);
  for (size_t axis = 0; axis + 1 < operand.size(); ++axis) {
    if (shape[axis] == 0) shape[axis] = operand[axis];
  }
  return shape;
}

Ints recurrent_stack_weights(const Attributes& attributes, const Ints& operand) {
  const std::string& cell = attributes.text("recurrentOp");
  const int64_t gates = cell == "lstm" ? 4 : cell == "gru" ? 3 : 1;
  const int64_t directions = attributes.flag("bidirectional") ? 2 : 1;
  const int64_t hidden = attributes.integer("hiddenSize");
  const int64_t layers = attributes.integer("numLayers");
  const int64_t inputs = attributes.flag("alongSample") && !operand.empty() ? operand[0] : element_count(operand);
  // Each gate of each layer has weights for its input and its state, and two biases.
  return {hidden, directions * gates * (inputs + (layers - 1) * directions * hidden + layers * (hidden + 2))};
}

bool pairs_elements(const std::string& operation) {
  return scalar_function_of(operation) || is_criterion(operation) || operation.starts_with("CosDistance") ||
         operation.starts_with("PerDimMeanVar") || operation == "PastValue" || operation == "FutureValue";
}

std::optional<Ints> wanted_shape(const Ints& declared, const NetworkNode& user, size_t position, const Ints& other) {
  const std::string& operation = user.operation;
  if (position == 0 && (operation == "Times" || operation == "TransposeTimes"))
    return product_weights(declared, user, other);
  if (position == 0 && operation == "Convolution" && user.attributes.has("mapCount"))
    return convolution_weights(declared, user.attributes, other);
  if (position == 0 && operation == "Convolution") return convolution_map(declared, user.attributes, other);
  if (position == 0 && operation == "DiagTimes" && !other.empty()) return filled_from(declared, {other[0]});
  if (position == 1 && operation == "OptimizedRNNStack")
    return filled_from(declared, recurrent_stack_weights(user.attributes, other));
  if (position > 0 && operation == "BatchNormalization" && !other.empty()) {
    const int64_t channels = user.attributes.flag("channelsLast") ? other.front() : other.back();
    return filled_from(declared, {user.attributes.flag("spatial") ? channels : element_count(other)});
  }
  return pairs_elements(operation) ? std::optional(filled_from(declared, other)) : std::nullopt;
}

}  // namespace

std::string shown_shape(const Ints& shape) {
  std::vector<std::string> sizes;
  for (const int64_t size : shape) sizes.push_back(std::to_string(size));
  return "[" + join(sizes, " x ") + "]";
}

bool is_open(const Ints& shape) { return std::ranges::count(shape, 0) != 0; }

std::optional<Ints> complete_shape(const Ints& declared, const NetworkNode& user, size_t position,
                                   const std::vector<std::optional<Ints>>& operands) {
  const size_t partner = position == 0 ? 1 : user.operation == "Select" ? 3 - position : 0;
  const std::optional<Ints> other = partner < operands.size() ? operands[partner] : std::nullopt;
  if (!other) return std::nullopt;
  const std::optional<Ints> shape = wanted_shape(declared, user, position, *other);
  return shape && !is_open(*shape) ? shape : std::nullopt;
}

}  // namespace cntk
