#pragma once

#include <functional>

#include "data/reader.h"

/// From files to minibatches: Deserializer → Randomizer → Packer → Prefetcher.
namespace cntk::feeding {

/// Takes a sentence for the user. It may be called from any thread.
using Warn = std::function<void(const std::string& message)>;

/// Sequences that are read together. Their lengths are known, but their samples need not be decoded until they are
/// copied. Streams are in the order of the deserialiser's requests.
class Chunk {
 public:
  virtual ~Chunk() = default;

  virtual size_t size() const = 0;
  virtual std::string key(size_t sequence) const = 0;
  virtual int64_t length(size_t sequence, size_t stream) const = 0;
  /// Appends the frames [begin, end) to `to`, as one sequence.
  virtual void copy(size_t sequence, size_t stream, int64_t begin, int64_t end, data::Stream& to) const = 0;
};

/// A data set, as chunks that can be read in any order, and from several threads at once.
class Deserializer {
 public:
  virtual ~Deserializer() = default;

  /// For messages.
  virtual std::string name() const = 0;
  /// Each has a fixed shape and storage.
  virtual const std::vector<data::StreamRequest>& streams() const = 0;
  virtual size_t chunk_count() const = 0;
  /// The same for every call. It may be empty.
  virtual std::shared_ptr<const Chunk> read(size_t chunk) = 0;
};

/// The streams of all the parts, joined by key. The first decides the chunks; the others are held in memory. A sequence
/// that some part lacks is left out, with a warning.
std::unique_ptr<Deserializer> join_by_key(std::vector<std::unique_ptr<Deserializer>> parts, Warn warn);

}  // namespace cntk::feeding
