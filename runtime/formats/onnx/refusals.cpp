#include "formats/onnx/refusals.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace cntk::onnx {
namespace {

std::string first_few(std::vector<std::string> items, size_t most, std::string_view separator = ", ") {
  if (const size_t count = items.size(); count > most) {
    items.resize(most);
    items.push_back(format("and {} more", count - most));
  }
  return join(items, separator);
}

}  // namespace

std::string Refusals::Kind::to_string() const {
  return opset < 0 ? operation : format("{}, opset {}", operation, opset);
}

void Refusals::add(const std::string& label, const Kind& kind, const std::string& reason) {
  ++count_;
  auto group = std::ranges::find_if(groups_, [&](const Group& g) { return g.kind == kind && g.reason == reason; });
  if (group == groups_.end()) group = groups_.insert(group, {kind, reason});
  group->labels.insert(quote(label));
}

std::string Refusals::summary() const {
  constexpr size_t kMostOperations = 12;
  std::vector<std::string> parts;
  std::set<std::string> counted;
  for (const Group& first : groups_) {
    if (!counted.insert(first.kind.operation).second) continue;
    std::set<std::string> labels;
    for (const Group& group : groups_) {
      if (group.kind.operation == first.kind.operation) labels.insert(group.labels.begin(), group.labels.end());
    }
    parts.push_back(format("{} ({} node{})", first.kind.operation, labels.size(), labels.size() > 1 ? "s" : ""));
  }
  return first_few(parts, kMostOperations);
}

void Refusals::raise() const {
  constexpr size_t kMostNodes = 2;
  constexpr size_t kMostReasons = 4;
  std::vector<std::string> parts;
  for (const auto& [kind, reason, labels] : groups_) {
    parts.push_back(format("node{} {} ({}): {}", labels.size() > 1 ? "s" : "",
                           first_few({labels.begin(), labels.end()}, kMostNodes), kind.to_string(), reason));
  }
  if (!parts.empty()) refuse("can't run {}: {}", summary(), first_few(parts, kMostReasons, "; "));
}

}  // namespace cntk::onnx
