#include "formats/onnx/refusals.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace cntk::onnx {

void Refusals::add(const std::string& label, const std::string& kind, const std::string& reason) {
  ++count_;
  auto group = std::ranges::find_if(groups_, [&](const Group& g) { return g.kind == kind && g.reason == reason; });
  if (group == groups_.end()) group = groups_.insert(group, {kind, reason});
  // The body of a loop may be read more than once.
  if (std::ranges::count(group->labels, quote(label)) == 0) group->labels.push_back(quote(label));
}

void Refusals::raise() const {
  std::vector<std::string> parts;
  for (const auto& [kind, reason, labels] : groups_)
    parts.push_back(format("node{} {} ({}): {}", labels.size() > 1 ? "s" : "", join(labels), kind, reason));
  if (!parts.empty()) refuse("{}", join(parts, "; "));
}

}  // namespace cntk::onnx
