#include "modules/parameters.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace cntk {
namespace {

bool holds_finite_numbers(const Tensor& tensor) {
  const auto is_finite = [](auto number) { return std::isfinite(number); };
  return tensor.dtype() == DType::f32 ? std::ranges::all_of(std::span(tensor.data<float>(), tensor.size()), is_finite)
                                      : std::ranges::all_of(tensor.to_doubles(), is_finite);
}

}  // namespace

void store_parameters(TrainStep& step, Network& network) {
  const int64_t steps = step.finish();
  std::map<int, Tensor> values;
  for (const Module::Variable& variable : step.module().variables) {
    if (variable.source < 0 || variable.output < 0) continue;
    const NetworkNode& node = network.nodes[variable.source];
    const Tensor& value = values[variable.source] = variable.storage->read();
    if (!holds_finite_numbers(value) && holds_finite_numbers(node.attributes.tensor("value")))
      throw NotFinite(format("an update has left the parameter {} not finite", quote(node.shown_name())), steps - 1);
  }
  for (const auto& [node, value] : values) network.nodes[node].attributes.set("value", value);
}

void load_parameters(TrainStep& step, const Network& network) {
  step.finish();
  for (const Module::Variable& variable : step.module().variables) {
    if (variable.source < 0) continue;
    with_context(quote(variable.name),
                 [&] { variable.storage->write(network.nodes.at(variable.source).attributes.tensor("value")); });
  }
}

}  // namespace cntk
