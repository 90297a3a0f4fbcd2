// What HTK's and Kaldi's formats have in common: frames of features, and a state for each frame.
#pragma once

#include <unordered_map>

#include "data/loader/source.h"

namespace cntk::loader {

/// The features of one utterance.
struct Frames {
  std::string place;  ///< for messages
  std::vector<float> values;
  int64_t width;
};

struct UtteranceList {
  std::string name;
  std::vector<std::string> keys;
  Ints lengths;  ///< -1 where only the utterance's own file tells
  /// The features of these utterances. Any thread may call it.
  std::function<std::vector<Frames>(std::span<const size_t> indices)> read;
};

/// From the section's `dim`, `contextWindow` and `expandToUtterance`. `list` is called when the source is opened.
Source feature_source(const Config& input, const std::function<UtteranceList(const Warn&)>& list);

/// The numbers of states, by their names in a list with one on each line. Without a list, the name is the number.
class States {
 public:
  States(std::string list, int64_t size);

  bool are_listed() const { return !numbers_.empty(); }
  int32_t number_of(std::string_view name) const;

 private:
  std::string list_;
  int64_t size_;
  std::unordered_map<std::string, int32_t> numbers_;
};

struct Alignment {
  /// Frames that have one state.
  struct Run {
    int32_t end;
    int32_t state;
  };

  std::string key;
  std::vector<Run> runs;
};

struct AlignmentList {
  std::string name;
  std::vector<Alignment> all;
};

/// A one-hot sample for each frame, from the section's `labelDim`, `labelMappingFile` and `phoneBoundaries`. They are
/// held in memory, as runs.
Source label_source(const Config& input, const std::function<AlignmentList(const States&, const Warn&)>& list);

void refuse_lattices(const Config& reader);

}  // namespace cntk::loader
