#pragma once

#include <mutex>
#include <set>

#include "data/formats/lines.h"
#include "data/loader/source.h"

namespace cntk::loader {

/// Counts bad sequences against maxErrors. Each counts once, however often it is read.
class Tolerance {
 public:
  Tolerance(int64_t most, Warn warn) : most_(most), warn_(std::move(warn)) {}
  /// Warns that the sequence is left out, or throws if there have been too many.
  void admit(const Error& error);

 private:
  int64_t most_;
  Warn warn_;
  std::mutex mutex_;
  std::set<std::string> admitted_;
};

/// Takes the error of a bad sequence, and returns only if that is to be left out.
using Skip = std::function<void(const Error&)>;

/// How the lines of a text file make sequences.
struct TextFormat {
  /// The lines are numbered from the file's first only if `numbers_lines`, or in order to report an error.
  std::function<ChunkPtr(data::Lines lines, const Skip& skip)> parse;
  bool numbers_lines = false;
  /// Given lines that begin anywhere, the offset of a sequence soon after. By default each line is one.
  std::function<int64_t(data::Lines lines)> next_boundary;
  bool decodes_late = false;
  /// For a reader of a share: as `parse`, but it leaves what it can to Chunk::copy. That calls `explain` on an error,
  /// which parses the chunk in order to name the line.
  std::function<ChunkPtr(data::Lines lines, const Skip& skip, std::function<void()> explain)> index;
};

/// A text file whose chunks are ranges of bytes, so there is no index, and nothing is scanned before the first is read.
/// After a failed read, it is opened again a few times.
struct TextFile {
  /// From `file`, `chunkSizeInBytes` and `maxErrors`.
  explicit TextFile(const Config& section);

  /// Fails unless there is such a file.
  int64_t size() const;
  /// The usual number of chunks to shuffle at once.
  int64_t window() const;
  DeserializerPtr open(TextFormat format, Opening opening, std::shared_ptr<Tolerance> tolerance = nullptr) const;

  std::string path;
  int64_t chunk_bytes;
  int64_t most_errors = 0;
};

/// For a format with a sequence on each line that is not blank. `parse` appends it to each stream, or gives false.
ChunkPtr parse_lines(data::Lines& lines, const Requests& streams, const Skip& skip,
                     const std::function<bool(std::string_view line, std::vector<data::StreamData>& streams)>& parse);

/// For a reader of a share, where each line that `holds_sample` has one for each stream. Chunk::copy has `parse` append
/// it.
ChunkPtr index_lines(data::Lines& lines, const std::function<bool(std::string_view line)>& holds_sample,
                     std::function<void(std::string_view line, size_t stream, data::StreamData& to)> parse,
                     std::function<void()> explain);

}  // namespace cntk::loader
