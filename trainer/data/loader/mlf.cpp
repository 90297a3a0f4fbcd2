#include "data/loader/mlf.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "base/text.h"
#include "data/formats/lines.h"
#include "data/loader/batches.h"
#include "data/loader/source.h"

namespace cntk::loader {
namespace {

/// Frames that have one state.
struct Run {
  int32_t end;
  int32_t state;
};

struct Utterance {
  std::string key;
  std::vector<Run> runs;
};

class LabelChunk final : public Chunk {
 public:
  LabelChunk(std::vector<Utterance> utterances, bool marks_boundaries)
      : utterances_(std::move(utterances)), marks_boundaries_(marks_boundaries) {}

  size_t size() const override { return utterances_.size(); }
  std::string key(size_t sequence) const override { return utterances_[sequence].key; }
  int64_t length(size_t sequence, size_t /*stream*/) const override { return utterances_[sequence].runs.back().end; }
  void copy(const Piece& piece, size_t /*stream*/, data::StreamData& to) const override {
    const std::vector<Run>& runs = utterances_[piece.sequence].runs;
    for (int64_t frame = piece.begin; frame < piece.end; ++frame) {
      const auto run = std::ranges::upper_bound(runs, frame, {}, &Run::end);
      const bool is_first = frame == (run == runs.begin() ? 0 : run[-1].end);
      add_entry(to, run->state, marks_boundaries_ && is_first ? 2 : 1);
      end_sparse_sample(to);
    }
    end_sequence(to, piece.end - piece.begin);
  }

 private:
  std::vector<Utterance> utterances_;
  bool marks_boundaries_;
};

class Parser {
 public:
  Parser(std::string state_list, int64_t size) : state_list_(std::move(state_list)), size_(size) {
    if (state_list_.empty()) return;
    data::Lines lines(state_list_);
    while (const auto line = lines.next()) {
      const std::string state(data::trimmed(*line));
      if (!state.empty() && !states_.emplace(state, states_.size()).second)
        fail("{}:{}: the state {} is listed twice", state_list_, lines.number(), quote(state));
    }
    if (states_.empty() || std::ssize(states_) > size)
      fail("{}: it lists {} states, but the labels have {} values", state_list_, states_.size(), size);
  }

  void parse(const std::string& path) {
    data::Lines lines(path);
    while (const auto line = lines.next()) lines.located([&] { parse_line(data::trimmed(*line)); });
    if (is_open_) fail("{}: the labels of {} do not end with a full stop", path, quote(utterances.back().key));
  }

  std::vector<Utterance> utterances;

 private:
  void parse_line(std::string_view line) {
    if (line.empty() || line == "#!MLF!#") return;
    if (is_open_) return line == "." ? close() : parse_label(data::words_of(line));
    if (line.size() < 3 || !line.starts_with('"') || !line.ends_with('"'))
      fail("expected the name of an utterance in quotes, found {}", quote(line));
    line = line.substr(1, line.size() - 2);
    utterances.push_back({utterance_key(line.substr(line.starts_with("*/") ? 2 : 0))});
    is_open_ = true;
  }

  void parse_label(std::span<const std::string_view> words) {
    const size_t state_column = states_.empty() ? 3 : 2;
    const double begin = data::parse_number(words[0]).value_or(-1);
    const double end = words.size() > state_column ? data::parse_number(words[1]).value_or(-1) : -1;
    if (!(begin >= 0 && end >= begin))
      fail("expected a start, an end and a state{}", states_.empty() ? ", and its number" : "");
    labels_.push_back({begin, end, state_of(words[state_column])});
  }

  int32_t state_of(std::string_view word) const {
    if (states_.empty()) {
      const double number = data::parse_number(word).value_or(-1);
      if (!(number >= 0 && number < static_cast<double>(size_)) || number != std::floor(number))
        fail("expected the number of a state, from 0 to {}, found {}; or give a labelMappingFile", size_ - 1,
             quote(word));
      return static_cast<int32_t>(number);
    }
    const auto found = states_.find(std::string(word));
    if (found == states_.end()) fail("the state {} is not in {}", quote(word), state_list_);
    return found->second;
  }

  /// Times count frames, or else HTK's units of 100 ns.
  void close() {
    constexpr double kUnitsInFrame = 100'000;
    constexpr int32_t kMostFrames = 1 << 24;
    const auto is_long = [](const Label& label) { return label.end - label.begin >= kUnitsInFrame - 1; };
    const double unit = std::ranges::any_of(labels_, is_long) ? kUnitsInFrame : 1;
    std::vector<Run>& runs = utterances.back().runs;
    for (const Label& label : std::exchange(labels_, {})) {
      const int32_t reached = runs.empty() ? 0 : runs.back().end;
      if (label.end / unit > kMostFrames)
        refuse("the labels of {} have over {} frames", quote(utterances.back().key), kMostFrames);
      if (std::round(label.begin / unit) != reached)
        fail("the labels of {} have a gap or an overlap at frame {}", quote(utterances.back().key), reached);
      runs.push_back({static_cast<int32_t>(std::round(label.end / unit)), label.state});
    }
    if (runs.empty()) utterances.pop_back();
    is_open_ = false;
  }

  struct Label {
    double begin;
    double end;
    int32_t state;
  };
  std::string state_list_;
  int64_t size_;
  std::unordered_map<std::string, int32_t> states_;
  std::vector<Label> labels_;
  bool is_open_ = false;
};

}  // namespace

std::string utterance_key(std::string_view name) {
  const std::string path = portable_path(name);
  const size_t dot = path.find_last_of("./");
  return dot != std::string::npos && path[dot] == '.' ? path.substr(0, dot) : path;
}

DeserializerPtr open_mlf(const MlfOptions& options, Requests streams) {
  Parser parser(options.state_list, streams[0].size());
  for (const std::string& path : options.paths) parser.parse(path);
  return in_memory(join(options.paths), std::move(streams),
                   std::make_shared<LabelChunk>(std::move(parser.utterances), options.marks_boundaries));
}

}  // namespace cntk::loader
