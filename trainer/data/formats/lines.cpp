#include "data/formats/lines.h"

#include <fast_float/fast_float.h>

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "base/file.h"
#include "base/process.h"

namespace cntk::data {

Lines::Lines(const std::string& path)
    : name_(path == "-" ? "standard input" : path),
      file_(path == "-" ? stdin : std::fopen(path.c_str(), "rbe"),
            [](FILE* file) { return file == stdin ? 0 : std::fclose(file); }),
      buffer_(nullptr, std::free) {
  if (!file_) throw ReadFailure(format("{}: can't be opened: {}", name_, last_system_error()));
  if (file_.get() != stdin) std::setvbuf(file_.get(), block_.data(), _IOFBF, block_.size());
  if (const std::optional<int64_t> size = regular_file_size(file_.get())) size_ = *size;
}

Lines::Lines(const std::string& path, int64_t begin, int64_t end, int64_t lines_before) : Lines(path) {
  if (fseeko(file_.get(), begin, SEEK_SET) != 0)
    throw ReadFailure(format("{}: can't be read: {}", name_, last_system_error()));
  consumed_ = begin;
  end_ = end;
  number_ = lines_before;
}

std::optional<std::string_view> Lines::next() {
  if (std::exchange(repeats_, false)) return line_;
  if (end_ && consumed_ >= *end_) return std::nullopt;
  char* buffer = buffer_.release();
  const ssize_t length = getline(&buffer, &capacity_, file_.get());
  buffer_.reset(buffer);
  if (std::ferror(file_.get()) != 0 || (length < 0 && std::feof(file_.get()) == 0))
    throw ReadFailure(format("{}: can't be read: {}", name_, last_system_error()));
  if (end_ && std::feof(file_.get()) != 0 && consumed_ + std::max<ssize_t>(length, 0) < *end_)
    throw ReadFailure(format("{}: the file has become shorter since it was opened", name_));
  if (length < 0) return std::nullopt;
  consumed_ += length;
  line_ = {buffer, static_cast<size_t>(length)};
  ++number_;
  if (consumed_ == length &&
      (line_.starts_with("\xFF\xFE") || line_.starts_with("\xFE\xFF") || line_.find('\0') != std::string_view::npos))
    fail("{}:1: this is not UTF-8 text; it may be UTF-16, compressed or binary", name_);
  // Files that have been joined keep their marks.
  if (line_.starts_with("\xEF\xBB\xBF")) line_.remove_prefix(3);
  while (line_.ends_with('\n') || line_.ends_with('\r')) line_.remove_suffix(1);
  if (line_.find('\r') != std::string_view::npos)
    fail("{}:{}: lines end in a lone carriage return; save the file with LF or CRLF", name_, number_);
  return line_;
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
