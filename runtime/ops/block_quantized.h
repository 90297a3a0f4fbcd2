#pragma once

#include "graph/graph.h"

// Weights of 4 or 8 bits, with a scale and a zero for each block of a column, as language models store them.
namespace cntk {

namespace op {
/// A Dense whose inputs are x, the codes, the bias, the scales, the zeros, and perhaps a residual. Columns are kept in
/// panels, the last padded. The codes are uint32 [panels, words, kPanelColumns], each word with the next rows of its
/// column, lowest bits first. Scales and zeros are float32 [panels, blocks, kPanelColumns]; one zero may serve for all.
/// With "int8_operand", a kernel may round x to 8 bits, with a scale for each block or for a part of one.
extern const Operation block_quantized_dense;

/// What unpack_bits() makes of a constant. It is folded only once the layers have taken their weights as they are.
extern const Operation unpack_bits;
}  // namespace op

constexpr size_t kBlockScales = 3;
constexpr size_t kBlockZeros = 4;
constexpr int64_t kPanelColumns = 64;
constexpr int64_t kWordBits = 32;

/// A uint8 for each of the codes that are packed along the last axis of uint8 or uint32, lowest bits first.
Value unpack_bits(const Value& packed, int64_t bits);

}  // namespace cntk
