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

/// The lines of a UTF-8 text file, without their endings or a byte-order mark. The path "-" is standard input.
class Lines {
 public:
  explicit Lines(const std::string& path);
  /// Only the lines that begin in the bytes [begin, end), which the file must have.
  Lines(const std::string& path, int64_t begin, int64_t end, int64_t lines_before);

  /// Valid until the next call. Empty at the end of the file.
  std::optional<std::string_view> next();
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
  std::string name_;
  std::vector<char> block_ = std::vector<char>(size_t{1} << 17U);  // the default of 4 KiB makes too many system calls
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
  std::unique_ptr<char, void (*)(void*)> buffer_;
  size_t capacity_ = 0;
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
