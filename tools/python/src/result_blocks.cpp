#include "result_blocks.h"

#include <algorithm>
#include <bit>
#include <list>

#include "base/tensor.h"

namespace cntk::python {
namespace {

struct IdleBlocks {
  void add(ResultBlock block) {
    constexpr size_t kMostBytes = size_t{256} << 20U;
    bytes += block.capacity;
    blocks.push_front(std::move(block));
    for (; bytes > kMostBytes; blocks.pop_back()) bytes -= blocks.back().capacity;
  }

  ResultBlock take(size_t capacity) {
    const auto found = std::ranges::find(blocks, capacity, &ResultBlock::capacity);
    if (found == blocks.end()) return {allocate_aligned(capacity), capacity};
    ResultBlock block = std::move(*found);
    blocks.erase(found);
    bytes -= capacity;
    return block;
  }

  std::list<ResultBlock> blocks;  ///< the latest first
  size_t bytes = 0;
};

}  // namespace

ResultBlock ResultBlock::of_at_least(size_t bytes) {
  static const auto idle = std::make_shared<IdleBlocks>();
  const size_t step = std::bit_floor(bytes) / 4;
  const ResultBlock block = idle->take((bytes / step + 1) * step);
  return {{block.memory.get(), [block, owner = idle](std::byte*) { owner->add(block); }}, block.capacity};
}

}  // namespace cntk::python
