#include "config/words.h"

#include <algorithm>

#include "base/text.h"
#include "config/source.h"

namespace cntk {
namespace {

/// Their common beginning and end make up half of the longer one.
bool are_alike(const std::string& a, const std::string& b) {
  const auto front = std::ranges::mismatch(a, b).in1 - a.begin();
  const auto back = std::ranges::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).in1 - a.rbegin();
  return a != b && 2 * (front + back) >= std::max(std::ssize(a), std::ssize(b));
}

}  // namespace

std::optional<bool> parse_flag(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "true" || word == "t" || word == "1") return true;
  if (word == "false" || word == "f" || word == "0" || word.empty()) return false;
  return std::nullopt;
}

std::string suggestion(std::string_view key, const std::vector<std::string>& known) {
  std::vector<std::string> alike;
  std::ranges::copy_if(known, std::back_inserter(alike),
                       [&](const std::string& name) { return are_alike(lower_case(key), lower_case(name)); });
  const std::string nearest = nearest_names(key, alike);
  return alike.empty() ? "" : "; the nearest known key is " + nearest.substr(0, nearest.find(", '"));
}

}  // namespace cntk
