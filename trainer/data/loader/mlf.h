#pragma once

#include "data/loader/deserializer.h"

namespace cntk::loader {

struct MlfOptions {
  std::vector<std::string> paths;
  /// A state a line. Without it, the fourth column of each label holds the state's number.
  std::string state_list;
  /// For CTC: the first frame of each label is 2, rather than 1.
  bool marks_boundaries = false;
};

/// HTK's master label files, as a one-hot sample for each frame. They are held in memory, as runs.
DeserializerPtr open_mlf(const MlfOptions& options, Requests streams);

/// The key by which lists of features and labels know an utterance: its name, without an extension.
std::string utterance_key(std::string_view name);

}  // namespace cntk::loader
