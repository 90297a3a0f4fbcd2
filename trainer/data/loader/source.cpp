#include "data/loader/source.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace cntk::loader {

std::vector<Config> sections_with(const Config& section, std::initializer_list<std::string_view> keys) {
  std::vector<Config> found;
  for (const std::string& name : section.keys()) {
    if (!section.has_section(name)) continue;
    const Config inner = section.at(name).section();
    if (std::ranges::any_of(keys, [&](std::string_view key) { return inner.find_here(key).has_value(); }))
      found.push_back(inner);
  }
  return found;
}

std::vector<Config> input_sections(const Config& section) {
  std::vector<Config> all;
  if (!section.has("input")) return all;
  const Config inputs = section.at("input").section();
  for (const std::string& name : inputs.keys()) all.push_back(inputs.at(name).section());
  return all;
}

StreamSettings stream_of(const Config& section, std::initializer_list<std::string_view> size_keys) {
  StreamSettings stream{.name = section.name(), .is_counted = section.flag("definesMBSize", false)};
  if (const auto alias = section.find_here("alias")) stream.alias = alias->text();
  for (const std::string_view key : size_keys) {
    if (const auto given = section.find_here(key); given && !stream.size_key) {
      stream.size = given->size_from(1);
      stream.size_key = given;
    }
  }
  return stream;
}

StreamSettings sized_stream_of(const Config& section, std::initializer_list<std::string_view> size_keys) {
  StreamSettings stream = stream_of(section, size_keys);
  if (!stream.size_key)
    fail("{}", section.place().describe(format("the input {} needs a {}", quote(stream.name), *size_keys.begin())));
  return stream;
}

void accept_hints(const Config& section, std::initializer_list<std::string_view> keys) {
  for (const std::string_view key : keys) section.find_here(key);
}

}  // namespace cntk::loader
