#include "base/text.h"

#include <algorithm>
#include <filesystem>

#include "base/ascii.h"
#include "base/edit_distance.h"
#include "base/error.h"

namespace cntk {
namespace {

constexpr size_t kLongestShown = 100;

}  // namespace

std::string join(const std::vector<std::string>& parts, std::string_view separator) {
  std::string text;
  for (const std::string& part : parts) {
    if (&part != parts.data()) text += separator;
    text += part;
  }
  return text;
}

std::string nearest_names(std::string_view wanted, std::vector<std::string> candidates) {
  constexpr size_t kShown = 5;
  std::vector<std::pair<size_t, std::string>> ranked;
  for (std::string& name : candidates) {
    if (name.empty()) continue;
    const size_t distance = edit_distance_ignoring_case(wanted.substr(0, kLongestShown), name.substr(0, kLongestShown));
    ranked.emplace_back(distance, std::move(name));
  }
  std::ranges::sort(ranked);
  ranked.erase(std::ranges::unique(ranked).begin(), ranked.end());
  std::vector<std::string> best;
  for (size_t i = 0; i < std::min(kShown, ranked.size()); ++i) best.push_back(quote(ranked[i].second));
  return join(best);
}

std::string to_utf8(std::u16string_view units) {
  try {
    return std::filesystem::path(units).string();
  } catch (const std::filesystem::filesystem_error&) {
    fail("the file is damaged: a name is not valid UTF-16");
  }
}

std::string quote(std::string_view text) {
  std::string shown = "'";
  for (const char c : text.substr(0, kLongestShown)) {
    const auto byte = static_cast<unsigned char>(c);
    shown += ascii::is_control(c) ? format("\\x{:02x}", byte) : std::string(1, c);
  }
  return shown + (text.size() > kLongestShown ? "...'" : "'");
}

}  // namespace cntk
