#include "ops/leaves.h"

#include <cstring>

namespace cntk {

const Operation op::input{
    .name = "Input",
    .summary = "A value that the caller gives",
    .attributes = "dtype shape host",
    .infer = [](const Attributes& a, const Types&) { return Types{{a.dtype("dtype"), a.shape("shape")}}; }};

const Operation op::constant{.name = "Constant",
                             .summary = "A fixed tensor",
                             .attributes = "value",
                             .infer = [](const Attributes& a, const Types&) {
                               return Types{{a.tensor("value").dtype(), to_shape(a.tensor("value").extents())}};
                             }};

const Operation op::size_of{.name = "SizeOf",
                            .summary = "A symbolic size as a number",
                            .attributes = "size",
                            .infer = [](const Attributes&, const Types&) { return Types{{DType::i64, {}}}; },
                            .host =
                                [](const Call& call, const Buffers& buffers) {
                                  *buffers.out<int64_t>() = call.attributes().shape("size").at(0).evaluate(call.sizes);
                                }};

Value input(const Type& type) { return apply(op::input, {}, {{"dtype", type.dtype}, {"shape", type.shape}}); }

Value host_input(const Type& type) {
  return apply(op::input, {}, {{"dtype", type.dtype}, {"shape", type.shape}, {"host", 1}});
}

Value constant(Tensor tensor) { return apply(op::constant, {}, {{"value", std::move(tensor)}}); }

Value scalar(DType dtype, double number) { return constant(Tensor::filled(computed_as(dtype), {}, number)); }

Value zeros(DType dtype, Extents extents) {
  return constant(Tensor::filled(computed_as(dtype), std::move(extents), 0));
}

Value size_value(const Dim& size) {
  if (size.is_constant()) return constant(Tensor::of({size.constant()}).reshaped({}));
  return apply(op::size_of, {}, {{"size", Shape{size}}});
}

const Tensor* constant_of(const Value& value) {
  return value.is(op::constant) ? &value.attributes().tensor("value") : nullptr;
}

std::optional<double> uniform_number(const Value& value) {
  const Tensor* tensor = constant_of(value);
  if (tensor == nullptr || tensor->size() == 0) return std::nullopt;
  const size_t step = size_of(tensor->dtype());
  if (std::memcmp(tensor->data(), tensor->data<std::byte>() + step, tensor->bytes() - step) != 0) return std::nullopt;
  constexpr double kLargestExactInteger = 1LL << 53;
  const double number = tensor->at(0);
  if (!is_real(tensor->dtype()) && (number >= kLargestExactInteger || number <= -kLargestExactInteger))
    return std::nullopt;
  return number;
}

}  // namespace cntk
