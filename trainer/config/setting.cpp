#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "base/text.h"
#include "config/config.h"
#include "config/section.h"
#include "config/syntax.h"
#include "config/words.h"
#include "data/formats/lines.h"

namespace cntk {
namespace {

constexpr int64_t kLongestList = 1'000'000;

std::optional<int64_t> parse_integer(std::string_view text) {
  constexpr double kLargestExact = 1LL << 53;
  int64_t exact = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), exact);
  if (error == std::errc{} && end == text.data() + text.size()) return exact;
  const std::optional<double> number = data::parse_number(text);
  if (!number || *number != std::floor(*number) || std::abs(*number) > kLargestExact) return std::nullopt;
  return static_cast<int64_t>(*number);
}

template <class Item, class Convert>
std::vector<Item> each_of(const Setting& setting, const Convert& convert) {
  std::vector<Item> items;
  for (const Setting& element : setting.list()) items.push_back(convert(element));
  return items;
}

}  // namespace

Setting::Setting(config::Entry& entry, Config found_from) : entry_(&entry), found_from_(std::move(found_from)) {
  entry.read = true;
}

const std::string& Setting::key() const { return entry_->key; }

const SourcePlace& Setting::place() const { return entry_->place; }

const std::string& Setting::text() const { return config::value_of(*entry_).chars(); }

std::string Setting::path() const { return portable_path(text()); }

bool Setting::flag() const {
  const std::optional<bool> value = parse_flag(text());
  if (!value) reject("expected true or false");
  return *value;
}

int64_t Setting::integer() const {
  const std::optional<int64_t> value = parse_integer(data::trimmed(text()));
  if (!value) reject("expected a whole number");
  return *value;
}

int64_t Setting::integer_from(int64_t least) const {
  if (integer() < least) reject(format("expected a whole number of at least {}", least));
  return integer();
}

int64_t Setting::size_from(int64_t least) const {
  if (integer() > INT32_MAX) reject(format("expected a whole number of at most {}", INT32_MAX));
  return integer_from(least);
}

double Setting::number() const {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::string word = lower_case(data::trimmed(text()));
  if (word.ends_with("1#inf") || word.ends_with("1.#inf")) return word.starts_with('-') ? -kInfinity : kInfinity;
  const std::optional<double> value = data::parse_number(word);
  if (!value || std::isnan(*value)) reject("expected a number");
  return *value;
}

size_t Setting::choice(const std::vector<std::string_view>& options) const {
  const auto found = std::ranges::find(options, lower_case(text()), lower_case);
  if (found == options.end()) reject("expected one of " + join({options.begin(), options.end()}));
  return found - options.begin();
}

std::vector<Setting> Setting::list() const {
  if (entry_->elements.empty()) {
    std::vector<std::unique_ptr<config::Entry>> elements;
    std::vector<int64_t> repeats;
    int64_t length = 0;
    for (config::Element& element : config::split_elements(config::value_of(*entry_))) {
      const int64_t count = element.repeats.empty() ? 1 : parse_integer(element.repeats).value_or(-1);
      if (count < 0) reject(format("expected a count after *, not {}", quote(element.repeats)));
      if (count > kLongestList - length) reject(format("a list can have at most {} elements", kLongestList));
      length += count;
      repeats.push_back(count);
      const SourcePlace where = element.value.place_at(0);
      elements.push_back(std::make_unique<config::Entry>(config::Entry{
          .key = key(), .place = where, .owner = entry_->owner, .definitions = {std::move(element.value)}}));
    }
    entry_->elements = std::move(elements);
    entry_->repeats = std::move(repeats);
  }
  std::vector<Setting> settings;
  for (size_t i = 0; i < entry_->elements.size(); ++i)
    settings.insert(settings.end(), entry_->repeats[i], Setting(*entry_->elements[i], found_from_));
  return settings;
}

std::vector<std::string> Setting::texts() const {
  return each_of<std::string>(*this, [](const Setting& element) { return element.text(); });
}

std::vector<double> Setting::numbers() const {
  std::vector<double> values = each_of<double>(*this, [](const Setting& element) { return element.number(); });
  if (values.empty()) reject("expected at least one number");
  return values;
}

std::vector<int64_t> Setting::integers() const {
  std::vector<int64_t> values = each_of<int64_t>(*this, [](const Setting& element) { return element.integer(); });
  if (values.empty()) reject("expected at least one whole number");
  return values;
}

bool Setting::is_section() const { return config::holds_section(*entry_); }

Config Setting::section() const {
  return {{found_from_.section_, &config::section_of(*entry_)}, std::make_shared<const Config>(found_from_)};
}

std::vector<SourceText> Setting::sources() const {
  std::vector<SourceText> texts;
  for (const SourceText& definition : entry_->definitions) texts.push_back(config::expanded(definition, *entry_));
  return texts;
}

std::string Setting::describe(std::string_view message) const { return config::describe(*entry_, message); }

void Setting::reject(std::string_view reason) const { fail_located(describe(reason)); }

}  // namespace cntk
