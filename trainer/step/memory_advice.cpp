#include "step/memory_advice.h"

#include <algorithm>

#include "base/error.h"
#include "exec/arena.h"

namespace cntk {
namespace {

/// As the executor lays it out, without the kernels' scratch. All sizes that vary are taken to follow the samples.
size_t bytes_needed(const Program& program, const Sizes& sizes, double share) {
  const auto bytes_of = [&](int slot) -> size_t {
    const auto& [dtype, shape] = program.slots[slot].type;
    std::vector<std::string> symbols;
    product(shape).collect_symbols(symbols);
    if (!std::ranges::all_of(symbols, [&](const std::string& symbol) { return sizes.has(symbol); })) return 0;
    const auto whole = static_cast<double>(product(shape).evaluate(sizes) * size_of(dtype));
    return static_cast<size_t>(symbols.empty() ? whole : whole * share);
  };
  size_t total = 0;
  std::vector<size_t> offsets(program.slots.size());
  for (const Program::Segment& segment : program.segments) {
    ArenaPlanner planner;
    for (const Program::Step& step : segment.steps) {
      for (const int slot : std::span(step.slots).subspan(step.input_count)) {
        if (!std::ranges::binary_search(program.inputs, slot)) offsets[slot] = planner.acquire(bytes_of(slot));
      }
      for (const int slot : step.released)
        segment.is_multi_stream ? planner.release_later(offsets[slot]) : planner.release(offsets[slot]);
    }
    total += planner.peak();
  }
  return total;
}

bool has_room_for(size_t bytes, Stream& stream) try {
  return Arena().reserve(bytes, Place::device, stream);
} catch (const std::exception&) {
  return false;
}

}  // namespace

std::string advise_on_memory(const Program& program, const Sizes& sizes, int64_t samples, Stream& stream) {
  constexpr double kMargin = 1.15;
  constexpr double kShrinking = 0.875;
  const auto fits = [&](int64_t count) {
    const size_t bytes = bytes_needed(program, sizes, static_cast<double>(count) / static_cast<double>(samples));
    return has_room_for(static_cast<size_t>(static_cast<double>(bytes) * kMargin), stream);
  };
  int64_t fewer = samples;
  do {
    fewer = static_cast<int64_t>(static_cast<double>(fewer) * kShrinking);
  } while (fewer > 0 && !fits(fewer));
  return format("a minibatch of {} samples takes about {} MiB; {}", samples,
                (bytes_needed(program, sizes, 1) >> 20U) + 1,
                fewer > 0 ? format("one of {} would fit", fewer) : "no smaller one would fit");
}

}  // namespace cntk
