#include "config/source.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"
#include "base/file.h"
#include "base/file_system.h"
#include "base/text.h"
#include "data/formats/lines.h"

namespace cntk {
namespace {

std::string decoded(std::string_view bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) return std::string(bytes.substr(3));
  const bool big_endian = bytes.starts_with("\xFE\xFF");
  if (!big_endian && !bytes.starts_with("\xFF\xFE")) return std::string(bytes);
  std::u16string units;
  for (size_t i = 2; i + 1 < bytes.size(); i += 2) {
    const auto first = static_cast<unsigned char>(bytes[i]);
    const auto second = static_cast<unsigned char>(bytes[i + 1]);
    units += static_cast<char16_t>(big_endian ? (first << 8) | second : (second << 8) | first);
  }
  return to_utf8(units);
}

/// Text that is copied from a web page has no-break spaces. Those in quotes stay.
std::string with_plain_spaces(std::string_view chars) {
  constexpr std::string_view kNoBreak = "\xC2\xA0";
  std::string plain;
  for (bool is_quoted = false; !chars.empty();) {
    is_quoted = chars[0] != '\n' && is_quoted != (chars[0] == '"');
    const bool is_space = !is_quoted && chars.starts_with(kNoBreak);
    plain += is_space ? ' ' : chars[0];
    chars.remove_prefix(is_space ? kNoBreak.size() : 1);
  }
  return plain;
}

}  // namespace

std::string SourcePlace::name() const {
  if (!source) return "config";
  return source->is_file ? format("{}:{}", source->name, line) : source->name;
}

std::string SourcePlace::describe(std::string_view message) const {
  constexpr size_t kLongestShown = 200;
  if (!source) return std::string(message);
  if (source->lines.empty()) return format("{}: {}", name(), message);
  const std::string_view whole = data::trimmed(source->lines[line - 1]);
  std::string shown(whole.substr(0, kLongestShown));
  std::ranges::replace_if(shown, ascii::is_control, ' ');
  return format("{}: {}\n    {}{}", name(), message, shown, whole.size() > kLongestShown ? "..." : "");
}

SourceText SourceText::of(std::string_view chars, TextSource source) {
  for (size_t begin = 0; begin <= chars.size();) {
    const size_t end = std::min(chars.find_first_of("\r\n", begin), chars.size());
    source.lines.emplace_back(chars.substr(begin, end - begin));
    begin = end + (chars.substr(end).starts_with("\r\n") ? 2 : 1);
  }
  SourcePlace place{std::make_shared<const TextSource>(std::move(source))};
  SourceText text;
  for (const std::string& line : place.source->lines) {
    ++place.line;
    text.append(line + '\n', place);
  }
  return text;
}

SourceText SourceText::read(const std::string& path) {
  const MappedFile file(path);
  const std::string chars = with_context(path, [&] { return decoded(file.bytes()); });
  if (chars.find('\0') != std::string::npos) fail("{}: this is not a text file", path);
  return of(with_plain_spaces(chars), {.name = path});
}

SourcePlace SourceText::place_at(size_t offset) const {
  const auto after = std::ranges::upper_bound(runs_, offset, {}, &Run::begin);
  return after == runs_.begin() ? SourcePlace{} : std::prev(after)->place;
}

SourceText SourceText::slice(size_t begin, size_t end) const {
  SourceText part;
  part.append(std::string_view(chars_).substr(begin, end - begin), place_at(begin));
  for (auto run = std::ranges::upper_bound(runs_, begin, {}, &Run::begin); run != runs_.end() && run->begin < end;
       ++run)
    part.runs_.push_back({run->begin - begin, run->place});
  return part;
}

void SourceText::append(const SourceText& text) {
  for (const Run& run : text.runs_) runs_.push_back({chars_.size() + run.begin, run.place});
  chars_ += text.chars_;
}

void SourceText::append(std::string_view chars, const SourcePlace& place) {
  runs_.push_back({chars_.size(), place});
  chars_ += chars;
}

std::string folder_of(const SourcePlace& place) {
  if (!place.source || !place.source->is_file) return ".";
  const std::string folder = parent_of(place.source->name);
  return folder.empty() ? "." : folder;
}

std::string portable_path(std::string_view path) {
  std::string portable(path);
  std::ranges::replace(portable, '\\', '/');
  return portable;
}

std::string find_file(const std::string& path, const std::vector<std::string>& folders) {
  for (const std::string& folder : folders) {
    std::string candidate = folder == "." ? path : join_paths(folder, path);
    if (file_exists(candidate)) return candidate;
  }
  return {};
}

std::string lower_case(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) letter = ascii::to_lower(letter);
  return lowered;
}

}  // namespace cntk
