#pragma once

#include <cstdint>
#include <optional>

namespace cntk::loader {

struct OrderOptions {
  bool shuffles = true;
  int64_t seed = 0;
  /// How much is held, and shuffled, at once: in chunks, or else in samples. It is never less than a chunk.
  int64_t window = 16;
  bool window_counts_samples = false;
  /// Chunks are read once, and never let go.
  bool keeps_data = false;
  /// Each frame is a sequence of its own.
  bool splits_frames = false;
  /// The stream whose frames are counted as samples; otherwise, each sequence's longest.
  std::optional<size_t> counted_stream;
  /// If not 0, a minibatch has so many sequences or lanes, whatever its size: the rule of CNTK's older readers.
  int64_t sequences = 0;
  /// Another sweep will follow, so it is worth reading ahead into it.
  bool repeats = false;
  /// Otherwise, with one thread, the deserialiser is called only by whoever asks for a window.
  bool reads_ahead = true;
  /// How many chunks, or minibatches of images, are read at once.
  int threads = 1;
};

}  // namespace cntk::loader
