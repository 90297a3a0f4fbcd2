#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace cntk {

/// A file, or a command-line argument, as the user wrote it.
struct TextSource {
  std::string name;
  std::vector<std::string> lines;
  bool is_file = true;
  /// Part of the program, so of no use to the user in a message.
  bool built_in = false;
};

/// A line of a source.
struct SourcePlace {
  std::shared_ptr<const TextSource> source;
  int line = 0;  // from 1

  /// "file:line", or "command line".
  std::string name() const;
  /// "file:line: message", and under it the line itself.
  std::string describe(std::string_view message) const;
};

/// An error whose message leads with the user's line already.
struct LocatedError : Error {
  using Error::Error;
};

/// `message` comes from describe().
[[noreturn]] inline void fail_located(const std::string& message) { throw LocatedError(Error::Kind::invalid, message); }

/// A model that a script loads does not exist; an earlier command may have yet to write it.
struct MissingModel : Error {
  MissingModel(std::string message, std::string model)
      : Error(Kind::invalid, std::move(message)), path(std::move(model)) {}
  std::string path;
};

/// Runs `work`, and gives `place` to any error that has none yet.
template <class Work>
decltype(auto) located(const SourcePlace& place, const Work& work) {
  try {
    return work();
  } catch (const LocatedError&) {
    throw;
  } catch (const MissingModel& missing) {
    throw MissingModel(place.describe(missing.what()), missing.path);
  } catch (const Error& error) {
    throw LocatedError(error.kind(), place.describe(error.what()));
  }
}

/// Text that knows where each part of it came from, through includes and substitutions.
class SourceText {
 public:
  SourceText() = default;
  /// Any line ending becomes \n.
  static SourceText of(std::string_view chars, TextSource source);
  /// UTF-8 or, with a byte-order mark, UTF-16.
  static SourceText read(const std::string& path);

  const std::string& chars() const { return chars_; }
  SourcePlace place_at(size_t offset) const;
  SourceText slice(size_t begin, size_t end) const;
  void append(const SourceText& text);
  void append(std::string_view chars, const SourcePlace& place);

 private:
  struct Run {
    size_t begin;
    SourcePlace place;
  };
  std::string chars_;
  std::vector<Run> runs_;
};

/// The folder of the file that `place` is in; "." for the command line.
std::string folder_of(const SourcePlace& place);

/// The path with Windows' backslashes turned into slashes.
std::string portable_path(std::string_view path);

/// `path` in the first of `folders` that has it; empty if none does. An absolute path is looked for only once.
std::string find_file(const std::string& path, const std::vector<std::string>& folders);

std::string lower_case(std::string_view text);

}  // namespace cntk
