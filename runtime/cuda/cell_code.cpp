#include "cuda/cell_code.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "cuda/codegen.h"
#include "cuda/embedded.h"
#include "ops/scan.h"

namespace cntk::cuda {
namespace {

using Kind = Cell::Operand::Kind;

constexpr int64_t kVectorBytes = CellLayout::kVectorBytes;
constexpr int64_t kWidestRun = 4;

/// Whether the thread that reads a state is the one that wrote it.
bool is_kept(const Cell::Stage& stage, const Cell::Operand& operand) {
  return operand.kind == Kind::previous && !operand.broadcast &&
         std::ranges::any_of(stage.targets, [&](const Cell::Target& target) {
           return !target.is_emitted && target.index == operand.index && target.column == operand.column;
         });
}

bool is_mail(const Cell::Stage& stage, const Cell::Operand& operand) {
  return (operand.kind == Kind::current || operand.kind == Kind::previous) && !is_kept(stage, operand);
}

/// What is loaded for an operand: for a product, its bias, whose index is negative if there is none.
Cell::Operand loaded_for(const Cell::Stage& stage, const Cell::Operand& operand) {
  if (operand.kind != Kind::product) return operand;
  const Cell::Gate& gate = stage.products[operand.index].gates[operand.column];
  return {Kind::constant, gate.bias, stage.width, gate.column};
}

/// The neighbouring columns that a thread takes: as many as keep all threads busy, and all accesses aligned.
int64_t run_of(const Cell& cell, const Cell::Stage& stage, const CellLayout::Stage& layout) {
  const int64_t items = layout.rows * layout.tiles * CellLayout::kTile;
  uint64_t multiples =
      kWidestRun | std::bit_ceil<uint64_t>(ceil_div(items, CellLayout::kWarps * 32)) | stage.width | cell.row_width;
  for (const Cell::Slot& slot : cell.slots) multiples |= slot.offset | slot.width;
  for (const Cell::Target& target : stage.targets) multiples |= target.column | target.width;
  for (const Cell::Operand& operand : stage.operands) {
    const Cell::Operand loaded = loaded_for(stage, operand);
    if (!loaded.broadcast) multiples |= loaded.column | loaded.width;
  }
  return int64_t{1} << std::countr_zero(multiples);
}

int64_t first_gate(const Cell::Stage& stage, size_t product) {
  int64_t gates = 0;
  for (const Cell::Product& earlier : std::span(stage.products).first(product)) gates += std::ssize(earlier.gates);
  return gates;
}

}  // namespace

CellCode::CellCode(const Node& scan, DType weight_type)
    : scan_(scan), cell_(Cell::of(scan)), weight_type_(weight_type) {
  for (const Cell::Stage& stage : cell_.stages) {
    for (const Cell::Product& product : stage.products) reserve_mail(product.source.index, weight_type);
    for (const Cell::Operand& operand : stage.operands) {
      if (is_mail(stage, operand)) reserve_mail(operand.index, DType::f32);
      if (is_kept(stage, operand)) kept_slots_.insert(operand.index);
    }
  }
}

void CellCode::reserve_mail(int slot, DType type) {
  constexpr int64_t kSectorBytes = 32;
  if (mail_.emplace(std::pair(slot, type), mail_bytes_).second)
    mail_bytes_ += round_up(cell_.slots[slot].width * static_cast<int64_t>(size_of(type)), kSectorBytes);
}

int64_t CellCode::mail_at(const Cell::Operand& operand, DType type) const {
  return mail_.at({operand.index, type}) - (operand.kind == Kind::previous ? mail_bytes_ : 0);
}

int CellCode::state_of(int slot) const {
  const auto found = std::ranges::find(cell_.state_slots, slot);
  return found == cell_.state_slots.end() ? -1 : static_cast<int>(found - cell_.state_slots.begin());
}

std::string CellCode::buffer(size_t position) const {
  const size_t inputs = scan_.inputs().size();
  const DType type = position < inputs ? scan_.input(position).dtype() : scan_.types()[position - inputs].dtype;
  return format("static_cast<{}*>(buffers.at[{}])", name_of(type), position);
}

Tensor CellCode::constants() const {
  std::vector<float> all;
  for (const Tensor& part : cell_.constants) {
    all.insert(all.end(), part.data<float>(), part.data<float>() + part.size());
    all.resize(round_up(std::ssize(all), kWidestRun));
  }
  return Tensor::copy_of(all.data(), DType::f32, {std::ssize(all)}, DType::f32);
}

std::string CellCode::load_code(const Cell::Stage& stage, const Cell::Operand& operand) const {
  const std::string column = format("({}{})", operand.column, operand.broadcast ? "" : " + column");
  const char* run = operand.broadcast ? "1" : "kRun";
  if (is_mail(stage, operand))
    return format("ask_for_mail<{}>(reinterpret_cast<float*>(at.mail + {}) + {})", run, mail_at(operand, DType::f32),
                  column);
  switch (operand.kind) {
    case Kind::previous:
      return format("ask<{}>((at.is_first ? {} + at.sequence * {} : schedule.kept + at.sequence * {} + {}) + {})", run,
                    buffer(Scan::kScheduleInputs + state_of(operand.index)), operand.width, cell_.row_width,
                    cell_.slots[operand.index].offset, column);
    case Kind::scanned:
      return format("ask<{}>({} + at.frame * {} + {})", run, buffer(operand.index), operand.width, column);
    case Kind::per_sequence:
      return format("ask<{}>({} + at.sequence * {} + {})", run, buffer(operand.index), operand.width, column);
    case Kind::fixed:
      return format("ask<{}>({} + {})", run, buffer(operand.index), column);
    default:
      if (operand.index < 0) return "Asked{}";
      int64_t place = 0;
      for (const Tensor& part : std::span(cell_.constants).first(operand.index))
        place += round_up(part.size(), kWidestRun);
      return format("ask<{}>(schedule.constants + {} + {})", run, place, column);
  }
}

/// Posts a value of a slot, and gives it as the final state after the last step.
std::string CellCode::post_code(int slot, const std::string& column, const std::string& value) const {
  std::string code;
  for (const auto& [key, place] : mail_) {
    if (key.first == slot)
      code += format("    post<{}>(at.mail + {}, {}, {});\n", name_of(key.second), place, column, value);
  }
  if (const int state = state_of(slot); state >= 0) {
    code += format("    if (at.is_last) put({} + at.sequence * {} + {}, {});\n", buffer(scan_.inputs().size() + state),
                   cell_.slots[slot].width, column, value);
  }
  return code;
}

std::string CellCode::target_code(const Cell::Target& target, const std::string& value) const {
  const std::string column = format("{} + column", target.column);
  if (target.is_emitted) {
    return format("    put({} + at.frame * {} + {}, {});\n", buffer(scan_.inputs().size() + target.index), target.width,
                  column, value);
  }
  std::string code = post_code(target.index, column, value);
  if (kept_slots_.contains(target.index)) {
    code += format("    put(schedule.kept + at.sequence * {} + {} + {}, {});\n", cell_.row_width,
                   cell_.slots[target.index].offset, column, value);
  }
  return code;
}

std::string CellCode::products_code(size_t index, const CellLayout::Stage& layout) const {
  const Cell::Stage& stage = cell_.stages[index];
  const auto element = static_cast<int64_t>(size_of(weight_type_));
  std::string members;
  std::string visits;
  std::string places;
  int64_t vectors = 0;
  int64_t parcels = 0;
  for (size_t i = 0; i < stage.products.size(); ++i) {
    const auto& [source, gates] = stage.products[i];
    const auto& [blocks, held, staged_at, shared_at] = layout.products[i];
    members += format("  Product<StageSizes<Sizes{}>, {}, {}, {}, {}, {}, {}, {}> product{};\n", index, gates.size(),
                      first_gate(stage, i), blocks, held, vectors, staged_at, shared_at, i);
    visits += format(" visit(product{});", i);
    const int64_t bytes = source.width * element;
    const int64_t first = std::exchange(parcels, parcels + ceil_div(bytes, kVectorBytes)) * kVectorBytes;
    places += format("    if ({}) return {{at + {}, at + {}, {}}};\n",
                     i + 1 == stage.products.size() ? "true" : format("number < {}", parcels),
                     mail_at(source, weight_type_) - first, staged_at - first,
                     bytes % kVectorBytes == 0 ? "16" : format("{} - at", first + bytes));
    vectors += blocks * std::ssize(gates) * CellLayout::kTile * CellLayout::kTile * element / kVectorBytes;
  }
  constexpr int64_t kMostAtOnce = 8;
  return format(R"({}  static constexpr int kParcels = {}, kParcelsAtOnce = {};
  CNTK_FN void for_each_product(const auto& visit) {{{} }}
  CNTK_FN static Parcel parcel(int number) {{
    const int at = number * 16;
{}    return {{}};
  }}
)",
                members, parcels, std::min(ceil_div(parcels * layout.rows, CellLayout::kWarps * 32), kMostAtOnce),
                visits, places);
}

std::string CellCode::stage_code(size_t index, const CellLayout::Stage& layout) const {
  const Cell::Stage& stage = cell_.stages[index];
  const int64_t run = run_of(cell_, stage, layout);
  std::string loads;
  std::string lateness;
  std::string finish;
  for (size_t i = 0; i < stage.operands.size(); ++i) {
    const Cell::Operand& operand = stage.operands[i];
    const Cell::Operand loaded = loaded_for(stage, operand);
    // Runs of constants would take many registers, and are in the nearest cache.
    const bool can_wait = run > 1 && (loaded.kind == Kind::constant || loaded.kind == Kind::fixed);
    (can_wait ? finish : loads) += format("    operands[{}] = {};\n", i, load_code(stage, loaded));
    if (is_mail(stage, operand)) lateness += format(" | operands[{}].is_late<{}>()", i, operand.broadcast ? 1 : run);
    if (operand.kind == Kind::product)
      finish += format("    const auto sum{} = sum({});\n", i, first_gate(stage, operand.index) + operand.column);
  }
  const auto operand_code = [&](int i) {
    const Cell::Operand& operand = stage.operands[i];
    const DType type = operand.kind == Kind::scanned ? scan_.input(operand.index).dtype() : DType::f32;
    const std::string loaded =
        format("operands[{}].number<{}>({})", i, name_of(type), loaded_for(stage, operand).broadcast ? "0" : "k");
    return operand.kind == Kind::product ? format("{} + sum{}.at[k]", loaded, i) : loaded;
  };
  finish += format("    float results[{}][kRun];\n#pragma unroll\n    for (int k = 0; k < kRun; ++k) {{\n{}",
                   stage.targets.size() + 1, expression_code(stage.code, operand_code, weight_type_));
  for (size_t i = 0; i < stage.targets.size(); ++i)
    finish += format("    results[{}][k] = t{};\n", i, stage.code.results[i]);
  finish += "    }\n";
  for (size_t i = 0; i < stage.targets.size(); ++i) finish += target_code(stage.targets[i], format("results[{}]", i));
  return format(R"(struct Sizes{0} {{
  static constexpr int kWidth = {1}, kTiles = {2}, kParts = {3}, kRows = {4}, kPitch = {5};
  static constexpr int kGates = {6}, kOperands = {7}, kTileVectors = {8}, kRun = {13};
}};
struct Stage{0} : StageSizes<Sizes{0}> {{
  const Buffers& buffers;
  CNTK_FN explicit Stage{0}(const Buffers& given) : buffers(given) {{}}
{9}  CNTK_FN void load(const Schedule& schedule, const Place& at, int column, Asked* operands) const {{
{10}  }}
  CNTK_FN static bool is_late(const Asked* operands) {{ return false{11}; }}
  CNTK_FN void finish(const Schedule& schedule, const Place& at, int column, Asked* operands, const auto& sum) const {{
{12}  }}
}};
)",
                index, stage.width, layout.tiles, layout.parts, layout.rows, layout.pitch, stage.gate_count(),
                stage.operands.size(), tile_bytes(stage, weight_type_) / kVectorBytes, products_code(index, layout),
                loads, lateness, finish, run);
}

std::string CellCode::source(const CellLayout& layout) const {
  std::string body;
  for (size_t i = 0; i < cell_.state_slots.size(); ++i) {
    const int slot = cell_.state_slots[i];
    body += format(R"(  for_each_initial<{0}>(schedule, [&](const Place& at, int column) {{
    const float value[]{{{1}[at.sequence * {0} + column]}};
{2}  }});
)",
                   cell_.slots[slot].width, buffer(Scan::kScheduleInputs + i), post_code(slot, "column", "value"));
  }
  std::string stages;
  int64_t first_vector = 0;
  int64_t first_member = 0;
  for (size_t i = 0; i < cell_.stages.size(); ++i) {
    const Cell::Stage& stage = cell_.stages[i];
    stages += stage_code(i, layout.stages[i]);
    body += format("  if (member < {}) return run_stage(Stage{}(buffers), schedule, {}, team, member - {});\n",
                   first_member + layout.stages[i].members, i, first_vector, first_member);
    first_member += layout.stages[i].members;
    first_vector += ceil_div(stage.width, CellLayout::kTile) * tile_bytes(stage, weight_type_) / kVectorBytes;
  }
  return format(R"(constexpr int kMailBytes = {};
constexpr bool kReverse = {};
using Weight = {};
{}{}
struct Buffers {{ void* at[{}]; }};
{}
extern "C" __global__ void __launch_bounds__(kThreads, 1) run(const __grid_constant__ Schedule schedule, const __grid_constant__ Buffers buffers) {{
  await_turn();
  const int team = blockIdx.x / {}, member = blockIdx.x % {};
{}}}
)",
                mail_bytes_, scan_.attributes().flag("reverse"), name_of(weight_type_),
                is_half(weight_type_) ? "#define CNTK_HALF\n" : "", persistent_rnn_text,
                scan_.inputs().size() + scan_.types().size(), stages, first_member, first_member, body);
}

}  // namespace cntk::cuda
