#include "data/formats/image_map.h"

#include "base/text.h"
#include "data/formats/images.h"

namespace cntk::data {

std::vector<std::string_view> map_fields(std::string_view line) {
  std::vector<std::string_view> fields;
  const auto add = [&](std::string_view field) {
    field = trimmed(field);
    if (field.size() > 1 && field.starts_with('"') && field.ends_with('"')) field = field.substr(1, field.size() - 2);
    if (!field.empty()) fields.push_back(field);
  };
  for (const std::string_view field : words_of(line, "\t")) add(field);
  line = trimmed(line);
  const size_t gap = line.find_last_of(" ,;");
  if (fields.size() != 1 || gap == std::string_view::npos || has_image_extension(fields[0])) return fields;
  if (!has_image_extension(trimmed(line.substr(0, gap))) || line[gap] != ' ')
    fail("expected a path and a label, with tabs between them; found {}", quote(line));
  return {trimmed(line.substr(0, gap)), line.substr(gap + 1)};
}

}  // namespace cntk::data
