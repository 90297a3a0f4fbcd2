#include "formats/cntk/crop_offsets.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "base/budget.h"
#include "base/error.h"
#include "formats/cntk/geometry.h"

namespace cntk {
namespace {

/// Position p of the crop's operand lies at scale * p + shift in an earlier node.
struct Placement {
  double scale = 1;
  double shift = 0;
};
using Placements = std::array<Placement, 2>;

Placements through_window(const Translator& translator, int index, Placements placements) {
  const NetworkNode& node = translator.network.nodes[index];
  const bool is_convolution = node.operation == "Convolution";
  const bool widens = node.operation == "Unpooling" || node.attributes.flag("transpose");
  const Shape wide = translator.variables[widens ? index : node.inputs.back()].sample();
  const Ints kernel = is_convolution ? kernel_of_convolution(node.attributes,
                                                             translator.variables[node.inputs[0]].sample(), wide.size())
                                     : node.attributes.ints(widens ? "unpoolingWindowShape" : "poolingWindowShape");
  const Window window = Geometry(node.attributes, kernel, wide, is_convolution).sliding_over(wide);
  if (window.rank() < 2) fail("the offsets can't be found through a window of one axis");
  for (size_t i = 0; i < placements.size(); ++i) {
    const size_t axis = window.rank() - 1 - i;
    const auto stride = static_cast<double>(window.strides[axis]);
    const double centre =
        static_cast<double>(window.span(axis) - 1) / 2 - static_cast<double>(window.pads[axis].constant());
    const auto [scale, shift] = placements[i];
    placements[i] = widens ? Placement{scale / stride, (shift - centre) / stride}
                           : Placement{scale * stride, shift * stride + centre};
  }
  return placements;
}

/// Every node that keeps the image's geometry behind `start`, nearest first.
std::vector<std::pair<int, Placements>> trace_back(Translator& translator, int start) {
  std::vector<std::pair<int, Placements>> found{{start, {}}};
  std::vector<bool> seen(translator.network.nodes.size());
  for (size_t next = 0; next < found.size(); ++next) {
    Budget::spend(Resource::nodes, 1);  // Each crop traces back again through all before it.
    auto [index, placements] = found[next];
    const NetworkNode& node = translator.network.nodes[index];
    std::vector<int> inputs = node.inputs;
    if (node.operation == "Convolution" || node.operation == "Pooling" || node.operation == "Unpooling") {
      placements = through_window(translator, index, placements);
      inputs = std::vector{node.operation == "Convolution" ? inputs.back() : inputs.front()};
    } else if (node.operation == "Crop") {
      Variables operands;
      for (const int input : inputs) operands.push_back(translator.variables[input]);
      const Ints offsets =
          node.attributes.has("offset") ? node.attributes.ints("offset") : crop_offsets({translator, node, operands});
      for (size_t i = 0; i < placements.size(); ++i) placements[i].shift += static_cast<double>(offsets[i]);
      inputs.resize(1);
    }
    for (const int input : inputs) {
      if (seen[input] || translator.network.nodes[input].operation == "Parameter") continue;
      seen[input] = true;
      found.emplace_back(input, placements);
    }
  }
  return found;
}

}  // namespace

Ints crop_offsets(const TranslateContext& crop) {
  const std::vector<int>& inputs = crop.node.inputs;
  if (crop[0].axes == Variable::Axes::step || crop[1].axes == Variable::Axes::step)
    refuse("a crop in a recurrence needs its offsets given");
  const auto cropped = trace_back(crop.translator, inputs[0]);
  for (const auto& [node, reference] : trace_back(crop.translator, inputs[1])) {
    // Two more operands name nodes that are to count as one.
    const int partner = inputs.size() == 4 && node == inputs[3] ? inputs[2] : node;
    const auto shared = std::ranges::find(cropped, partner, &std::pair<int, Placements>::first);
    if (shared == cropped.end()) continue;
    Ints offsets;
    for (size_t i = 0; i < reference.size(); ++i) {
      const Placement& own = shared->second[i];
      if (std::abs(own.scale / reference[i].scale - 1) > 1e-6) fail("the operands are at different scales");
      offsets.push_back(static_cast<int64_t>((reference[i].shift - own.shift) / own.scale + 1e-6));
    }
    return offsets;
  }
  fail("the operands have no node in common, so the offsets are unknown");
}

}  // namespace cntk
