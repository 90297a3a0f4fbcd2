#pragma once

#include "graph/graph.h"

namespace cntk {

/// The symbol for the number of samples or sequences in a call.
constexpr std::string_view kBatch = "batch";

/// What the first axis of a port's tensor counts.
enum class Layout {
  tensor,    ///< nothing in particular
  batch,     ///< samples
  sequence,  ///< the frames of all sequences, packed end to end
};

/// Which samples or sequences can share a call, and still get the results that they would get alone.
enum class Batching { any, equal_lengths, single };

/// An input or output, as callers see it. Positions refer to the graph's inputs or outputs.
struct Port {
  std::string name;  ///< what we show: the uid where the name is missing or ambiguous
  std::string uid;
  Layout layout = Layout::tensor;
  Type type;
  int position = -1;
  int offsets = -1;        ///< of a sequence; inputs that share an axis share this
  bool sparse = false;     ///< the model declares the input sparse
  int sparse_starts = -1;  ///< if the graph takes the input as compressed rows; `position` then holds the values
  int sparse_indices = -1;
  bool is_half = false;  ///< in the file
};

/// A recurrent state that a streaming graph takes from the last call and gives to the next.
struct CarriedState {
  int input;
  int output;
};

/// The weights that each kernel of a program has packed, in the order of its steps.
using PackedWeights = std::vector<std::vector<Tensor>>;

/// A model, cut down to the requested outputs. Passes keep the positions of the graph's inputs and outputs.
struct ModelGraph {
  Graph graph;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  /// The model's own precision. Half-precision models are widened on reading, so the graph itself has no halves.
  DType precision = DType::f32;
  Batching batching = Batching::any;
  /// A scalar input that counts calls, if the graph draws random numbers.
  int call_counter = -1;

  std::vector<CarriedState> carried;
  /// With carried state: an input [batch] that is 1 for each sequence that continues, and 0 for one that begins.
  int continues = -1;

  int add_input(const Value& input) {
    graph.inputs.push_back(input);
    return static_cast<int>(graph.inputs.size()) - 1;
  }
  int add_output(const Value& output) {
    graph.outputs.push_back(output);
    return static_cast<int>(graph.outputs.size()) - 1;
  }
};

}  // namespace cntk
