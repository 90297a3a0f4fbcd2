#include "formats/onnx/tensor_lists.h"

#include "base/error.h"
#include "formats/onnx/idioms.h"

namespace cntk::onnx {
namespace {

const Operation kList{.name = "List",
                      .summary = "One of ONNX's sequences",
                      .attributes = "stacked nothing",
                      .infer = [](const Attributes&, const Types&) { return Types(1); }};

const Node& expect_list(const Value& value) {
  if (!is_list(value)) fail("an operand is a tensor, but should be a sequence");
  return *value.node;
}

}  // namespace

Value list_of(Values items) { return apply(kList, std::move(items)); }
Value list_of_rows(const Value& stacked) { return apply(kList, {stacked}, {{"stacked", 1}}); }
Value nothing() { return apply(kList, {}, {{"nothing", 1}}); }

bool is_list(const Value& value) { return value && value.is(kList); }
bool is_stacked(const Value& list) { return expect_list(list).attributes().flag("stacked"); }
bool is_nothing(const Value& value) { return is_list(value) && value.attributes().flag("nothing"); }

bool takes_lists(std::string_view operation) {
  return operation.starts_with("Sequence") || operation.starts_with("Optional") || operation == "ConcatFromSequence" ||
         operation == "Identity" || operation == "Loop";
}

Values items_of(const Value& list) {
  if (!is_stacked(list)) return list.node->inputs();
  if (!length_of(list).is_constant()) refuse("a sequence whose length depends on the inputs is not supported here");
  Values items;
  for (int64_t i = 0; i < length_of(list).constant(); ++i) items.push_back(item(list.operand(0), 0, i));
  return items;
}

Value rows_of(const Value& list) {
  if (is_stacked(list)) return list.operand(0);
  if (list.node->inputs().empty()) refuse("an empty sequence is not supported here");
  return stack(list.node->inputs(), 0);
}

Dim length_of(const Value& list) { return is_stacked(list) ? list.operand(0).dim(0) : std::ssize(list.node->inputs()); }

Value map_items(const Value& list, const std::function<Value(const Value&)>& replace) {
  Values items;
  for (const Value& each : expect_list(list).inputs()) items.push_back(replace(each));
  return apply(kList, std::move(items), list.attributes());
}

}  // namespace cntk::onnx
