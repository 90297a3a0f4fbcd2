#pragma once

#include "data/loader/utterances.h"

namespace cntk::loader {

/// HTK's master label files. Unless the states are listed, the fourth column of each label holds its state's number.
AlignmentList read_mlf(const std::vector<std::string>& paths, const States& states);

/// The key by which lists of features and labels know an utterance: its name, without an extension.
std::string utterance_key(std::string_view name);

}  // namespace cntk::loader
