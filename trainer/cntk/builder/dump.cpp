#include "builder/dump.h"

#include <algorithm>
#include <regex>

#include "base/error.h"
#include "base/text.h"
#include "builder/open_shapes.h"
#include "builder/v1_nodes.h"

namespace cntk {
namespace {

/// A parameter is shown as a matrix, with a row for each index of its first dimension.
std::string dump_parameter(const NetworkNode& node, const DumpOptions& options) {
  const Tensor& value = node.attributes.tensor("value");
  const int64_t rows = value.extents().empty() ? 1 : value.extents().back();
  const int64_t columns = rows == 0 ? 0 : value.size() / rows;
  const double rate = node.attributes.real_or("rate", node.attributes.flag("learnable") ? 1 : 0);
  std::string text;
  if (options.metadata) {
    text = format("{}=LearnableParameter {}   learningRateMultiplier={:f}  NeedsGradient={}\n", node.shown_name(),
                  value.extents().size() > 2 ? shown_shape({value.extents().rbegin(), value.extents().rend()})
                                             : format("[{},{}]", rows, columns),
                  rate, rate > 0);
  }
  if (!options.values) return text;
  const int digits = value.dtype() == DType::f64 ? 17 : 9;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column)
      text += format(" {:.{}g}", value.at(column * rows + row), digits);
    text += '\n';
  }
  return options.metadata ? text + std::string(68, '#') + '\n' : text;
}

std::string dump_node(const Network& network, const NetworkNode& node, const DumpOptions& options) {
  if (node.operation == "Parameter") return dump_parameter(node, options);
  if (!options.metadata) return {};
  if (node.operation == "Input") {
    return format("{}={} {}\n", node.shown_name(), v1_type(node), shown_shape(node.attributes.ints("shape")));
  }
  std::vector<std::string> operands;
  for (const int input : v1_operands(node)) operands.push_back(network.nodes[input].shown_name());
  return format("{}={} ( {} )\n", node.shown_name(), v1_type(node), join(operands, " , "));
}

std::vector<int> chosen_nodes(const Network& network, const DumpOptions& options) {
  if (!options.node.empty() && options.pattern.empty()) return {find_node(network, options.node)};
  std::vector<int> nodes;
  try {
    const std::regex pattern(options.pattern);
    for (int i = 0; i < std::ssize(network.nodes); ++i) {
      if (options.pattern.empty() || std::regex_match(network.nodes[i].shown_name(), pattern)) nodes.push_back(i);
    }
  } catch (const std::regex_error& error) {
    fail("{} is not a regular expression: {}", quote(options.pattern), error.what());
  }
  if (nodes.empty()) fail("no node's name matches {}", quote(options.pattern));
  std::ranges::stable_sort(nodes, {}, [&](int node) -> const std::string& { return network.nodes[node].shown_name(); });
  return nodes;
}

}  // namespace

std::string dump_nodes(const Network& network, const DumpOptions& options) {
  std::string text;
  for (const int node : chosen_nodes(network, options)) text += dump_node(network, network.nodes[node], options);
  return text;
}

}  // namespace cntk
