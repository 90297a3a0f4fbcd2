#include "api/cache_pool.h"

#include <algorithm>
#include <bit>

#include "base/budget.h"

namespace cntk {
namespace {

CacheLines lines_in(std::byte* memory, DType dtype, const CacheBlock& block, const CacheLayout::Part& part) {
  return CacheLines::dense(memory + part.place * block.sequences * block.capacity * size_of(dtype), dtype, part,
                           block.sequences, block.capacity);
}

const std::byte* shown_address(const CacheBlock& block) { return (block.mirror ? block.mirror : block.memory).get(); }

}  // namespace

CacheLines CacheLines::dense(const void* first, DType dtype, const CacheLayout::Part& part, int64_t sequences,
                             int64_t rows) {
  return {static_cast<std::byte*>(const_cast<void*>(first)), dtype, rows * part.width, sequences * part.heads,
          part.width};
}

Stream::MatrixCopy CacheLines::copy_from(const CacheLines& source, CacheBlock::Rows rows) const {
  const auto start = [&](const CacheLines& lines) {
    return lines.first == nullptr ? nullptr : lines.first + rows.begin * width * size_of(lines.dtype);
  };
  return {start(*this), start(source), dtype, source.dtype,
          stride,       source.stride, count, (rows.end - rows.begin) * width};
}

CachePool::CachePool(CacheLayout layout, DType shown, const Device& device)
    : layout_(std::move(layout)),
      shown_(shown),
      device_(device),
      needs_mirrors_(!device.shares_host_memory() || shown != layout_.dtype) {}

int64_t CachePool::roomy(int64_t length) {
  constexpr int64_t kStep = 64;
  constexpr int64_t kLeast = 256;
  return std::max(round_up(length + length / 2, kStep), kLeast);
}

void CachePool::give_back(Blocks& blocks, CacheBlock block, int64_t most_tokens) {
  std::list<CacheBlock> dropped;  // Freeing may take long, and so comes after unlocking.
  const std::scoped_lock lock(blocks.mutex);
  blocks.shown.erase(shown_address(block));
  most_tokens = std::max(most_tokens, 2 * block.room);
  blocks.free.push_front(std::move(block));
  const auto excess =
      std::ranges::find_if(blocks.free, [&](const CacheBlock& each) { return (most_tokens -= each.room) < 0; });
  dropped.splice(dropped.end(), blocks.free, excess, blocks.free.end());
}

std::shared_ptr<CacheBlock> CachePool::take(int64_t sequences, int64_t capacity, Stream& stream, bool is_shown,
                                            const CacheBlock* source) {
  const int64_t tokens = std::max<int64_t>(element_count(std::array{sequences, capacity}), 1);
  const auto fits = [&](const CacheBlock& each) {
    return each.room >= tokens && each.room <= 2 * tokens && (each.mirror != nullptr) == (is_shown && needs_mirrors_);
  };
  const auto is_ancestor = [&](const CacheBlock& each) {
    return source != nullptr && fits(each) && each.sequences == sequences && each.capacity == capacity &&
           std::ranges::count(source->ancestors, each.contents, &CacheBlock::Ancestor::contents) != 0;
  };
  CacheBlock block;
  {
    const std::scoped_lock lock(blocks_->mutex);
    auto found = std::ranges::find_if(blocks_->free, is_ancestor);
    if (found == blocks_->free.end()) found = std::ranges::find_if(blocks_->free, fits);
    if (found != blocks_->free.end()) {
      if (!is_ancestor(*found)) found->contents = 0;
      block = std::move(*found);
      blocks_->free.erase(found);
    }
  }
  const auto token_bytes = static_cast<int64_t>(layout_.token_elements() * size_of(layout_.dtype));
  if (!block.memory) {
    // A caller who copies its presents needs a slightly larger block each time.
    constexpr int64_t kStepsPerDoubling = 4;
    block.room = round_up(
        tokens, ceil_div(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(tokens))), kStepsPerDoubling));
    const int64_t elements = element_count(std::array{block.room, layout_.token_elements()});
    Budget::spend(Resource::arena_bytes, block.room * token_bytes);
    block.memory = stream.allocate(elements * size_of(layout_.dtype), Place::device);
    if (is_shown && needs_mirrors_) block.mirror = stream.allocate(elements * size_of(shown_), Place::host);
  }
  block.sequences = sequences;
  block.capacity = capacity;

  constexpr int64_t kBytesAlwaysKept = 256 << 20;
  std::shared_ptr<CacheBlock> held(
      new CacheBlock(std::move(block)),
      [pool = std::weak_ptr(blocks_), kept = kBytesAlwaysKept / token_bytes](CacheBlock* done) {
        const std::unique_ptr<CacheBlock> owner(done);
        if (const auto blocks = pool.lock()) give_back(*blocks, std::move(*done), kept);
      });
  if (!is_shown) return held;
  const std::scoped_lock lock(blocks_->mutex);
  blocks_->shown[shown_address(*held)] = held;
  return held;
}

std::shared_ptr<CacheBlock> CachePool::copy_of(const CacheBlock* source, int64_t length, int64_t capacity,
                                               Stream& stream) {
  std::shared_ptr<CacheBlock> block = take(1, capacity, stream);
  if (length == 0) return block;
  std::vector<Stream::MatrixCopy> copies;
  copies.reserve(layout_.parts.size());
  for (size_t i = 0; i < layout_.parts.size(); ++i)
    copies.push_back(lines_of(*block, i).copy_from(lines_of(*source, i), {0, length}));
  stream.copy_matrices(copies);
  stream.synchronize();
  return block;
}

CacheLines CachePool::lines_of(const CacheBlock& block, size_t part) const {
  return lines_in(block.memory.get(), layout_.dtype, block, layout_.parts[part]);
}

CacheLines CachePool::shown_lines_of(const CacheBlock& block, size_t part) const {
  return block.mirror ? lines_in(block.mirror.get(), shown_, block, layout_.parts[part]) : lines_of(block, part);
}

std::shared_ptr<const CacheBlock> CachePool::find(size_t part, const void* address, DType dtype,
                                                  std::span<const int64_t> shape,
                                                  std::span<const int64_t> strides) const {
  std::shared_ptr<const CacheBlock> block;
  {
    const std::scoped_lock lock(blocks_->mutex);
    const auto next = blocks_->shown.upper_bound(static_cast<const std::byte*>(address));
    if (next != blocks_->shown.begin()) block = std::prev(next)->second.lock();
  }
  if (!block || shape.size() != 4) return nullptr;
  const CacheLines lines = shown_lines_of(*block, part);
  if (lines.first != address || dtype != lines.dtype) return nullptr;
  const int64_t heads = layout_.parts[part].heads;
  const std::array extents{block->sequences, heads, std::min(shape[2], block->length), lines.width};
  const std::array steps{heads * lines.stride, lines.stride, lines.width, int64_t{1}};
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    if (shape[axis] != extents[axis] ||
        (shape[axis] > 1 && strides[axis] != steps[axis] * static_cast<int64_t>(size_of(dtype))))
      return nullptr;
  }
  return block;
}

void CachePool::trim() {
  const std::scoped_lock lock(blocks_->mutex);
  blocks_->free.clear();
}

std::vector<Tensor> CachePool::read(const CacheBlock& block, int64_t length) const {
  const std::unique_ptr<Stream> stream = device_.open_stream(1);
  std::vector<Tensor> parts;
  std::vector<Stream::MatrixCopy> copies;
  const auto memory =
      stream->allocate(std::max<int64_t>(layout_.token_elements() * length, 1) * sizeof(float), Place::host);
  for (const CacheLayout::Part& part : layout_.parts) {
    std::byte* first = memory.get() + part.place * length * sizeof(float);
    copies.push_back(
        CacheLines::dense(first, DType::f32, part, 1, length).copy_from(lines_of(block, parts.size()), {0, length}));
    parts.push_back(Tensor::over({memory, first}, DType::f32, {part.heads, length, part.width}));
  }
  stream->copy_matrices(copies);
  stream->synchronize();
  return parts;
}

std::shared_ptr<CacheBlock> CachePool::block_of(const std::vector<Tensor>& parts, int64_t length) {
  const std::unique_ptr<Stream> stream = device_.open_stream(1);
  std::shared_ptr<CacheBlock> block = take(1, roomy(length), *stream);
  for (size_t i = 0; i < parts.size(); ++i) {
    const std::shared_ptr<std::byte> given = device_.upload(parts[i].converted(DType::f32));
    const CacheLines source = CacheLines::dense(given.get(), DType::f32, layout_.parts[i], 1, length);
    stream->copy_matrices(std::array{lines_of(*block, i).copy_from(source, {0, length})});
    stream->synchronize();
  }
  return block;
}

}  // namespace cntk
