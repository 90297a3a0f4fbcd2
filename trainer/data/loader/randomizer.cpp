#include "data/loader/randomizer.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "base/error.h"
#include "base/text.h"

namespace cntk::loader {
namespace {

/// Checkpoints rely on the order, and that of std::shuffle differs between libraries.
template <class T>
void shuffle(std::vector<T>& items, std::initializer_list<int64_t> seeds) {
  std::seed_seq sequence(seeds);
  std::mt19937_64 engine(sequence);
  for (size_t left = items.size(); left > 1; --left) std::swap(items[left - 1], items[engine() % left]);
}

}  // namespace

Randomizer::Randomizer(std::unique_ptr<Deserializer> data, const OrderOptions& options)
    : data_(std::move(data)), options_(options), alive_(data_->chunk_count()) {}

void Randomizer::expect_share() {
  // Data that stays in memory is best decoded once, and a share of the frames touches every sequence.
  const bool stays = options_.keeps_data || (!options_.window_counts_samples && options_.window >= std::ssize(alive_));
  if (!stays && !options_.splits_frames) data_->expect_share();
}

void Randomizer::fail_changed() const {
  fail(
      "{}: the data, or the reader's settings, have changed since the checkpoint; remove the .ckp files to go on from "
      "the last model",
      data_->name());
}

std::shared_ptr<const Window> Randomizer::window(int64_t sweep, int64_t begin) {
  if (current_ && current_->sweep == sweep && current_->begin == begin) return current_;
  if (begin < 0 || begin >= std::ssize(alive_)) fail_changed();
  if (ahead_.valid()) ahead_.wait();
  current_ = ahead_.valid() && ahead_of_ == std::pair(sweep, begin) ? ahead_.get() : make_window(sweep, begin);

  const bool is_last = current_->end == std::ssize(alive_);
  ahead_of_ = is_last ? std::pair(sweep + 1, int64_t{0}) : std::pair(sweep, current_->end);
  ahead_ = {};
  if (options_.reads_ahead && (!is_last || options_.repeats))
    ahead_ = std::async(std::launch::async, &Randomizer::make_window, this, ahead_of_.first, ahead_of_.second);
  return current_;
}

std::shared_ptr<const Window> Randomizer::make_window(int64_t sweep, int64_t begin) {
  std::vector<size_t> order(alive_.size());
  std::iota(order.begin(), order.end(), 0);
  if (options_.shuffles) shuffle(order, {options_.seed, sweep});

  const auto window = std::make_shared<Window>(Window{sweep, begin, begin});
  for (int64_t left = options_.window; left > 0 && window->end < std::ssize(order);) {
    const int64_t count = options_.window_counts_samples
                              ? 1
                              : std::min<int64_t>({left, options_.threads, std::ssize(order) - window->end});
    for (const auto& chunk : read(std::span(order).subspan(window->end, count))) {
      const int64_t samples = add_items(*window, chunk);
      left -= options_.window_counts_samples ? samples : 1;
    }
    window->end += count;
  }
  if (options_.shuffles) shuffle(window->items, {options_.seed, sweep, begin});
  return window;
}

std::vector<std::shared_ptr<const Chunk>> Randomizer::read(std::span<const size_t> chunks) {
  std::vector<std::shared_ptr<const Chunk>> found(chunks.size());
  std::vector<std::future<std::shared_ptr<const Chunk>>> pending(chunks.size());
  for (size_t i = 0; i < chunks.size(); ++i) {
    found[i] = alive_[chunks[i]].lock();
    if (!found[i])
      pending[i] =
          std::async(i == 0 ? std::launch::deferred : std::launch::async, &Deserializer::read, data_.get(), chunks[i]);
  }
  for (size_t i = 0; i < chunks.size(); ++i) {
    if (found[i]) continue;
    alive_[chunks[i]] = found[i] = pending[i].get();
    if (options_.keeps_data) kept_.push_back(found[i]);
  }
  return found;
}

int64_t Randomizer::add_items(Window& window, const std::shared_ptr<const Chunk>& chunk) const {
  const auto index = static_cast<uint32_t>(window.chunks.size());
  window.chunks.push_back(chunk);
  int64_t total = 0;
  for (uint32_t sequence = 0; sequence < chunk->size(); ++sequence) {
    int64_t shortest = INT64_MAX;
    int64_t longest = 0;
    for (size_t stream = 0; stream < data_->streams().size(); ++stream) {
      shortest = std::min(shortest, chunk->length(sequence, stream));
      longest = std::max(longest, chunk->length(sequence, stream));
    }
    const int64_t samples = options_.counted_stream ? chunk->length(sequence, *options_.counted_stream) : longest;
    total += samples;
    if (!options_.splits_frames) {
      window.items.push_back({index, sequence, Window::kWhole, static_cast<int32_t>(samples)});
    } else if (shortest == longest) {
      for (int32_t frame = 0; frame < samples; ++frame) window.items.push_back({index, sequence, frame, 1});
    } else {
      fail("{}: frameMode needs streams of equal length, but the sequence {} has one of {} samples and one of {}",
           data_->name(), quote(chunk->key(sequence)), shortest, longest);
    }
  }
  return total;
}

}  // namespace cntk::loader
