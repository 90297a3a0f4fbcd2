#include "converter/export/verbatim.h"

#include "graph/operation.h"

namespace cntk::converter {

const Operation kVerbatim{
    .name = "Verbatim",
    .summary = "One of ONNX's operations",
    .attributes =
        "operation dtype shape activations direction hidden_size linear_before_reset mode pooled_shape reduction "
        "spatial_scale axis epsilon exclusive reverse fmod",
    .infer = [](const Attributes& a, const Types&) { return Types{{a.dtype("dtype"), a.shape("shape")}}; }};

Value verbatim(const std::string& operation, Values inputs, const Type& result, const Attributes& attributes) {
  return apply(kVerbatim, std::move(inputs),
               attributes.with("operation", operation).with("dtype", result.dtype).with("shape", result.shape));
}

}  // namespace cntk::converter
