#include <atomic>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "feeding/deserializer.h"

namespace cntk::feeding {
namespace {

struct Match {
  std::shared_ptr<const Chunk> chunk;
  size_t sequence;
};

struct Origin {
  size_t part;
  size_t stream;
};

class JoinedChunk final : public Chunk {
 public:
  explicit JoinedChunk(std::vector<Origin> origins) : origins_(std::move(origins)) {}

  /// One match for each part.
  void add(std::vector<Match> matches) { sequences_.push_back(std::move(matches)); }

  size_t size() const override { return sequences_.size(); }
  std::string key(size_t sequence) const override {
    const Match& first = sequences_[sequence][0];
    return first.chunk->key(first.sequence);
  }
  int64_t length(size_t sequence, size_t stream) const override {
    const Match& match = sequences_[sequence][origins_[stream].part];
    return match.chunk->length(match.sequence, origins_[stream].stream);
  }
  void copy(size_t sequence, size_t stream, int64_t begin, int64_t end, data::Stream& to) const override {
    const Match& match = sequences_[sequence][origins_[stream].part];
    match.chunk->copy(match.sequence, origins_[stream].stream, begin, end, to);
  }

 private:
  std::vector<Origin> origins_;
  std::vector<std::vector<Match>> sequences_;
};

class Join final : public Deserializer {
 public:
  Join(std::vector<std::unique_ptr<Deserializer>> parts, Warn warn)
      : parts_(std::move(parts)), by_key_(parts_.size()), has_warned_(parts_.size()), warn_(std::move(warn)) {
    for (size_t part = 0; part < parts_.size(); ++part) {
      for (size_t stream = 0; stream < parts_[part]->streams().size(); ++stream) {
        streams_.push_back(parts_[part]->streams()[stream]);
        origins_.push_back({part, stream});
      }
      if (part > 0) index(part);
    }
  }

  std::string name() const override { return parts_[0]->name(); }
  const std::vector<data::StreamRequest>& streams() const override { return streams_; }
  size_t chunk_count() const override { return parts_[0]->chunk_count(); }

  std::shared_ptr<const Chunk> read(size_t chunk) override {
    const std::shared_ptr<const Chunk> first = parts_[0]->read(chunk);
    const auto joined = std::make_shared<JoinedChunk>(origins_);
    for (size_t sequence = 0; sequence < first->size(); ++sequence) {
      const std::string key = first->key(sequence);
      std::vector<Match> matches{{first, sequence}};
      for (size_t part = 1; part < parts_.size(); ++part) {
        if (const auto found = by_key_[part].find(key); found != by_key_[part].end()) {
          matches.push_back(found->second);
        } else if (!has_warned_[part].exchange(true)) {
          warn_(format("{} has no sequence with the key {}, which {} has; all such sequences are left out",
                       parts_[part]->name(), quote(key), name()));
        }
      }
      if (matches.size() == parts_.size()) joined->add(std::move(matches));
    }
    return joined;
  }

 private:
  void index(size_t part) {
    for (size_t i = 0; i < parts_[part]->chunk_count(); ++i) {
      const std::shared_ptr<const Chunk> chunk = parts_[part]->read(i);
      for (size_t sequence = 0; sequence < chunk->size(); ++sequence) {
        if (!by_key_[part].emplace(chunk->key(sequence), Match{chunk, sequence}).second)
          fail("{}: two sequences have the key {}", parts_[part]->name(), quote(chunk->key(sequence)));
      }
    }
  }

  std::vector<std::unique_ptr<Deserializer>> parts_;
  std::vector<std::unordered_map<std::string, Match>> by_key_;
  std::vector<std::atomic<bool>> has_warned_;
  Warn warn_;
  std::vector<data::StreamRequest> streams_;
  std::vector<Origin> origins_;
};

}  // namespace

std::unique_ptr<Deserializer> join_by_key(std::vector<std::unique_ptr<Deserializer>> parts, Warn warn) {
  return parts.size() == 1 ? std::move(parts[0]) : std::make_unique<Join>(std::move(parts), std::move(warn));
}

}  // namespace cntk::feeding
