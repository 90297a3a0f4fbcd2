#include "base/text.h"

#include <algorithm>
#include <cctype>
#include <numeric>

#include <filesystem>
#include "base/error.h"

namespace cntk {
namespace {

constexpr size_t kLongestShown = 100;

size_t edit_distance_ignoring_case(std::string_view a, std::string_view b) {
  const auto lower = [](char c) { return std::tolower(static_cast<unsigned char>(c)); };
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (lower(letter) == lower(b[j - 1]) ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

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
    shown += std::iscntrl(byte) != 0 ? format("\\x{:02x}", byte) : std::string(1, c);
  }
  return shown + (text.size() > kLongestShown ? "...'" : "'");
}

}  // namespace cntk
