#include "exec/arena.h"

#include <algorithm>
#include <bit>
#include "base/budget.h"

namespace cntk {
namespace {

constexpr size_t kAlignment = 256;

size_t round_up_to(size_t bytes, size_t step) { return (std::max<size_t>(bytes, 1) + step - 1) / step * step; }

}  // namespace

size_t ArenaPlanner::acquire(size_t bytes) {
  bytes = round_up_to(bytes, kAlignment);
  size_t offset = 0;
  auto next = live_.begin();
  for (; next != live_.end() && next->first - offset < bytes; ++next) offset = next->second;
  live_.emplace(next, offset, offset + bytes);
  peak_ = std::max(peak_, offset + bytes);
  return offset;
}

void ArenaPlanner::release(size_t offset) {
  live_.erase(std::ranges::lower_bound(live_, std::pair<size_t, size_t>(offset, 0)));
}

bool Arena::reserve(size_t bytes, Place place, Stream& stream) {
  if (bytes <= capacity_) return false;
  constexpr size_t kStepsPerDoubling = 4;
  const size_t capacity = round_up_to(bytes, std::max(std::bit_floor(bytes) / kStepsPerDoubling, kAlignment));
  Budget::spend(Resource::arena_bytes, static_cast<int64_t>(bytes - capacity_));
  stream.synchronize();
  memory_.reset();
  capacity_ = 0;
  memory_ = stream.allocate(capacity, place);
  capacity_ = capacity;
  return true;
}

}  // namespace cntk
