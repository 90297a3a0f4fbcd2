#pragma once

#include "graph/rewrite.h"

// The rules that the passes are made of. Each is a Rule.
namespace cntk::rules {

// algebra.cpp
Values fold_constants(const NodePtr& node, const Uses& uses);
Values drop_identity(const NodePtr& node, const Uses& uses);
Values lower_composite(const NodePtr& node, const Uses& uses);
Values spell_out_outer_products(const NodePtr& node, const Uses& uses);
/// Remembers the nodes that it has seen, so each round needs a new one.
Rule share_subexpressions();

// layout.cpp
Values merge_transposes(const NodePtr& node, const Uses& uses);
Values merge_transposes_across_reshape(const NodePtr& node, const Uses& uses);
Values sink_transposes(const NodePtr& node, const Uses& uses);
Values move_into_indices(const NodePtr& node, const Uses& uses);
Values transpose_into_weights(const NodePtr& node, const Uses& uses);
Values transpose_before_dense(const NodePtr& node, const Uses& uses);
/// Moves a scale, shift or activation of joined layers to each of them, which can then take it in.
Values split_over_concat(const NodePtr& node, const Uses& uses);
Values transpose_to_reshape(const NodePtr& node, const Uses& uses);

// layers.cpp
Values make_dense(const NodePtr& node, const Uses& uses);
Values make_lookup(const NodePtr& node, const Uses& uses);
Values fold_affine_after_layer(const NodePtr& node, const Uses& uses);
Values fold_affine_before_dense(const NodePtr& node, const Uses& uses);
Values fold_dense_into_lookup(const NodePtr& node, const Uses& uses);

// transposed_convolution.cpp
Values convolve_by_phases(const NodePtr& node, const Uses& uses);

// activations.cpp
Values spell_out_powers(const NodePtr& node, const Uses& uses);
Values simplify_mish(const NodePtr& node, const Uses& uses);
Values recognize_clips(const NodePtr& node, const Uses& uses);
Values recognize_activations(const NodePtr& node, const Uses& uses);

// normalization.cpp
Values recognize_normalization(const NodePtr& node, const Uses& uses);
Values normalize_with_channels_last(const NodePtr& node, const Uses& uses);
Values fold_affine_after_normalization(const NodePtr& node, const Uses& uses);

// attention.cpp
Values recognize_attention(const NodePtr& node, const Uses& uses);
Values read_heads_in_place(const NodePtr& node, const Uses& uses);

// rotary.cpp, kv_cache.cpp
Values recognize_rotary(const NodePtr& node, const Uses& uses);
/// Rotary and CacheAppend read their columns in place, and the second takes in the first.
Values append_in_one_pass(const NodePtr& node, const Uses& uses);

// quantization.cpp
/// As fold_constants, but quantised weights stay bytes.
Values fold_unless_quantized(const NodePtr& node, const Uses& uses);
Values prefer_unsigned_bytes(const NodePtr& node, const Uses& uses);
Values drop_requantization(const NodePtr& node, const Uses& uses);
Values reshape_before_dequantizing(const NodePtr& node, const Uses& uses);
Values quantize_before_joining(const NodePtr& node, const Uses& uses);
/// Rounding keeps the order of numbers, so it can wait until max pooling has left fewer.
Values pool_before_rounding(const NodePtr& node, const Uses& uses);
Values recognize_quantized_layer(const NodePtr& node, const Uses& uses);
Values sink_transposes_through_quantization(const NodePtr& node, const Uses& uses);
Values fold_affine_after_quantized_layer(const NodePtr& node, const Uses& uses);

// loops.cpp
Values hoist_invariants(const NodePtr& node, const Uses& uses);
Values tidy_feeds(const NodePtr& node, const Uses& uses);
/// Only for the bodies of loops.
Values split_dense_of_concat(const NodePtr& node, const Uses& uses);
Values slice_before_elementwise(const NodePtr& node, const Uses& uses);

/// A value that is computed from constants alone, as a constant.
Value folded(const Value& value);
/// Whether the value is a fixed run of neighbouring columns of its operand.
bool is_column_slice(const Value& value);
/// Whether the value is a Transpose from channels last to channels first.
bool leaves_channels_last(const Value& value);
/// A Reshape of a Transpose, as a Transpose of a Reshape; any other value as it is. Where the Reshape merges axes that
/// were apart, as a shuffle of channels or pixels does, a Transpose is left inside too. That is done only to keep
/// channels last, and only if `may_copy`.
Value with_transpose_outermost(const Value& value, bool may_copy);
/// Whether the value is rows of a constant matrix.
bool is_embedding(const Value& value);
/// Whether the value is a Dequantize of constants.
bool is_quantized_constant(const Value& value);
/// Whether the value is a Dense, ConvNHWC or Lookup with constant weights and bias, and no epilogue.
bool is_plain_layer(const Value& value);

}  // namespace cntk::rules
