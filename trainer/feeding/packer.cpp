#include "feeding/packer.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "feeding/randomizer.h"

namespace cntk::feeding {
namespace {

const Window::Item& item_at(const Window& window, int64_t item, const Randomizer& order) {
  if (item < 0 || item >= std::ssize(window.items)) order.fail_changed();
  return window.items[item];
}

/// The frames [begin, end) of every stream; or all of them, if `begin` is kWhole.
void copy(const Window& window, const Window::Item& item, int64_t begin, int64_t end, data::Batch& batch) {
  const Chunk& chunk = *window.chunks[item.chunk];
  const bool is_whole = begin == Window::kWhole;
  for (size_t stream = 0; stream < batch.streams.size(); ++stream) {
    chunk.copy(item.sequence, stream, is_whole ? 0 : begin, is_whole ? chunk.length(item.sequence, stream) : end,
               batch.streams[stream]);
  }
  batch.ids.push_back(chunk.key(item.sequence));
  batch.lines.push_back(0);
}

}  // namespace

Packer::Packer(Randomizer& order, Cursor from, const Stretch& stretch)
    : order_(&order), cursor_(std::move(from)), stretch_(stretch) {
  if (stretch.truncation > 0 && cursor_.lanes.empty())
    cursor_.lanes.resize(std::max<int64_t>(stretch.minibatch_size / stretch.truncation, 1));
  for (const Cursor::Lane& lane : cursor_.lanes)
    lane_windows_.push_back(lane.frame > 0 ? order.window(lane.sequence.sweep, lane.sequence.window) : nullptr);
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

void Packer::pack_sequences(Minibatch& minibatch) {
  if (!has_more()) return;
  const int64_t sweep = cursor_.next.sweep;
  for (int64_t count = 0; has_more() && cursor_.next.sweep == sweep; ++count, advance()) {
    const Window::Item& item = item_at(*window_, cursor_.next.item, *order_);
    if (count > 0 && minibatch.samples + item.samples > stretch_.minibatch_size) break;
    if (stretch_.shard.holds(count)) copy(*window_, item, item.frame, item.frame + 1, minibatch.batch);
    minibatch.samples += item.samples;
  }
}

/// Returns the number of frames in the piece.
int64_t Packer::cut_piece(size_t lane, int64_t room, Minibatch& minibatch) {
  auto& [sequence, frame, piece] = cursor_.lanes[lane];
  const Window& window = *lane_windows_[lane];
  const Window::Item& item = item_at(window, sequence.item, *order_);
  const Chunk& chunk = *window.chunks[item.chunk];
  for (size_t stream = 0; stream < minibatch.batch.streams.size(); ++stream) {
    if (chunk.length(item.sequence, stream) == item.samples && frame < item.samples) continue;
    fail("{}: truncation needs streams of equal length, but the sequence {} has one of {} samples and one of {}",
         order_->data().name(), quote(chunk.key(item.sequence)), chunk.length(item.sequence, stream), item.samples);
  }
  const int64_t count = std::min(room, item.samples - frame);
  if (stretch_.shard.holds(static_cast<int64_t>(lane))) {
    minibatch.continues.push_back(frame > 0 ? piece : -1);
    piece = static_cast<int64_t>(minibatch.batch.size());
    copy(window, item, frame, frame + count, minibatch.batch);
  }
  frame = (frame + count) % item.samples;
  return count;
}

void Packer::pack_lanes(Minibatch& minibatch) {
  for (size_t lane = 0; lane < cursor_.lanes.size(); ++lane) {
    int64_t room = stretch_.truncation;
    while (room > 0) {
      if (cursor_.lanes[lane].frame == 0) {
        if (!has_more()) break;
        cursor_.lanes[lane].sequence = cursor_.next;
        lane_windows_[lane] = window_;
        advance();
      }
      room -= cut_piece(lane, room, minibatch);
    }
    minibatch.samples += stretch_.truncation - room;
  }
}

std::optional<Minibatch> Packer::next() {
  Minibatch minibatch{data::Batch(order_->data().streams())};
  stretch_.truncation > 0 ? pack_lanes(minibatch) : pack_sequences(minibatch);
  if (minibatch.samples == 0) return std::nullopt;
  minibatch.after = cursor_;

  const Position& next = cursor_.next;
  auto chunks = static_cast<double>(next.window);
  if (next.item > 0 && window_)
    chunks +=
        static_cast<double>(next.item * (window_->end - window_->begin)) / static_cast<double>(window_->items.size());
  minibatch.sweeps = static_cast<double>(next.sweep) + chunks / static_cast<double>(order_->data().chunk_count());
  return minibatch;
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

}  // namespace cntk::feeding
