#include "settings.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "c/boundary.h"
#include "data/formats/lines.h"

namespace cntk::functions {
namespace {

using Kind = ConfigTree::Kind;

/// The part that a dotted name leads to, which is made if need be. A number leads into a list.
ConfigTree& part_at(ConfigTree& top, const std::string& name) {
  ConfigTree* tree = &top;
  for (const std::string_view key : data::words_of(name, ".")) {
    const Kind kind = key.find_first_not_of("0123456789") == std::string_view::npos ? Kind::list : Kind::section;
    if (!tree->text.empty() || (tree->kind != Kind::text && tree->kind != kind))
      fail("the setting {} does not fit with an earlier one", quote(name));
    tree->kind = kind;
    const auto found = std::ranges::find(tree->parts, key, &ConfigTree::key);
    if (found == tree->parts.end() && kind == Kind::list && key != std::to_string(tree->parts.size()))
      fail("the setting {} is out of order: the elements of a list count up from 0", quote(name));
    tree = found != tree->parts.end() ? &*found : &tree->parts.emplace_back(Kind::text, std::string(key));
  }
  if (tree->kind != Kind::text) fail("the setting {} does not fit with an earlier one", quote(name));
  return *tree;
}

}  // namespace

Settings::Settings(const cntk_setting* settings, size_t count) {
  for (const cntk_setting& setting : std::span(count == 0 ? nullptr : &required(settings, "settings"), count)) {
    const std::string name = &required(setting.name, "name");
    if (given_.contains(name)) fail("the setting {} is given twice", quote(name));
    order_.push_back(name);
    Given& given = given_[name];
    if (setting.text != nullptr) {
      given.text = setting.text;
    } else if (setting.count > 0) {
      given.numbers.assign(&required(setting.numbers, "numbers"), setting.numbers + setting.count);
    }
  }
}

bool Settings::has(const std::string& name) const {
  asked_.insert(name);
  return given_.contains(name);
}

const Settings::Given& Settings::at(const std::string& name) const {
  if (!has(name)) fail("it needs the setting {}", quote(name));
  return given_.at(name);
}

std::string Settings::text(const std::string& name, const std::optional<std::string>& absent) const {
  if (absent && !has(name)) return *absent;
  const std::optional<std::string>& given = at(name).text;
  if (!given) fail("the setting {} must be a text", quote(name));
  return *given;
}

double Settings::number(const std::string& name, std::optional<double> absent) const {
  if (absent && !has(name)) return *absent;
  const std::vector<double>& given = at(name).numbers;
  if (given.size() != 1 || std::isnan(given[0])) fail("the setting {} must be one number", quote(name));
  return given[0];
}

bool Settings::flag(const std::string& name, bool absent) const { return number(name, absent ? 1 : 0) != 0; }

Ints Settings::integers(const std::string& name, const std::optional<Ints>& absent) const {
  constexpr double kLargest = 1 << 30;
  if (absent && !has(name)) return *absent;
  const Given& given = at(name);
  const auto is_whole = [](double number) { return number == std::floor(number) && std::abs(number) <= kLargest; };
  if (given.text || !std::ranges::all_of(given.numbers, is_whole))
    fail("the setting {} takes whole numbers, up to {}", quote(name), kLargest);
  return {given.numbers.begin(), given.numbers.end()};
}

int64_t Settings::integer(const std::string& name, std::optional<int64_t> absent) const {
  if (absent && !has(name)) return *absent;
  number(name);
  return integers(name)[0];
}

Ints Settings::sizes(const std::string& name, const std::optional<Ints>& absent) const {
  const Ints found = integers(name, absent);
  if (std::ranges::any_of(found, [](int64_t size) { return size < 1; }))
    fail("the setting {} takes numbers above 0, not {}", quote(name), to_string(found));
  return found;
}

int64_t Settings::size(const std::string& name, std::optional<int64_t> absent) const {
  return sizes(name, Ints{integer(name, absent)})[0];
}

Attributes Settings::rest() const {
  Attributes all;
  for (const auto& [name, given] : given_) {
    if (!asked_.contains(name)) all.set(name, given.text ? Attribute(text(name)) : Attribute(number(name)));
  }
  return all;
}

ConfigTree Settings::as_section(const std::string& key) const {
  ConfigTree section{Kind::section, key};
  for (const std::string& name : order_) {
    const auto& [text, numbers] = at(name);
    ConfigTree& part = part_at(section, name);
    part.text = text.value_or(numbers.size() == 1 ? format("{}", numbers[0]) : "");
    if (text || numbers.size() == 1) continue;
    part.kind = Kind::list;
    for (const double number : numbers) part.parts.push_back({Kind::text, "", format("{}", number)});
  }
  return section;
}

void Settings::expect_no_more() const {
  for (const std::string& name : order_) {
    if (!asked_.contains(name))
      fail("there is no setting {}; it has {}", quote(name), join({asked_.begin(), asked_.end()}));
  }
}

}  // namespace cntk::functions
