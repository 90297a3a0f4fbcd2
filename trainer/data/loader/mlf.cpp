#include "data/loader/mlf.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "data/formats/lines.h"

namespace cntk::loader {
namespace {

class Parser {
 public:
  explicit Parser(const States& states) : states_(states) {}

  void parse(const std::string& path) {
    data::Lines lines(path);
    while (const auto line = lines.next()) lines.located([&] { parse_line(data::trimmed(*line)); });
    if (is_open_) fail("{}: the labels of {} do not end with a full stop", path, quote(utterances.back().key));
  }

  std::vector<Alignment> utterances;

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
    const size_t state_column = states_.are_listed() ? 2 : 3;
    const double begin = data::parse_number(words[0]).value_or(-1);
    const double end = words.size() > state_column ? data::parse_number(words[1]).value_or(-1) : -1;
    if (!(begin >= 0 && end >= begin))
      fail("expected a start, an end and a state{}", states_.are_listed() ? "" : ", and its number");
    labels_.push_back({begin, end, states_.number_of(words[state_column])});
  }

  /// Times count frames, or else HTK's units of 100 ns.
  void close() {
    constexpr double kUnitsInFrame = 100'000;
    constexpr int32_t kMostFrames = 1 << 24;
    const auto is_long = [](const Label& label) { return label.end - label.begin >= kUnitsInFrame - 1; };
    const double unit = std::ranges::any_of(labels_, is_long) ? kUnitsInFrame : 1;
    std::vector<Alignment::Run>& runs = utterances.back().runs;
    for (const Label& label : std::exchange(labels_, {})) {
      const int32_t reached = runs.empty() ? 0 : runs.back().end;
      if (label.end / unit > kMostFrames)
        refuse("the labels of {} have over {} frames", quote(utterances.back().key), kMostFrames);
      if (std::round(label.begin / unit) != reached)
        fail("the labels of {} have a gap or an overlap at frame {}", quote(utterances.back().key), reached);
      runs.push_back({static_cast<int32_t>(std::round(label.end / unit)), label.state});
    }
    is_open_ = false;
  }

  struct Label {
    double begin;
    double end;
    int32_t state;
  };
  const States& states_;
  std::vector<Label> labels_;
  bool is_open_ = false;
};

}  // namespace

std::string utterance_key(std::string_view name) {
  const std::string path = portable_path(name);
  const size_t dot = path.find_last_of("./");
  return dot != std::string::npos && path[dot] == '.' ? path.substr(0, dot) : path;
}

AlignmentList read_mlf(const std::vector<std::string>& paths, const States& states) {
  Parser parser(states);
  for (const std::string& path : paths) parser.parse(path);
  return {join(paths), std::move(parser.utterances)};
}

}  // namespace cntk::loader
