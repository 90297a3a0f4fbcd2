#include "config/syntax.h"

#include <algorithm>

#include "base/ascii.h"
#include "base/error.h"
#include "base/file_system.h"
#include "base/text.h"
#include "data/formats/lines.h"

namespace cntk::config {
namespace {

constexpr std::string_view kOpening = "[{(\"";
constexpr std::string_view kClosing = "]})\"";
constexpr size_t kNone = std::string_view::npos;

bool is_letter(char letter) { return ascii::is_letter(letter) || letter == '_'; }

/// A # begins a comment only after white space, because of 1#INF and of paths.
size_t comment_start(std::string_view line) {
  bool quoted = false;
  for (size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '"') quoted = !quoted;
    if (line[i] == '#' && !quoted && (i == 0 || data::is_blank(line[i - 1]))) return i;
  }
  return line.size();
}

std::string_view unquoted(std::string_view text) {
  return text.size() >= 2 && text.front() == '"' && text.find('"', 1) == text.size() - 1
             ? text.substr(1, text.size() - 2)
             : text;
}

/// What follows `include=`, or nothing.
std::string_view included_paths(std::string_view line) {
  const size_t equals = line.find('=');
  if (equals == kNone || lower_case(data::trimmed(line.substr(0, equals))) != "include") return {};
  return unquoted(data::trimmed(line.substr(equals + 1)));
}

/// Reads a stretch of text that separators divide, and in which brackets and quotes hold things together.
class Scanner {
 public:
  Scanner(const SourceText& text, size_t begin, size_t end, char separator)
      : text_(text), chars_(std::string_view(text.chars()).substr(0, end)), at_(begin), separator_(separator) {}

  bool done() const { return at_ >= chars_.size(); }
  char peek() const { return done() ? '\0' : chars_[at_]; }
  size_t at() const { return at_; }
  void move_to(size_t offset) { at_ = offset; }
  void skip(std::string_view letters) { at_ = std::min(chars_.find_first_not_of(letters, at_), chars_.size()); }
  bool at_separator() const { return peek() == '\n' || peek() == ',' || peek() == separator_; }
  bool at_group() const { return kOpening.find(peek()) != kNone; }

  /// Whether anything is left.
  bool skip_separators() {
    while (at_separator() || data::is_blank(peek())) ++at_;
    return !done();
  }

  /// CNTK took a BrainScript comment here for a key that nobody reads, so configs have them.
  bool skip_slashed_comment() {
    if (!chars_.substr(at_).starts_with("//")) return false;
    at_ = std::min(chars_.find('\n', at_), chars_.size());
    return true;
  }

  /// Moves past the bracket or quote that matches the one here.
  void skip_group() {
    std::vector<size_t> open;
    do {
      if (done()) fail_at(open.back(), format("this {} is never closed", chars_[open.back()]));
      const char letter = chars_[at_];
      const char awaited = open.empty() ? '\0' : kClosing[kOpening.find(chars_[open.back()])];
      if (letter == awaited) {
        open.pop_back();
      } else if (awaited != '"' && at_group()) {
        open.push_back(at_);
      } else if (awaited != '"' && kClosing.find(letter) != kNone) {
        fail_at(at_, format("found {} where the {} at {} needs its {}", letter, chars_[open.back()],
                            text_.place_at(open.back()).name(), awaited));
      }
      ++at_;
    } while (!open.empty());
  }

  /// Moves to the next separator, or one of `stops`, that is outside brackets.
  void skip_to(std::string_view stops = {}) {
    while (!done() && !at_separator() && stops.find(peek()) == kNone) {
      if (at_group()) {
        skip_group();
      } else if (kClosing.find(peek()) != kNone) {
        fail_at(at_, format("this {} closes nothing", peek()));
      } else {
        ++at_;
      }
    }
  }

  /// Moves past the bracket here, and gives a scanner of its inside. A mark right after it replaces the separator.
  Scanner enter() {
    const size_t begin = at_ + 1;
    skip_group();
    const std::string_view inside = chars_.substr(begin, at_ - 1 - begin);
    if (!begins_with_separator(inside)) return {text_, begin, at_ - 1, separator_};
    return {text_, begin + 1, at_ - 1, inside.front()};
  }

  /// From `begin` to here, without surrounding space and quotes.
  SourceText taken_from(size_t begin) const {
    const std::string_view kept = unquoted(data::trimmed(chars_.substr(begin, at_ - begin)));
    const size_t first = kept.data() - chars_.data();
    return text_.slice(first, first + kept.size());
  }

  [[noreturn]] void fail_at(size_t offset, const std::string& message) const {
    fail_located(text_.place_at(offset).describe(message));
  }

 private:
  static bool begins_with_separator(std::string_view text) {
    if (text.size() < 2 || std::string_view("`~!@$%^&*_-+|:;,?.").find(text[0]) == kNone) return false;
    if (std::string_view("-+.").find(text[0]) != kNone && ascii::is_digit(text[1])) return false;
    const bool is_path = text.starts_with("..") || text.starts_with("./") || text.starts_with(".\\");
    return !is_path && next_variable(text, 0).data() != text.data();
  }

  const SourceText& text_;
  std::string_view chars_;
  size_t at_;
  char separator_;
};

SourceText read_value(Scanner& scanner) {
  scanner.skip(" \t");
  const size_t after_equals = scanner.at();
  scanner.skip(" \t\n");
  if (!is_opening(scanner.peek())) scanner.move_to(after_equals);
  const size_t begin = scanner.at();
  if (!scanner.at_group()) {
    scanner.skip_to();
    return scanner.taken_from(begin);
  }
  // Another assignment may follow a closing bracket at once, unless the value goes on as a list.
  scanner.skip_group();
  scanner.skip(" \t");
  if (scanner.peek() == ':' || scanner.peek() == '*') scanner.skip_to();
  return scanner.taken_from(begin);
}

void read_assignments(Scanner scanner, bool inside_brackets, std::vector<Assignment>& assignments) {
  while (scanner.skip_separators()) {
    const size_t begin = scanner.at();
    if (scanner.skip_slashed_comment()) continue;
    if (is_opening(scanner.peek()) && !inside_brackets) {
      read_assignments(scanner.enter(), true, assignments);
      continue;
    }
    if (scanner.at_group() || scanner.peek() == '=')
      scanner.fail_at(begin, format("expected a key before this {}", scanner.peek()));
    // CNTK took a bracket too many for a key. So do we, and it gets the warning of any that is not read.
    const bool is_stray = scanner.peek() == ']' || scanner.peek() == '}';
    is_stray ? scanner.move_to(begin + 1) : scanner.skip_to("=[{(\"");
    Assignment assignment{.key = scanner.taken_from(begin),
                          .bare = is_stray || scanner.done() || scanner.at_separator()};
    if (assignment.bare) {
      assignment.value.append("true", assignment.key.place_at(0));
    } else {
      if (scanner.peek() == '=') scanner.move_to(scanner.at() + 1);
      assignment.value = read_value(scanner);
    }
    assignments.push_back(std::move(assignment));
  }
}

std::vector<Element> read_elements(Scanner scanner) {
  std::vector<Element> elements;
  while (scanner.skip_separators()) {
    const size_t begin = scanner.at();
    scanner.skip_to("*");
    Element element{.value = scanner.taken_from(begin)};
    if (scanner.peek() == '*' && !scanner.at_separator()) {
      const size_t count = scanner.at() + 1;
      scanner.skip_to();
      element.repeats = scanner.taken_from(count).chars();
      if (element.repeats.empty()) scanner.fail_at(count - 1, "expected a count after *");
    }
    elements.push_back(std::move(element));
  }
  return elements;
}

}  // namespace

SourceText preprocessed(const SourceText& text, std::vector<std::string>& files) {
  SourceText result;
  const std::string_view chars = text.chars();
  for (size_t begin = 0; begin < chars.size();) {
    const size_t end = std::min(chars.find('\n', begin), chars.size());
    const SourcePlace place = text.place_at(begin);
    std::string_view line = chars.substr(begin, end - begin);
    // An argument of one line has no comment, but may have a path such as "try #2".
    if (place.source->is_file || line.size() + 1 < chars.size()) line = line.substr(0, comment_start(line));
    begin = end + 1;
    const std::string_view paths = included_paths(line);
    if (paths.empty()) result.append(std::string(line) + '\n', place);
    if (!next_variable(paths, 0).empty())
      fail_located(place.describe("the path of an include can't hold a $variable$"));
    for (const std::string& path : split_paths(paths)) {
      const std::string found = find_file(path, {".", folder_of(place)});
      if (found.empty()) fail_located(place.describe(format("there is no file {} to include", quote(path))));
      result.append(read_once(found, files));
    }
  }
  return result;
}

SourceText read_once(const std::string& path, std::vector<std::string>& files) {
  const SourceText text = SourceText::read(path);
  const std::string identity = resolved_path(path);
  if (std::ranges::find(files, identity) != files.end()) return {};
  files.push_back(identity);
  return preprocessed(text, files);
}

std::vector<Assignment> split_assignments(const SourceText& text) {
  std::vector<Assignment> assignments;
  read_assignments({text, 0, text.chars().size(), ';'}, false, assignments);
  return assignments;
}

std::vector<Element> split_elements(const SourceText& text) {
  const Scanner whole(text, 0, text.chars().size(), ':');
  if (!is_opening(whole.peek())) return read_elements(whole);
  Scanner rest = whole;
  const Scanner inside = rest.enter();
  const bool is_one_section = whole.peek() != '(' && text.chars().find('=') != kNone;
  return read_elements(rest.skip_separators() || is_one_section ? whole : inside);
}

std::vector<std::string> split_paths(std::string_view paths) {
  std::vector<std::string> parts;
  for (size_t begin = 0; begin < paths.size();) {
    const size_t end = std::min(paths.find('+', begin), paths.size());
    if (end > begin) parts.push_back(portable_path(unquoted(data::trimmed(paths.substr(begin, end - begin)))));
    begin = end + 1;
  }
  return parts;
}

std::string_view next_variable(std::string_view text, size_t from) {
  for (size_t begin = text.find('$', from); begin != kNone; begin = text.find('$', begin + 1)) {
    const size_t end = text.find_first_of("$,/<>?;':\"[]{}\\|!@#%^&*()+=~` \t\n", begin + 1);
    if (end != kNone && text[end] == '$' && is_letter(text[begin + 1])) return text.substr(begin, end + 1 - begin);
  }
  return {};
}

}  // namespace cntk::config
