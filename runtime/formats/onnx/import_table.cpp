#include <algorithm>
#include <array>

#include "formats/onnx/domains.h"

namespace cntk::onnx {
namespace {

auto all_imports() {
  return std::array{arithmetic_imports(),      attention_imports(),     control_imports(),   indexing_imports(),
                    matmul_imports(),          normalization_imports(), quantized_imports(), random_imports(),
                    recurrent_imports(),       reduction_imports(),     sampling_imports(),  sequence_imports(),
                    shape_imports(),           signal_imports(),        window_imports(),    block_quantized_imports(),
                    fused_attention_imports(), fused_imports(),         qlinear_imports(),   estimator_imports(),
                    feature_imports(),         tree_imports()};
}

}  // namespace

const Import* find_import(std::string_view operation) {
  for (const auto group : all_imports()) {
    if (const auto found = std::ranges::find(group, operation, &Import::operation); found != group.end())
      return &*found;
  }
  return nullptr;
}

std::vector<std::string_view> imported_operations() {
  std::vector<std::string_view> names;
  for (const auto group : all_imports()) {
    for (const Import& entry : group) names.push_back(entry.operation);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace cntk::onnx
