#include "ops/matmul.h"

#include "ops/block_quantized.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/portable/matmul.h"
#include "ops/quantized.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

Types infer_matmul(const Attributes& /*attributes*/, const Types& inputs) {
  expect_inputs(inputs, 2);
  const Shape& a = inputs[0].shape;
  const Shape& b = inputs[1].shape;
  expect_rank_at_least(inputs[0], 1, "the left operand");
  expect_rank_at_least(inputs[1], 2, "the right operand");
  if (b.size() > 2) expect_rank(inputs[0], b.size(), "the left operand");
  expect_shape(inputs[1], axes_of(a, 0, b.size() - 2) + Shape{a.back(), b.back()}, "the right operand");
  return {{common_type(inputs), axes_of(a, 0, a.size() - 1) + Shape{b.back()}}};
}

PortableKernel portable_matmul(const Call& call) {
  const AxisSplit a(call.in[0], std::ssize(call.in[0]) - 1);
  const int64_t n = call.in[1].back();
  const portable::MatMul kernel{call.in[1].size() == 2 ? a.outer : call.in[0].end()[-2], a.extent, n};
  constexpr int kRun = portable::MatMul::kRun;
  return for_any_type(call.input_type(0), [&]<class T>(T) {
    return make_portable<T, T, T>("MatMul", kernel, a.outer * ceil_div(n, kRun), a.extent * kRun);
  });
}

Types infer_dense(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 3, 4);
  expect_rank(inputs[kWeights], 2, "the weights");
  Type weights = inputs[kWeights];
  if (attributes.flag("transpose_b")) std::swap(weights.shape[0], weights.shape[1]);
  const Shape shape = infer_matmul(attributes, {inputs[0], weights})[0].shape;
  expect_shape(inputs[kBias], {shape.back()}, "the bias");
  if (inputs.size() > kResidual) expect_shape(inputs[kResidual], shape, "the residual");
  return {{common_real_type(inputs), shape}};
}

size_t residual_place(const Node& layer) {
  return layer.is(op::quantized_layer) || layer.is(op::block_quantized_dense) ? kQuantizedResidual : kResidual;
}

Values decompose_dense(const Node& node) {
  const Value weights = move_axis(node.input(kWeights), node.attributes().flag("transpose_b") ? 1 : 0, 0);
  return {apply_epilogue(node, matmul(node.input(0), weights) + node.input(kBias))};
}

Shape compressed_rows(const Type& starts, const Type& indices, const Type& values, const Dim& width) {
  expect_indices(starts, "the row starts");
  expect_indices(indices, "the column indices");
  expect_rank(starts, 1, "the row starts");
  expect_shape(indices, values.shape, "the column indices");
  return {starts.shape[0] - 1, width};
}

Types infer_densify(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 3);
  return {{common_real_type({inputs[2]}),
           compressed_rows(inputs[0], inputs[1], inputs[2], attributes.shape("width").at(0))}};
}

PortableKernel portable_densify(const Call& call) {
  return for_real_type(call.output_type(), [&]<class T>(T) {
    return make_portable<int64_t, int64_t, T, T>("Densify", portable::Densify{call.out[0][1]},
                                                 element_count(call.out[0]), 16);
  });
}

Types infer_lookup(const Attributes& /*attributes*/, const Types& inputs) {
  expect_inputs(inputs, 5);
  expect_rank(inputs[kWeights], 2, "the table");
  const Dim& width = inputs[kWeights].shape[1];
  expect_shape(inputs[kBias], {width}, "the bias");
  return {{common_real_type({inputs[kWeights], inputs[kBias], inputs[4]}),
           compressed_rows(inputs[0], inputs[3], inputs[4], width)}};
}

PortableKernel portable_lookup(const Call& call) {
  PortableKernel kernel = for_real_type(call.output_type(), [&]<class T>(T) {
    return make_portable<int64_t, T, T, int64_t, T, T>("Lookup", portable::Lookup{call.out[0][1]},
                                                       element_count(call.out[0]), 16);
  });
  kernel.fixed_settings = true;
  return kernel;
}

}  // namespace

const Operation op::matmul{.name = "MatMul",
                           .summary = "A matrix product, or a batch of them",
                           .attributes = "",
                           .infer = infer_matmul,
                           .portable = portable_matmul};

const Operation op::dense{.name = "Dense",
                          .summary = "A product with constant weights, with its bias, residual and activation",
                          .attributes = "activation transpose_b",
                          .infer = infer_dense,
                          .decompose = decompose_dense};

const Operation op::densify{.name = "Densify",
                            .summary = "Sparse rows, written out",
                            .attributes = "width",
                            .infer = infer_densify,
                            .portable = portable_densify};

const Operation op::lookup{.name = "Lookup",
                           .summary = "Sparse rows times constant weights: an embedding",
                           .attributes = "",
                           .infer = infer_lookup,
                           .portable = portable_lookup};

Value matmul(const Value& a, const Value& b) {
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  if (b.rank() <= 2) return apply(op::matmul, {a, b});
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);
  if (a.rank() == 2 && is_static(a.shape())) {
    // One large product with the weights on the right beats many small ones.
    return move_axis(matmul(move_axis(b, -1, -2), transpose(a, {1, 0})), -1, -2);
  }
  const Shape batch = broadcast_shapes(axes_of(a.shape(), 0, a.rank() - 2), axes_of(b.shape(), 0, b.rank() - 2));
  return apply(op::matmul,
               {expand(a, batch + Shape{a.dim(-2), a.dim(-1)}), expand(b, batch + Shape{b.dim(-2), b.dim(-1)})});
}

Value dense(const Value& x, const Value& weights, const Value& bias) { return apply(op::dense, {x, weights, bias}); }

Value densify(const Value& starts, const Value& indices, const Value& values, const Dim& width) {
  return apply(op::densify, {starts, indices, values}, {{"width", Shape{width}}});
}

bool has_epilogue(const Node& layer) {
  return !layer.is(op::lookup) &&
         (layer.inputs().size() > residual_place(layer) || layer.attributes().has("activation"));
}

std::optional<Fn> activation_of(const Node& layer) {
  return find_function(layer.attributes().text_or("activation", ""));
}

Value apply_epilogue(const Node& layer, Value sum) {
  if (layer.inputs().size() > residual_place(layer)) sum = sum + layer.inputs().back();
  const std::optional<Fn> activation = activation_of(layer);
  return activation ? call(*activation, {sum}) : sum;
}

StridedMap epilogue_map(const Call& layer) {
  const DType type = computed_as(layer.output_type());
  std::vector<View> terms{output_view(layer, 0)};
  Expression code = Expression::copy(type);
  int& result = code.results[0];
  for (int input = kBias; input < std::ssize(layer.in); ++input) {
    const int term = code.append({Fn::input, type, {static_cast<int>(terms.size())}});
    result = code.append({Fn::add, type, {result, term}});
    terms.push_back(input_view(layer, input, layer.out[0]));
  }
  if (const std::optional<Fn> activation = activation_of(*layer.node))
    result = code.append({*activation, type, {result}});
  return {code, layer.out[0], terms, {terms[0]}};
}

}  // namespace cntk
