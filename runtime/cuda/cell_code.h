#pragma once

#include <map>
#include <set>

#include "cuda/cell_layout.h"

namespace cntk::cuda {

/// The generated kernel for a recurrence. device/persistent_rnn.cuh describes the scheme.
class CellCode {
 public:
  /// The node outlives this.
  CellCode(const Node& scan, DType weight_type);

  std::string source(const CellLayout& layout) const;
  /// The cell's constants, end to end.
  Tensor constants() const;

  const Cell& cell() const { return cell_; }
  /// Of one sequence at one step.
  int64_t mail_bytes() const { return mail_bytes_; }

 private:
  void reserve_mail(int slot, DType type);
  /// Where an operand lies, from the start of this step's mail.
  int64_t mail_at(const Cell::Operand& operand, DType type) const;
  int state_of(int slot) const;
  std::string buffer(size_t position) const;
  std::string load_code(const Cell::Stage& stage, const Cell::Operand& operand) const;
  std::string post_code(int slot, const std::string& column, const std::string& value) const;
  std::string target_code(const Cell::Target& target, const std::string& value) const;
  std::string products_code(size_t index, const CellLayout::Stage& layout) const;
  std::string stage_code(size_t index, const CellLayout::Stage& layout) const;

  const Node& scan_;
  Cell cell_;
  DType weight_type_;
  std::map<std::pair<int, DType>, int64_t> mail_;  // the place of each slot, in each type in which it is read
  int64_t mail_bytes_ = 0;
  std::set<int> kept_slots_;
};

}  // namespace cntk::cuda
