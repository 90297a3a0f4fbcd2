#pragma once

#include <atomic>

#include "data/formats/reader.h"

/// From files to minibatches: Deserializer → Randomizer → Packer → Prefetcher.
namespace cntk::loader {

using data::Warn;
using Requests = std::vector<data::StreamRequest>;

/// The frames [begin, end) of one of a chunk's sequences.
struct Piece {
  size_t sequence = 0;
  int64_t begin = 0;
  int64_t end = 0;
  /// Decides any random transform. It differs for each place in each sweep.
  uint64_t seed = 0;
};

/// Thrown by Chunk::copy for a bad sequence that has been reported, and is to be left out.
struct LeftOut {};

/// Sequences that are read together. Their lengths are known, but their samples need not be decoded until they are
/// copied. Streams are in the order of the deserialiser's requests.
class Chunk {
 public:
  virtual ~Chunk() = default;

  virtual size_t size() const = 0;
  virtual std::string key(size_t sequence) const = 0;
  virtual int64_t length(size_t sequence, size_t stream) const = 0;
  /// Appends the piece to `to`, as one sequence. Several threads may call it at once.
  virtual void copy(const Piece& piece, size_t stream, data::StreamData& to) const = 0;
};
using ChunkPtr = std::shared_ptr<const Chunk>;

/// A data set, as chunks that can be read in any order, and from several threads at once.
class Deserializer {
 public:
  Deserializer(std::string name, Requests streams) : name_(std::move(name)), streams_(std::move(streams)) {}
  virtual ~Deserializer() = default;

  /// For messages.
  const std::string& name() const { return name_; }
  /// Each has a fixed shape and storage.
  const Requests& streams() const { return streams_; }
  virtual size_t chunk_count() const = 0;
  /// The same for every call. It may be empty.
  virtual ChunkPtr read(size_t chunk) = 0;
  /// Those of the keys that there are; null if the format can't look them up.
  virtual ChunkPtr read_keys(const std::vector<std::string>& /*keys*/) { return nullptr; }
  /// Whether Chunk::copy does so much work that several threads should share it.
  virtual bool decodes_late() const { return false; }
  /// Says that only a share of each chunk's sequences will be copied. A format that can tell their lengths without
  /// decoding them then leaves that to Chunk::copy. What is read stays the same.
  virtual void expect_share() { is_shared_ = true; }

 protected:
  bool is_shared() const { return is_shared_; }
  /// For a constructor that learns from the file how a stream is stored.
  void set_sparse(size_t stream, bool is_sparse) {
    using Storage = data::StreamRequest::Storage;
    streams_[stream].storage = is_sparse ? Storage::sparse : Storage::dense;
  }

 private:
  std::string name_;
  Requests streams_;
  std::atomic<bool> is_shared_ = false;
};
using DeserializerPtr = std::unique_ptr<Deserializer>;

}  // namespace cntk::loader
