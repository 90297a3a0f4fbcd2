#include "api/cache_carrier.h"

#include <algorithm>

#include "base/error.h"

namespace cntk {
namespace {

CacheBlock::Rows hull(CacheBlock::Rows a, CacheBlock::Rows b) {
  return a.begin >= a.end   ? b
         : b.begin >= b.end ? a
                            : CacheBlock::Rows{std::min(a.begin, b.begin), std::max(a.end, b.end)};
}

}  // namespace

void CacheCarrier::feed(const CacheLayout& layout, std::span<const Feed> feeds, const Sizes& sizes, bool shows,
                        Executor& executor) {
  const Feed& first = feeds[layout.parts[0].past];
  const int64_t sequences = first.extents[0];
  const int64_t length = layout.length.evaluate(sizes);
  past_length_ = first.extents[2];
  new_tokens_ = layout.new_tokens.evaluate(sizes);
  source_ = first.cache;
  for (const CacheLayout::Part& part : layout.parts) {
    const Feed& own = feeds[part.past];
    if (own.extents[0] != sequences || own.extents[2] != past_length_)
      fail("the pasts {} and {} differ in their sequences", to_string(first.extents), to_string(own.extents));
    if (own.cache != source_) source_ = nullptr;
  }

  shows_ = shows;
  has_dense_presents_ = false;
  const int64_t capacity = !shows                                   ? length
                           : source_ && source_->capacity >= length ? source_->capacity
                           : length > past_length_                  ? CachePool::roomy(length)
                                                                    : length;
  block_ = nullptr;
  block_ = pool_.take(sequences, capacity, stream_, shows, shows ? source_.get() : nullptr);
  block_->length = length;
  copied_ = {0, past_length_};
  if (const uint64_t held = std::exchange(block_->contents, 0); held != 0) {
    const Rows differing = std::ranges::find(source_->ancestors, held, &CacheBlock::Ancestor::contents)->differing;
    copied_ = {differing.begin, std::min(differing.end, past_length_)};
  }
  copies_.clear();
  for (size_t i = 0; i < layout.parts.size() && copied_.begin < copied_.end; ++i) {
    const Feed& own = feeds[layout.parts[i].past];
    const CacheLines from =
        own.cache ? pool_.lines_of(*own.cache, i)
                  : CacheLines::dense(own.values.address(), DType::f32, layout.parts[i], sequences, past_length_);
    copies_.push_back(pool_.lines_of(*block_, i).copy_from(from, copied_));
  }
  stream_.copy_matrices(copies_);

  rows_.clear();
  for (int64_t i = 0; i < sequences; ++i) {
    rows_.push_back({reinterpret_cast<intptr_t>(block_->memory.get()), capacity, sequences, i, 0,
                     layout.update == CacheLayout::Update::concat ? past_length_ : -1, length});
  }
  feed(layout, rows_, executor);
}

void CacheCarrier::feed(const CacheLayout& layout, std::span<const portable::CacheRow> rows, Executor& executor) {
  table_.assign(rows.data(), rows.size_bytes(), device_, stream_);
  executor.set_input(layout.table, table_.address());
}

int64_t CacheCarrier::clear_after_new_rows(std::span<const int64_t> starts) {
  const int64_t end =
      source_ && block_->length == past_length_ ? std::min(source_->filled, past_length_) : block_->length;
  copies_.clear();
  for (int64_t sequence = 0; sequence < block_->sequences; ++sequence) {
    const Rows rows{starts[sequence] + new_tokens_, end};
    for (size_t i = 0; i < dense_.size() && rows.begin < rows.end; ++i) {
      CacheLines lines = pool_.lines_of(*block_, i);
      lines.count /= block_->sequences;
      lines.first += sequence * lines.count * lines.stride * size_of(lines.dtype);
      copies_.push_back(lines.copy_from({nullptr, lines.dtype}, rows));
    }
  }
  stream_.copy_matrices(copies_);
  return end;
}

void CacheCarrier::collect(std::span<const int64_t> starts) {
  Rows written{past_length_, block_->length};
  block_->filled = block_->length;
  if (!starts.empty()) {
    const auto [lowest, highest] = std::ranges::minmax(starts);
    written = hull(written, {lowest, highest + new_tokens_});
    if (pool_.layout().update == CacheLayout::Update::scatter_and_clear) {
      written = hull(written, {lowest + new_tokens_, clear_after_new_rows(starts)});
      block_->filled = highest + new_tokens_;
    }
  }
  if (shows_) show(written);
  source_ = nullptr;
}

void CacheCarrier::show(Rows written) {
  // Callers seldom hold on to more than the last few presents.
  constexpr size_t kMostAncestors = 4;
  static std::atomic<uint64_t> latest_contents = 0;
  const Rows changed = hull(copied_, written);
  copies_.clear();
  for (size_t i = 0; i < dense_.size() && block_->mirror && changed.begin < changed.end; ++i)
    copies_.push_back(pool_.shown_lines_of(*block_, i).copy_from(pool_.lines_of(*block_, i), changed));
  stream_.copy_matrices(copies_);
  stream_.synchronize();

  block_->ancestors.clear();
  if (source_) block_->ancestors.push_back({source_->contents, written});
  for (size_t i = 0; source_ && i < std::min(source_->ancestors.size(), kMostAncestors - 1); ++i)
    block_->ancestors.push_back({source_->ancestors[i].contents, hull(source_->ancestors[i].differing, written)});
  block_->contents = ++latest_contents;
}

Stream::MatrixCopy CacheCarrier::written_out(size_t part, const CacheBlock& block, int64_t length) {
  const CacheLines lines = pool_.lines_of(block, part);
  dense_[part].reserve(std::max<int64_t>(lines.count * length * lines.width, 1) * sizeof(float), Place::device,
                       stream_);
  return CacheLines::dense(dense_[part].data(), DType::f32, pool_.layout().parts[part], block.sequences, length)
      .copy_from(lines, {0, length});
}

const void* CacheCarrier::present(size_t part) {
  if (block_->capacity == block_->length && pool_.layout().dtype == DType::f32)
    return pool_.lines_of(*block_, part).first;
  if (!has_dense_presents_) {
    copies_.clear();
    for (size_t i = 0; i < dense_.size(); ++i) copies_.push_back(written_out(i, *block_, block_->length));
    stream_.copy_matrices(copies_);
    has_dense_presents_ = true;
  }
  return dense_[part].data();
}

const void* CacheCarrier::past(size_t part, const Feed& feed) {
  stream_.copy_matrices(std::array{written_out(part, *feed.cache, feed.extents[2])});
  return dense_[part].data();
}

}  // namespace cntk
