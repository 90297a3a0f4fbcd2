#pragma once

#include "cuda/cell_layout.h"

namespace cntk::cuda {

/// A cell's weights in the order in which its kernel reads them: by stage, tile, product, 16 inputs, and gate.
class CellWeights {
 public:
  static constexpr int kPieceSize = CellLayout::kTile * CellLayout::kTile;

  /// The cell outlives this.
  CellWeights(const Cell& cell, DType type);

  /// With zeros for those that are fed.
  Tensor packed() const;
  /// If weights are fed, a kernel packs them before each call, with kPieceSize threads for each row of pieces().
  /// It takes a PiecePacking, and the addresses of the node's `inputs`.
  std::string packing_source(size_t inputs) const;
  Tensor pieces() const;

 private:
  const Cell& cell_;
  DType type_;
  std::vector<WeightPiece> pieces_;
};

}  // namespace cntk::cuda
