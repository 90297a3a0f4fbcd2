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

float* pack_block(const Cell::Gate& gate, int64_t width, int64_t first_input, int64_t first_column,
                  bool for_tensor_cores, float* next) {
  const Tensor& matrix = gate.weights;
  for (int64_t position = 0; position < kTile * kTile; ++position) {
    const auto [input, column] = place_in_block(position, for_tensor_cores);
    const int64_t index = (first_input + input) * gate.bias.size() + gate.column + first_column + column;
    *next++ = first_column + column < width && index < matrix.size() ? matrix.data<float>()[index] : 0;
  }
  return next;
}

}  // namespace

int64_t CellCode::gates_of(const Cell::Stage& stage) {
  int64_t gates = 0;
  for (const Cell::Product& product : stage.products) gates += std::ssize(product.gates);
  return gates;
}

CellCode::CellCode(const Node& scan, DType weight_type)
    : cell_(Cell::of(scan)),
      weight_type_(weight_type),
      reverse_(scan.attributes().flag("reverse")),
      inputs_(scan.inputs().size()),
      outputs_(scan.types().size()),
      constants_(cell_.constants) {
  for (const Cell::Stage& stage : cell_.stages) {
    for (const Cell::Product& product : stage.products) {
      for (const Cell::Gate& gate : product.gates) constants_.push_back(gate.bias);
    }
  }
}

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
  for (const Cell::Stage& stage : cell_.stages) gates = std::max(gates, gates_of(stage));
  return kWarps * gates * kTile * kTileRows * static_cast<int64_t>(sizeof(float));
}

Tensor CellCode::packed_weights() const {
  const Tensor packed(DType::f32, {share_bytes(1) / static_cast<int64_t>(size_of(weight_type_))});
  auto* next = packed.data<float>();
  for (const Cell::Stage& stage : cell_.stages) {
    for (int64_t column = 0; column < stage.width; column += kTile) {
      for (const Cell::Product& product : stage.products) {
        for (int64_t input = 0; input < product.source.width; input += kTile) {
          for (const Cell::Gate& gate : product.gates)
            next = pack_block(gate, stage.width, input, column, is_half(weight_type_), next);
        }
      }
    }
  }
  return packed.converted(weight_type_);
}

Tensor CellCode::constants() const {
  std::vector<float> all;
  for (const Tensor& part : constants_) all.insert(all.end(), part.data<float>(), part.data<float>() + part.size());
  return Tensor::copy_of(all.data(), DType::f32, {std::ssize(all)}, DType::f32);
}

int64_t CellCode::place_of(const Tensor& constant) const {
  int64_t place = 0;
  for (auto part = constants_.begin(); part->data() != constant.data(); ++part) place += part->size();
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
    default:
      return format("__ldg(team.schedule.constants + {} + {})", place_of(cell_.constants[operand.index]), column);
  }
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
    const Cell::Operand& operand = stage.operands[i];
    const std::string value = operand.kind != Kind::product
                                  ? operand_code(operand)
                                  : format("__ldg(team.schedule.constants + {} + column)",
                                           place_of_bias(stage.products[operand.index].gates[operand.column]));
    loads += format("    operands[{}] = {};\n", i, value);
  }
  std::string finish = expression_code(stage.code, [&](int i) {
    const Cell::Operand& operand = stage.operands[i];
    return operand.kind == Kind::product
               ? format("operands[{}] + sums[{}][which]", i, first_gates[operand.index] + operand.column)
               : format("operands[{}]", i);
  });
  for (size_t i = 0; i < stage.slots.size(); ++i) {
    finish += format("    team.slot_row(step, row)[{} + column] = t{};\n", cell_.slots[stage.slots[i]].offset,
                     stage.code.results[i]);
    for (size_t emitted = 0; emitted < cell_.emitted_slots.size(); ++emitted) {
      if (cell_.emitted_slots[emitted] != stage.slots[i]) continue;
      finish += format("    buffers.at[{}][frame * {} + column] = t{};\n", inputs_ + cell_.state_slots.size() + emitted,
                       stage.width, stage.code.results[i]);
    }
  }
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
