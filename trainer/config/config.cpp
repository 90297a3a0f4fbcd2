#include "config/config.h"

#include "base/error.h"
#include "base/file.h"
#include "base/file_system.h"
#include "base/text.h"
#include "config/section.h"
#include "config/syntax.h"
#include "config/words.h"

namespace cntk {
namespace {

using config::Entry;
using config::Section;

std::shared_ptr<Section> top_section(const SourceText& text, std::vector<std::string> folders,
                                     const SourcePlace& place) {
  auto top = std::make_shared<Section>(Section{.place = place, .folders = std::move(folders)});
  const std::string_view chars = text.chars();
  for (std::string_view variable = config::next_variable(chars, 0); !variable.empty();
       variable = config::next_variable(chars, variable.data() + variable.size() - chars.data()))
    top->variables.insert(lower_case(variable.substr(1, variable.size() - 2)));
  top->assign_all(text);
  return top;
}

/// What follows `name=`, whatever the case of the name.
std::optional<std::string> value_after(const std::string& argument, std::string_view lower_prefix) {
  if (!lower_case(argument).starts_with(lower_prefix)) return std::nullopt;
  return argument.substr(lower_prefix.size());
}

/// The shell has told where a single assignment ends, so commas and semicolons in its value are part of that.
std::string with_value_whole(const std::string& argument) {
  const size_t equals = argument.find('=');
  if (equals == std::string::npos || argument.find_first_of(",;") < equals ||
      argument.find_first_of("[{(") <= equals + 1)
    return argument;
  const std::string value = argument.substr(equals + 1, argument.find_last_not_of(" ;") - equals);
  if (value.find_first_of("=\"\n") != std::string::npos || value.find_first_of(",;") == std::string::npos)
    return argument;
  return format("{}=\"{}\"", argument.substr(0, equals), value);
}

void fill(Entry& entry, const ConfigTree& tree);

void fill(Section& section, const ConfigTree& tree) {
  for (const ConfigTree& part : tree.parts) {
    Entry& entry = section.entries.emplace_back(Entry{.key = part.key, .place = section.place, .owner = &section});
    if (const auto [other, is_new] = section.by_lower_key.emplace(lower_case(part.key), &entry); !is_new)
      fail_located(
          section.place.describe(format("{} and {} differ only in case", quote(other->second->key), quote(part.key))));
    fill(entry, part);
  }
}

/// Leaves nothing to be expanded or parsed.
void fill(Entry& entry, const ConfigTree& tree) {
  using Kind = ConfigTree::Kind;
  entry.definitions.emplace_back().append(tree.kind == Kind::section ? "[]" : " ", entry.place);
  entry.expansion.emplace().append(tree.kind == Kind::text ? tree.text : "...", entry.place);
  if (tree.kind == Kind::section) {
    entry.section =
        std::make_unique<Section>(Section{.name = entry.key, .place = entry.place, .container = entry.owner});
    return fill(*entry.section, tree);
  }
  for (const ConfigTree& part : tree.parts) {
    entry.elements.push_back(
        std::make_unique<Entry>(Entry{.key = entry.key, .place = entry.place, .owner = entry.owner}));
    entry.repeats.push_back(1);
    fill(*entry.elements.back(), part);
  }
}

void gather_unread(Section& section, std::vector<std::string>& warnings) {
  for (Entry& entry : section.entries) {
    if (entry.section) gather_unread(*entry.section, warnings);
    for (const auto& element : entry.elements) {
      if (element->section) gather_unread(*element->section, warnings);
    }
    if (std::exchange(entry.read, true) || section.top().variables.contains(lower_case(entry.key))) continue;
    if (section.container == nullptr && config::is_opening(entry.definitions.back().chars()[0])) continue;
    const std::string hint = suggestion(entry.key, {section.asked.begin(), section.asked.end()});
    warnings.push_back(config::describe(entry, "this key has no effect here" + hint));
  }
}

}  // namespace

Config::Config(std::shared_ptr<Section> section, std::shared_ptr<const Config> outer)
    : section_(std::move(section)), outer_(std::move(outer)) {}

Config Config::from_arguments(const std::vector<std::string>& arguments) {
  SourceText text;
  std::vector<std::string> files;
  std::vector<std::string> folders;
  for (const std::string& argument : arguments) {
    const SourceText line = SourceText::of(with_value_whole(argument), {.name = "command line", .is_file = false});
    if (const auto paths = value_after(argument, "configfile=")) {
      if (paths->empty()) fail_located(line.place_at(0).describe("configFile has no value"));
      for (const std::string& path : config::split_paths(*paths)) {
        text.append(config::read_once(path, files));
        folders.push_back(parent_of(absolute_path(path)));
      }
      continue;
    }
    const auto folder = value_after(argument, "currentdirectory=");
    if (folder && !enter_folder(portable_path(*folder)))
      fail_located(line.place_at(0).describe("can't change to this directory: " + last_system_error()));
    text.append(config::preprocessed(line, files));
  }
  const Config top(top_section(text, std::move(folders), {}), nullptr);
  top.find("currentDirectory");
  return top;
}

Config Config::from_text(std::string_view text, const std::string& file_name) {
  std::vector<std::string> files;
  return {top_section(config::preprocessed(SourceText::of(text, {.name = file_name}), files), {}, {}), nullptr};
}

Config Config::from_tree(const ConfigTree& section, const std::string& origin) {
  auto top = std::make_shared<Section>(
      Section{.place = {std::make_shared<const TextSource>(TextSource{.name = origin, .is_file = false})}});
  fill(*top, section);
  return {std::move(top), nullptr};
}

Entry* Config::look_up(std::string_view key, bool here_only) const {
  for (const Config* scope = this; scope != nullptr; scope = here_only ? nullptr : scope->outer_.get()) {
    scope->section_->asked.emplace(key);
    Entry* entry = scope->section_->find(key);
    if (entry == nullptr) continue;
    if (config::holds_section(*entry) || config::value_of(*entry).chars() != "default") return entry;
    entry->read = true;
    break;
  }
  return nullptr;
}

std::optional<Setting> Config::find(std::string_view key) const {
  Entry* entry = look_up(key, false);
  if (entry == nullptr) return std::nullopt;
  // An outer definition that this one hides is a default, not a mistake.
  for (const Config* scope = this; scope != nullptr; scope = scope->outer_.get()) {
    Entry* hidden = scope->section_->find(key);
    if (hidden != nullptr && hidden->place.source->is_file) hidden->read = true;
  }
  return Setting(*entry, *this);
}

std::optional<Setting> Config::find_here(std::string_view key) const {
  Entry* entry = look_up(key, true);
  return entry == nullptr ? std::nullopt : std::optional(Setting(*entry, *this));
}

Setting Config::at(std::string_view key) const {
  if (std::optional<Setting> setting = find(key)) return *setting;
  std::vector<std::string> unread;
  for (const Entry& entry : section_->entries) {
    if (!entry.read) unread.push_back(entry.key);
  }
  fail_located(place().describe(
      format("{} has no key {}{}", name().empty() ? "the config" : name(), quote(key), suggestion(key, unread))));
}

bool Config::has(std::string_view key) const { return look_up(key, false) != nullptr; }

bool Config::has_section(std::string_view key) const {
  Entry* entry = section_->find(key);
  return entry != nullptr && config::holds_section(*entry);
}

bool Config::flag(std::string_view key, bool absent) const {
  const std::optional<Setting> setting = find(key);
  return setting ? setting->flag() : absent;
}

int64_t Config::integer(std::string_view key, int64_t absent) const {
  const std::optional<Setting> setting = find(key);
  return setting ? setting->integer() : absent;
}

double Config::number(std::string_view key, double absent) const {
  const std::optional<Setting> setting = find(key);
  return setting ? setting->number() : absent;
}

std::string Config::text(std::string_view key, std::string_view absent) const {
  const std::optional<Setting> setting = find(key);
  return setting ? setting->text() : std::string(absent);
}

Config Config::section_or_empty(std::string_view key) const {
  if (const std::optional<Setting> setting = find(key)) return setting->section();
  if (!section_->empty)
    section_->empty = std::make_unique<Section>(Section{.name = name(), .place = place(), .container = section_.get()});
  return {{section_, section_->empty.get()}, std::make_shared<const Config>(*this)};
}

SourceText Config::with_variables(const SourceText& text) const {
  SourceText result;
  size_t done = 0;
  const std::string_view chars = text.chars();
  for (std::string_view variable; !(variable = config::next_variable(chars, done)).empty();) {
    const size_t begin = variable.data() - chars.data();
    const std::string_view name = variable.substr(1, variable.size() - 2);
    const std::optional<Setting> value = find(name);
    if (!value) {
      fail_located(
          text.place_at(begin).describe(format("{} is not defined; add {}=... to the command line", variable, name)));
    }
    result.append(text.slice(done, begin));
    result.append(value->text(), text.place_at(begin));
    done = begin + variable.size();
  }
  result.append(text.slice(done, chars.size()));
  return result;
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> keys;
  for (const Entry& entry : section_->entries) keys.push_back(entry.key);
  return keys;
}

const std::string& Config::name() const { return section_->name; }

const SourcePlace& Config::place() const { return section_->place; }

const std::vector<std::string>& Config::folders() const { return section_->top().folders; }

std::vector<std::string> Config::unread_keys() const {
  std::vector<std::string> warnings;
  gather_unread(*section_, warnings);
  return warnings;
}

}  // namespace cntk
