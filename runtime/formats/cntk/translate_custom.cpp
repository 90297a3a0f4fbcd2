#include "formats/cntk/translate_custom.h"

#include "base/error.h"
#include "ops/custom.h"

namespace cntk {

Variable translate_custom(const TranslateContext& context) {
  using Axes = Variable::Axes;
  const CustomOperationPtr& code = context.attributes().code("code");
  if (context.operands.empty()) fail("a custom operation needs an operand");
  if (code->needs_whole_sequences() && leader_of(context.operands).axes == Axes::step)
    refuse("an operation on whole sequences can't be part of a recurrence");

  Variables operands = context.operands;
  std::vector<CustomOperand> described;
  std::vector<Layout> layouts;
  Values values;
  Values offsets;
  for (Variable& operand : operands) {
    if (code->is_row_by_row() && operand.axes != Axes::none) operand = operand.on_axes_of(leader_of(context.operands));
    const bool is_sequence = operand.axes == Axes::sequence && !code->is_row_by_row();
    layouts.push_back(operand.axes == Axes::none ? Layout::tensor : is_sequence ? Layout::sequence : Layout::batch);
    described.push_back({operand.value.dtype(), layouts.back(), operand.sample()});
    values.push_back(operand.value);
    if (is_sequence) offsets.push_back(operand.axis.offsets);
  }

  // Each result is a node of the network, and makes a Custom node of its own. The passes merge them.
  const std::vector<CustomResult> results = code->infer(described);
  const Values computed = apply_custom(code, values, layouts, offsets, results);
  const int64_t output = context.attributes().integer_or("output", 0);
  if (output < 0 || output >= std::ssize(results)) fail("there is no result {}, of {}", output + 1, results.size());
  const CustomResult& result = results[output];
  if (result.rows_of == CustomResult::kNoRows) {
    context.translator.mixes_sequences |= leader_of(operands).axes != Axes::none;
    return {computed[output]};
  }
  const Variable& source = operands[result.rows_of];
  if (!result.per_sequence || source.axes == Axes::batch) return source.with(computed[output]);
  if (layouts[result.rows_of] != Layout::sequence)
    refuse("it sees single frames here, so it can't give a result for each sequence");
  return {computed[output], Axes::batch};
}

}  // namespace cntk
