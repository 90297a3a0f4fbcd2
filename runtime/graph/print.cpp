#include "base/error.h"
#include "base/text.h"
#include "graph/operation.h"

namespace cntk {
namespace {

std::string print(const Graph& graph, const std::string& indent);

struct AttributePrinter {
  std::string indent;

  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(double value) const { return format("{}", value); }
  std::string operator()(const std::string& value) const { return quote(value); }
  std::string operator()(const Ints& value) const { return to_string(value); }
  std::string operator()(const Shape& value) const { return to_string(value); }
  std::string operator()(DType value) const { return std::string(name_of(value)); }
  std::string operator()(const Tensor& value) const { return value.size() == 1 ? format("{}", value.at(0)) : "..."; }
  std::string operator()(const Expression& value) const { return value.to_string(); }
  std::string operator()(const std::shared_ptr<const Graph>& value) const {
    return "{\n" + print(*value, indent + "  ") + indent + "}";
  }
  std::string operator()(const CustomOperationPtr& /*value*/) const { return "..."; }
};

std::string print(const Graph& graph, const std::string& indent) {
  Values roots = graph.inputs;
  roots.insert(roots.end(), graph.outputs.begin(), graph.outputs.end());
  ValueMap<size_t> numbers;
  const auto names = [&](const Values& values) {
    std::vector<std::string> parts;
    for (const Value& value : values)
      parts.push_back(format("%{}", numbers.emplace(value, numbers.size()).first->second));
    return join(parts);
  };
  std::string text;
  for (const NodePtr& node : sorted_nodes(roots)) {
    text += format("{}{} = {}({})", indent, names(outputs_of(node)), node->operation().name, names(node->inputs()));
    for (const auto& [name, value] : node->attributes().entries()) {
      text += format(" {}={}", name, std::visit(AttributePrinter{indent}, value));
    }
    for (const Type& type : node->types()) text += " : " + to_string(type);
    text += node->label().empty() ? "\n" : format("  # {}\n", node->label());
  }
  return text + format("{}return {}\n", indent, names(graph.outputs));
}

}  // namespace

std::string to_string(const Type& type) { return std::string(name_of(type.dtype)) + to_string(type.shape); }

std::string to_string(const Graph& graph) { return print(graph, ""); }

}  // namespace cntk
