#include "plugins/plugins.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <mutex>
#include <span>

#include "base/error.h"
#include "base/file_system.h"
#include "base/system.h"
#include "base/text.h"

namespace cntk {
namespace {

template <class Entry>
const Entry* entry_called(const std::vector<const Entry*>& entries, std::string_view name) {
  const auto found = std::ranges::find(entries, name, &Entry::name);
  return found == entries.end() ? nullptr : *found;
}

template <class Entry>
std::vector<std::string> names_of(const std::vector<const Entry*>& entries) {
  std::vector<std::string> names;
  for (const Entry* entry : entries) names.emplace_back(entry->name);
  return names;
}

void check(const cntk_plugin_operation& operation) {
  if (operation.forward == nullptr || operation.operand_count == 0 || operation.result_count == 0)
    fail("the operation {} needs an operand, a result and a forward function", quote(operation.name));
}

void check(const cntk_plugin_deserializer& deserializer) {
  if (deserializer.open == nullptr || deserializer.read == nullptr)
    fail("the deserializer {} needs an open and a read function", quote(deserializer.name));
}

template <class Entry>
void add_entries(std::vector<const Entry*>& known, const Entry* first, size_t count) {
  if (count > 0 && first == nullptr) fail("one of its lists is null, but not empty");
  for (const Entry& entry : std::span(first, count)) {
    if (entry.name == nullptr) fail("one of its entries has no name");
    check(entry);
    const Entry* earlier = entry_called(known, entry.name);
    if (earlier == nullptr) {
      known.push_back(&entry);
    } else if (earlier != &entry) {
      fail("{} is already defined", quote(entry.name));
    }
  }
}

std::string full_path(const std::string& path) {
  if (path.empty()) fail("the path of a plug-in is empty");
  return absolute_path(path);
}

double number_in(std::string_view text) {
  if (text == "true" || text == "false") return text == "true" ? 1 : 0;
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? number : NAN;
}

struct Program {
  std::mutex mutex;
  Plugins plugins;
};

Program& program() {
  static Program only;
  return only;
}

}  // namespace

Plugins::Plugins(const std::vector<std::string>& paths) : paths_(paths) {
  for (const std::string& path : paths) with_context(format("the plug-in '{}'", path), [&] { add(path); });
}

void Plugins::add(const std::string& path) {
  const Library library(full_path(path));
  const cntk_plugin* plugin = reinterpret_cast<decltype(&cntk_plugin_entry)>(library.find("cntk_plugin_entry"))();
  if (plugin == nullptr) fail("cntk_plugin_entry() returned null");
  if (plugin->version != CNTK_PLUGIN_VERSION)
    refuse("it is for version {} of the interface, but this release has version {}", plugin->version,
           CNTK_PLUGIN_VERSION);
  add_entries(operations_, plugin->operations, plugin->operation_count);
  add_entries(deserializers_, plugin->deserializers, plugin->deserializer_count);
}

const cntk_plugin_operation* Plugins::operation(std::string_view name) const { return entry_called(operations_, name); }

const cntk_plugin_deserializer* Plugins::deserializer(std::string_view name) const {
  return entry_called(deserializers_, name);
}

std::vector<std::string> Plugins::operation_names() const { return names_of(operations_); }

std::vector<std::string> Plugins::deserializer_names() const { return names_of(deserializers_); }

Plugins program_plugins() {
  const std::scoped_lock lock(program().mutex);
  return program().plugins;
}

void add_program_plugin(const std::string& path) {
  const std::scoped_lock lock(program().mutex);
  std::vector<std::string> paths = program().plugins.paths();
  // The process may change its directory later.
  paths.push_back(full_path(path));
  program().plugins = Plugins(paths);
}

std::vector<std::string> setting_names(const char* const* names) {
  std::vector<std::string> all;
  for (; names != nullptr && *names != nullptr; ++names) all.emplace_back(*names);
  return all;
}

PluginSettings::PluginSettings(const char* const* names,
                               const std::function<std::optional<std::string>(const std::string&)>& find) {
  for (const std::string& name : setting_names(names)) texts_.push_back(find(name));
}

std::vector<cntk_plugin_setting> PluginSettings::plain() const {
  std::vector<cntk_plugin_setting> all;
  for (const std::optional<std::string>& text : texts_)
    all.push_back({text ? text->c_str() : nullptr, number_in(text.value_or(""))});
  return all;
}

void check_plugin_call(const char* plugin, const char* message) {
  if (message != nullptr) fail("{}: {}", plugin, message);
}

}  // namespace cntk
