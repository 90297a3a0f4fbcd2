#include "feeding/text_deserializer.h"

#include <sys/stat.h>

#include <chrono>
#include <map>
#include <mutex>
#include <set>
#include <thread>

#include "base/file.h"
#include "data/ctf.h"

namespace cntk::feeding {
namespace {

class TextChunk final : public Chunk {
 public:
  TextChunk(data::Batch batch, bool has_ids) : batch_(std::move(batch)), has_ids_(has_ids) {
    for (data::Stream& stream : batch_.streams) std::visit([](auto& values) { values.shrink_to_fit(); }, stream.values);
  }

  size_t size() const override { return batch_.size(); }
  std::string key(size_t sequence) const override {
    return has_ids_ ? batch_.ids[sequence] : std::to_string(batch_.lines[sequence] - 1);
  }
  int64_t length(size_t sequence, size_t stream) const override { return batch_.streams[stream].length(sequence); }
  void copy(size_t sequence, size_t stream, int64_t begin, int64_t end, data::Stream& to) const override {
    const data::Stream& from = batch_.streams[stream];
    to.add_sequence(from, from.sequence_starts[sequence] + begin, from.sequence_starts[sequence] + end);
  }

 private:
  data::Batch batch_;
  bool has_ids_;
};

class TextDeserializer final : public Deserializer {
 public:
  TextDeserializer(TextOptions options, std::vector<data::StreamRequest> streams, Warn warn)
      : options_(std::move(options)), streams_(std::move(streams)), warn_(std::move(warn)) {
    struct stat status{};
    if (stat(options_.path.c_str(), &status) != 0) fail("{}: can't be opened: {}", options_.path, last_system_error());
    if (!S_ISREG(status.st_mode))
      fail("{}: is {}", options_.path, S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
    size_ = status.st_size;
    has_ids_ = data::ctf_has_ids(lines(0, size_)) && !options_.skips_ids;
  }

  std::string name() const override { return options_.path; }
  const std::vector<data::StreamRequest>& streams() const override { return streams_; }
  size_t chunk_count() const override { return ceil_div(size_, options_.chunk_bytes); }

  std::shared_ptr<const Chunk> read(size_t chunk) override {
    constexpr int kAttempts = 5;
    constexpr std::chrono::milliseconds kFirstPause(100);
    for (int attempt = 1;; ++attempt) {
      try {
        return read_once(static_cast<int64_t>(chunk));
      } catch (const data::ReadFailure& failure) {
        if (attempt == kAttempts) throw;
        warn_(format("{}; opening it again", failure.what()));
        std::this_thread::sleep_for(kFirstPause * attempt * attempt);
      }
    }
  }

 private:
  data::Lines lines(int64_t begin, int64_t end, int64_t lines_before = 0) const {
    return {options_.path, begin, end, lines_before};
  }

  int64_t start_of(int64_t chunk) const {
    const int64_t offset = std::min(chunk * options_.chunk_bytes, size_);
    return offset == 0 || offset == size_ ? offset : data::next_ctf_boundary(lines(offset - 1, size_), has_ids_);
  }

  int64_t lines_before(int64_t offset) {
    const std::scoped_lock lock(mutex_);
    const auto known = std::prev(line_counts_.upper_bound(offset));
    data::Lines between = lines(known->first, offset, known->second);
    while (between.next()) continue;
    return line_counts_[offset] = between.number();
  }

  std::shared_ptr<const Chunk> read_once(int64_t chunk) {
    struct NeedsLineNumbers {};
    const int64_t begin = start_of(chunk);
    const int64_t end = start_of(chunk + 1);
    const auto parse = [&](int64_t before, std::function<void(const Error&)> skip) {
      const data::CtfOptions options{has_ids_, std::move(skip), "give it an alias in the reader"};
      return std::make_shared<TextChunk>(data::open_ctf(lines(begin, end, before), streams_, {}, options)->read({}),
                                         has_ids_);
    };
    try {
      if (has_ids_ || !options_.needs_keys) return parse(0, [](const Error&) { throw NeedsLineNumbers{}; });
    } catch (const NeedsLineNumbers&) {  // NOLINT(bugprone-empty-catch): lines are counted only for a message
    }
    return parse(lines_before(begin), [this](const Error& error) { tolerate(error); });
  }

  /// Each place counts once, however often it is read.
  void tolerate(const Error& error) {
    const std::scoped_lock lock(mutex_);
    if (options_.most_errors == 0) throw error;
    if (skipped_.contains(error.what())) return;
    if (std::ssize(skipped_) == options_.most_errors)
      fail("{}; that is more errors than maxErrors = {} allows", error.what(), options_.most_errors);
    skipped_.insert(error.what());
    warn_(format("{}; it is left out", error.what()));
  }

  TextOptions options_;
  std::vector<data::StreamRequest> streams_;
  Warn warn_;
  int64_t size_ = 0;
  bool has_ids_ = false;

  std::mutex mutex_;
  std::map<int64_t, int64_t> line_counts_{{0, 0}};  // before each of some offsets
  std::set<std::string> skipped_;
};

}  // namespace

std::unique_ptr<Deserializer> open_text(TextOptions options, std::vector<data::StreamRequest> streams, Warn warn) {
  return std::make_unique<TextDeserializer>(std::move(options), std::move(streams), std::move(warn));
}

}  // namespace cntk::feeding
