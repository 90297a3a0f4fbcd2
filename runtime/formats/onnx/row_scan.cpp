#include "formats/onnx/row_scan.h"

#include <algorithm>

#include "graph/rewrite.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/scan.h"
#include "ops/shape_ops.h"

namespace cntk::onnx {
namespace {

bool has_rows(const Value& value) { return value.rank() > 0 && value.dim(0) == Dim::symbol(std::string(kRows)); }

/// The node on operands of which some have a row for each running sequence. Empty if it might mix rows.
Values on_rows(const NodePtr& node, const Values& inputs, const Dim& batch) {
  const Shape& shape = node->types()[0].shape;
  if (shape.empty() || shape[0] != batch) return {};
  const bool keeps_rows =
      node->is(op::reshape) || (node->is(op::elementwise) && std::ranges::all_of(inputs, [&](const Value& x) {
                                  const bool reaches_rows = x.shape().size() == shape.size();
                                  return has_rows(x) ? reaches_rows : !reaches_rows || x.dim(0) == 1;
                                }));
  if (keeps_rows) {
    const Shape rows = with_axis(shape, 0, Dim::symbol(std::string(kRows)));
    return apply_all(node->operation(), inputs, node->attributes().with("shape", rows));
  }
  const bool is_layer = node->is(op::matmul) && shape.size() > 1 && inputs[1].rank() == 2 && !has_rows(inputs[1]);
  const bool moves_columns = (node->is(op::slice) || node->is(op::concat)) && node->attributes().integer("axis") > 0 &&
                             std::ranges::all_of(inputs, has_rows);
  return is_layer || moves_columns ? with_inputs(node, inputs) : Values{};
}

/// `lifted` begins with what stands for each of the body's inputs.
Values lift(const Values& results, ValueMap<Value> lifted, const Dim& batch) {
  for (const NodePtr& node : sorted_nodes(results)) {
    if (lifted.contains({node, 0})) continue;
    if (node->is(op::input)) return {};
    Values inputs;
    for (const Value& input : node->inputs()) inputs.push_back(lifted.at(input));
    const Values made =
        std::ranges::any_of(inputs, has_rows) ? on_rows(node, inputs, batch) : with_inputs(node, inputs);
    if (made.empty()) return {};
    for (int i = 0; i < std::ssize(made); ++i) lifted[{node, i}] = made[i];
  }
  Values inner;
  for (const Value& result : results) inner.push_back(lifted.at(result));
  return std::ranges::all_of(inner, [](const Value& x) { return has_rows(x) && is_real(x.dtype()); }) ? inner
                                                                                                      : Values{};
}

}  // namespace

Values scan_by_rows(const ImportContext& context, const Values& operands, size_t states) {
  if (states == 0 || operands[states].rank() < 3) return {};
  const Dim time = operands[states].dim(0);
  const Dim batch = operands[states].dim(1);
  Scan scan(uniform_axis(batch, time), false);
  Values arguments;
  ValueMap<Value> lifted;
  for (const Value& operand : operands) {
    const bool is_state = arguments.size() < states;
    const Shape row = axes_of(operand.shape(), is_state || operand.rank() == 0 ? 0 : 1);
    if (row.size() < 2 || row[0] != batch || (!is_state && operand.dim(0) != time)) return {};
    arguments.push_back(input({operand.dtype(), row}));
    lifted[arguments.back()] =
        is_state ? scan.add_state(operand) : scan.add_scanned(pack(move_axis(operand, 1, 0), scan.axis));
  }

  Captures captures;
  const Body body = context.read_body("body", arguments, captures, input({DType::i64, {}}));
  if (!body.measuring.empty() || body.results.size() < states) return {};
  for (size_t i = 0; i < states; ++i) {
    if (body.results[i].type() != arguments[i].type()) return {};
  }
  for (size_t i = 0; i < captures.outer.size(); ++i) lifted[captures.inner[i]] = scan.add_fixed(captures.outer[i]);
  const Values inner = lift(body.results, lifted, batch);
  if (inner.empty()) return {};
  scan.set_results(inner);
  Values results = scan.build();
  for (Value& frames : std::span(results).subspan(states))
    frames = move_axis(reshape(frames, Shape{batch, time} + axes_of(frames.shape(), 1)), 0, 1);
  return results;
}

}  // namespace cntk::onnx
