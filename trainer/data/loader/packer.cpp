#include "data/loader/packer.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "data/loader/randomizer.h"

namespace cntk::loader {
namespace {

const Window::Item& item_at(const Window& window, int64_t item, const Randomizer& order) {
  if (item < 0 || item >= std::ssize(window.items)) order.fail_changed();
  return window.items[item];
}

/// By the finaliser of SplitMix64.
uint64_t mixed(std::initializer_list<int64_t> numbers) {
  uint64_t hash = 0;
  for (const int64_t number : numbers) {
    hash += static_cast<uint64_t>(number) + 0x9e3779b97f4a7c15ULL;
    hash = (hash ^ hash >> 30U) * 0xbf58476d1ce4e5b9ULL;
    hash = (hash ^ hash >> 27U) * 0x94d049bb133111ebULL;
    hash ^= hash >> 31U;
  }
  return hash;
}

}  // namespace

void Plan::add(const std::shared_ptr<const Window>& window, const Position& place, int64_t begin, int64_t end) {
  if (std::ranges::find(windows_, window) == windows_.end()) windows_.push_back(window);
  const Window::Item& item = window->items[place.item];
  picks_.push_back({window->chunks[item.chunk].get(),
                    {item.sequence, begin, end, mixed({seed_, place.sweep, place.window, place.item})}});
}

Minibatch Plan::fill() {
  data::Batch& batch = minibatch_.batch;
  const auto piece_of = [](const Pick& pick, size_t stream) {
    const Piece& piece = pick.piece;
    return piece.begin == Window::kWhole
               ? Piece{piece.sequence, 0, pick.chunk->length(piece.sequence, stream), piece.seed}
               : piece;
  };
  for (size_t stream = 0; stream < batch.streams.size(); ++stream) {
    data::StreamData& to = batch.streams[stream];
    int64_t rows = 0;
    for (const Pick& pick : picks_) rows += piece_of(pick, stream).end - piece_of(pick, stream).begin;
    std::visit([&](auto& values) { values.reserve(rows * (to.is_sparse() ? 1 : element_count(to.sample))); },
               to.values);
  }
  for (const Pick& pick : picks_) {
    try {
      for (size_t stream = 0; stream < batch.streams.size(); ++stream)
        pick.chunk->copy(piece_of(pick, stream), stream, batch.streams[stream]);
      batch.ids.push_back(pick.chunk->key(pick.piece.sequence));
      batch.lines.push_back(0);
    } catch (const LeftOut&) {
      for (data::StreamData& stream : batch.streams) stream.keep_sequences(batch.size());
      if (!minibatch_.continues.empty()) fail("a truncated minibatch can't leave out a sequence");
      // Shards must agree on the count without hearing from each other.
      if (!is_shared_) minibatch_.samples -= piece_of(pick, 0).end - piece_of(pick, 0).begin;
    }
  }
  return std::move(minibatch_);
}

Packer::Packer(Randomizer& order, Cursor from, const Stretch& stretch)
    : order_(&order), cursor_(std::move(from)), stretch_(stretch) {
  if (stretch.shard.count > 1) order.expect_share();
  const int64_t lanes = order.options().sequences;
  stretch_.truncation = std::min(stretch.truncation, ceil_div(stretch.minibatch_size, std::max<int64_t>(lanes, 1)));
  if (stretch.truncation > 0 && cursor_.lanes.empty())
    cursor_.lanes.resize(lanes > 0 ? lanes : stretch.minibatch_size / stretch_.truncation);
  for (const Cursor::Lane& lane : cursor_.lanes)
    lane_windows_.push_back(lane.frame > 0 ? order.window(lane.sequence.sweep, lane.sequence.window) : nullptr);
}

void Packer::recycle(Minibatch used) const { order_->spares().take_from(std::move(used.batch)); }

int Packer::useful_threads() const {
  const int threads = order_->options().threads;
  if (order_->data().decodes_late()) return threads;
  // Merely copying a very large minibatch takes longer than a GPU takes to train on it.
  constexpr int64_t kManyValues = 4 << 20;
  constexpr int kCopyingThreads = 4;
  const bool is_large = std::ranges::any_of(order_->data().streams(), [&](const data::StreamRequest& stream) {
    return stream.storage != data::StreamRequest::Storage::sparse &&
           stream.size() > kManyValues / std::max<int64_t>(stretch_.minibatch_size, 1);
  });
  return is_large ? std::min(threads, kCopyingThreads) : 1;
}

bool Packer::has_more() {
  Position& next = cursor_.next;
  while (next.sweep < stretch_.end_sweep && cursor_.samples < stretch_.end_sample) {
    if (!window_ || window_->sweep != next.sweep || window_->begin != next.window)
      window_ = order_->window(next.sweep, next.window);
    if (!window_->items.empty()) return true;
    advance();
    if (next.window == 0 && cursor_.samples == 0) fail("{}: there are no usable sequences", order_->data().name());
  }
  return false;
}

void Packer::advance() {
  Position& next = cursor_.next;
  if (!window_->items.empty()) cursor_.samples += item_at(*window_, next.item, *order_).samples;
  if (++next.item < std::ssize(window_->items)) return;
  const bool ends_sweep = window_->end == static_cast<int64_t>(order_->data().chunk_count());
  next = ends_sweep ? Position{next.sweep + 1} : Position{next.sweep, window_->end};
}

void Packer::pack_sequences(Plan& plan) {
  Minibatch& minibatch = plan.minibatch_;
  const int64_t sequences = order_->options().sequences;
  if (!has_more()) return;
  const int64_t sweep = cursor_.next.sweep;
  const int64_t least = stretch_.spans_sweeps ? stretch_.shard.count : 1;
  for (int64_t count = 0; has_more() && (stretch_.spans_sweeps || cursor_.next.sweep == sweep); ++count, advance()) {
    const Window::Item& item = item_at(*window_, cursor_.next.item, *order_);
    if (sequences > 0 ? count == sequences
                      : count >= least && minibatch.samples + item.samples > stretch_.minibatch_size)
      break;
    if (stretch_.shard.holds(count)) plan.add(window_, cursor_.next, item.frame, item.frame + 1);
    minibatch.samples += item.samples;
  }
}

/// Returns the number of frames in the piece.
int64_t Packer::cut_piece(size_t lane, int64_t room, Plan& plan) {
  auto& [sequence, frame, piece] = cursor_.lanes[lane];
  const Window& window = *lane_windows_[lane];
  const Window::Item& item = item_at(window, sequence.item, *order_);
  const Chunk& chunk = *window.chunks[item.chunk];
  for (size_t stream = 0; stream < order_->data().streams().size(); ++stream) {
    if (chunk.length(item.sequence, stream) == item.samples && frame < item.samples) continue;
    fail("{}: truncation needs streams of equal length, but the sequence {} has one of {} samples and one of {}",
         order_->data().name(), quote(chunk.key(item.sequence)), chunk.length(item.sequence, stream), item.samples);
  }
  const int64_t count = std::min(room, item.samples - frame);
  if (stretch_.shard.holds(static_cast<int64_t>(lane))) {
    plan.minibatch_.continues.push_back(frame > 0 ? piece : -1);
    piece = std::ssize(plan.picks_);
    plan.add(lane_windows_[lane], sequence, frame, frame + count);
  }
  frame = (frame + count) % item.samples;
  return count;
}

void Packer::pack_lanes(Plan& plan) {
  for (size_t lane = 0; lane < cursor_.lanes.size(); ++lane) {
    int64_t room = stretch_.truncation;
    while (room > 0) {
      if (cursor_.lanes[lane].frame == 0) {
        if (!has_more()) break;
        cursor_.lanes[lane].sequence = cursor_.next;
        lane_windows_[lane] = window_;
        advance();
      }
      room -= cut_piece(lane, room, plan);
    }
    plan.minibatch_.samples += stretch_.truncation - room;
  }
}

std::optional<Plan> Packer::next() {
  Plan plan;
  plan.seed_ = order_->options().seed;
  plan.is_shared_ = stretch_.shard.count > 1;
  Minibatch& minibatch = plan.minibatch_ = {data::Batch(order_->data().streams())};
  stretch_.truncation > 0 ? pack_lanes(plan) : pack_sequences(plan);
  if (minibatch.samples == 0) return std::nullopt;
  minibatch.after = cursor_;
  order_->spares().give_to(minibatch.batch);

  const Position& next = cursor_.next;
  auto chunks = static_cast<double>(next.window);
  if (next.item > 0 && window_)
    chunks +=
        static_cast<double>(next.item * (window_->end - window_->begin)) / static_cast<double>(window_->items.size());
  minibatch.sweeps = static_cast<double>(next.sweep) + chunks / static_cast<double>(order_->data().chunk_count());
  return plan;
}

Cursor Packer::skip() {
  while (has_more()) {
    advance();
    // Once the size of a sweep is known, whole ones need not be read.
    if (Position& next = cursor_.next; next == Position{1}) {
      next.sweep = std::clamp<int64_t>(stretch_.end_sample / cursor_.samples, 1, stretch_.end_sweep);
      cursor_.samples *= next.sweep;
    }
  }
  return {cursor_.next, cursor_.samples};
}

}  // namespace cntk::loader
