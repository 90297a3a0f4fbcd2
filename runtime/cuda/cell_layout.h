#pragma once

#include "cuda/chip.h"
#include "cuda/device/arguments.h"
#include "exec/cell.h"

namespace cntk::cuda {

/// How a team of blocks shares the stages of a cell. device/persistent_rnn.cuh describes the scheme.
struct CellLayout {
  static constexpr int64_t kWarps = kCellWarps;
  static constexpr int64_t kTile = kCellTile;
  static constexpr int64_t kVectorBytes = 16;

  /// A few sequences are soonest done by many blocks. Many are by small teams, which take more rows at once.
  enum class Aim : uint8_t { latency, throughput };

  /// Sizes are in blocks of 16 inputs, and places in bytes.
  struct Product {
    int64_t blocks;
    int64_t held;       ///< how many a warp keeps in registers
    int64_t staged_at;  ///< in a row of the stage's sources
    int64_t shared_at;  ///< of the other weights; -1 if they stay in global memory
  };

  struct Stage {
    int64_t members;  ///< the blocks that serve it
    int64_t tiles;    ///< for each of them
    int64_t parts;    ///< the warps that share the inputs of a tile
    int64_t rows;     ///< the sequences in one pass
    int64_t pitch;    ///< the bytes in a row of its sources
    int64_t shared_bytes;
    bool is_on_chip;
    std::vector<Product> products;
  };

  CellLayout(const Cell& cell, DType weight_type, const Chip& chip, Aim aim);

  int64_t members() const;
  int64_t shared_bytes() const;
  bool fits(const Chip& chip) const { return members() <= chip.processors && shared_bytes() <= chip.shared_bytes; }
  bool is_on_chip() const;

  std::vector<Stage> stages;
};

/// The weights of 16 columns of a stage.
int64_t tile_bytes(const Cell::Stage& stage, DType weight_type);

}  // namespace cntk::cuda
