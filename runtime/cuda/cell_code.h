#pragma once

#include "exec/cell.h"

namespace cntk::cuda {

/// The generated kernel for a recurrence, and its weights in the order in which the kernel reads them.
/// device/cell.cuh describes the scheme.
class CellCode {
 public:
  static constexpr int64_t kWarps = 16;
  static constexpr int64_t kTile = 16;
  static constexpr int64_t kTileRows = 8;
  /// The sums of a stage live in registers, and pass through 64 KiB of shared memory, which every card has.
  static constexpr int64_t kMostGates = 8;

  static int64_t gates_of(const Cell::Stage& stage);

  CellCode(const Node& scan, DType weight_type);

  /// With `resident`, each block keeps its weights in shared memory.
  std::string source(bool resident) const;
  Tensor packed_weights() const;
  /// The biases and the cell's constants, end to end.
  Tensor constants() const;

  int64_t row_width() const { return cell_.row_width; }
  int64_t most_tiles() const;
  /// The bytes of weights that the busiest of a team's blocks owns.
  int64_t share_bytes(int64_t members) const;
  /// The shared memory that a block needs besides.
  int64_t partial_sum_bytes() const;

 private:
  int64_t tile_bytes(const Cell::Stage& stage) const;
  int64_t place_of(const Tensor& constant) const;
  int64_t place_of_bias(const Cell::Gate& gate) const { return place_of(gate.bias) + gate.column; }
  std::string operand_code(const Cell::Operand& operand) const;
  std::string stage_code(size_t index) const;

  Cell cell_;
  DType weight_type_;
  bool reverse_;
  size_t inputs_;
  size_t outputs_;
  std::vector<Tensor> constants_;
};

}  // namespace cntk::cuda
