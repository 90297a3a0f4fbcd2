#pragma once

#include <vector>

#include "formats/cntk/translation.h"

namespace cntk {

/// The nodes behind `outputs`, in groups that each come after what they read. A group is one node, or a recurrence.
std::vector<std::vector<int>> strongly_connected_groups(const Network& network, const std::vector<int>& outputs);

/// Translates the nodes of a cycle into one Scan.
void translate_recurrence(Translator& translator, const std::vector<int>& members);

}  // namespace cntk
