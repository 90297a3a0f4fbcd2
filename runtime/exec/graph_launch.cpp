#include "exec/graph_launch.h"

#include <algorithm>
#include <optional>

#include "exec/arena.h"
#include "graph/rewrite.h"
#include "ops/leaves.h"

namespace cntk {
namespace {

/// One of the launch's buffers, a constant, or else a part of the scratch memory.
struct Location {
  std::optional<size_t> buffer;
  std::shared_ptr<std::byte> constant;
  size_t offset = 0;

  bool is_scratch() const { return !buffer && !constant; }
  void* address(const Buffers& buffers) const {
    if (buffer) return buffers.pointers[*buffer];
    return constant ? constant.get() : static_cast<std::byte*>(buffers.scratch) + offset;
  }
};

struct BoundNode {
  NodePtr node;
  Launch launch;
  std::vector<Location> buffers;
  Location scratch;

  void run(const Buffers& outer) const {
    std::vector<void*> pointers(buffers.size());
    std::ranges::transform(buffers, pointers.begin(), [&](const Location& place) { return place.address(outer); });
    launch.run({pointers.data(), node->inputs().size(), scratch.address(outer)});
  }
};

}  // namespace

Launch graph_launch(const Graph& graph, const Sizes& sizes, const Device& device,
                    const std::function<Launch(const Call&)>& bind) {
  ValueMap<Location> locations;
  size_t position = 0;
  for (const Values* values : {&graph.inputs, &graph.outputs}) {
    for (const Value& value : *values) locations[value].buffer = position++;
  }
  const Uses uses(graph);
  ValueMap<int> reads;
  ArenaPlanner planner;
  std::vector<BoundNode> steps;
  for (const NodePtr& node : sorted_nodes(graph.outputs)) {
    if (const Tensor* known = constant_of({node, 0}); known != nullptr && !locations.contains({node, 0}))
      locations[{node, 0}].constant = device.upload(*known);
    if (node->is(op::input) || node->is(op::constant)) continue;
    const Call call(*node, sizes);
    BoundNode step{node};
    for (const Value& input : node->inputs()) step.buffers.push_back(locations.at(input));
    for (const Value& result : outputs_of(node)) {
      const auto [place, is_new] = locations.try_emplace(result);
      if (is_new)
        place->second.offset = planner.acquire(element_count(call.out[result.index]) * size_of(result.dtype()));
      step.buffers.push_back(place->second);
    }
    if (std::ranges::any_of(call.out, [](const Extents& extents) { return element_count(extents) > 0; })) {
      step.launch = bind(call);
      planner.release(step.scratch.offset = planner.acquire(step.launch.scratch_bytes));
      steps.push_back(std::move(step));
    }
    for (const Value& input : node->inputs()) {
      if (++reads[input] == uses.count(input) && locations[input].is_scratch())
        planner.release(locations[input].offset);
    }
  }
  const bool serves_twins = std::ranges::all_of(steps, [](const BoundNode& step) { return step.launch.serves_twins; });
  return {[steps = std::move(steps)](const Buffers& buffers) {
            for (const BoundNode& step : steps) step.run(buffers);
          },
          planner.peak(), serves_twins};
}

namespace {

class PartsKernel final : public Kernel {
 public:
  PartsKernel(const Device& device, const Node& node) : device_(device) {
    // Each is a value of its own, even if two operands are the same.
    for (const Value& operand : node.inputs())
      graph_.inputs.push_back(operand.is(op::constant) ? constant(*constant_of(operand)) : input(operand.type()));
    graph_.outputs = node.operation().decompose(Node(node.operation(), graph_.inputs, node.attributes()));
    for (const NodePtr& part : sorted_nodes(graph_.outputs)) {
      if (part->inputs().empty()) continue;
      kernels_.emplace(part.get(), device.compile(*part)).first->second->prepare({});
    }
  }

  Launch bind(const Call& call, Stream& stream) const override {
    return graph_launch(graph_, call.sizes, device_,
                        [&](const Call& part) { return kernels_.at(part.node)->bind(part, stream); });
  }

  bool foresee(const Call& call, Stream& stream) const override {
    bool serves_twins = true;
    for (const auto& [part, kernel] : kernels_) serves_twins &= kernel->foresee(Call(*part, call.sizes), stream);
    return serves_twins;
  }

 private:
  const Device& device_;
  Graph graph_;
  std::unordered_map<const Node*, std::unique_ptr<Kernel>> kernels_;
};

}  // namespace

std::unique_ptr<Kernel> kernel_of_parts(const Device& device, const Node& node) {
  return std::make_unique<PartsKernel>(device, node);
}

}  // namespace cntk
