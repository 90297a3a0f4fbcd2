#include "data/formats/lines.h"

#include <fast_float/fast_float.h>

#include <algorithm>
#include <cstring>
#include <locale>
#include <span>
#include <utility>
#include <vector>

#include "base/file.h"
#include "base/file_system.h"
#include "base/inputs.h"

namespace cntk::data {
namespace {

/// The length of the part before the first fault.
size_t valid_utf8_in(std::string_view text) {
  const size_t plain = std::ranges::find_if(text, [](char byte) { return (byte & 0x80) != 0; }) - text.begin();
  if (plain == text.size()) return plain;
  const auto* bytes = reinterpret_cast<const char8_t*>(text.data());
  std::mbstate_t state{};
  return plain + std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic())
                     .length(state, bytes + plain, bytes + text.size(), text.size());
}

}  // namespace

Lines::Lines(const std::string& path)
    : name_(path == "-" ? "standard input" : path),
      file_(path == "-" ? OpenFile(stdin, [](FILE*) { return 0; }) : open_file(path)) {
  if (!file_) throw ReadFailure(format("{}: can't be opened: {}", name_, last_system_error()));
  note_input(file_.get());
  if (const FileStatus status = status_of(file_.get()); status.kind == FileKind::regular) size_ = status.size;
}

Lines::Lines(const std::string& path, int64_t begin, int64_t end, int64_t lines_before) : Lines(path) {
  if (!seek(file_.get(), begin)) throw ReadFailure(format("{}: can't be read: {}", name_, last_system_error()));
  consumed_ = begin;
  end_ = end;
  number_ = lines_before;
}

/// Extends what is unread. False at the end of the file.
bool Lines::read_more() {
  constexpr size_t kBlock = size_t{1} << 16U;
  const size_t kept = unread_.size();
  if (kept > 0) std::memmove(buffer_.data(), unread_.data(), kept);
  buffer_.resize(std::max(buffer_.size(), kept + std::max(kept, kBlock)));
  const std::span room = std::span(buffer_).subspan(kept);
  // Whoever writes to a pipe may be waiting for the answer to this line, so we don't wait for more.
  const size_t count = size_ > 0 ? std::fread(room.data(), 1, room.size(), file_.get()) : read_line(file_.get(), room);
  if (std::ferror(file_.get()) != 0) throw ReadFailure(format("{}: can't be read: {}", name_, last_system_error()));
  unread_ = {buffer_.data(), kept + count};
  if (count == 0 && end_ && consumed_ + std::ssize(unread_) < *end_)
    throw ReadFailure(format("{}: the file has become shorter since it was opened", name_));
  return count > 0;
}

/// With its ending. Carriage returns in front of a line feed are all part of that.
std::string_view Lines::find_line() {
  do {
    next_feed_ = std::min(unread_.find('\n', next_feed_), unread_.size());
    const size_t text_end = std::min(unread_.substr(0, next_feed_).find('\r'), next_feed_);
    const size_t after = unread_.find_first_not_of('\r', text_end);
    if (after != std::string_view::npos) return unread_.substr(0, after == next_feed_ ? after + 1 : text_end + 1);
  } while (read_more());
  return unread_;
}

std::optional<std::string_view> Lines::next_bytes() {
  if (std::exchange(repeats_, false)) return line_;
  if (end_ && consumed_ >= *end_) return std::nullopt;
  line_ = find_line();
  if (line_.empty()) return std::nullopt;
  if (consumed_ == 0 &&
      (line_.starts_with("\xFF\xFE") || line_.starts_with("\xFE\xFF") || line_.find('\0') != std::string_view::npos))
    fail("{}:1: this is not UTF-8 text; it may be UTF-16, compressed or binary", name_);
  unread_.remove_prefix(line_.size());
  next_feed_ -= std::min(next_feed_, line_.size());
  consumed_ += std::ssize(line_);
  ++number_;
  // Files that have been joined keep their marks.
  if (line_.starts_with("\xEF\xBB\xBF")) line_.remove_prefix(3);
  while (line_.ends_with('\n') || line_.ends_with('\r')) line_.remove_suffix(1);
  return line_;
}

std::optional<std::string_view> Lines::next() {
  const std::optional<std::string_view> line = next_bytes();
  if (line) check_text(*line);
  return line;
}

void Lines::check_text(std::string_view part) const {
  const size_t valid = valid_utf8_in(part);
  if (valid == part.size()) return;
  int64_t number = number_;
  if (end_) {
    // A part of a file need not have been told how many lines come before it.
    Lines from_start(name_, 0, consumed_, 0);
    while (from_start.next_bytes()) number = from_start.number();
  }
  fail("{}:{}: this is not UTF-8 text: byte {} of the line is 0x{:02X}; save the file as UTF-8", name_, number,
       part.data() - line_.data() + valid + 1, static_cast<uint8_t>(part[valid]));
}

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && is_blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && is_blank(text.back())) text.remove_suffix(1);
  return text;
}

std::vector<std::string_view> words_of(std::string_view line, std::string_view separators) {
  std::vector<std::string_view> words;
  for (size_t end = 0, begin = 0; (begin = line.find_first_not_of(separators, end)) != std::string_view::npos;) {
    end = std::min(line.find_first_of(separators, begin), line.size());
    words.push_back(line.substr(begin, end - begin));
  }
  return words;
}

std::optional<double> parse_number(std::string_view text) {
  double value = 0;
  const auto result =
      fast_float::from_chars(text.data(), text.data() + text.size(), value,
                             fast_float::chars_format::general | fast_float::chars_format::allow_leading_plus);
  return result.ec != std::errc::invalid_argument && result.ptr == text.data() + text.size() ? std::optional(value)
                                                                                             : std::nullopt;
}

std::vector<std::string> read_class_names(const std::string& path) {
  Lines lines(path);
  std::vector<std::string> names;
  while (const auto line = lines.next()) names.emplace_back(trimmed(*line));
  while (!names.empty() && names.back().empty()) names.pop_back();
  if (names.empty()) fail("{}: the file is empty", path);
  if (const auto blank = std::ranges::find(names, ""); blank != names.end())
    fail("{}:{}: a blank line would shift the classes after it; remove it, or name its class", path,
         blank - names.begin() + 1);
  return names;
}

}  // namespace cntk::data
