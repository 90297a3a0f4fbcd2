#include "ops/kv_cache.h"

#include <algorithm>

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/rotary.h"
#include "ops/shape_ops.h"
#include "ops/strided_map.h"

namespace cntk {
namespace {

Types infer_tensor_scatter(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 3);
  expect_rank(inputs[0], 4, "the past");
  expect_rank(inputs[1], 4, "the update");
  Shape shape = inputs[0].shape;
  expect_shape(inputs[1], {shape[0], shape[1], inputs[1].shape[2], shape[3]}, "the update");
  expect_indices(inputs[2], "the starts");
  expect_shape(inputs[2], {shape[0]}, "the starts");
  if (attributes.has("room")) shape[2] = attributes.shape("room").at(0);
  return {{common_type({inputs[0], inputs[1]}), shape}};
}

/// Each row of the result is one of the past or the update, which lie end to end.
Values decompose_tensor_scatter(const Node& node) {
  const Value both = concat({node.input(0), node.input(1)}, 2);
  const Dim lanes = both.dim(0) * both.dim(1);
  const Value places = iota(node.types()[0].shape[2]);
  const Value starts = reshape(node.input(2), {both.dim(0), 1, 1});
  const Value firsts = reshape(iota(lanes) * size_value(both.dim(2)), {both.dim(0), both.dim(1), 1});
  const Value old = firsts + places;
  Value age = places - starts;
  if (node.attributes().flag("circular"))
    age = age + call(Fn::less, {age, number(age, 0)}) * size_value(node.input(0).dim(2));
  const Value later = call(Fn::select, {call(Fn::less, {age, size_value(node.input(1).dim(2))}),
                                        firsts + age + size_value(node.input(0).dim(2)),
                                        node.attributes().has("room") ? number(old, -1) : old});
  return {gather(reshape(both, {lanes * both.dim(2), both.dim(3)}),
                 call(Fn::select, {call(Fn::less, {age, number(age, 0)}), old, later}))};
}

Types infer_cache_table(const Attributes& /*attributes*/, const Types& inputs) {
  expect_inputs(inputs, 2);
  expect_rank(inputs[0], 2, "the table");
  expect_indices(inputs[1], "the starts");
  return {inputs[0]};
}

PortableKernel portable_cache_table(const Call& call) {
  const auto update = static_cast<CacheLayout::Update>(call.attributes().integer("update"));
  if (update != CacheLayout::Update::concat && call.in[1] != Extents{call.in[0][0]})
    fail("there are {} starts for {} sequences", to_string(call.in[1]), call.in[0][0]);
  const portable::CacheTable kernel{call.attributes().shape("new_tokens")[0].evaluate(call.sizes),
                                    update == CacheLayout::Update::scatter_and_clear ? 1 : 0};
  return make_portable<int64_t, int64_t, int64_t>("CacheTable", kernel, call.in[0][0], 1);
}

portable::CacheAppend::Operand operand_of(const Attributes& attributes, size_t role) {
  return {attributes.integer(role == 0 ? "heads" : "key_heads"), attributes.ints("widths").at(role / 2),
          attributes.ints("columns").at(role), 0};
}

Types infer_cache_append(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 7);
  const Shape& queries = inputs[kAppendedQueries].shape;
  for (const size_t role : {0, 1, 2}) {
    const portable::CacheAppend::Operand own = operand_of(attributes, role);
    expect_columns(inputs[kAppendedQueries + role], own.column, own.heads * own.width);
  }
  const portable::CacheAppend::Operand query = operand_of(attributes, 0);
  if (attributes.has("interleaved")) expect_angles(inputs[5], inputs[6], query.width);
  return {{DType::f32, {queries[0], queries[1], query.heads * query.width}}};
}

PortableKernel portable_cache_append(const Call& call) {
  const Extents& result = call.out[0];
  const auto operand = [&](size_t role) {
    const Extents& given = call.in[kAppendedQueries + role];
    if (given[0] != call.in[0][0] || given[1] != result[1])
      fail("the operand {} is not for {} sequences of {} tokens", to_string(given), call.in[0][0], result[1]);
    portable::CacheAppend::Operand own = operand_of(call.attributes(), role);
    own.row_stride = given[2];
    return own;
  };
  constexpr int kRun = portable::CacheAppend::kRun;
  portable::CacheAppend kernel{operand(0), operand(1), operand(2), result[1]};
  kernel.runs = ceil_div(std::max(kernel.key.width, kernel.value.width), kRun);
  if (call.attributes().has("interleaved")) {
    const Ints strides = input_view(call, 5, {result[0], result[1], call.in[5][2]}).strides;
    kernel.angles = call.in[5][2];
    kernel.angle_batch_stride = strides[0];
    kernel.angle_row_stride = strides[1];
    kernel.is_interleaved = call.attributes().integer("interleaved");
  }
  return make_portable<int64_t, int64_t, float, float, float, float, float, float>(
      "CacheAppend", kernel, result[0] * result[1] * (kernel.query.heads + 2 * kernel.key.heads) * kernel.runs,
      4 * kRun);
}

size_t port_at(const std::vector<Port>& ports, int64_t position) {
  return std::ranges::find(ports, position, &Port::position) - ports.begin();
}

}  // namespace

const Operation op::tensor_scatter{.name = "TensorScatter",
                                   .summary = "A cache, with new rows for each sequence",
                                   .attributes = "room circular",
                                   .infer = infer_tensor_scatter,
                                   .decompose = decompose_tensor_scatter};

const Operation op::cache_table{.name = "CacheTable",
                                .summary = "Where each sequence has its KV cache",
                                .attributes = "pasts presents update length new_tokens starts",
                                .infer = infer_cache_table,
                                .portable = portable_cache_table};

const Operation op::cache_append{.name = "CacheAppend",
                                 .summary = "Writes keys and values into a KV cache, with rotary positions",
                                 .attributes = "heads key_heads widths columns interleaved",
                                 .infer = infer_cache_append,
                                 .portable = portable_cache_append};

std::optional<CacheLayout> CacheLayout::of(const ModelGraph& model) {
  const std::vector<NodePtr> nodes = sorted_nodes(model.graph.outputs);
  const auto append = std::ranges::find_if(nodes, [](const NodePtr& node) { return node->is(op::cache_append); });
  if (append == nodes.end()) return std::nullopt;
  const Value& table = (*append)->input(0);
  const Attributes& given = table.attributes();
  CacheLayout layout{
      .update = static_cast<Update>(given.integer("update")),
      .dtype = (*append)->types()[0].dtype,
      .batch = table.dim(0),
      .length = given.shape("length").at(0),
      .new_tokens = given.shape("new_tokens").at(0),
      .table = static_cast<int>(std::ranges::find(model.graph.inputs, table.operand(0)) - model.graph.inputs.begin()),
      .starts = static_cast<int>(given.integer("starts"))};
  for (const int64_t position : given.ints("pasts")) {
    const size_t past = port_at(model.inputs, position);
    const Shape& shape = model.inputs.at(past).type.shape;
    layout.parts.push_back({past, port_at(model.outputs, given.ints("presents").at(layout.parts.size())),
                            shape.at(1).constant(), shape.at(3).constant(),
                            layout.parts.empty() ? 0 : layout.token_elements()});
  }
  return layout;
}

}  // namespace cntk
