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

  CellCode(const Node& scan, DType weight_type);

  /// With `resident`, each block keeps its weights in shared memory.
  std::string source(bool resident) const;
  /// With zeros for those that are fed.
  Tensor packed_weights() const;
  /// If weights are fed, a kernel packs them before each call, with a block of threads for each row of pieces().
  /// It takes those, packed_weights(), the place for the result, and the call's buffers.
  std::string packing_source() const;
  Tensor pieces() const;
  /// The cell's constants, end to end.
  Tensor constants() const;

  bool has_fed_weights() const { return cell_.has_fed_weights; }
  int64_t row_width() const { return cell_.row_width; }
  int64_t most_tiles() const;
  /// The bytes of weights that the busiest of a team's blocks owns.
  int64_t share_bytes(int64_t members) const;
  /// The shared memory that a block needs besides.
  int64_t partial_sum_bytes() const;

 private:
  int64_t tile_bytes(const Cell::Stage& stage) const;
  int64_t place_of(int constant) const;
  std::string operand_code(const Cell::Operand& operand) const;
  std::string target_code(const Cell::Target& target) const;
  std::string stage_code(size_t index) const;

  Cell cell_;
  DType weight_type_;
  bool reverse_;
  size_t inputs_;
  size_t outputs_;
};

}  // namespace cntk::cuda
