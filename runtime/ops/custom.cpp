#include "ops/custom.h"

#include <algorithm>

#include "base/error.h"
#include "base/subnormals.h"
#include "ops/checks.h"

namespace cntk {
namespace {

constexpr auto kSequence = static_cast<int64_t>(Layout::sequence);

/// Where the offsets of an operand are among the inputs.
size_t offsets_position(const Ints& layouts, int64_t operand) {
  return layouts.size() + std::count(layouts.begin(), layouts.begin() + operand, kSequence);
}

Types infer_custom(const Attributes& attributes, const Types& inputs) {
  const Ints& layouts = attributes.ints("layouts");
  expect_inputs(inputs, offsets_position(layouts, std::ssize(layouts)));
  const DType type = common_real_type({inputs.begin(), inputs.begin() + std::ssize(layouts)});
  Types results;
  size_t first_axis = 0;
  for (const int64_t rank : attributes.ints("ranks")) {
    const int64_t operand = attributes.ints("rows_of")[results.size()];
    Shape shape = axes_of(attributes.shape("samples"), first_axis, first_axis + rank);
    first_axis += rank;
    if (operand != CustomResult::kNoRows) {
      const bool is_shorter = attributes.ints("result_layouts")[results.size()] != layouts[operand];
      shape.insert(shape.begin(),
                   is_shorter ? inputs[offsets_position(layouts, operand)].shape[0] - 1 : inputs[operand].shape[0]);
    }
    results.push_back({type, std::move(shape)});
  }
  return results;
}

void run_custom(const Call& call, const Buffers& buffers) {
  const CustomCall tensors(call, buffers, buffers.input_count);
  const CallersFloatMode mode;
  call.attributes().code("code")->forward(tensors.operands, tensors.results, false);
}

Layout layout_of(const CustomResult& result, const std::vector<Layout>& operands) {
  if (result.rows_of == CustomResult::kNoRows) return Layout::tensor;
  if (result.rows_of < 0 || result.rows_of >= std::ssize(operands))
    fail("a result is to have the rows of operand {}, of {}", result.rows_of + 1, operands.size());
  if (operands[result.rows_of] == Layout::tensor)
    fail("a result is to have the rows of operand {}, which has no dynamic axis", result.rows_of + 1);
  return result.per_sequence ? Layout::batch : operands[result.rows_of];
}

}  // namespace

const Operation op::custom{.name = "Custom",
                           .summary = "The code of a plug-in or of a host language",
                           .attributes = "code layouts result_layouts rows_of ranks samples",
                           .infer = infer_custom,
                           .host = run_custom};

Values apply_custom(const CustomOperationPtr& code, const Values& operands, const std::vector<Layout>& layouts,
                    const Values& offsets, const std::vector<CustomResult>& results) {
  if (results.empty()) fail("it has no results");
  Ints operand_layouts;
  for (const Layout layout : layouts) operand_layouts.push_back(static_cast<int64_t>(layout));
  Ints result_layouts;
  Ints rows_of;
  Ints ranks;
  Shape samples;
  for (const CustomResult& result : results) {
    result_layouts.push_back(static_cast<int64_t>(layout_of(result, layouts)));
    rows_of.push_back(result.rows_of);
    ranks.push_back(std::ssize(result.sample));
    samples = samples + result.sample;
  }
  Values inputs = operands;
  inputs.insert(inputs.end(), offsets.begin(), offsets.end());
  return apply_all(op::custom, std::move(inputs),
                   {{"code", code},
                    {"layouts", operand_layouts},
                    {"result_layouts", result_layouts},
                    {"rows_of", rows_of},
                    {"ranks", ranks},
                    {"samples", samples}});
}

CustomCall::CustomCall(const Call& call, const Buffers& buffers, size_t first_result) {
  const Ints& layouts = call.attributes().ints("layouts");
  const auto tensor = [&](size_t position, int64_t layout, int64_t rows_of) {
    const Extents& extents = position < call.in.size() ? call.in[position] : call.out[position - call.in.size()];
    CustomTensor made{call.input_type(0), static_cast<Layout>(layout), extents, {}, buffers.pointers[position]};
    if (layout == kSequence) {
      const size_t offsets = offsets_position(layouts, rows_of);
      made.offsets = {buffers.in<int64_t>(offsets), static_cast<size_t>(call.in[offsets][0])};
    }
    return made;
  };
  for (int64_t i = 0; i < std::ssize(layouts); ++i) operands.push_back(tensor(i, layouts[i], i));
  for (const int64_t layout : call.attributes().ints("result_layouts"))
    results.push_back(tensor(first_result + results.size(), layout, call.attributes().ints("rows_of")[results.size()]));
}

}  // namespace cntk
