#include "data/loader/batches.h"

#include <algorithm>

#include "base/error.h"

namespace cntk::loader {
namespace {

class BatchChunk final : public Chunk {
 public:
  explicit BatchChunk(data::Batch batch) : batch_(std::move(batch)) {
    for (data::StreamData& stream : batch_.streams)
      std::visit([](auto& values) { values.shrink_to_fit(); }, stream.values);
  }

  size_t size() const override { return std::max(batch_.ids.size(), batch_.lines.size()); }
  std::string key(size_t sequence) const override {
    return batch_.ids.empty() ? std::to_string(batch_.lines[sequence] - 1) : batch_.ids[sequence];
  }
  int64_t length(size_t sequence, size_t stream) const override { return batch_.streams[stream].length(sequence); }
  void copy(const Piece& piece, size_t stream, data::StreamData& to) const override {
    const data::StreamData& from = batch_.streams[stream];
    const int64_t first = from.sequence_starts[piece.sequence];
    to.add_sequence(from, first + piece.begin, first + piece.end);
  }

 private:
  data::Batch batch_;
};

class InMemory final : public Deserializer {
 public:
  InMemory(std::string name, Requests streams, ChunkPtr all)
      : Deserializer(std::move(name), std::move(streams)), all_(std::move(all)) {}

  size_t chunk_count() const override { return 1; }
  ChunkPtr read(size_t /*chunk*/) override { return all_; }

 private:
  ChunkPtr all_;
};

}  // namespace

ChunkPtr chunk_of(data::Batch batch) { return std::make_shared<BatchChunk>(std::move(batch)); }

DeserializerPtr in_memory(std::string name, Requests streams, ChunkPtr all) {
  return std::make_unique<InMemory>(std::move(name), std::move(streams), std::move(all));
}

DeserializerPtr in_memory(std::string name, Requests streams, data::Batch all) {
  for (size_t i = 0; i < streams.size(); ++i) {
    if (all.streams[i].is_sparse()) streams[i].storage = data::StreamRequest::Storage::sparse;
  }
  return in_memory(std::move(name), std::move(streams), chunk_of(std::move(all)));
}

void add_entry(data::StreamData& stream, int64_t column, double value) {
  if (const int64_t width = element_count(stream.sample); column < 0 || column >= width)
    fail("the index {} is out of range: the dimension is {}, so the last is {}", column, width, width - 1);
  stream.columns.push_back(column);
  stream.add(value);
}

}  // namespace cntk::loader
