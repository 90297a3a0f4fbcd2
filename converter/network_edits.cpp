#include "converter/network_edits.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "converter/onnx_file.h"
#include "formats/cntk/recurrence.h"

namespace cntk::converter {

std::vector<int> in_order(const Network& network, const std::vector<int>& outputs) {
  Network acyclic{network.nodes};
  std::vector<int> needed;
  for (const std::vector<int>& group : strongly_connected_groups(network, outputs)) {
    for (const int member : group) {
      NetworkNode& node = acyclic.nodes[member];
      const bool is_delay = node.operation == "PastValue" || node.operation == "FutureValue";
      if (is_delay && !node.inputs.empty() && std::ranges::count(group, node.inputs[0]) != 0)
        node.inputs.erase(node.inputs.begin());
      needed.push_back(member);
    }
  }
  // Nodes that are in order already keep it, so that writing a file again changes nothing.
  std::ranges::sort(needed);
  std::vector<int> order;
  for (const std::vector<int>& group : strongly_connected_groups(acyclic, needed)) {
    if (group.size() > 1)
      fail("node {} is on a cycle without a PastValue or FutureValue", quote(network.nodes[group[0]].shown_name()));
    order.push_back(group[0]);
  }
  return order;
}

Attributes input_attributes(DType dtype, const Shape& sample, bool has_batch) {
  Ints shape;
  for (const Dim& size : sample) shape.insert(shape.begin(), size.is_constant() ? size.constant() : -1);
  Attributes attributes{{"shape", shape}, {"dtype", dtype}, {"batch", has_batch}, {"sparse", false}};
  if (!is_static(sample) || product(sample) == 0) attributes.set("named_sizes", sample);
  return attributes;
}

Network cut(const Network& network, const std::vector<int>& outputs) {
  std::vector<int> kept = in_order(network, outputs);
  std::ranges::sort(kept);
  const auto renumbered = [&](const std::vector<int>& nodes) {
    std::vector<int> result;
    for (const int node : nodes) {
      if (std::ranges::binary_search(kept, node))
        result.push_back(static_cast<int>(std::ranges::lower_bound(kept, node) - kept.begin()));
    }
    return result;
  };
  Network part{.roots = renumbered(outputs), .upgrades = network.upgrades};
  for (const int index : kept) {
    NetworkNode& node = part.nodes.emplace_back(network.nodes[index]);
    node.inputs = renumbered(node.inputs);
    node.judged = renumbered(node.judged);
  }
  for (const auto& [tag, nodes] : network.tags) part.tags[tag] = renumbered(nodes);
  part.tags["output"] = part.roots;
  return part;
}

void set_precision(Network& network, DType precision, std::vector<std::string>& notes) {
  const std::set<std::string_view> multiply{"Convolution",       "Gather", "LookupTable",
                                            "OptimizedRNNStack", "Times",  "TransposeTimes"};
  std::set<int> weights;
  for (NetworkNode& node : network.nodes) {
    if (node.attributes.has("dtype") && !is_real(node.attributes.dtype("dtype"))) continue;
    if (node.attributes.has("dtype")) node.attributes.set("dtype", DType::f32);
    if (node.attributes.has("newDataType")) node.attributes.set("newDataType", 1);
    if (node.operation == "Parameter")
      node.attributes.set("value", node.attributes.tensor("value").converted(DType::f32));
    // A Gather's first operand is its indices.
    if (multiply.contains(node.operation) && !node.inputs.empty())
      weights.insert(node.inputs.begin() + (node.operation == "Gather" ? 1 : 0), node.inputs.end());
  }
  for (const int index : precision == DType::f16 ? weights : std::set<int>{}) {
    NetworkNode& node = network.nodes[index];
    if (node.operation != "Parameter") continue;
    if (fits_in_half(node.attributes.tensor("value"))) {
      node.attributes.set("dtype", DType::f16);
    } else {
      notes.push_back(format("{} is out of range for fp16, so it stays in fp32", quote(node.shown_name())));
    }
  }
}

}  // namespace cntk::converter
