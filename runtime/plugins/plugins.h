#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "cntk/plugin.h"

namespace cntk {

/// What some plug-ins offer. Their code stays loaded, so pointers to it last for ever.
class Plugins {
 public:
  /// A path is never searched for. Fails if two plug-ins offer the same name; naming one twice does no harm.
  explicit Plugins(const std::vector<std::string>& paths = {});

  const std::vector<std::string>& paths() const { return paths_; }
  /// Null if none has it.
  const cntk_plugin_operation* operation(std::string_view name) const;
  const cntk_plugin_deserializer* deserializer(std::string_view name) const;
  std::vector<std::string> operation_names() const;
  std::vector<std::string> deserializer_names() const;

 private:
  void add(const std::string& path);

  std::vector<std::string> paths_;
  std::vector<const cntk_plugin_operation*> operations_;
  std::vector<const cntk_plugin_deserializer*> deserializers_;
};

/// The plug-ins of a process that builds networks or reads data. libcntkeval has none: each model names its own.
Plugins program_plugins();
/// Changes nothing if it fails.
void add_program_plugin(const std::string& path);

/// The entries of a list that ends with null.
std::vector<std::string> setting_names(const char* const* names);

/// Settings, as a plug-in's function takes them.
class PluginSettings {
 public:
  PluginSettings(const char* const* names, const std::function<std::optional<std::string>(const std::string&)>& find);

  /// Good while this is.
  std::vector<cntk_plugin_setting> plain() const;
  bool operator==(const PluginSettings&) const = default;

 private:
  std::vector<std::optional<std::string>> texts_;
};

/// Fails with what a plug-in's function has returned, unless that is null.
void check_plugin_call(const char* plugin, const char* message);

}  // namespace cntk
