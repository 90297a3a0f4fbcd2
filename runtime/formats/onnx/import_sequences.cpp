// ONNX's sequences and optionals, inside a model.
#include <array>

#include "base/budget.h"
#include "formats/onnx/import.h"
#include "formats/onnx/known_values.h"
#include "formats/onnx/tensor_lists.h"
#include "ops/checks.h"

namespace cntk::onnx {
namespace {

Values all_operands(const Site& site) {
  Values operands;
  for (size_t i = 0; i < site.inputs.size(); ++i) operands.push_back(site[i]);
  return operands;
}

/// A position that may count from the end, among `count` items and perhaps the place after them.
int64_t position_of(const Site& site, const Value& position, int64_t count, bool may_be_end = false) {
  const Tensor* fixed = site.fixed(position);
  if (fixed == nullptr || fixed->size() != 1) refuse("a position that depends on the inputs is not supported here");
  const int64_t given = fixed->to_ints()[0];
  if (given < -count || given >= count + (may_be_end ? 1 : 0))
    fail("there is no position {} among {} items", given, count);
  return given < 0 ? given + count : given;
}

Values item_at(const Site& site) {
  const Value& list = site[0];
  if (is_stacked(list) || site.fixed(site[1]) == nullptr)
    return {gather(rows_of(list), checked_index(reshape(site[1], {}), length_of(list), true))};
  const Values items = items_of(list);
  return {items[position_of(site, site[1], std::ssize(items))]};
}

Values insert(const Site& site) {
  if (is_stacked(site[0]) && !site.given(2))
    return {list_of_rows(concat({rows_of(site[0]), unsqueeze(site[1], 0)}, 0))};
  Values items = items_of(site[0]);
  const int64_t count = std::ssize(items);
  items.insert(items.begin() + (site.given(2) ? position_of(site, site[2], count, true) : count), site[1]);
  return {list_of(items)};
}

Values erase(const Site& site) {
  if (is_stacked(site[0]) && !site.given(1))
    return {list_of_rows(slice(rows_of(site[0]), 0, 0, length_of(site[0]) - 1))};
  Values items = items_of(site[0]);
  items.erase(items.begin() + position_of(site, site.operand_or(1, DType::i64, -1), std::ssize(items)));
  return {list_of(items)};
}

Values split_to_list(const Site& site) {
  const Value& x = site[0];
  const int axis = site.axis(0);
  const Dim& extent = x.dim(axis);
  Shape sizes;
  if (site.given(1) && site[1].rank() > 0) {
    sizes = site.sizes(site[1]);
  } else if (const Dim each = site.given(1) ? site.size(site[1]) : 1; each == 1) {
    const bool keeps_axis = site.given(1) || site.flag("keepdims", true);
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

Values join_list(const Site& site) {
  const auto given = static_cast<int>(site.attributes.integer("axis"));
  const bool adds_axis = site.flag("new_axis");
  if (!is_stacked(site[0])) return {adds_axis ? stack(items_of(site[0]), given) : concat(items_of(site[0]), given)};
  const Value rows = rows_of(site[0]);
  const int axis = normalized_axis(given, rows.rank() - (adds_axis ? 0 : 1));
  const Value moved = move_axis(rows, 0, axis);
  if (adds_axis) return {moved};
  return {reshape(moved, with_axis(axes_of(rows.shape(), 1), axis, rows.dim(0) * rows.dim(axis + 1)))};
}

Values map_list(const Site& site) {
  const Dim length = length_of(site[0]);
  std::vector<Values> operands;
  for (const Value& operand : all_operands(site))
    operands.push_back(is_list(operand) ? items_of(operand) : Values(length.constant(), operand));
  std::vector<Values> results(site.output_count());
  for (size_t i = 0; i < operands[0].size(); ++i) {
    Values arguments;
    for (const Values& items : operands) {
      if (items.size() != operands[0].size()) fail("the sequences differ in length");
      arguments.push_back(items[i]);
    }
    const Values made = site.inline_body("body", arguments);
    if (made.size() != results.size()) fail("the body has {} outputs, not {}", made.size(), results.size());
    for (size_t k = 0; k < results.size(); ++k) results[k].push_back(made[k]);
  }
  Values lists;
  for (const Values& items : results) lists.push_back(list_of(items));
  return lists;
}

Values optional_element(const Site& site) {
  if (is_nothing(site[0])) fail("the optional has no element");
  return {site[0]};
}

constexpr auto kImports = std::to_array<Import>({
    {"ConcatFromSequence", join_list, "axis new_axis"},
    {"Optional", [](const Site& s) { return Values{s.given(0) ? s[0] : nothing()}; }, "type"},
    {"OptionalGetElement", optional_element},
    {"OptionalHasElement",
     [](const Site& s) { return Values{scalar(DType::boolean, s.given(0) && !is_nothing(s[0]) ? 1 : 0)}; }},
    {"SequenceAt", item_at},
    {"SequenceConstruct", [](const Site& s) { return Values{list_of(all_operands(s))}; }},
    {"SequenceEmpty", [](const Site&) { return Values{list_of({})}; }, "dtype"},
    {"SequenceErase", erase},
    {"SequenceInsert", insert},
    {"SequenceLength", [](const Site& s) { return Values{size_value(length_of(s[0]))}; }},
    {"SequenceMap", map_list, "body"},
    {"SplitToSequence", split_to_list, "axis keepdims"},
});

}  // namespace

std::span<const Import> sequence_imports() { return kImports; }

}  // namespace cntk::onnx
