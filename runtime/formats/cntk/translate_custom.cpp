#include "formats/cntk/translate_custom.h"

#include "base/error.h"
#include "ops/custom.h"
#include "ops/measuring.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

/// Its result is the sizes that another operation chooses.
class SizeChoice final : public CustomOperation {
 public:
  explicit SizeChoice(CustomOperationPtr code) : code_(std::move(code)) {}

  bool has_gradient() const override { return false; }
  std::vector<CustomResult> infer(std::span<const CustomOperand> /*operands*/) const override { return {}; }
  State forward(CustomTensors operands, CustomTensors results, bool /*for_gradient*/) const override {
    const Ints sizes = code_->choose_sizes(operands);
    if (std::ssize(sizes) != results[0].extents[0]) throw std::logic_error("the wrong number of sizes was chosen");
    convert(sizes.data(), DType::i64, 1, results[0].values, results[0].dtype, 1, std::ssize(sizes));
    return nullptr;
  }
  void backward(const State& /*state*/, CustomTensors /*operands*/, CustomTensors /*results*/,
                CustomTensors /*result_gradients*/, CustomTensors /*operand_gradients*/) const override {}

 private:
  CustomOperationPtr code_;
};

/// Gives each chosen axis a symbol. `apply` calls other code on the same operands.
void measure_chosen_sizes(const CustomOperationPtr& code, std::vector<CustomResult>& results, Translator& translator,
                          const auto& apply) {
  std::vector<Dim*> chosen;
  for (CustomResult& result : results) {
    for (const size_t axis : result.chosen) chosen.push_back(&result.sample.at(axis));
  }
  if (chosen.empty() || translator.loop != nullptr) return;
  Shape& symbols = translator.chosen_sizes[code.get()];
  if (symbols.empty()) {
    const Value sizes =
        apply(std::make_shared<const SizeChoice>(code), {{{std::ssize(chosen)}, CustomResult::kNoRows}})[0];
    for (int64_t i = 0; i < std::ssize(chosen); ++i) {
      const std::string symbol = translator.new_symbol();
      translator.measurements.push_back(measure(slice(sizes, 0, i, 1), symbol));
      symbols.push_back(Dim::symbol(symbol));
    }
  }
  for (size_t i = 0; i < chosen.size(); ++i) *chosen[i] = symbols[i];
}

}  // namespace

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
  const auto apply = [&](const CustomOperationPtr& applied, const std::vector<CustomResult>& gives) {
    return apply_custom(applied, values, layouts, offsets, gives);
  };
  std::vector<CustomResult> results = code->infer(described);
  measure_chosen_sizes(code, results, context.translator, apply);
  const Values computed = apply(code, results);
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
