#pragma once

#include "graph/rewrite.h"

namespace cntk {

/// What the passes need to know about the device.
struct Target {
  /// Whether the device has a kernel for the node as it stands. What it declines is decomposed.
  std::function<bool(const Node&)> accepts;
  /// float16 or bfloat16 to multiply in half precision.
  DType precision = DType::f32;
  /// Whether the device would run the stages of a Scan side by side. Empty if it never does.
  std::function<bool(const Node&)> overlaps_stages;
  /// The device has half precision only in layers with constant weights and one group, which round what they read.
  bool has_only_half_layers = false;
  /// Whether a layer is to take in its epilogue. Empty if all are.
  std::function<bool(const Node&)> fuses_epilogue;
};

/// Runs every pass. With CNTK_PRINT_PASSES set in the environment, prints the graph after each.
void optimize(Graph& graph, const Target& target);

// The passes, in order.

/// Finds the activations, normalisations, attention and quantised layers that exporters spell out.
void recognize(Graph& graph);
/// Multiplies real operands by quantised weights as they are, where the device can. Otherwise simplify() widens them.
void keep_weights_quantized(Graph& graph, const Target& target);
/// Folds constants and linear layers, shares subexpressions, settles on channels last, and hoists out of loops.
void simplify(Graph& graph, const Target& target);
/// Stops each Scan from emitting what nothing reads.
void prune_scans(Graph& graph);
/// Runs the rules until nothing changes, sharing subexpressions as it goes. Bodies of loops get `body_rules` as well.
void simplify_with(Graph& graph, const std::vector<Rule>& rules, const std::vector<Rule>& body_rules);
/// Keeps only some rows of an attention mask that is computed from smaller operands, and none that only repeat.
void bound_attention_masks(Graph& graph);
/// Joins the gathers of padding and interpolation, where the device has a kernel for the result.
void fuse_gathers(Graph& graph, const Target& target);
/// A Concat that adds one operand to those of another, as in a DenseNet, copies that one's result instead of its parts.
void extend_earlier_joins(Graph& graph);
/// Moves a residual sum, an activation and quantisation into the layer that feeds them.
void fuse_epilogues(Graph& graph, const Target& target);
/// Merges layers that read the same operand, such as the gates of a cell, into one.
void merge_sibling_layers(Graph& graph);
/// Joins Scans that feed each other frame by frame, where the device then overlaps them.
void stack_scans(Graph& graph, const Target& target);
/// Merges elementwise nodes of one shape, and the slices that they read, into one.
void fuse_elementwise(Graph& graph);
void decompose_declined(Graph& graph, const Target& target);
/// Widens the dense layers that feed only another, to sizes that suit tensor cores.
void align_hidden_layers(Graph& graph);
/// Keeps the operands and results of products in `half`. Reductions, recurrent state and indices stay in float32.
void lower_to_half(Graph& graph, DType half);
/// The same for the weights of plain layers, and for what passes between such layers: directly, or through depthwise
/// layers, attention, max pooling and copies.
void lower_layers_to_half(Graph& graph, DType half);
/// In a graph with a KV cache, gives each layer its normalisation and its gate, where the device has a kernel for that.
void fuse_decoder_layers(Graph& graph, const Target& target);
/// Adds up the columns of an elementwise result as it is made, where the device can.
void sum_in_maps(Graph& graph, const Target& target);

/// Takes the weights out of the layers that keep a packed copy, so that each can be freed as soon as it is packed.
/// A constant with no elements stays in their place. Returns the weights of each layer.
ValueMap<Tensor> detach_weights(Graph& graph, const std::function<bool(const Node&)>& packs_weights);

/// Applies a pass to the body of each Scan, or of each StepLoop.
void for_each_body(Graph& graph, const Operation& loop, const std::function<void(Graph&)>& pass);

}  // namespace cntk
