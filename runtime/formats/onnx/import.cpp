#include "formats/onnx/import.h"

#include <algorithm>
#include <bit>

#include "base/text.h"
#include "formats/onnx/scope.h"
#include "formats/onnx/tensors.h"
#include "ops/checks.h"
#include "ops/measuring.h"
#include "ops/random.h"

namespace cntk::onnx {

ImportContext::ImportContext(Scope& scope, const NodeData& node, std::vector<Operand> given, Attributes settings)
    : operation(node.operation()),
      opset(scope.opset()),
      operands(std::move(given)),
      attributes(std::move(settings)),
      scope_(&scope),
      node_(&node) {
  for (const Operand& operand : operands) inputs.push_back(operand.value);
}

const Value& ImportContext::operator[](size_t position) const {
  if (!given(position)) fail("input {} is missing", position + 1);
  return inputs[position];
}

Value ImportContext::operand_or(size_t position, DType type, double absent) const {
  return given(position) ? inputs[position] : scalar(type, absent);
}

Value ImportContext::operand_or(size_t position, std::string_view attribute) const {
  if (given(position)) return inputs[position];
  const auto found = std::ranges::find(attributes.entries(), attribute, &Attributes::Entry::first);
  if (found == attributes.entries().end()) return {};
  if (const auto* integers = std::get_if<Ints>(&found->second)) return constant(Tensor::of(*integers));
  if (const auto* single = std::get_if<int64_t>(&found->second)) return size_value(*single);
  if (const auto* single = std::get_if<double>(&found->second)) return scalar(DType::f32, *single);
  return constant(attributes.tensor(attribute));
}

int32_t ImportContext::element_type(size_t position) const {
  const DType held = (*this)[position].dtype();
  return operands[position].narrow_type != 0 ? operands[position].narrow_type : element_type_of(held);
}

size_t ImportContext::output_count() const { return node_->outputs_size(); }

bool ImportContext::wants(size_t output) const {
  return output < output_count() && !node_->outputs(static_cast<int>(output)).empty();
}

double ImportContext::real(std::string_view name, double absent) const {
  const auto found = std::ranges::find(attributes.entries(), name, &Attributes::Entry::first);
  const bool is_integer = found != attributes.entries().end() && std::holds_alternative<int64_t>(found->second);
  return is_integer ? static_cast<double>(integer(name, 0)) : attributes.real_or(name, absent);
}

std::vector<double> ImportContext::reals(std::string_view name) const {
  return has(name) ? attributes.tensor(name).to_doubles() : std::vector<double>{};
}

std::string ImportContext::choice(std::string_view name, std::initializer_list<std::string_view> options) const {
  const std::string chosen = attributes.text_or(name, std::string(*options.begin()));
  if (std::ranges::count(options, chosen) == 0)
    refuse("the attribute {} is {}, which is not supported", quote(name), quote(chosen));
  return chosen;
}

int ImportContext::axis(int64_t absent) const { return normalized_axis(integer("axis", absent), (*this)[0].rank()); }

DType ImportContext::result_type(std::string_view name, int32_t absent) const {
  result_element_type = static_cast<int32_t>(integer(name, 0));
  if (result_element_type == 0) result_element_type = absent;
  try {
    return scope_->reading().working_type(result_element_type);
  } catch (const Error& error) {
    refuse("the attribute {} is {}: {}", quote(name), result_element_type, error.what());
  }
}

KnownValues& ImportContext::known() const { return scope_->reading().known; }

const Tensor* ImportContext::fixed(const Value& value) const { return known().constant(value); }

Dim ImportContext::size(const Value& number) const {
  const Value single = reshape(as_index(number), {});
  if (const std::optional<Dim> found = known().integer(single)) return *found;
  const std::string symbol = new_symbol();
  keep(measure(single, symbol));
  return Dim::symbol(symbol);
}

Shape ImportContext::sizes(const Value& numbers) const {
  const Value integers = as_index(listed(numbers));
  Shape shape;
  for (const std::optional<KnownValues::Ratio>& found : known().elements(integers))
    shape.push_back(found ? found->count : size(element(integers, std::ssize(shape))));
  return shape;
}

Value ImportContext::listed(const Value& numbers) const {
  if (is_static(numbers.shape())) return numbers;
  return reshape(numbers, {scope_->reading().assumptions.length(product(numbers.shape()))});
}

std::string ImportContext::new_symbol() const { return format("measured.{}", scope_->reading().symbols++); }

Value ImportContext::keep(const Value& measuring) const {
  label_new_nodes({measuring}, scope_->label_of(*node_));
  scope_->keep(measuring);
  return measuring;
}

Value ImportContext::random(const Type& type, int draw) const {
  const int64_t seed = has("seed") ? std::bit_cast<int64_t>(real("seed", 0)) + draw : ++scope_->reading().draws;
  return random_uniform(scope_->call_counter(), type, seed);
}

Values ImportContext::apply(std::string_view other, const Values& arguments, Attributes settings) const {
  std::vector<Operand> plain;
  for (const Value& argument : arguments) plain.push_back({argument});
  ImportContext context(*scope_, *node_, std::move(plain), std::move(settings));
  context.operation = other;
  return find_import(other)->import(context);
}

Values ImportContext::inline_body(std::string_view name, const Values& arguments) const {
  return scope_->read_body(*node_, name, arguments, nullptr, {}).results;
}

Body ImportContext::read_body(std::string_view name, const Values& arguments, Captures& captures,
                              const Value& step) const {
  return scope_->read_body(*node_, name, arguments, &captures, step);
}

}  // namespace cntk::onnx
