#include "cuda/cell_code.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "cuda/codegen.h"
#include "cuda/embedded.h"
#include "ops/scan.h"

namespace cntk::cuda {
namespace {

using Kind = Cell::Operand::Kind;

constexpr int64_t kTile = CellCode::kTile;
constexpr int64_t kVectorBytes = 16;

int64_t blocks_of(const Cell::Product& product) { return ceil_div(product.source.width, kTile); }

/// The input and the column, within a block of 16 by 16, of the weight at a position in memory.
std::pair<int64_t, int64_t> place_in_block(int64_t position, bool for_tensor_cores) {
  if (!for_tensor_cores) return {position / 64 * 4 + position % 4, position / 4 % kTile};
  // A lane's four registers, with the inputs reordered so that it reads four neighbours of the state.
  const int64_t lane = position / 8;
  const int64_t which = position / 2 % 4;
  return {lane % 4 * 4 + which / 2 * 2 + position % 2, lane / 4 + which % 2 * 8};
}

/// Where a block of 16 by 16 weights comes from. Beyond `rows` and `columns` it is zero.
struct Piece {
  int64_t is_fed, matrix, offset, row_stride, column_stride, rows, columns;
};

/// In the order in which the kernel reads them.
std::vector<Piece> pieces_of(const Cell& cell) {
  std::vector<Piece> pieces;
  for (const Cell::Stage& stage : cell.stages) {
    for (int64_t column = 0; column < stage.width; column += kTile) {
      for (const auto& [source, gates] : stage.products) {
        for (int64_t row = 0; row < source.width; row += kTile) {
          for (const Cell::Gate& gate : gates) {
            pieces.push_back({gate.is_fed ? 1 : 0, gate.matrix,
                              row * gate.row_stride + (gate.column + column) * gate.column_stride, gate.row_stride,
                              gate.column_stride, source.width - row, stage.width - column});
          }
        }
      }
    }
  }
  return pieces;
}

}  // namespace

CellCode::CellCode(const Node& scan, DType weight_type)
    : cell_(Cell::of(scan)),
      weight_type_(weight_type),
      reverse_(scan.attributes().flag("reverse")),
      inputs_(scan.inputs().size()),
      outputs_(scan.types().size()) {}

int64_t CellCode::tile_bytes(const Cell::Stage& stage) const {
  int64_t blocks = 0;
  for (const Cell::Product& product : stage.products) blocks += blocks_of(product) * std::ssize(product.gates);
  return blocks * kTile * kTile * static_cast<int64_t>(size_of(weight_type_));
}

int64_t CellCode::most_tiles() const {
  int64_t most = 1;
  for (const Cell::Stage& stage : cell_.stages) most = std::max(most, ceil_div(stage.width, kTile));
  return most;
}

int64_t CellCode::share_bytes(int64_t members) const {
  int64_t bytes = 0;
  for (const Cell::Stage& stage : cell_.stages) bytes += ceil_div(stage.width, kTile * members) * tile_bytes(stage);
  return bytes;
}

int64_t CellCode::partial_sum_bytes() const {
  int64_t gates = 1;
  for (const Cell::Stage& stage : cell_.stages) gates = std::max(gates, stage.gate_count());
  return kWarps * gates * kTile * kTileRows * static_cast<int64_t>(sizeof(float));
}

Tensor CellCode::packed_weights() const {
  const std::vector<Piece> pieces = pieces_of(cell_);
  const Tensor packed(DType::f32, {std::ssize(pieces) * kTile * kTile});
  auto* next = packed.data<float>();
  for (const auto& [is_fed, matrix, offset, row_stride, column_stride, rows, columns] : pieces) {
    for (int64_t position = 0; position < kTile * kTile; ++position) {
      const auto [row, column] = place_in_block(position, is_half(weight_type_));
      const bool is_known = is_fed == 0 && row < rows && column < columns;
      *next++ = is_known ? cell_.matrices[matrix].data<float>()[offset + row * row_stride + column * column_stride] : 0;
    }
  }
  return packed.converted(weight_type_);
}

Tensor CellCode::pieces() const {
  const std::vector<Piece> all = pieces_of(cell_);
  return Tensor::copy_of(all.data(), DType::i64, {std::ssize(all), sizeof(Piece) / sizeof(int64_t)}, DType::i64);
}

std::string CellCode::packing_source() const {
  std::string places;
  for (int64_t position = 0; position < kTile * kTile; ++position) {
    const auto [row, column] = place_in_block(position, is_half(weight_type_));
    places += format("{},", row * kTile + column);
  }
  return format(R"(struct Piece {{ int64 is_fed, matrix, offset, row_stride, column_stride, rows, columns; }};
struct Buffers {{ float* at[{0}]; }};
__device__ const uint8 places[] = {{{1}}};
extern "C" __global__ void run(const Piece* pieces, const {2}* known, {2}* packed, const __grid_constant__ Buffers buffers) {{
  const Piece piece = pieces[blockIdx.x];
  const int64 i = int64(blockIdx.x) * blockDim.x + threadIdx.x;
  const int row = places[threadIdx.x] / {3}, column = places[threadIdx.x] % {3};
  if (piece.is_fed && row < piece.rows && column < piece.columns) {{
    store(packed + i, buffers.at[piece.matrix][piece.offset + row * piece.row_stride + column * piece.column_stride]);
  }} else {{
    packed[i] = known[i];
  }}
}}
)",
                inputs_, places, name_of(weight_type_), kTile);
}

Tensor CellCode::constants() const {
  std::vector<float> all;
  for (const Tensor& part : cell_.constants)
    all.insert(all.end(), part.data<float>(), part.data<float>() + part.size());
  return Tensor::copy_of(all.data(), DType::f32, {std::ssize(all)}, DType::f32);
}

int64_t CellCode::place_of(int constant) const {
  int64_t place = 0;
  for (const Tensor& part : std::span(cell_.constants).first(constant)) place += part.size();
  return place;
}

std::string CellCode::operand_code(const Cell::Operand& operand) const {
  const std::string column = format("{}{}", operand.column, operand.broadcast ? "" : " + column");
  switch (operand.kind) {
    case Kind::current:
      return format("team.slot_row(step, row)[{} + {}]", cell_.slots[operand.index].offset, column);
    case Kind::previous:
      return format("team.slot_row(step - 1, row)[{} + {}]", cell_.slots[operand.index].offset, column);
    case Kind::scanned:
      return format("__ldg(buffers.at[{}] + frame * {} + {})", operand.index, operand.width, column);
    case Kind::per_sequence:
      return format("__ldg(buffers.at[{}] + team.sequence(row) * {} + {})", operand.index, operand.width, column);
    case Kind::fixed:
      return format("__ldg(buffers.at[{}] + {})", operand.index, column);
    default:
      return format("__ldg(team.schedule.constants + {} + {})", place_of(operand.index), column);
  }
}

std::string CellCode::target_code(const Cell::Target& target) const {
  if (!target.is_emitted)
    return format("team.slot_row(step, row)[{} + column]", cell_.slots[target.index].offset + target.column);
  return format("buffers.at[{}][frame * {} + {} + column]", inputs_ + target.index, target.width, target.column);
}

std::string CellCode::stage_code(size_t index) const {
  const Cell::Stage& stage = cell_.stages[index];
  std::string products;
  Ints first_gates;
  int64_t gates = 0;
  int64_t vectors = 0;
  int64_t blocks = 0;
  for (const Cell::Product& product : stage.products) {
    const int64_t count = std::ssize(product.gates);
    products += format("    task.multiply<{}, {}>(team.slot_row(step - {}, 0) + {}, {}, sums + {});\n", count,
                       blocks_of(product), product.source.kind == Kind::previous ? 1 : 0,
                       cell_.slots[product.source.index].offset, vectors, gates);
    first_gates.push_back(std::exchange(gates, gates + count));
    vectors += blocks_of(product) * count * kTile * kTile * static_cast<int64_t>(size_of(weight_type_)) / kVectorBytes;
    blocks = std::max(blocks, blocks_of(product));
  }

  // For a product, what is loaded is its bias.
  std::string loads;
  for (size_t i = 0; i < stage.operands.size(); ++i) {
    Cell::Operand operand = stage.operands[i];
    if (operand.kind == Kind::product) {
      const Cell::Gate& gate = stage.products[operand.index].gates[operand.column];
      operand = {Kind::constant, gate.bias, stage.width, gate.column};
    }
    loads += format("    operands[{}] = {};\n", i, operand.index < 0 ? "0" : operand_code(operand));
  }
  std::string finish = expression_code(stage.code, [&](int i) {
    const Cell::Operand& operand = stage.operands[i];
    return operand.kind == Kind::product
               ? format("operands[{}] + sums[{}][which]", i, first_gates[operand.index] + operand.column)
               : format("operands[{}]", i);
  });
  for (size_t i = 0; i < stage.targets.size(); ++i)
    finish += format("    {} = t{};\n", target_code(stage.targets[i]), stage.code.results[i]);
  return format(R"(struct Stage{} {{
  static constexpr int kWidth = {}, kGates = {}, kOperands = {}, kBlocks = {}, kTileVectors = {};
  const Buffers& buffers;
  CNTK_FN void load(const Team& team, int step, int row, int column, int64 frame, float* operands) const {{
{}  }}
  CNTK_FN void multiply(const Team& team, int step, const Task& task, float (*sums)[4]) const {{
{}  }}
  CNTK_FN void finish(const Team& team, int step, int row, int column, int64 frame, const float* operands, float (*sums)[4], int which) const {{
{}  }}
}};
)",
                index, stage.width, gates, stage.operands.size(), blocks, vectors, loads, products, finish);
}

std::string CellCode::source(bool resident) const {
  std::string stages;
  std::string before;
  std::string step;
  std::string after;
  int64_t first_vector = 0;
  for (size_t i = 0; i < cell_.stages.size(); ++i) {
    const int64_t tiles = ceil_div(cell_.stages[i].width, kTile);
    stages += stage_code(i);
    before += format("  const uint4* weights{0} = team.take_weights({1}, {2}, Stage{0}::kTileVectors, used);\n", i,
                     first_vector, tiles);
    step += format("    run_stage(Stage{0}{{buffers}}, team, weights{0}, step, running);\n", i);
    first_vector += tiles * tile_bytes(cell_.stages[i]) / kVectorBytes;
  }
  for (size_t i = 0; i < cell_.state_slots.size(); ++i) {
    const auto& [width, offset] = cell_.slots[cell_.state_slots[i]];
    const std::string each = format("  team.for_each(team.rows, {}, [&](int row, int column) {{ ", width);
    const std::string place = format("[team.sequence(row) * {} + column]", width);
    before += format("{}team.slot_row(-1, row)[{} + column] = buffers.at[{}]{}; }});\n", each, offset,
                     Scan::kScheduleInputs + i, place);
    after += format("{}buffers.at[{}]{} = team.slot_row(team.spans[row].y - 1, row)[{} + column]; }});\n", each,
                    inputs_ + i, place, offset);
  }
  const std::string tensor_cores =
      is_half(weight_type_) ? format("#define CNTK_MMA_TYPE \"{}\"\n", weight_type_ == DType::f16 ? "f16" : "bf16")
                            : "";
  return format(R"(constexpr int kRowWidth = {};
constexpr bool kReverse = {}, kResident = {};
using Weight = {};
{}{}
struct Buffers {{ float* at[{}]; }};
{}
extern "C" __global__ void __launch_bounds__(kWarps * 32, 1) run(const __grid_constant__ Schedule schedule, const __grid_constant__ Buffers buffers) {{
  Team team(schedule);
  team.start();
  int used = {};
{}  team.meet();
  for_each_step(team, [&](int step, int running) {{
{}  }});
{}}}
)",
                cell_.row_width, reverse_, resident, name_of(weight_type_), tensor_cores, cell_text, inputs_ + outputs_,
                stages, partial_sum_bytes() / kVectorBytes, before, step, after);
}

}  // namespace cntk::cuda
