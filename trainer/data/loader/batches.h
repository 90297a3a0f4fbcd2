#pragma once

#include "data/loader/deserializer.h"

namespace cntk::loader {

/// Sequences that have been decoded. If the batch has no ids, their keys are their lines, from 0.
ChunkPtr chunk_of(data::Batch batch);

/// A data set of one chunk.
DeserializerPtr in_memory(std::string name, Requests streams, ChunkPtr all);

/// The same, of sequences that have been decoded. Each stream is stored as it is there.
DeserializerPtr in_memory(std::string name, Requests streams, data::Batch all);

/// Appends values to a stream, in its own type.
template <class T>
void append(data::StreamData& stream, std::span<const T> values) {
  std::visit([&](auto& own) { own.insert(own.end(), values.begin(), values.end()); }, stream.values);
}

/// Appends a value to the sample that a sparse stream has begun. Fails if there is no such column.
void add_entry(data::StreamData& stream, int64_t column, double value = 1);
inline void end_sparse_sample(data::StreamData& stream) { stream.row_starts.push_back(std::ssize(stream.columns)); }
inline void end_sequence(data::StreamData& stream, int64_t samples) {
  stream.sequence_starts.push_back(stream.rows() + samples);
}

}  // namespace cntk::loader
