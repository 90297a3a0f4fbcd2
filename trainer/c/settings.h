#pragma once

#include <map>
#include <optional>
#include <set>

#include "cntk/train.h"
#include "config/config.h"
#include "graph/attributes.h"

namespace cntk::functions {

/// A copy of the caller's settings, which remembers those that have been asked for. A getter fails if the setting is of
/// another kind, or is absent and has no default.
class Settings {
 public:
  Settings(const cntk_setting* settings, size_t count);

  bool has(const std::string& name) const;
  std::string text(const std::string& name, const std::optional<std::string>& absent = {}) const;
  double number(const std::string& name, std::optional<double> absent = {}) const;
  bool flag(const std::string& name, bool absent) const;
  int64_t integer(const std::string& name, std::optional<int64_t> absent = {}) const;
  Ints integers(const std::string& name, const std::optional<Ints>& absent = {}) const;
  /// Whole numbers above 0.
  int64_t size(const std::string& name, std::optional<int64_t> absent = {}) const;
  Ints sizes(const std::string& name, const std::optional<Ints>& absent = {}) const;

  /// Those that have not been asked for, which now count as that.
  Attributes rest() const;
  /// All of them, as the section `key` of a config.
  ConfigTree as_section(const std::string& key) const;
  /// Fails if one has not been asked for.
  void expect_no_more() const;

 private:
  struct Given {
    std::optional<std::string> text;
    std::vector<double> numbers;
  };

  const Given& at(const std::string& name) const;

  std::map<std::string, Given> given_;
  std::vector<std::string> order_;
  mutable std::set<std::string> asked_;
};

}  // namespace cntk::functions
