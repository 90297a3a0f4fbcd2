#include "api/state_rows.h"

#include <algorithm>
#include <cstring>

namespace cntk {

StateRows::StateRows(const ModelGraph& model, const Device& device) : stream_(device.open_stream(1)) {
  constexpr size_t kAlignment = 16;
  for (const CarriedState& carried : model.carried) {
    const Value& input = model.graph.inputs[carried.input];
    parts_.push_back({input.dtype(), product(axes_of(input.shape(), 1)).constant(), row_bytes_});
    row_bytes_ += (parts_.back().bytes() + kAlignment - 1) / kAlignment * kAlignment;
  }
  row_bytes_ = std::max(row_bytes_, kAlignment);

  constexpr float kOne = 1;
  std::vector<std::byte> constants(row_bytes_ + sizeof kOne);
  std::memcpy(&constants[row_bytes_], &kOne, sizeof kOne);
  constants_ = stream_->allocate(constants.size(), Place::device);
  stream_->copy(constants_.get(), constants.data(), constants.size());
  stream_->synchronize();
}

StateRows::Row StateRows::take() {
  constexpr size_t kBlockBytes = 256 << 10;
  std::unique_lock lock(mutex_);
  if (free_.empty()) {
    const size_t rows = std::max<size_t>(kBlockBytes / row_bytes_, 1);
    free_.reserve((blocks_.size() + 1) * rows);  // Giving a row back must not fail.
    stream_->activate();
    std::byte* block = blocks_.emplace_back(stream_->allocate(rows * row_bytes_, Place::device)).get();
    for (size_t row = 0; row < rows; ++row) free_.push_back(block + row * row_bytes_);
  }
  std::byte* row = free_.back();
  free_.pop_back();
  lock.unlock();
  return {row, [this](std::byte* given_back) {
            const std::scoped_lock held(mutex_);
            free_.push_back(given_back);
          }};
}

void StateRows::transfer(void* to, const void* from) {
  const std::scoped_lock lock(mutex_);
  stream_->activate();
  stream_->copy(to, from, row_bytes_);
  stream_->synchronize();
}

}  // namespace cntk
