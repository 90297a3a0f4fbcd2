#include "config/section.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "config/syntax.h"

namespace cntk::config {
namespace {

constexpr size_t kLongestValue = 1 << 24;
constexpr int kDeepestVariable = 200;

std::string_view name_in(std::string_view variable) { return variable.substr(1, variable.size() - 2); }

Entry* find_variable(std::string_view name, const Section* section, const Entry& user) {
  if (section == nullptr) return nullptr;
  if (Entry* outer = find_variable(name, section->container, user)) return outer;
  Entry* entry = section->find(name);
  if (section == user.owner && lower_case(name) == lower_case(user.key)) return user.replaced.get();
  return entry;
}

[[noreturn]] void fail_undefined(std::string_view variable, const Entry& user, const SourcePlace& place) {
  const std::string_view name = name_in(variable);
  std::vector<std::string> names;
  for (const Entry& entry : user.owner->top().entries) names.push_back(entry.key);
  const bool itself = lower_case(name) == lower_case(user.key);
  fail_located(place.describe(format("{} is not defined; add {}=... to the command line{}", variable, name,
                                     itself ? "" : ". The nearest keys are " + nearest_names(name, names))));
}

const SourceText& value_at_depth(Entry& entry, int depth);

SourceText expanded_at_depth(const SourceText& text, Entry& entry, int depth) {
  SourceText result;
  size_t done = 0;
  const std::string_view chars = text.chars();
  for (std::string_view variable; !(variable = next_variable(chars, done)).empty();) {
    const size_t begin = variable.data() - chars.data();
    const SourcePlace place = text.place_at(begin);
    Entry* definition = find_variable(name_in(variable), entry.owner, entry);
    if (definition == nullptr) fail_undefined(variable, entry, place);
    if (definition->expanding) fail_located(place.describe(format("{} is defined in terms of itself", variable)));
    if (depth > kDeepestVariable) fail_located(place.describe(format("{} is nested too deeply", variable)));
    definition->read = true;
    result.append(text.slice(done, begin));
    const SourceText& value = value_at_depth(*definition, depth + 1);
    if (is_opening(value.chars()[0])) {
      for (size_t i = 0; i + 1 < definition->definitions.size(); ++i)
        result.append(expanded_at_depth(definition->definitions[i], *definition, depth + 1));
      result.append(value);
    } else {
      result.append(value.chars(), place);
    }
    if (result.chars().size() > kLongestValue)
      fail_located(place.describe(format("{} expands to too much text", variable)));
    done = begin + variable.size();
  }
  result.append(text.slice(done, chars.size()));
  return result;
}

const SourceText& value_at_depth(Entry& entry, int depth) {
  if (entry.expansion) return *entry.expansion;
  entry.expanding = true;
  try {
    entry.expansion = expanded_at_depth(entry.definitions.back(), entry, depth);
  } catch (const Error&) {
    entry.expanding = false;
    throw;
  }
  entry.expanding = false;
  return *entry.expansion;
}

void assign(Section& section, const std::string& key, const SourcePlace& place, SourceText value) {
  Entry* entry = section.find(key);
  if (entry == nullptr) {
    entry = &section.entries.emplace_back(Entry{.key = key, .place = place, .owner = &section});
    section.by_lower_key[lower_case(key)] = entry;
  } else if (!value.chars().starts_with('[')) {
    auto replaced = std::make_unique<Entry>(std::move(*entry));
    *entry = Entry{.key = replaced->key, .place = place, .owner = &section};
    if (!next_variable(value.chars(), 0).empty()) entry->replaced = std::move(replaced);
  }
  entry->definitions.push_back(std::move(value));
}

/// Only a value that begins with a variable needs expanding to tell whether it is a section.
SourceText with_brackets(const SourceText& definition, Entry& entry) {
  return definition.chars().starts_with('$') ? expanded(definition, entry) : definition;
}

}  // namespace

Entry* Section::find(std::string_view key) const {
  const auto found = by_lower_key.find(lower_case(key));
  return found == by_lower_key.end() ? nullptr : found->second;
}

void Section::assign_all(const SourceText& text) {
  for (Assignment& assignment : split_assignments(text)) {
    const SourcePlace where = assignment.key.place_at(0);
    Entry user{.owner = this};
    const SourceText key = expanded(assignment.key, user);
    if (assignment.bare && key.chars() != assignment.key.chars()) {
      for (Assignment& inner : split_assignments(key)) assign(*this, inner.key.chars(), where, std::move(inner.value));
    } else {
      assign(*this, key.chars(), where, std::move(assignment.value));
    }
  }
}

SourceText expanded(const SourceText& text, Entry& entry) { return expanded_at_depth(text, entry, 0); }

const SourceText& value_of(Entry& entry) { return value_at_depth(entry, 0); }

bool holds_section(Entry& entry) { return is_opening(with_brackets(entry.definitions.back(), entry).chars()[0]); }

Section& section_of(Entry& entry) {
  if (entry.section) return *entry.section;
  if (!holds_section(entry)) {
    value_of(entry);
    fail_located(describe(entry, "expected a section in { } or [ ]"));
  }
  auto section = std::make_unique<Section>(Section{.name = entry.key, .place = entry.place, .container = entry.owner});
  for (const SourceText& definition : entry.definitions) {
    const SourceText text = with_brackets(definition, entry);
    if (is_opening(text.chars()[0])) section->assign_all(text);
  }
  entry.section = std::move(section);
  return *entry.section;
}

std::string describe(const Entry& entry, std::string_view message) {
  const std::string& written = entry.definitions.back().chars();
  const std::string& value = entry.expansion ? entry.expansion->chars() : written;
  if (value.find('\n') != std::string::npos || (is_opening(value[0]) && value.find('=') != std::string::npos))
    return entry.place.describe(format("{}: {}", entry.key, message));
  std::string origin;
  if (const std::string_view variable = next_variable(written, 0); !written.empty() && variable == written) {
    if (const Entry* definition = find_variable(name_in(variable), entry.owner, entry))
      origin = format(" (from {}, set at {})", variable, definition->place.name());
  }
  return entry.place.describe(format("{} = {}{}: {}", entry.key, quote(value), origin, message));
}

}  // namespace cntk::config
