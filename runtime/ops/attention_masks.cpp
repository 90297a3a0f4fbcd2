#include "ops/attention_masks.h"

#include <algorithm>

#include "ops/attention.h"
#include "ops/elementwise.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

constexpr int kQueryAxis = 2;

/// The sizes of `whole` on the axes along which any of the values varies, and 1 on the others.
Shape varying_part(Shape whole, const Values& values) {
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    if (std::ranges::all_of(values, [&](const Value& value) { return value.shape()[axis] == 1; })) whole[axis] = 1;
  }
  return whole;
}

/// One instruction as a node, which is no larger than its operands need.
Value apply_instruction(Instruction instruction, const Values& steps, const Shape& whole) {
  Expression code;
  Values operands;
  for (int i = 0; i < info_of(instruction.fn).operands; ++i) {
    operands.push_back(steps.at(instruction.args[i]));
    instruction.args[i] = code.append({Fn::input, operands.back().dtype(), {i}});
  }
  code.results = {code.append(instruction)};
  return apply(op::elementwise, operands, {{"code", code}, {"shape", varying_part(whole, operands)}});
}

Values rows_of_masks(const Node& attention, const Dim& first, const Dim& count) {
  const Expression& code = attention.attributes().expression("mask_code");
  const Values operands(attention.inputs().begin() + kMask + std::ssize(code.results), attention.inputs().end());
  return mask_rows(code, operands, scores_shape(attention), first, count);
}

}  // namespace

Values mask_rows(const Expression& code, const Values& operands, const Shape& scores, const Dim& first,
                 const Dim& count) {
  Shape part = scores;
  part[kQueryAxis] = count;
  Values steps;
  for (const Instruction& instruction : code.code) {
    if (instruction.fn != Fn::input) {
      steps.push_back(apply_instruction(instruction, steps, part));
      continue;
    }
    Value rows = operands.at(instruction.args[0]);
    // Another size than that of the queries may turn out to be 1.
    if (const Dim size = rows.dim(kQueryAxis); size == scores[kQueryAxis] && size != 1) {
      rows = slice(rows, kQueryAxis, first, count);
    } else if (size != 1) {
      rows = slice(rows, kQueryAxis, min(first, max(size - count, 0)), min(count, size));
    }
    steps.push_back(cast(rows, instruction.type));
  }
  Values results;
  for (const int result : code.results) results.push_back(steps.at(result));
  Shape shape = varying_part(part, results);
  shape.back() = part.back();
  for (Value& result : results) result = expand(result, shape);
  return results;
}

Shape scores_shape(const Node& attention) {
  const Shape& result = attention.types()[0].shape;
  const Attributes& given = attention.attributes();
  return {result[0], given.integer("heads"), result[1],
          given.has("cached") ? given.shape("cached")[0] : attention.input(1).dim(-2)};
}

Values masks_of(const Node& attention) {
  if (attention.attributes().has("mask_code")) return rows_of_masks(attention, 0, scores_shape(attention)[kQueryAxis]);
  return {attention.inputs().begin() + kMask, attention.inputs().end()};
}

bool lacks_mask_rows(const Call& call) {
  return call.attributes().has("mask_code") && call.in[kMask][kQueryAxis] < call.out[0][1];
}

Value attention_in_parts(const Call& call) {
  const Node& node = *call.node;
  Attributes attributes;
  for (const auto& [name, value] : node.attributes().entries()) {
    if (name != "mask_code") attributes.set(name, value);
  }
  const int64_t queries = call.out[0][1];
  const int64_t step = std::max<int64_t>(call.in[kMask][kQueryAxis], 1);
  Values parts;
  for (int64_t first = 0; first < queries; first += step) {
    const int64_t count = std::min(step, queries - first);
    Values inputs{cast(slice(node.input(0), -2, first, count), node.input(0).dtype()), node.input(1), node.input(2)};
    std::ranges::copy(rows_of_masks(node, first, count), std::back_inserter(inputs));
    parts.push_back(apply(op::attention, inputs, attributes));
  }
  const Type& result = node.types()[0];
  return apply(op::concat, parts,
               is_half(result.dtype) ? Attributes{{"axis", 1}, {"storage", result.dtype}} : Attributes{{"axis", 1}});
}

}  // namespace cntk
