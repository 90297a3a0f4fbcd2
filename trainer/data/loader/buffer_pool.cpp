#include "data/loader/buffer_pool.h"

#include <algorithm>

namespace cntk::loader {

void BufferPool::take_from(data::Batch used) {
  constexpr int64_t kFewestValues = 1 << 16;
  if (std::ranges::none_of(used.streams,
                           [](const data::StreamData& each) { return each.value_count() >= kFewestValues; }))
    return;
  const std::scoped_lock lock(mutex_);
  batches_.push_back(std::move(used));
}

void BufferPool::give_to(data::Batch& empty) {
  const std::scoped_lock lock(mutex_);
  if (batches_.empty()) return;
  for (size_t i = 0; i < empty.streams.size(); ++i) {
    empty.streams[i].values = std::move(batches_.back().streams[i].values);
    std::visit([](auto& values) { values.clear(); }, empty.streams[i].values);
  }
  batches_.pop_back();
}

}  // namespace cntk::loader
