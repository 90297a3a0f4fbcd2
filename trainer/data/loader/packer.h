#pragma once

#include <optional>

#include "data/loader/cursor.h"
#include "data/loader/deserializer.h"

namespace cntk::loader {

class Randomizer;
struct Window;

/// A stretch of the data, such as an epoch, and how to cut it.
struct Stretch {
  /// In samples. A minibatch holds whole sequences, at least one, and ends with its sweep.
  int64_t minibatch_size = 1;
  /// It ends before the first sequence that begins at or after either.
  int64_t end_sweep = INT64_MAX;
  int64_t end_sample = INT64_MAX;
  /// If not 0, a minibatch holds this many frames from each of minibatch_size / truncation lanes, and
  /// never more than minibatch_size from each.
  int64_t truncation = 0;
  /// Which of each minibatch's sequences, or lanes, to keep. Every shard goes through the same cursors.
  data::Shard shard;
  /// As in CNTK's V2 library: a minibatch goes on into the next sweep, and has at least a sequence for each shard.
  bool spans_sweeps = false;

  /// The first `samples`, or one sweep if that is 0.
  static Stretch first(int64_t samples, int64_t minibatch_size) {
    return {minibatch_size, samples == 0 ? 1 : INT64_MAX, samples == 0 ? INT64_MAX : samples};
  }
};

struct Minibatch {
  data::Batch batch;
  /// When truncated: for each sequence, the one of the last minibatch that it continues, or -1.
  Ints continues;
  int64_t samples = 0;  ///< in all shards
  /// Reading from here gives the minibatches that follow this one.
  Cursor after;
  /// How many sweeps are done, as nearly as is known.
  double sweeps = 0;
};

/// A minibatch that has been chosen, but not yet copied.
class Plan {
 public:
  /// Any thread may call it, once. Sequences that turn out to be bad, and are tolerated, are left out.
  Minibatch fill();

 private:
  friend class Packer;
  struct Pick {
    const Chunk* chunk;
    Piece piece;  // the whole of each stream, if it begins at Window::kWhole
  };

  void add(const std::shared_ptr<const Window>& window, const Position& place, int64_t begin, int64_t end);

  Minibatch minibatch_;
  std::vector<Pick> picks_;
  std::vector<std::shared_ptr<const Window>> windows_;  // keep the chunks alive
  int64_t seed_ = 0;
  bool is_shared_ = false;
};

class Packer {
 public:
  Packer(Randomizer& order, Cursor from, const Stretch& stretch);

  /// Empty at the end of the stretch.
  std::optional<Plan> next();
  /// Keeps its memory for a later minibatch. Any thread may call it.
  void recycle(Minibatch used) const;
  /// How many threads are worth giving to Plan::fill.
  int useful_threads() const;
  /// Moves to the end of the stretch, and copies nothing.
  Cursor skip();

 private:
  bool has_more();
  void advance();
  void pack_sequences(Plan& plan);
  void pack_lanes(Plan& plan);
  int64_t cut_piece(size_t lane, int64_t room, Plan& plan);

  Randomizer* order_;
  Cursor cursor_;
  Stretch stretch_;
  std::shared_ptr<const Window> window_;                     // of cursor_.next, once has_more() has said so
  std::vector<std::shared_ptr<const Window>> lane_windows_;  // of each lane's sequence
};

}  // namespace cntk::loader
