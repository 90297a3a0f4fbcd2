#include "cuda/cell_weights.h"

#include "base/error.h"

namespace cntk::cuda {
namespace {

constexpr int64_t kTile = CellLayout::kTile;

/// The input and the column, within a block of 16 by 16, of the weight at a position in memory.
std::pair<int64_t, int64_t> place_in_block(int64_t position, bool for_tensor_cores) {
  if (!for_tensor_cores) return {position / 64 % 2 * 8 + position / 128 * 4 + position % 4, position / 4 % kTile};
  // A lane's four registers, with the inputs reordered so that it reads four neighbours of the state.
  const int64_t lane = position / 8;
  const int64_t which = position / 2 % 4;
  return {lane % 4 * 4 + which / 2 * 2 + position % 2, lane / 4 + which % 2 * 8};
}

}  // namespace

CellWeights::CellWeights(const Cell& cell, DType type) : cell_(cell), type_(type) {
  for (const Cell::Stage& stage : cell.stages) {
    for (int64_t column = 0; column < stage.width; column += kTile) {
      for (const auto& [source, gates] : stage.products) {
        for (int64_t row = 0; row < source.width; row += kTile) {
          for (const Cell::Gate& gate : gates) {
            pieces_.push_back({gate.is_fed ? 1 : 0, gate.matrix,
                               row * gate.row_stride + (gate.column + column) * gate.column_stride, gate.row_stride,
                               gate.column_stride, source.width - row, stage.width - column});
          }
        }
      }
    }
  }
}

Tensor CellWeights::packed() const {
  const Tensor all(DType::f32, {std::ssize(pieces_) * kPieceSize});
  auto* next = all.data<float>();
  for (const auto& [is_fed, matrix, offset, row_stride, column_stride, rows, columns] : pieces_) {
    for (int64_t position = 0; position < kPieceSize; ++position) {
      const auto [row, column] = place_in_block(position, is_half(type_));
      const bool is_known = is_fed == 0 && row < rows && column < columns;
      *next++ = is_known ? cell_.matrices[matrix].data<float>()[offset + row * row_stride + column * column_stride] : 0;
    }
  }
  return all.converted(type_);
}

Tensor CellWeights::pieces() const {
  return Tensor::copy_of(pieces_.data(), DType::i64, {std::ssize(pieces_), sizeof(WeightPiece) / sizeof(int64_t)},
                         DType::i64);
}

std::string CellWeights::packing_source(size_t inputs) const {
  std::string places;
  for (int64_t position = 0; position < kPieceSize; ++position) {
    const auto [row, column] = place_in_block(position, is_half(type_));
    places += format("{},", row * kTile + column);
  }
  return format(R"(struct Buffers {{ float* at[{0}]; }};
__device__ const uint8 places[] = {{{1}}};
extern "C" __global__ void run(const PiecePacking<{2}> packing, const __grid_constant__ Buffers buffers) {{
  await_turn();
  const WeightPiece piece = packing.pieces[blockIdx.x];
  const int64 i = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  const int row = places[threadIdx.x] / {3}, column = places[threadIdx.x] % {3};
  if (piece.is_fed && row < piece.rows && column < piece.columns) {{
    store(packing.packed + i, buffers.at[piece.matrix][piece.offset + row * piece.row_stride + column * piece.column_stride]);
  }} else {{
    packing.packed[i] = packing.known[i];
  }}
}}
)",
                inputs, places, name_of(type_), kTile);
}

}  // namespace cntk::cuda
