#include "cuda/cell_layout.h"

#include <algorithm>
#include <numeric>

namespace cntk::cuda {
namespace {

constexpr int64_t kWarps = CellLayout::kWarps;
constexpr int64_t kTile = CellLayout::kTile;

int64_t blocks_of(const Cell::Product& product) { return ceil_div(product.source.width, kTile); }
int64_t tiles_of(const Cell::Stage& stage) { return ceil_div(stage.width, kTile); }

CellLayout::Stage arranged(const Cell::Stage& stage, DType type, int64_t members, int64_t rows, bool is_on_chip) {
  constexpr int64_t kSpanBytes = 1024;
  constexpr int64_t kBankBytes = 128;
  const auto element = static_cast<int64_t>(size_of(type));
  CellLayout::Stage layout{members, ceil_div(tiles_of(stage), members), 1, rows, 0, 0, is_on_chip};
  for (const Cell::Product& product : stage.products)
    layout.parts = std::clamp(ceil_div(blocks_of(product), 2), layout.parts, kWarps / layout.tiles);
  for (const Cell::Product& product : stage.products) {
    layout.products.push_back({blocks_of(product), 0, layout.pitch, -1});
    layout.pitch += round_up(blocks_of(product), layout.parts) * kTile * element;
  }
  // Four neighbouring rows then lie in different banks.
  if (layout.pitch > 0) layout.pitch = round_up(layout.pitch, kBankBytes) + kBankBytes / 4;
  const int64_t partial_sums = layout.parts * stage.gate_count() * rows * (layout.tiles * kTile + 4);
  layout.shared_bytes = kSpanBytes + rows * layout.pitch + partial_sums * static_cast<int64_t>(sizeof(float));

  // Of each thread's 255 registers.
  int64_t spare_bytes = int64_t{rows > 16 ? 96 : rows > 8 ? 120 : 144} * 4 * 32;
  for (size_t i = 0; i < layout.products.size(); ++i) {
    CellLayout::Product& product = layout.products[i];
    const int64_t depth = ceil_div(product.blocks, layout.parts);
    const int64_t block_bytes = std::ssize(stage.products[i].gates) * kTile * kTile * element;
    product.held = std::min(depth, spare_bytes / block_bytes);
    spare_bytes -= product.held * block_bytes;
    if (!is_on_chip) continue;
    product.shared_at = layout.shared_bytes;
    layout.shared_bytes += layout.tiles * layout.parts * (depth - product.held) * block_bytes;
  }
  return layout;
}

/// The most rows with which the weights are on the chip; failing that, the most that fit at all.
CellLayout::Stage fitted(const Cell::Stage& stage, DType type, int64_t members, int64_t most_rows, const Chip& chip) {
  constexpr int64_t kMostOperandsInRegisters = 48;
  const int64_t fewest_rows = is_half(type) ? 8 : 4;
  const int64_t row_operands =
      ceil_div(tiles_of(stage), members) * kTile *
      std::ranges::count_if(stage.operands, [](const Cell::Operand& operand) {
        return operand.kind != Cell::Operand::Kind::product && operand.kind != Cell::Operand::Kind::constant;
      });
  while (most_rows > fewest_rows && most_rows * row_operands > kMostOperandsInRegisters * kWarps * 32) most_rows /= 2;
  CellLayout::Stage layout{};
  for (const bool is_on_chip : {true, false}) {
    for (int64_t rows = most_rows; rows >= fewest_rows; rows /= 2) {
      layout = arranged(stage, type, members, rows, is_on_chip);
      if (layout.shared_bytes <= chip.shared_bytes) return layout;
    }
  }
  return layout;
}

/// The blocks for each stage: so many that none has more than `wanted` bytes of weights, or as near as the card allows.
Ints share_blocks(const Cell& cell, DType type, int64_t wanted, int64_t processors) {
  const auto members_for = [&](const Cell::Stage& stage, int64_t bytes) {
    // The scalar code of a tile takes about as long as this many bytes of weights do.
    constexpr int64_t kLeastTileBytes = 8 << 10;
    const int64_t tiles = bytes / std::max(tile_bytes(stage, type), kLeastTileBytes);
    return ceil_div(tiles_of(stage), std::clamp<int64_t>(tiles, 1, kWarps));
  };
  Ints members(cell.stages.size());
  int64_t spare = -1;
  for (int64_t bytes = wanted; spare < 0 && bytes < INT32_MAX; bytes += bytes / 8) {
    spare = processors;
    for (size_t i = 0; i < members.size(); ++i) spare -= members[i] = members_for(cell.stages[i], bytes);
  }
  // Spare processors go to the stages that need the fewest to take a tile off each block.
  while (true) {
    std::pair<int64_t, size_t> cheapest{spare + 1, 0};
    for (size_t i = 0; i < members.size(); ++i) {
      const Cell::Stage& stage = cell.stages[i];
      if (members[i] >= members_for(stage, wanted)) continue;
      const int64_t tiles = ceil_div(tiles_of(stage), members[i]);
      cheapest = std::min(cheapest, {ceil_div(tiles_of(stage), tiles - 1) - members[i], i});
    }
    if (cheapest.first > spare) return members;
    members[cheapest.second] += cheapest.first;
    spare -= cheapest.first;
  }
}

}  // namespace

int64_t tile_bytes(const Cell::Stage& stage, DType weight_type) {
  int64_t blocks = 0;
  for (const Cell::Product& product : stage.products) blocks += blocks_of(product) * std::ssize(product.gates);
  return blocks * kTile * kTile * static_cast<int64_t>(size_of(weight_type));
}

CellLayout::CellLayout(const Cell& cell, DType weight_type, const Chip& chip, Aim aim) {
  const Ints shares = share_blocks(cell, weight_type, aim == Aim::latency ? 32 << 10 : 160 << 10, chip.processors);
  // A team that fills the card has every sequence, and more passes let its stages work at the same time.
  const bool fills_card = 2 * std::reduce(shares.begin(), shares.end()) > chip.processors;
  const int64_t rows = aim == Aim::latency ? 8 : fills_card ? 16 : 32;
  for (size_t i = 0; i < shares.size(); ++i)
    stages.push_back(fitted(cell.stages[i], weight_type, shares[i], rows, chip));
}

int64_t CellLayout::members() const {
  int64_t total = 0;
  for (const Stage& stage : stages) total += stage.members;
  return total;
}

int64_t CellLayout::shared_bytes() const {
  int64_t most = 0;
  for (const Stage& stage : stages) most = std::max(most, stage.shared_bytes);
  return most;
}

bool CellLayout::is_on_chip() const { return std::ranges::all_of(stages, &Stage::is_on_chip); }

}  // namespace cntk::cuda
