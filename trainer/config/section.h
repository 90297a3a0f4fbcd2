#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>

#include "config/source.h"

/// What Config and Setting are views of. A value is expanded and parsed only when it is asked for, so a command that
/// does not run can't fail.
namespace cntk::config {

struct Section;

struct Entry {
  std::string key;
  SourcePlace place;
  Section* owner = nullptr;
  /// As written. A later definition in square brackets is merged into those before it.
  std::vector<SourceText> definitions;
  /// What this one replaced, which is what its own $key$ means.
  std::unique_ptr<Entry> replaced;
  bool read = false;

  bool expanding = false;
  std::optional<SourceText> expansion;
  std::unique_ptr<Section> section;
  std::vector<std::unique_ptr<Entry>> elements;
  std::vector<int64_t> repeats;  // of each element
};

struct Section {
  std::string name;
  SourcePlace place;
  /// The section in whose text this one is.
  Section* container = nullptr;
  std::deque<Entry> entries;
  std::map<std::string, Entry*> by_lower_key;
  /// The keys that have been looked for here.
  std::set<std::string> asked;
  /// Stands for any section that is absent from this one.
  std::unique_ptr<Section> empty;

  // Only at the top level.
  std::vector<std::string> folders;
  std::set<std::string> variables;  // in lower case, every one that the text mentions

  Entry* find(std::string_view key) const;
  Section& top() { return container == nullptr ? *this : container->top(); }
  void assign_all(const SourceText& text);
};

/// Replaces the variables in text that belongs to `entry`. As in CNTK, the outermost definition of each counts.
SourceText expanded(const SourceText& text, Entry& entry);
/// The entry's last definition, expanded.
const SourceText& value_of(Entry& entry);
bool holds_section(Entry& entry);
Section& section_of(Entry& entry);

/// "file:line: key = value: message", and the line.
std::string describe(const Entry& entry, std::string_view message);

}  // namespace cntk::config
