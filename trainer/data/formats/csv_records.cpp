#include "data/formats/csv_records.h"

#include <algorithm>

namespace cntk::data {
namespace {

char separator_of(std::string_view line) {
  std::string outside;
  bool quoted = false;
  for (const char letter : trimmed(line)) {
    quoted ^= letter == '"';
    if (!quoted) outside += letter;
  }
  return outside.find('\t') != std::string::npos ? '\t' : outside.find(';') != std::string::npos ? ';' : ',';
}

}  // namespace

bool CsvRecords::next() {
  while (const auto line = lines.next()) {
    if (trimmed(*line).empty()) continue;
    if (separator_ == 0 && line->size() == 5 && line->starts_with("sep=")) {
      separator_ = line->back();
      continue;
    }
    if (separator_ == 0) separator_ = separator_of(*line);
    split(*line);
    if (!std::ranges::all_of(fields, &std::string::empty)) return true;
  }
  return false;
}

void CsvRecords::split(std::string_view line) {
  const int64_t first_line = lines.number();
  size_t count = 0;
  for (bool more = true; more; ++count) {
    if (count == fields.size()) fields.emplace_back();
    std::string& field = fields[count];
    field.clear();
    while (line.starts_with(' ')) line.remove_prefix(1);
    for (bool quoted = line.starts_with('"'); quoted; quoted = line.starts_with('"')) {
      line.remove_prefix(1);
      while (line.find('"') == std::string_view::npos) {
        field.append(line).push_back('\n');
        const auto rest = lines.next();
        if (!rest) fail("{}:{}: a quotation mark is never closed", lines.name(), first_line);
        line = *rest;
      }
      const size_t close = line.find('"');
      field.append(line.substr(0, close));
      line.remove_prefix(close + 1);
      if (line.starts_with('"')) field.push_back('"');
    }
    const size_t end = line.find(separator_);
    field.append(trimmed(line.substr(0, end)));
    more = end != std::string_view::npos;
    if (more) line.remove_prefix(end + 1);
  }
  fields.resize(count);
}

}  // namespace cntk::data
