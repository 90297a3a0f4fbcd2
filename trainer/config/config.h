#pragma once

#include <cstdint>
#include <optional>

#include "config/source.h"

namespace cntk {

class Setting;
namespace config {
struct Entry;
struct Section;
}  // namespace config

/// Keys and values that a program has put together. Its texts are taken as they are: no sign in them means anything.
struct ConfigTree {
  enum class Kind { text, section, list } kind = Kind::text;
  std::string key;  ///< if it is in a section
  std::string text;
  std::vector<ConfigTree> parts;
};

/// A section of a CNTK config. Keys ignore case, and one that the section lacks is looked for in those around it.
/// A key whose value is `default` is absent. Copies share one record of what has been read, so use one thread.
class Config {
 public:
  /// The arguments of the `cntk` program, without its name: `configFile=A+B` and `name=value`; later ones win.
  /// `currentDirectory=DIR` changes the process's directory, once the config files before it have been read.
  static Config from_arguments(const std::vector<std::string>& arguments);
  static Config from_text(std::string_view text, const std::string& file_name = "config");
  /// `origin` stands for the file and line in messages.
  static Config from_tree(const ConfigTree& section, const std::string& origin);

  /// Finding a key counts as reading it.
  std::optional<Setting> find(std::string_view key) const;
  /// Does not look in enclosing sections.
  std::optional<Setting> find_here(std::string_view key) const;
  /// Fails, at this section's line, if the key is absent.
  Setting at(std::string_view key) const;
  /// Does not count as reading the key.
  bool has(std::string_view key) const;
  /// Whether this section's own `key` is a section. Does not count as reading it.
  bool has_section(std::string_view key) const;

  bool flag(std::string_view key, bool absent) const;
  int64_t integer(std::string_view key, int64_t absent) const;
  double number(std::string_view key, double absent) const;
  std::string text(std::string_view key, std::string_view absent) const;
  /// An absent section is an empty one, which still sees the keys around it.
  Config section_or_empty(std::string_view key) const;

  /// The text of another file, with each $variable$ replaced by what find() gives.
  SourceText with_variables(const SourceText& text) const;

  /// This section's own keys, as first written and in that order.
  std::vector<std::string> keys() const;
  /// Its key, or nothing at the top level.
  const std::string& name() const;
  /// Where it begins.
  const SourcePlace& place() const;
  /// The folders of the config files on the command line.
  const std::vector<std::string>& folders() const;

  /// A warning, with the nearest key that was asked for, for each key here or in a section opened from here that
  /// nothing has read. Each is given once. Commands that did not run, and their variables, are passed over.
  std::vector<std::string> unread_keys() const;

 private:
  friend class Setting;
  Config(std::shared_ptr<config::Section> section, std::shared_ptr<const Config> outer);
  config::Entry* look_up(std::string_view key, bool here_only) const;

  std::shared_ptr<config::Section> section_;  // shares ownership of the whole config
  std::shared_ptr<const Config> outer_;
};

/// A key's value, with its $variables$ replaced. Each conversion fails with the file, line, key and value.
class Setting {
 public:
  const std::string& key() const;
  const SourcePlace& place() const;

  /// Without its quotes.
  const std::string& text() const;
  /// The text, with Windows' backslashes turned into slashes.
  std::string path() const;
  bool flag() const;
  int64_t integer() const;
  /// An integer of at least `least`.
  int64_t integer_from(int64_t least) const;
  /// The same, for a size or position within a sample. It has 31 bits, so sums and products of two can't overflow.
  int64_t size_from(int64_t least) const;
  /// Takes `1#INF` too.
  double number() const;
  /// Which of `options` the value is, ignoring case.
  size_t choice(const std::vector<std::string_view>& options) const;

  /// The elements of `a:b*3:c`, `(a:b)`, `(;a;b)` or `({...}:{...})`, with repeats written out.
  std::vector<Setting> list() const;
  std::vector<std::string> texts() const;
  /// A schedule such as 0.5:0.2*20:0.1 has an element for each epoch, and at least one.
  std::vector<double> numbers() const;
  std::vector<int64_t> integers() const;

  bool is_section() const;
  /// It is enclosed by the section through which it was found.
  Config section() const;
  /// The text, brackets included, for a language of its own; one for each definition that was merged into the key.
  std::vector<SourceText> sources() const;

  /// "file:line: key = value: message", and the line. For warnings.
  std::string describe(std::string_view message) const;
  /// Fails with describe(reason).
  [[noreturn]] void reject(std::string_view reason) const;

 private:
  friend class Config;
  Setting(config::Entry& entry, Config found_from);

  config::Entry* entry_;
  Config found_from_;
};

}  // namespace cntk
