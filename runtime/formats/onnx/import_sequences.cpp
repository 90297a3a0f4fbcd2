// ONNX's sequences and optionals, inside a model.
#include <array>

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
  const int64_t given = context.fixed(reshape(position, {}))->to_ints()[0];
  if (given < -count || given >= count + (may_be_end ? 1 : 0))
    fail("there is no position {} among {} items", given, count);
  return given < 0 ? given + count : given;
}

/// The same, when the model runs.
Value checked_position(const Value& position, const Dim& count, bool may_be_end = false) {
  const Value given = reshape(as_index(position), {});
  return checked_index(given + less(given, 0) * size_value(count), count + (may_be_end ? 1 : 0), false);
}

/// Whether the items and the position, which may be absent, are all known on loading.
bool is_unrolled(const ImportContext& context, size_t position) {
  return !is_packed(context[0]) && (!context.given(position) || context.fixed(context[position]) != nullptr);
}

Values item_at(const ImportContext& context) {
  if (is_unrolled(context, 1)) {
    const Values items = items_of(context, context[0]);
    return {items[position_of(context, context[1], std::ssize(items))]};
  }
  const PackedList list = PackedList::of(context[0]);
  return {list.at(context, checked_position(context[1], list.count()))};
}

Values insert(const ImportContext& context) {
  if (is_unrolled(context, 2)) {
    Values items = items_of(context, context[0]);
    const int64_t count = std::ssize(items);
    items.insert(items.begin() + (context.given(2) ? position_of(context, context[2], count, true) : count),
                 context[1]);
    return {list_of(items)};
  }
  ItemType type{context[1].dtype(), context[1].shape()};
  if (const std::optional<ItemType> others = ItemType::of(context[0])) type.include(*others);
  const PackedList list = PackedList::of(context[0], type);
  const Value position = context.given(2) ? checked_position(context[2], list.count(), true) : size_value(list.count());
  return {list.spliced(context, position, 0, PackedList::of(list_of({context[1]}), type)).list()};
}

Values erase(const ImportContext& context) {
  const Value position = context.operand_or(1, DType::i64, -1);
  if (is_unrolled(context, 1)) {
    Values items = items_of(context, context[0]);
    items.erase(items.begin() + position_of(context, position, std::ssize(items)));
    return {list_of(items)};
  }
  const PackedList list = PackedList::of(context[0]);
  const PackedList none = PackedList::of(list_of({}), list.type);
  return {list.spliced(context, checked_position(position, list.count()), 1, none).list()};
}

Values split_to_list(const ImportContext& context) {
  constexpr int64_t kMostUnrolled = 256;
  const Value& x = context[0];
  const int axis = context.axis(0);
  Value lengths = context.given(1) ? as_index(context[1]) : size_value(1);
  if (lengths.rank() == 0) {
    const Dim each = context.size(lengths);
    if (each == 1) {
      const bool keeps_axis = context.given(1) || context.flag("keepdims", true);
      return {PackedList::of_rows(move_axis(keeps_axis ? unsqueeze(x, axis + 1) : x, axis, 0)).list()};
    }
    const Value starts = iota(floor_div(x.dim(axis) + each - 1, each)) * size_value(each);
    lengths = minimum(size_value(x.dim(axis)) - starts, size_value(each));
  }
  expect_rank(lengths.type(), 1, "the lengths");
  if (!lengths.dim(0).is_constant() || lengths.dim(0).constant() > kMostUnrolled)
    return {PackedList::of_parts(context, x, axis, lengths).list()};
  Values items;
  Dim start = 0;
  for (const Dim& size : context.sizes(lengths))
    items.push_back(slice(x, axis, std::exchange(start, start + size), size));
  return {list_of(items)};
}

Values join_list(const ImportContext& context) {
  const auto axis = static_cast<int>(context.attributes.integer("axis"));
  const bool adds_axis = context.flag("new_axis");
  if (!is_packed(context[0])) {
    const Values items = items_of(context, context[0]);
    return {adds_axis ? stack(items, axis) : concat(items, axis)};
  }
  const PackedList list = PackedList::of(context[0]);
  return {adds_axis ? move_axis(list.stacked(context), 0, axis)
                    : list.joined(context, normalized_axis(axis, list.type.shape.size()))};
}

Values map_list(const ImportContext& context) {
  const Dim length = length_of(context[0]);
  std::vector<Values> operands;
  for (const Value& operand : all_operands(context))
    operands.push_back(is_list(operand) ? items_of(context, operand) : Values(length.constant(), operand));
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
