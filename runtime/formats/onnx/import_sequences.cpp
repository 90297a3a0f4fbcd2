// ONNX's sequences and optionals, inside a model.
#include <array>

#include "base/budget.h"
#include "formats/onnx/import.h"
#include "formats/onnx/known_values.h"
#include "formats/onnx/tensor_lists.h"
#include "ops/checks.h"

namespace cntk::onnx {
namespace {

Values all_operands(const ImportContext& context) {
  Values operands;
  for (size_t i = 0; i < context.inputs.size(); ++i) operands.push_back(context[i]);
  return operands;
}

/// A position that may count from the end, among `count` items and perhaps the place after them.
int64_t position_of(const ImportContext& context, const Value& position, int64_t count, bool may_be_end = false) {
  const Tensor* fixed = context.fixed(position);
  if (fixed == nullptr || fixed->size() != 1) refuse("a position that depends on the inputs is not supported here");
  const int64_t given = fixed->to_ints()[0];
  if (given < -count || given >= count + (may_be_end ? 1 : 0))
    fail("there is no position {} among {} items", given, count);
  return given < 0 ? given + count : given;
}

Values item_at(const ImportContext& context) {
  const Value& list = context[0];
  if (is_stacked(list) || context.fixed(context[1]) == nullptr)
    return {gather(rows_of(list), checked_index(reshape(context[1], {}), length_of(list), true))};
  const Values items = items_of(list);
  return {items[position_of(context, context[1], std::ssize(items))]};
}

Values insert(const ImportContext& context) {
  if (is_stacked(context[0]) && !context.given(2))
    return {list_of_rows(concat({rows_of(context[0]), unsqueeze(context[1], 0)}, 0))};
  Values items = items_of(context[0]);
  const int64_t count = std::ssize(items);
  items.insert(items.begin() + (context.given(2) ? position_of(context, context[2], count, true) : count), context[1]);
  return {list_of(items)};
}

Values erase(const ImportContext& context) {
  if (is_stacked(context[0]) && !context.given(1))
    return {list_of_rows(slice(rows_of(context[0]), 0, 0, length_of(context[0]) - 1))};
  Values items = items_of(context[0]);
  items.erase(items.begin() + position_of(context, context.operand_or(1, DType::i64, -1), std::ssize(items)));
  return {list_of(items)};
}

Values split_to_list(const ImportContext& context) {
  const Value& x = context[0];
  const int axis = context.axis(0);
  const Dim& extent = x.dim(axis);
  Shape sizes;
  if (context.given(1) && context[1].rank() > 0) {
    sizes = context.sizes(context[1]);
  } else if (const Dim each = context.given(1) ? context.size(context[1]) : 1; each == 1) {
    const bool keeps_axis = context.given(1) || context.flag("keepdims", true);
    return {list_of_rows(move_axis(keeps_axis ? unsqueeze(x, axis + 1) : x, axis, 0))};
  } else {
    const int64_t count = floor_div(extent + each - 1, each).constant();
    Budget::spend(Resource::nodes, std::max<int64_t>(count, 0));
    for (int64_t i = 0; i < count; ++i) sizes.push_back(min(each, extent - each * i));
  }
  Values items;
  Dim start = 0;
  for (const Dim& size : sizes) items.push_back(slice(x, axis, std::exchange(start, start + size), size));
  return {list_of(items)};
}

Values join_list(const ImportContext& context) {
  const auto given = static_cast<int>(context.attributes.integer("axis"));
  const bool adds_axis = context.flag("new_axis");
  if (!is_stacked(context[0]))
    return {adds_axis ? stack(items_of(context[0]), given) : concat(items_of(context[0]), given)};
  const Value rows = rows_of(context[0]);
  const int axis = normalized_axis(given, rows.rank() - (adds_axis ? 0 : 1));
  const Value moved = move_axis(rows, 0, axis);
  if (adds_axis) return {moved};
  return {reshape(moved, with_axis(axes_of(rows.shape(), 1), axis, rows.dim(0) * rows.dim(axis + 1)))};
}

Values map_list(const ImportContext& context) {
  const Dim length = length_of(context[0]);
  std::vector<Values> operands;
  for (const Value& operand : all_operands(context))
    operands.push_back(is_list(operand) ? items_of(operand) : Values(length.constant(), operand));
  std::vector<Values> results(context.output_count());
  for (size_t i = 0; i < operands[0].size(); ++i) {
    Values arguments;
    for (const Values& items : operands) {
      if (items.size() != operands[0].size()) fail("the sequences differ in length");
      arguments.push_back(items[i]);
    }
    const Values made = context.inline_body("body", arguments);
    if (made.size() != results.size()) fail("the body has {} outputs, not {}", made.size(), results.size());
    for (size_t k = 0; k < results.size(); ++k) results[k].push_back(made[k]);
  }
  Values lists;
  for (const Values& items : results) lists.push_back(list_of(items));
  return lists;
}

Values optional_element(const ImportContext& context) {
  if (is_nothing(context[0])) fail("the optional has no element");
  return {context[0]};
}

constexpr auto kImports = std::to_array<Import>({
    {"ConcatFromSequence", join_list, "axis new_axis"},
    {"Optional", [](const ImportContext& s) { return Values{s.given(0) ? s[0] : nothing()}; }, "type"},
    {"OptionalGetElement", optional_element},
    {"OptionalHasElement",
     [](const ImportContext& s) { return Values{scalar(DType::boolean, s.given(0) && !is_nothing(s[0]) ? 1 : 0)}; }},
    {"SequenceAt", item_at},
    {"SequenceConstruct", [](const ImportContext& s) { return Values{list_of(all_operands(s))}; }},
    {"SequenceEmpty", [](const ImportContext&) { return Values{list_of({})}; }, "dtype"},
    {"SequenceErase", erase},
    {"SequenceInsert", insert},
    {"SequenceLength", [](const ImportContext& s) { return Values{size_value(length_of(s[0]))}; }},
    {"SequenceMap", map_list, "body"},
    {"SplitToSequence", split_to_list, "axis keepdims"},
});

}  // namespace

std::span<const Import> sequence_imports() { return kImports; }

}  // namespace cntk::onnx
