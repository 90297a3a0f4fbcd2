#include "ops/elementwise.h"

#include "base/error.h"
#include "ops/checks.h"
#include "ops/strided_map.h"

namespace cntk {
namespace {

Types infer_elementwise(const Attributes& attributes, const Types& inputs) {
  const Expression& code = attributes.expression("code");
  const Shape& shape = attributes.shape("shape");
  for (const Type& input : inputs) {
    if (input.shape.size() > shape.size())
      fail("{} does not broadcast to {}", to_string(input.shape), to_string(shape));
  }
  Types types;
  for (const int result : code.results) types.push_back({code.code.at(result).type, shape});
  return types;
}

std::vector<StridedMap> map_elementwise(const Call& call) {
  const Extents& extents = call.out[0];
  std::vector<View> inputs;
  std::vector<View> outputs;
  for (int i = 0; i < std::ssize(call.in); ++i) {
    const int64_t column = first_column(*call.node, i);
    if (column < 0) {
      inputs.push_back(input_view(call, i, extents));
      continue;
    }
    Extents wide = extents;
    wide.back() = call.in[i].back();
    inputs.push_back(input_view(call, i, wide));
    inputs.back().offset = column;
  }
  outputs.reserve(call.out.size());
  for (int i = 0; i < std::ssize(call.out); ++i) outputs.push_back(output_view(call, i));
  return {StridedMap(call.attributes().expression("code"), extents, std::move(inputs), std::move(outputs))};
}

Value copy_as(const Value& x, DType dtype, const Shape& shape) {
  Attributes attributes{{"code", Expression::copy(dtype)}, {"shape", shape}};
  if (is_half(dtype)) attributes.set("storage", dtype);
  return apply(op::elementwise, {x}, std::move(attributes));
}

}  // namespace

const Operation op::elementwise{.name = "Elementwise",
                                .summary = "Scalar arithmetic with broadcasting; a fused chain is one node",
                                .attributes = "code shape columns",
                                .infer = infer_elementwise,
                                .maps = map_elementwise};

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t back = 1; back <= shorter.size(); ++back) {
    Dim& dim = result[result.size() - back];
    const Dim& other = shorter[shorter.size() - back];
    if (other == 1) continue;
    if (dim != 1 && !may_equal(dim, other)) fail("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
    if (dim == 1 || other.is_constant()) dim = other;
  }
  return result;
}

Value call(Fn fn, Values operands) {
  const FnInfo& info = info_of(fn);
  Types types;
  for (const Value& operand : operands) types.push_back(operand.type());
  expect_inputs(types, info.operands);
  const DType type = info.takes_integers ? common_type(types) : common_real_type(types);
  Expression code;
  Instruction instruction{fn, type};
  Shape shape;
  for (int i = 0; i < info.operands; ++i) {
    instruction.args[i] = code.append({Fn::input, type, {i}});
    shape = broadcast_shapes(shape, types[i].shape);
  }
  code.results = {code.append(instruction)};
  return apply(op::elementwise, std::move(operands), {{"code", std::move(code)}, {"shape", std::move(shape)}});
}

Value cast(const Value& x, DType dtype) { return x.dtype() == dtype ? x : copy_as(x, dtype, x.shape()); }

Value expand(const Value& x, const Shape& shape) {
  const Shape full = broadcast_shapes(shape, x.shape());
  return x.shape() == full ? x : copy_as(x, x.dtype(), full);
}

std::optional<Fn> function_of(const Node& node) {
  if (!node.is(op::elementwise) || node.attributes().has("columns")) return std::nullopt;
  const Expression& code = node.attributes().expression("code");
  const Instruction& last = code.code.back();
  const auto operands = static_cast<int>(node.inputs().size());
  if (operands == 0 || std::ssize(code.code) != operands + 1 || code.results != std::vector{operands} ||
      last.fn == Fn::cast || info_of(last.fn).operands != operands) {
    return std::nullopt;
  }
  Shape shape;
  for (int i = 0; i < operands; ++i) {
    if (last.args[i] != i || code.code[i] != Instruction{Fn::input, node.input(i).dtype(), {i}}) return std::nullopt;
    shape = broadcast_shapes(shape, node.input(i).shape());
  }
  return shape == node.types()[0].shape ? std::optional(last.fn) : std::nullopt;
}

bool is_copy(const Node& node) {
  return node.is(op::elementwise) && node.inputs().size() == 1 && node.attributes().expression("code").is_copy() &&
         !node.attributes().has("columns");
}

int64_t first_column(const Node& node, size_t input) {
  return node.attributes().has("columns") ? node.attributes().ints("columns").at(input) : -1;
}

Value batch_normalize(const Value& x, const Value& scale, const Value& bias, const Value& mean, const Value& variance,
                      double epsilon) {
  const Value factor = scale / call(Fn::sqrt, {variance + epsilon});
  return (x - mean) * factor + bias;
}

}  // namespace cntk
