#include "exec/batch_tiling.h"

#include <algorithm>

#include "ops/conv_pool.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/quantized.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

bool mentions(std::span<const Dim> dims, const Dim& symbol) {
  std::vector<std::string> symbols;
  for (const Dim& dim : dims) dim.collect_symbols(symbols);
  return std::ranges::count(symbols, symbol.to_string()) != 0;
}

const Shape& result_shape(const Node& node) { return node.types()[0].shape; }

bool has_samples(const Shape& shape, const Node& node) {
  const Shape& result = result_shape(node);
  return shape.size() == result.size() && shape[0] == result[0] && !mentions(std::span(shape).subspan(1), result[0]);
}

/// Whether the results' first axis has several entries, and entry i needs only entry i of the operands with that axis.
bool keeps_samples_apart(const Program::Step& step, const Sizes& sizes) {
  const Node& node = *step.node;
  const auto is_any = [&](const auto&... operations) { return (node.is(operations) || ...); };
  const bool is_layer = is_any(op::conv_nhwc, op::dense, op::quantized_layer);
  if (!is_layer && !is_any(op::pool_nhwc, op::elementwise, op::quantize, op::quantized_add, op::transpose, op::concat))
    return false;
  const Shape& result = result_shape(node);
  if (step.kind != Program::Step::Kind::kernel || result.empty() || !result[0].is_symbol() ||
      result[0].evaluate(sizes) < 2)
    return false;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    const Shape& shape = node.input(i).shape();
    const bool is_weights = is_layer && i == kWeights;
    const bool is_shared = !mentions(shape, result[0]) && (is_weights || shape.size() < result.size() || shape[0] == 1);
    if (!is_shared && (is_weights || !has_samples(shape, node))) return false;
  }
  for (const auto& [name, attribute] : node.attributes().entries()) {
    const Shape* shape = std::get_if<Shape>(&attribute);
    if (shape != nullptr && name != "shape" && mentions(*shape, result[0])) return false;
  }
  return std::ranges::all_of(node.types(), [&](const Type& type) { return has_samples(type.shape, node); });
}

}  // namespace

std::vector<size_t> sample_bytes_of(const Program::Step& step, const Sizes& sizes) {
  std::vector<size_t> bytes;
  const auto add = [&](const Type& type) {
    bytes.push_back(has_samples(type.shape, *step.node)
                        ? element_count(evaluate(std::span(type.shape).subspan(1), sizes)) * size_of(type.dtype)
                        : 0);
  };
  for (const Value& input : step.node->inputs()) add(input.type());
  for (const Type& type : step.node->types()) add(type);
  return bytes;
}

std::vector<BatchTiling> find_batch_tilings(const Program::Segment& segment, const Sizes& sizes, size_t slice_bytes) {
  // The largest tensor sets the slice. Steps on much smaller ones would have too little work in it.
  constexpr size_t kWidestRatio = 8;
  // The shared cache holds about this many slices, and a tensor that fits there gains nothing.
  constexpr size_t kSlicesInCache = 4;
  std::vector<BatchTiling> tilings;
  const std::vector<Program::Step>& steps = segment.steps;
  for (size_t begin = 0, end = 0; slice_bytes > 0 && begin < steps.size(); begin = std::max(end, begin + 1)) {
    size_t least = SIZE_MAX;
    size_t most = 0;
    for (end = begin; end < steps.size() && keeps_samples_apart(steps[end], sizes); ++end) {
      const Dim& samples = result_shape(*steps[end].node)[0];
      const size_t bytes = std::ranges::max(sample_bytes_of(steps[end], sizes));
      const int64_t count = samples.evaluate(sizes);
      if (samples != result_shape(*steps[begin].node)[0] || bytes <= kSlicesInCache * slice_bytes / count ||
          std::max(most, bytes) / kWidestRatio > std::min(least, bytes))
        break;
      least = std::min(least, bytes);
      most = std::max(most, bytes);
    }
    if (end - begin < 2) continue;
    const Dim& symbol = result_shape(*steps[begin].node)[0];
    const int64_t samples = symbol.evaluate(sizes);
    const int64_t slices = ceil_div(samples, std::max<int64_t>(static_cast<int64_t>(slice_bytes / most), 1));
    tilings.push_back({begin, end, symbol.to_string(), samples, ceil_div(samples, slices)});
  }
  return tilings;
}

}  // namespace cntk
