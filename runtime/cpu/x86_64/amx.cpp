// AMX tile multiplication.

#include "cpu/amx.h"

#include <array>

#include "base/system.h"

namespace cntk::cpu {
namespace {

// Registers 0 to 3 hold the sums, 4 and 5 the inputs, and 6 and 7 the weights. GCC's intrinsics don't tell the compiler
// what memory they read, and so are of no more use than the instructions.
#define CNTK_LOAD_TILE(tile, address, stride) \
  asm volatile("tileloadd (%0,%1,1), %%tmm" #tile ::"r"(address), "r"(stride) : "memory")
#define CNTK_STORE_TILE(tile, address) \
  asm volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(address), "r"(2 * kLineBytes) : "memory")

constexpr int64_t kLines = AmxUnit::kLines;
constexpr int64_t kLineBytes = AmxUnit::kLineBytes;

void begin(int64_t step_bytes) {
  struct alignas(64) {
    std::array<uint8_t, 16> header{1};
    std::array<uint16_t, 16> line_bytes{};
    std::array<uint8_t, 16> lines{};
  } shapes;
  for (size_t tile = 0; tile < 8; ++tile) {
    shapes.line_bytes[tile] = tile == 4 || tile == 5 ? step_bytes : kLineBytes;
    shapes.lines[tile] = tile >= 6 ? step_bytes / 4 : kLines;
  }
  asm volatile("ldtilecfg %0" ::"m"(shapes));
}

void end() { asm volatile("tilerelease"); }

template <bool IsBytes, int Down, int Across>
void add_product() {
  if constexpr (IsBytes) {
    asm volatile("tdpbusd %%tmm%c0, %%tmm%c1, %%tmm%c2" ::"i"(6 + Across), "i"(4 + Down), "i"(2 * Down + Across));
  } else {
    asm volatile("tdpbf16ps %%tmm%c0, %%tmm%c1, %%tmm%c2" ::"i"(6 + Across), "i"(4 + Down), "i"(2 * Down + Across));
  }
}

template <bool IsBytes, bool HasLower, bool HasRight>
void multiply_tiles(const AmxUnit::Block& given) {
  const AmxUnit::Block block = given;
  const int64_t tile_bytes = block.step_bytes * kLines;
  const std::byte* weights = block.weights;
  const std::byte* ahead = block.ahead;
  asm volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
  for (const int64_t step : block.steps) {
    CNTK_LOAD_TILE(4, block.upper + step, block.line_stride);
    CNTK_LOAD_TILE(6, weights, kLineBytes);
    add_product<IsBytes, 0, 0>();
    if constexpr (HasRight) {
      CNTK_LOAD_TILE(7, weights + tile_bytes, kLineBytes);
      add_product<IsBytes, 0, 1>();
    }
    if constexpr (HasLower) {
      CNTK_LOAD_TILE(5, block.lower + step, block.line_stride);
      add_product<IsBytes, 1, 0>();
      if constexpr (HasRight) add_product<IsBytes, 1, 1>();
    }
    weights += 2 * tile_bytes;
    for (int64_t i = 0; i < block.lines_ahead; ++i, ahead += kLineBytes) __builtin_prefetch(ahead, 0, 2);
  }
  auto* sums = static_cast<std::byte*>(block.sums);
  CNTK_STORE_TILE(0, sums);
  if constexpr (HasRight) CNTK_STORE_TILE(1, sums + kLineBytes);
  if constexpr (HasLower) CNTK_STORE_TILE(2, sums + 2 * kLineBytes * kLines);
  if constexpr (HasLower && HasRight) CNTK_STORE_TILE(3, sums + 2 * kLineBytes * kLines + kLineBytes);
}

template <bool IsBytes>
void multiply_as(const AmxUnit::Block& block) {
  if (block.lower == nullptr)
    return block.has_right_tile ? multiply_tiles<IsBytes, false, true>(block)
                                : multiply_tiles<IsBytes, false, false>(block);
  block.has_right_tile ? multiply_tiles<IsBytes, true, true>(block) : multiply_tiles<IsBytes, true, false>(block);
}

void multiply(const AmxUnit::Block& block) { block.is_bytes ? multiply_as<true>(block) : multiply_as<false>(block); }

}  // namespace

const AmxUnit* native_amx() {
  static constexpr AmxUnit kAmx{begin, end, multiply};
  static const bool has_it =
      __builtin_cpu_supports("amx-int8") != 0 && __builtin_cpu_supports("amx-bf16") != 0 && request_tile_registers();
  return has_it ? &kAmx : nullptr;
}

}  // namespace cntk::cpu
