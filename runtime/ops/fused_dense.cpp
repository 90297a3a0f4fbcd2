#include "ops/fused_dense.h"

#include "ops/block_quantized.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/normalization.h"

namespace cntk {
namespace {

Types infer_fused_dense(const Attributes& attributes, const Types& inputs) {
  const FusedDenseInputs places(attributes, inputs.size());
  const size_t fewest = 1 + places.for_a_layer * (places.gate != 0 ? 2 : 1) + (places.scale != 0 ? 2 : 0);
  expect_inputs(inputs, fewest, fewest + (places.gate != 0 ? 0 : 1));
  const Types own(inputs.begin(), inputs.begin() + 1 + static_cast<ptrdiff_t>(places.for_a_layer));
  return attributes.has("bits") ? op::block_quantized_dense.infer(attributes, own)
                                : op::dense.infer({{"transpose_b", true}}, own);
}

Attributes stored_as(Attributes attributes, DType type) {
  if (is_half(type)) attributes.set("storage", type);
  return attributes;
}

/// The normalisation comes off first, since a gate is worth fusing for more rows.
Values decompose_fused_dense(const Node& node) {
  const Attributes& given = node.attributes();
  const FusedDenseInputs places(given, node.inputs().size());
  const DType between = given.dtype("operands");
  const DType result = node.types()[0].dtype;
  Values inputs = node.inputs();
  if (places.scale != 0) {
    const auto scale = inputs.begin() + static_cast<ptrdiff_t>(places.scale);
    inputs[0] = apply(op::normalize, {inputs[0], scale[0], scale[1]},
                      stored_as({{"epsilon", given.real("epsilon")}, {"centered", given.flag("centered")}}, between));
    inputs.erase(scale, scale + 2);
    Attributes rest;
    for (const auto& [name, value] : given.entries()) {
      if (name != "epsilon" && name != "centered") rest.set(name, value);
    }
    return apply_all(op::fused_dense, inputs, rest);
  }

  const auto layer = [&](size_t first, bool activates, DType type) {
    Values own{inputs[0]};
    std::ranges::copy(std::span(inputs).subspan(first, places.for_a_layer), std::back_inserter(own));
    if (places.residual != 0) own.push_back(inputs[places.residual]);
    Attributes settings =
        given.has("bits") ? Attributes{{"bits", given.integer("bits")}} : Attributes{{"transpose_b", true}};
    if (activates && given.has("activation")) settings.set("activation", given.text("activation"));
    return apply(given.has("bits") ? op::block_quantized_dense : op::dense, own, stored_as(settings, type));
  };
  if (places.gate == 0) return {layer(kWeights, true, result)};
  const Value product = layer(places.gate, true, between) * layer(kWeights, false, between);
  return apply_all(op::elementwise, product.node->inputs(), stored_as(product.attributes(), result));
}

}  // namespace

const Operation op::fused_dense{.name = "FusedDense",
                                .summary = "A layer with the normalisation before it, and its gate",
                                .attributes = "activation bits epsilon centered gated operands",
                                .infer = infer_fused_dense,
                                .decompose = decompose_fused_dense};

FusedDenseInputs::FusedDenseInputs(const Attributes& attributes, size_t count)
    : for_a_layer(attributes.has("bits") ? kBlockZeros : kBias) {
  size_t next = 1 + for_a_layer;
  if (attributes.flag("gated")) gate = std::exchange(next, next + for_a_layer);
  if (attributes.has("epsilon")) scale = std::exchange(next, next + 2);
  if (next < count) residual = next;
}

}  // namespace cntk
