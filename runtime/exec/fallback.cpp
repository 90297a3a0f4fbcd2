#include "exec/fallback.h"

#include "exec/graph_launch.h"
#include "graph/rewrite.h"
#include "ops/attention_masks.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"

namespace cntk {
namespace {

/// The node by itself, on new inputs.
Graph alone(const Node& node) {
  Graph graph;
  for (const Value& operand : node.inputs()) graph.inputs.push_back(input(operand.type()));
  graph.outputs = apply_all(node.operation(), graph.inputs, node.attributes());
  return graph;
}

/// The results keep the types in which they are stored.
Values decompose(const NodePtr& node, const Uses& /*uses*/) {
  Values results = node->operation().decompose != nullptr ? node->operation().decompose(*node) : Values{};
  for (size_t i = 0; i < results.size(); ++i) results[i] = cast(results[i], node->types()[i].dtype);
  return results;
}

class FallbackKernel final : public Kernel {
 public:
  FallbackKernel(const Device& device, std::unique_ptr<Kernel> tuned, PlainBinder plain)
      : device_(device), tuned_(std::move(tuned)), plain_(std::move(plain)) {}

  void prepare(std::span<const Tensor> saved) override {
    if (tuned_) tuned_->prepare(saved);
  }
  void pack(const Tensor& weights) override { tuned_->pack(weights); }
  std::vector<Tensor> packed() const override { return tuned_ ? tuned_->packed() : std::vector<Tensor>{}; }

  Launch bind(const Call& call, Stream& stream) const override {
    if (lacks_mask_rows(call)) return bind_in_parts(call, stream);
    if (Launch launch = tuned_ ? tuned_->bind(call, stream) : Launch{}; launch.run) return launch;
    if (call.node->operation().decompose == nullptr) return plain_(call, stream);
    Graph graph = alone(*call.node);
    if (!rewrite(graph, decompose)) return plain_(call, stream);
    while (rewrite(graph, decompose)) {
    }
    return graph_launch(graph, call.sizes, device_, [&](const Call& part) { return plain_(part, stream); });
  }

  bool foresee(const Call& call, Stream& stream) const override {
    if (lacks_mask_rows(call)) return true;
    // A kernel that does not answer for its twins may have declined.
    return (tuned_ && tuned_->foresee(call, stream)) || bind(call, stream).serves_twins;
  }

 private:
  Launch bind_in_parts(const Call& call, Stream& stream) const {
    Graph graph = alone(*call.node);
    graph.outputs = {attention_in_parts(Call(*graph.outputs[0].node, call.sizes))};
    return graph_launch(graph, call.sizes, device_, [&](const Call& part) {
      const std::shared_ptr<Kernel> kernel = device_.compile(*part.node);
      kernel->prepare({});
      Launch launch = kernel->bind(part, stream);
      launch.run = [kernel, run = std::move(launch.run)](const Buffers& buffers) { run(buffers); };
      return launch;
    });
  }

  const Device& device_;
  std::unique_ptr<Kernel> tuned_;
  PlainBinder plain_;
};

}  // namespace

std::unique_ptr<Kernel> with_fallback(const Device& device, std::unique_ptr<Kernel> tuned, PlainBinder plain) {
  return std::make_unique<FallbackKernel>(device, std::move(tuned), std::move(plain));
}

}  // namespace cntk
