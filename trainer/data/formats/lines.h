#pragma once

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace cntk::data {

/// The file, rather than what it says, is at fault. Reading it again may succeed.
struct ReadFailure : Error {
  explicit ReadFailure(std::string message) : Error(Kind::invalid, std::move(message)) {}
};

/// The lines of a UTF-8 text file, without their endings (LF, CRLF or CR) or a byte-order mark. The path "-" is
/// standard input.
class Lines {
 public:
  explicit Lines(const std::string& path);
  /// Only the lines that begin in the bytes [begin, end), which the file must have.
  Lines(const std::string& path, int64_t begin, int64_t end, int64_t lines_before);

  /// Valid until the next call. Empty at the end of the file. Fails unless the line is UTF-8.
  std::optional<std::string_view> next();
  /// The same without that check: for a line that may begin anywhere, or of which only parts are text.
  std::optional<std::string_view> next_bytes();
  /// Fails unless this part of the current line is UTF-8.
  void check_text(std::string_view part) const;
  /// Makes next() give the same line again.
  void put_back() { repeats_ = true; }

  const std::string& name() const { return name_; }
  int64_t number() const { return number_; }
  /// Where the line after the current one begins.
  int64_t offset() const { return consumed_; }
  double progress() const { return size_ > 0 ? static_cast<double>(consumed_) / static_cast<double>(size_) : -1; }

  /// Runs `work`, and puts the file and the current line in front of any error.
  template <class Work>
  decltype(auto) located(const Work& work) const {
    try {
      return work();
    } catch (Error& error) {
      error.add_context(cntk::format("{}:{}", name_, number_));
      throw;
    }
  }

 private:
  bool read_more();
  std::string_view find_line();

  std::string name_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
  std::vector<char> buffer_;
  std::string_view unread_;  // in the buffer
  size_t next_feed_ = 0;     // no line feed comes earlier in unread_
  std::string_view line_;
  bool repeats_ = false;
  int64_t number_ = 0;
  int64_t consumed_ = 0;
  int64_t size_ = 0;
  std::optional<int64_t> end_;
};

constexpr bool is_blank(char letter) { return letter == ' ' || letter == '\t'; }
std::string_view trimmed(std::string_view text);
/// The runs of characters between separators.
std::vector<std::string_view> words_of(std::string_view line, std::string_view separators = " \t");

/// Empty unless the whole of the text is a number.
std::optional<double> parse_number(std::string_view text);

/// The lines of a file that names classes in order. Blank lines at its end are not classes.
std::vector<std::string> read_class_names(const std::string& path);

}  // namespace cntk::data
