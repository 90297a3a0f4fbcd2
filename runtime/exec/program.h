#pragma once

#include "exec/device.h"
#include "graph/model_graph.h"

namespace cntk {

/// An optimised graph, scheduled for a device, with its kernels and constants. Immutable, so sessions share it.
struct Program {
  /// A buffer. A Reshape shares its operand's; a value that is needed in both places has two.
  struct Slot {
    Type type;
    Place place;
    std::shared_ptr<std::byte> constant;
  };

  struct Step {
    enum class Kind { host, kernel, loop, control, view, transfer };
    Kind kind;
    NodePtr node;
    std::vector<int> slots;  ///< inputs, then outputs
    size_t input_count;
    std::unique_ptr<Kernel> kernel;
    std::unique_ptr<Program> body, otherwise;
    std::vector<int> released;  ///< slots of this segment that nothing reads after this step
    int stream = 0;
    /// The position of the first of its twins: the kernels and views that differ only in what their operands hold.
    size_t twin = 0;
  };

  /// Steps whose sizes are all known when the first begins. A new segment starts where the host needs a result of the
  /// device, or a size depends on data. The host's steps come first.
  struct Segment {
    std::vector<Step> steps;
    size_t host_steps = 0;
    std::vector<size_t> measuring;     ///< the steps that find sizes, before any of the steps is prepared
    std::vector<std::string> symbols;  ///< all that its steps depend on
    bool replayable = true;            ///< the work that it queues depends on sizes alone
    bool is_multi_stream = false;
  };

  Program(const Graph& graph, const Device& device, const PackedWeights& saved = {});

  /// Gives each layer's kernel the weights that were detached from its node, and frees them one by one.
  void pack(ValueMap<Tensor> detached) const;
  /// What the kernels have packed so far, those in the bodies of loops aside.
  PackedWeights packed() const;

  std::vector<Slot> slots;
  std::vector<Segment> segments;
  std::vector<int> inputs;
  std::vector<int> outputs;
};

}  // namespace cntk
