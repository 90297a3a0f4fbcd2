#pragma once

#include "ops/strided_map.h"

namespace cntk {

namespace op {
extern const Operation matmul, densify;

/// The layers: Dense, Lookup and ConvNHWC. Inputs 1 and 2 are constant weights and a bias along the last axis of the
/// result. Dense and ConvNHWC may have an epilogue: a fourth input that is added, and then an "activation".
extern const Operation dense, lookup;
}  // namespace op

constexpr size_t kWeights = 1;
constexpr size_t kBias = 2;
constexpr size_t kResidual = 3;

/// As NumPy's matmul.
Value matmul(const Value& a, const Value& b);
/// x [..., K] times weights [K, N], plus bias [N].
Value dense(const Value& x, const Value& weights, const Value& bias);

/// Compressed rows as a matrix [rows, width]. Row r has the entries from starts[r] to starts[r + 1].
Value densify(const Value& starts, const Value& indices, const Value& values, const Dim& width);

bool has_epilogue(const Node& layer);
std::optional<Fn> activation_of(const Node& layer);
/// Applies a layer's residual and activation to `sum`, as nodes of their own.
Value apply_epilogue(const Node& layer, Value sum);
/// Adds bias and residual to the result, and activates it, in place. For kernels that can't do so themselves.
StridedMap epilogue_map(const Call& layer);

}  // namespace cntk
