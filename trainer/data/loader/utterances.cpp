#include "data/loader/utterances.h"

#include <algorithm>
#include <cmath>
#include <mutex>
#include <numeric>

#include "base/text.h"
#include "data/formats/lines.h"
#include "data/loader/batches.h"

namespace cntk::loader {
namespace {

constexpr int64_t kFramesInChunk = 20'000;
/// Eleven hours of speech.
constexpr int64_t kWindow = 200;

/// The frames on either side. Without any, the size of a sample decides.
struct Context {
  int64_t before = 0;
  int64_t after = 0;
};

/// The features of an utterance, and how many frames come before a sample's own.
struct Utterance {
  std::vector<float> values;
  int64_t width = 0;
  int64_t before = 0;
};

class FeatureChunk final : public Chunk {
 public:
  using Load = std::function<std::vector<Utterance>(std::span<const size_t> indices)>;

  /// Of these entries of the list. With `waits`, which needs their lengths, each is read when it is first copied.
  FeatureChunk(const UtteranceList& list, std::vector<size_t> indices, Load load, bool waits)
      : list_(list),
        indices_(std::move(indices)),
        load_(std::move(load)),
        waits_(waits),
        utterances_(waits ? std::vector<Utterance>(indices_.size()) : load_(indices_)),
        locks_(waits ? indices_.size() : 0) {}

  size_t size() const override { return indices_.size(); }
  std::string key(size_t sequence) const override { return list_.keys[indices_[sequence]]; }
  int64_t length(size_t sequence, size_t /*stream*/) const override {
    return waits_ ? list_.lengths[indices_[sequence]]
                  : std::ssize(utterances_[sequence].values) / utterances_[sequence].width;
  }

  /// Beyond the utterance, its first or last frame stands in.
  void copy(const Piece& piece, size_t stream, data::StreamData& to) const override {
    const auto& [values, width, before] = utterance(piece.sequence);
    const int64_t last = length(piece.sequence, stream) - 1;
    const int64_t count = element_count(to.sample) / width;
    for (int64_t first = piece.begin - before; first < piece.end - before; ++first) {
      const int64_t run = first >= 0 && first + count - 1 <= last ? count : 1;
      for (int64_t frame = first; frame < first + count; frame += run)
        append(to, std::span(values).subspan(std::clamp<int64_t>(frame, 0, last) * width, run * width));
    }
    end_sequence(to, piece.end - piece.begin);
  }

 private:
  const Utterance& utterance(size_t sequence) const {
    Utterance& held = utterances_[sequence];
    if (!waits_) return held;
    const std::scoped_lock lock(locks_[sequence]);
    if (held.width == 0) held = std::move(load_({&indices_[sequence], 1})[0]);
    return held;
  }

  const UtteranceList& list_;
  std::vector<size_t> indices_;
  Load load_;
  bool waits_;
  mutable std::vector<Utterance> utterances_;
  mutable std::vector<std::mutex> locks_;
};

class Features final : public Deserializer {
 public:
  Features(UtteranceList list, Context context, Requests streams)
      : Deserializer(list.name, std::move(streams)), list_(std::move(list)), context_(context) {
    // A guess, so that no file need be opened until its chunk is read.
    constexpr int64_t kUsualFrames = 500;
    if (list_.keys.empty()) fail("{}: the file is empty: it lists no utterances", name());
    int64_t frames = kFramesInChunk;
    for (size_t i = 0; i < list_.keys.size(); ++i) {
      if (frames >= kFramesInChunk) {
        starts_.push_back(i);
        frames = 0;
      }
      frames += list_.lengths[i] < 0 ? kUsualFrames : list_.lengths[i];
      by_key_.emplace(list_.keys[i], i);
    }
    starts_.push_back(list_.keys.size());
  }

  size_t chunk_count() const override { return starts_.size() - 1; }
  bool decodes_late() const override { return is_shared(); }

  ChunkPtr read(size_t chunk) override {
    std::vector<size_t> wanted(starts_[chunk + 1] - starts_[chunk]);
    std::iota(wanted.begin(), wanted.end(), starts_[chunk]);
    return chunk_of(std::move(wanted));
  }

  ChunkPtr read_keys(const std::vector<std::string>& keys) override {
    std::vector<size_t> wanted;
    for (const std::string& key : keys) {
      if (const auto found = by_key_.find(key); found != by_key_.end()) wanted.push_back(found->second);
    }
    std::ranges::sort(wanted);
    wanted.erase(std::ranges::unique(wanted).begin(), wanted.end());
    return chunk_of(std::move(wanted));
  }

 private:
  /// How many frames come before the sample's own.
  int64_t context_before(const Frames& frames) const {
    if (frames.values.empty()) fail("{}: it has no frames", frames.place);
    const int64_t size = streams()[0].size();
    const int64_t count = size / frames.width;
    const int64_t given = context_.before + context_.after + 1;
    if (size % frames.width != 0 || (given > 1 ? count != given : count % 2 == 0)) {
      fail("{}: a frame has {} values, so {} of them can't make a sample of {}", frames.place, frames.width,
           given > 1 ? std::to_string(given) : "an odd number", size);
    }
    return given > 1 ? context_.before : count / 2;
  }

  std::vector<Utterance> load(std::span<const size_t> wanted) const {
    std::vector<Utterance> utterances;
    for (Frames& frames : list_.read(wanted)) {
      const int64_t before = context_before(frames);
      const int64_t listed = list_.lengths[wanted[utterances.size()]];
      if (const int64_t found = std::ssize(frames.values) / frames.width; listed >= 0 && found != listed)
        fail("{}: it has {} frames, but {} says {}", frames.place, found, name(), listed);
      utterances.push_back({std::move(frames.values), frames.width, before});
    }
    return utterances;
  }

  ChunkPtr chunk_of(std::vector<size_t> wanted) const {
    const bool waits = is_shared() && std::ranges::all_of(wanted, [&](size_t i) { return list_.lengths[i] > 0; });
    return std::make_shared<FeatureChunk>(list_, std::move(wanted), std::bind_front(&Features::load, this), waits);
  }

  UtteranceList list_;
  Context context_;
  std::vector<size_t> starts_;  // of each chunk, and the end
  std::unordered_map<std::string_view, size_t> by_key_;
};

class LabelChunk final : public Chunk {
 public:
  LabelChunk(std::vector<Alignment> utterances, bool marks_boundaries)
      : utterances_(std::move(utterances)), marks_boundaries_(marks_boundaries) {}

  size_t size() const override { return utterances_.size(); }
  std::string key(size_t sequence) const override { return utterances_[sequence].key; }
  int64_t length(size_t sequence, size_t /*stream*/) const override { return utterances_[sequence].runs.back().end; }
  void copy(const Piece& piece, size_t /*stream*/, data::StreamData& to) const override {
    const std::vector<Alignment::Run>& runs = utterances_[piece.sequence].runs;
    for (int64_t frame = piece.begin; frame < piece.end; ++frame) {
      const auto run = std::ranges::upper_bound(runs, frame, {}, &Alignment::Run::end);
      const bool is_first = frame == (run == runs.begin() ? 0 : run[-1].end);
      add_entry(to, run->state, marks_boundaries_ && is_first ? 2 : 1);
      end_sparse_sample(to);
    }
    end_sequence(to, piece.end - piece.begin);
  }

 private:
  std::vector<Alignment> utterances_;
  bool marks_boundaries_;
};

}  // namespace

Source feature_source(const Config& input, const std::function<UtteranceList(const Warn&)>& list) {
  Context context;
  if (const auto window = input.find("contextWindow")) {
    const Ints sizes = window->integers();
    if (sizes.size() > 2 || std::ranges::min(sizes) < 0 || std::ranges::max(sizes) > INT16_MAX ||
        (sizes.size() == 1 && sizes[0] % 2 == 0))
      window->reject("expected an odd number of frames, or before:after");
    context.before = sizes.size() == 1 ? sizes[0] / 2 : sizes[0];
    context.after = sizes.size() == 1 ? sizes[0] / 2 : sizes[1];
  }
  if (const auto type = input.find_here("type")) type->choice({"real"});
  StreamSettings stream = sized_stream_of(input, {"dim"});
  stream.size *= context.before + context.after + 1;
  return {.streams = {stream},
          .open =
              [=](Opening opening) {
                return std::make_unique<Features>(list(opening.warn), context, std::move(opening.streams));
              },
          .window = kWindow,
          .length = input.flag("expandToUtterance", false) ? JoinPart::Length::expands : JoinPart::Length::same};
}

States::States(std::string list, int64_t size) : list_(std::move(list)), size_(size) {
  if (list_.empty()) return;
  data::Lines lines(list_);
  while (const auto line = lines.next()) {
    const std::string state(data::trimmed(*line));
    if (!state.empty() && !numbers_.emplace(state, numbers_.size()).second)
      fail("{}:{}: the state {} is listed twice", list_, lines.number(), quote(state));
  }
  if (numbers_.empty() || std::ssize(numbers_) > size)
    fail("{}: it lists {} states, but the labels have {} values", list_, numbers_.size(), size);
}

int32_t States::number_of(std::string_view name) const {
  if (numbers_.empty()) {
    const double number = data::parse_number(name).value_or(-1);
    if (!(number >= 0 && number < static_cast<double>(size_)) || number != std::floor(number))
      fail("expected the number of a state, from 0 to {}, found {}; or give a labelMappingFile", size_ - 1,
           quote(name));
    return static_cast<int32_t>(number);
  }
  const auto found = numbers_.find(std::string(name));
  if (found == numbers_.end()) fail("the state {} is not in {}", quote(name), list_);
  return found->second;
}

Source label_source(const Config& input, const std::function<AlignmentList(const States&, const Warn&)>& list) {
  for (const char* key : {"labelType", "type"}) {
    if (const auto type = input.find_here(key)) type->choice({"category"});
  }
  StreamSettings stream = sized_stream_of(input, {"labelDim", "dim"});
  stream.is_sparse = true;
  const auto open = [list, states = portable_path(input.text("labelMappingFile", "")),
                     marks_boundaries = input.flag("phoneBoundaries", false)](Opening opening) {
    AlignmentList labels = list(States(states, opening.streams[0].size()), opening.warn);
    std::erase_if(labels.all, [](const Alignment& each) { return each.runs.empty(); });
    return in_memory(labels.name, std::move(opening.streams),
                     std::make_shared<LabelChunk>(std::move(labels.all), marks_boundaries));
  };
  return {.streams = {stream}, .open = open, .length = JoinPart::Length::same};
}

void refuse_lattices(const Config& reader) {
  for (const Config& lattices : sections_with(reader, {"denlatTocFile", "phoneFile", "kaldiModel", "transModel"}))
    refuse("{}", lattices.place().describe("this release does not read lattices or HMMs, for sequence training"));
}

}  // namespace cntk::loader
