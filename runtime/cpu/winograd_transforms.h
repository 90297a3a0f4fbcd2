#pragma once

#include "cpu/vector_ops.h"

// Winograd's F(4x4, 3x3) gets a 4x4 tile of a convolution from a 6x6 patch with 36 products instead of 144.
// Along one axis, F(4, 3) gets 4 results from a patch of 6 with 6 products instead of 12.
namespace cntk::cpu {

constexpr int64_t kTileSide = 4;
constexpr int64_t kPatchSide = 6;
constexpr int64_t kPatchTerms = kPatchSide * kPatchSide;

/// The polynomials are evaluated at 0, at plus and minus each of these, and at infinity. These two lose far less to
/// rounding than 1 and 2 do.
constexpr float kNearPoint = 0.625F;
constexpr float kFarPoint = 1.5F;

/// What becomes of the sums of a tile.
struct WinogradTile {
  const float* sums;  ///< padded to whole vectors
  int64_t term_stride;
  const float* bias;    ///< padded too
  const float* addend;  ///< laid out like the result; may be null
  float* result;
  int64_t line_stride, pixel_stride;
  int64_t height, width, channels;  ///< at an edge, less than the whole tile is wanted
  Activation activation;
};

struct WinogradOps {
  /// Turns a patch of pixels into its terms, each of which is padded to whole vectors.
  void (*spread)(const float* patch, int64_t line_stride, int64_t pixel_stride, int64_t channels, float* terms,
                 int64_t term_stride);
  /// False if a sum is huge or not finite. The method mixes all the pixels of a patch, so one such pixel spoils results
  /// whose windows don't hold it.
  bool (*collect)(const WinogradTile& tile);
};

/// For one axis or two.
const WinogradOps& winograd_ops(size_t axes);

}  // namespace cntk::cpu
