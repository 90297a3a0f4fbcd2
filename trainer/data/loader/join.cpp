#include "data/loader/join.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"

namespace cntk::loader {
namespace {

struct Match {
  ChunkPtr chunk;
  size_t sequence;

  int64_t length(size_t stream) const { return chunk->length(sequence, stream); }
};
using Index = std::unordered_map<std::string, Match>;

struct Origin {
  size_t part;
  size_t stream;
  bool expands;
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
    const Origin& origin = origins_[stream];
    return origin.expands ? sequences_[sequence][0].length(0) : sequences_[sequence][origin.part].length(origin.stream);
  }
  void copy(const Piece& piece, size_t stream, data::StreamData& to) const override {
    const Match& match = sequences_[piece.sequence][origins_[stream].part];
    match.chunk->copy({match.sequence, piece.begin, piece.end, piece.seed}, origins_[stream].stream, to);
  }

 private:
  std::vector<Origin> origins_;
  std::vector<std::vector<Match>> sequences_;
};

Requests streams_of(const std::vector<JoinPart>& parts) {
  Requests all;
  for (const JoinPart& part : parts) all.insert(all.end(), part.data->streams().begin(), part.data->streams().end());
  return all;
}

void add_to_index(const ChunkPtr& chunk, const std::string& name, Index& index) {
  for (size_t sequence = 0; sequence < chunk->size(); ++sequence) {
    if (!index.emplace(chunk->key(sequence), Match{chunk, sequence}).second)
      fail("{}: two sequences have the key {}", name, quote(chunk->key(sequence)));
  }
}

class Join final : public Deserializer {
 public:
  Join(std::vector<JoinPart> parts, Warn warn)
      : Deserializer(parts[0].data->name(), streams_of(parts)),
        parts_(std::move(parts)),
        held_(parts_.size()),
        warn_(std::move(warn)) {
    for (size_t part = 0; part < parts_.size(); ++part) {
      Deserializer& data = *parts_[part].data;
      for (size_t stream = 0; stream < data.streams().size(); ++stream)
        origins_.push_back({part, stream, part > 0 && parts_[part].length == JoinPart::Length::expands});
      if (part == 0 || data.read_keys({})) continue;
      for (size_t chunk = 0; chunk < data.chunk_count(); ++chunk)
        add_to_index(data.read(chunk), data.name(), held_[part]);
    }
  }

  size_t chunk_count() const override { return parts_[0].data->chunk_count(); }
  bool decodes_late() const override {
    return std::ranges::any_of(parts_, [](const JoinPart& part) { return part.data->decodes_late(); });
  }

  void expect_share() override {
    for (const JoinPart& part : parts_) part.data->expect_share();
  }

  ChunkPtr read(size_t chunk) override {
    const ChunkPtr first = parts_[0].data->read(chunk);
    std::vector<std::string> keys;
    for (size_t sequence = 0; sequence < first->size(); ++sequence) keys.push_back(first->key(sequence));
    std::vector<Index> looked_up(parts_.size());
    for (size_t part = 1; part < parts_.size(); ++part) {
      if (const ChunkPtr found = parts_[part].data->read_keys(keys))
        add_to_index(found, parts_[part].data->name(), looked_up[part]);
    }

    const auto joined = std::make_shared<JoinedChunk>(origins_);
    for (size_t sequence = 0; sequence < keys.size(); ++sequence) {
      std::vector<Match> matches{{first, sequence}};
      for (size_t part = 1; part == matches.size() && part < parts_.size(); ++part) {
        const Index& index = held_[part].empty() ? looked_up[part] : held_[part];
        const auto found = index.find(keys[sequence]);
        if (found == index.end()) {
          leave_out(part, format("has no sequence with the key {}, which {} has{}", quote(keys[sequence]), name(),
                                 example_of_key(part)));
        } else if (fits(part, found->second, matches[0])) {
          matches.push_back(found->second);
        }
      }
      if (matches.size() == parts_.size()) joined->add(std::move(matches));
    }
    return joined;
  }

 private:
  /// Keys mostly fail to match because one file spells them with a folder, or another prefix.
  std::string example_of_key(size_t part) {
    const std::scoped_lock lock(mutex_);
    const auto [example, is_new] = examples_.try_emplace(part);
    if (is_new) {
      const ChunkPtr first = parts_[part].data->read(0);
      if (first->size() > 0) example->second = format(" (its own first key is {})", quote(first->key(0)));
    }
    return example->second;
  }

  bool fits(size_t part, const Match& match, const Match& first) {
    const JoinPart::Length rule = parts_[part].length;
    const int64_t wanted = rule == JoinPart::Length::same ? first.length(0) : 1;
    if (rule == JoinPart::Length::own || match.length(0) == wanted) return true;
    leave_out(part, format("has {} frames for {}, where {} are needed", match.length(0),
                           quote(first.chunk->key(first.sequence)), wanted));
    return false;
  }

  void leave_out(size_t part, const std::string& reason) {
    constexpr size_t kMostWarnings = 10;
    const std::string message = format("{} {}; it is left out", parts_[part].data->name(), reason);
    const std::scoped_lock lock(mutex_);
    if (warned_.size() == kMostWarnings || !warned_.insert(message).second) return;
    warn_(message + (warned_.size() == kMostWarnings ? ", as are any more, without a warning" : ""));
  }

  std::vector<JoinPart> parts_;
  std::vector<Index> held_;
  Warn warn_;
  std::vector<Origin> origins_;
  std::mutex mutex_;
  std::set<std::string> warned_;
  std::map<size_t, std::string> examples_;  // by part
};

}  // namespace

DeserializerPtr join_by_key(std::vector<JoinPart> parts, Warn warn) {
  return parts.size() == 1 ? std::move(parts[0].data) : std::make_unique<Join>(std::move(parts), std::move(warn));
}

}  // namespace cntk::loader
