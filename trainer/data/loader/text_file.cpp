#include "data/loader/text_file.h"

#include <map>
#include <thread>

#include "base/file.h"
#include "base/file_system.h"
#include "data/loader/batches.h"

namespace cntk::loader {
namespace {

constexpr int64_t kMegabyte = int64_t{1} << 20U;

class TextDeserializer final : public Deserializer {
 public:
  TextDeserializer(const TextFile& file, TextFormat format, Opening opening, std::shared_ptr<Tolerance> tolerance)
      : Deserializer(file.path, std::move(opening.streams)),
        size_(file.size()),
        chunk_bytes_(file.chunk_bytes),
        tolerates_errors_(file.most_errors > 0),
        format_(std::move(format)),
        warn_(std::move(opening.warn)),
        tolerance_(std::move(tolerance)) {
    if (size_ == 0) fail("{}: the file is empty: it holds no samples", name());
    lines(0, size_).next_bytes();  // Only the first line tells the encoding, and its chunk may come late.
  }

  size_t chunk_count() const override { return (size_ - 1) / chunk_bytes_ + 1; }
  bool decodes_late() const override { return format_.decodes_late || only_indexes(); }

  ChunkPtr read(size_t chunk) override {
    constexpr int kAttempts = 5;
    constexpr std::chrono::milliseconds kFirstPause(100);
    for (int attempt = 1;; ++attempt) {
      try {
        return read_once(static_cast<int64_t>(chunk), only_indexes());
      } catch (const data::ReadFailure& failure) {
        if (attempt == kAttempts) throw;
        warn_(cntk::format("{}; opening it again", failure.what()));
        std::this_thread::sleep_for(kFirstPause * attempt * attempt);
      }
    }
  }

 private:
  /// Sequences that are left out change the order, so all readers must then see them.
  bool only_indexes() const { return is_shared() && format_.index && !tolerates_errors_; }

  data::Lines lines(int64_t begin, int64_t end, int64_t lines_before = 0) const {
    return {name(), begin, end, lines_before};
  }

  int64_t start_of(int64_t chunk) const {
    const int64_t offset = std::min(chunk * chunk_bytes_, size_);
    if (offset == 0 || offset == size_) return offset;
    if (format_.next_boundary) return format_.next_boundary(lines(offset - 1, size_));
    data::Lines rest = lines(offset - 1, size_);
    rest.next_bytes();
    return rest.offset();
  }

  int64_t lines_before(int64_t offset) {
    const std::scoped_lock lock(mutex_);
    const auto known = std::prev(line_counts_.upper_bound(offset));
    data::Lines between = lines(known->first, offset, known->second);
    while (between.next_bytes()) continue;
    return line_counts_[offset] = between.number();
  }

  ChunkPtr read_once(int64_t chunk, bool indexes) {
    struct NeedsLineNumbers {};
    const int64_t begin = start_of(chunk);
    const int64_t end = start_of(chunk + 1);
    const auto parse = [&](data::Lines part, const Skip& skip) {
      return indexes ? format_.index(std::move(part), skip, [this, chunk] { read_once(chunk, false); })
                     : format_.parse(std::move(part), skip);
    };
    try {
      if (!format_.numbers_lines) return parse(lines(begin, end), [](const Error&) { throw NeedsLineNumbers{}; });
    } catch (const NeedsLineNumbers&) {  // NOLINT(bugprone-empty-catch): lines are counted only for a message
    }
    return parse(lines(begin, end, lines_before(begin)), [this](const Error& error) { tolerance_->admit(error); });
  }

  int64_t size_;
  int64_t chunk_bytes_;
  bool tolerates_errors_;
  TextFormat format_;
  Warn warn_;
  std::shared_ptr<Tolerance> tolerance_;

  std::mutex mutex_;
  std::map<int64_t, int64_t> line_counts_{{0, 0}};  // before each of some offsets
};

struct IndexedLines final : Chunk {
  size_t size() const override { return numbers.size(); }
  std::string key(size_t sequence) const override { return std::to_string(numbers[sequence] - 1); }
  int64_t length(size_t /*sequence*/, size_t /*stream*/) const override { return 1; }

  void copy(const Piece& piece, size_t stream, data::StreamData& to) const override {
    try {
      parse(std::string_view(text).substr(starts[piece.sequence], starts[piece.sequence + 1] - starts[piece.sequence]),
            stream, to);
    } catch (const Error&) {
      explain();
      throw;
    }
  }

  std::string text;
  std::vector<size_t> starts{0};
  Ints numbers;
  std::function<void(std::string_view, size_t, data::StreamData&)> parse;
  std::function<void()> explain;
};

}  // namespace

void Tolerance::admit(const Error& error) {
  const std::scoped_lock lock(mutex_);
  if (most_ == 0) throw error;
  if (admitted_.contains(error.what())) return;
  if (std::ssize(admitted_) == most_) fail("{}; that is more errors than maxErrors = {} allows", error.what(), most_);
  admitted_.insert(error.what());
  warn_(cntk::format("{}; it is left out", error.what()));
}

TextFile::TextFile(const Config& section) : path(section.at("file").path()) {
  // Small chunks mix better, and are parsed side by side. But a window that the config counts in chunks means CNTK's.
  const auto given = section.find("chunkSizeInBytes");
  chunk_bytes = given ? given->integer_from(1) : (section.has("randomizationWindow") ? 32 : 2) * kMegabyte;
  if (const auto errors = section.find("maxErrors")) most_errors = errors->integer_from(0);
}

int64_t TextFile::size() const {
  const FileStatus status = status_of(path);
  if (status.kind == FileKind::missing) fail("{}: can't be opened: {}", path, last_system_error());
  if (status.kind != FileKind::regular)
    fail("{}: is {}", path, status.kind == FileKind::folder ? "a folder" : "not a regular file");
  return status.size;
}

int64_t TextFile::window() const {
  constexpr int64_t kWindowBytes = 128 * kMegabyte;
  return std::max<int64_t>(kWindowBytes / chunk_bytes, 1);
}

DeserializerPtr TextFile::open(TextFormat format, Opening opening, std::shared_ptr<Tolerance> tolerance) const {
  if (!tolerance) tolerance = std::make_shared<Tolerance>(most_errors, opening.warn);
  return std::make_unique<TextDeserializer>(*this, std::move(format), std::move(opening), std::move(tolerance));
}

ChunkPtr parse_lines(data::Lines& lines, const Requests& streams, const Skip& skip,
                     const std::function<bool(std::string_view line, std::vector<data::StreamData>& streams)>& parse) {
  data::Batch batch(streams);
  while (const auto line = lines.next()) {
    try {
      if (!data::trimmed(*line).empty() && lines.located([&] { return parse(*line, batch.streams); }))
        batch.lines.push_back(lines.number());
    } catch (const Error& error) {
      skip(error);
      for (data::StreamData& stream : batch.streams) stream.keep_sequences(batch.lines.size());
    }
  }
  return chunk_of(std::move(batch));
}

ChunkPtr index_lines(data::Lines& lines, const std::function<bool(std::string_view line)>& holds_sample,
                     std::function<void(std::string_view line, size_t stream, data::StreamData& to)> parse,
                     std::function<void()> explain) {
  const auto chunk = std::make_shared<IndexedLines>();
  chunk->parse = std::move(parse);
  chunk->explain = std::move(explain);
  while (const auto line = lines.next()) {
    if (!holds_sample(*line)) continue;
    chunk->starts.push_back(chunk->text.append(*line).size());
    chunk->numbers.push_back(lines.number());
  }
  chunk->text.shrink_to_fit();
  return chunk;
}

}  // namespace cntk::loader
