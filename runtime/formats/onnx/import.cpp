#include "formats/onnx/import.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/onnx/symbolic_elements.h"
#include "ops/evaluate.h"
#include "ops/leaves.h"

namespace cntk::onnx {

const Value& Site::operator[](size_t position) const {
  if (!given(position)) fail("input {} is missing", position + 1);
  return inputs[position];
}

Tensor Site::fixed(size_t position) const {
  const Value& value = (*this)[position];
  if (std::ranges::any_of(sorted_nodes({value}),
                          [](const NodePtr& node) { return node->is(op::input) || node->is(op::size_of); })) {
    refuse("input {} must be a constant", position + 1);
  }
  return evaluate(Graph{{}, {value}}, {}, {})[0];
}

std::optional<Shape> Site::known_sizes(size_t position) const { return symbolic_elements((*this)[position]); }

Shape Site::sizes(size_t position) const {
  const std::optional<Shape> known = known_sizes(position);
  return known ? *known : to_shape(fixed(position).to_ints());
}

const Attributes& Site::reading(std::string_view name) const {
  read_.emplace_back(name);
  return attributes_;
}

void Site::refuse_unread_attributes() const {
  for (const auto& [name, value] : attributes_.entries()) {
    if (std::ranges::count(read_, name) == 0) refuse("the attribute {} is not supported", quote(name));
  }
}

const Import* find_import(std::string_view operation) {
  for (const auto group : {arithmetic_imports(), shape_imports(), layer_imports()}) {
    if (const auto found = std::ranges::find(group, operation, &Import::operation); found != group.end())
      return &*found;
  }
  return nullptr;
}

std::vector<std::string_view> imported_operations() {
  std::vector<std::string_view> names;
  for (const auto group : {arithmetic_imports(), shape_imports(), layer_imports()}) {
    for (const Import& entry : group) names.push_back(entry.operation);
  }
  std::ranges::sort(names);
  return names;
}

}  // namespace cntk::onnx
