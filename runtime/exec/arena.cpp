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
  const auto gap = std::ranges::find_if(gaps_, [&](const auto& each) { return each.second - each.first >= bytes; });
  if (gap == gaps_.end()) throw std::bad_alloc();
  const auto [begin, end] = *gap;
  gaps_.erase(gap);
  if (begin + bytes < end) gaps_[begin + bytes] = end;
  live_[begin] = begin + bytes;
  peak_ = std::max(peak_, begin + bytes);
  return begin;
}

void ArenaPlanner::release(size_t offset) {
  size_t end = live_.at(offset);
  live_.erase(offset);
  if (const auto after = gaps_.extract(end)) end = after.mapped();
  const auto next = gaps_.upper_bound(offset);
  const bool extends = next != gaps_.begin() && std::prev(next)->second == offset;
  gaps_[extends ? std::prev(next)->first : offset] = end;
}

void ArenaPlanner::release_later(size_t offset) {
  constexpr size_t kMostResting = 192;
  constexpr size_t kBytesAlwaysSpared = 64 << 20;
  resting_.push_back(offset);
  resting_bytes_ += live_.at(offset) - offset;
  while (resting_.size() > kMostResting || resting_bytes_ > std::max(kBytesAlwaysSpared, peak_ / 4)) {
    resting_bytes_ -= live_.at(resting_.front()) - resting_.front();
    release(resting_.front());
    resting_.pop_front();
  }
}

bool Arena::reserve(size_t bytes, Place place, Stream& stream, bool keeps) {
  if (bytes <= capacity_) return false;
  constexpr size_t kStepsPerDoubling = 4;
  size_t capacity = round_up_to(bytes, std::max(std::bit_floor(bytes) / kStepsPerDoubling, kAlignment));
  // A GPU's allocator takes as long as a small model's call does, so a block that has grown once grows faster.
  constexpr size_t kMostSpared = 32 << 20;
  if (capacity_ > 0 && stream.can_record()) capacity = std::max(capacity, std::min(4 * capacity, kMostSpared));
  Budget::spend(Resource::arena_bytes, static_cast<int64_t>(bytes - capacity_));
  stream.synchronize();
  const Arena old = keeps ? *this : Arena{};
  *this = {};
  memory_ = stream.allocate(capacity, place);
  capacity_ = capacity;
  if (old.capacity_ == 0) return true;
  stream.copy(data(), old.data(), old.capacity_);
  stream.synchronize();
  return true;
}

}  // namespace cntk
