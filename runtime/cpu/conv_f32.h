#pragma once

#include "cpu/gemm_f32.h"

// Microkernels for the layers whose outputs would leave most lanes of a GEMM's vectors idle. Each takes a tile whose
// rows have origins, and which has a bias.
namespace cntk::cpu {

/// The most rows of weights that a thin layer takes at once.
constexpr int64_t kThinColumns = 4;

/// Vectors run along the depth. `b` has a row for each of at most kThinColumns columns.
void multiply_thin(const GemmTile& tile);

/// For groups of `depth` inputs and as many outputs, several to a vector. The depth is a multiple of 4, each run is a
/// tap, and the tile has at most a vector of columns.
///
/// Each input is multiplied in its own lane, and the sums are rotated within their groups once, at the end. So `b` is
/// [depth / 4, taps, 4, lanes], and vector r of a tap has the weight from each input to the output r places before it.
void multiply_small_groups(const GemmTile& tile);

}  // namespace cntk::cpu
