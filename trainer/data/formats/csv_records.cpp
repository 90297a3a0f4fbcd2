#include "data/formats/csv_records.h"

#include <algorithm>
#include <array>

namespace cntk::data {
namespace {

constexpr size_t kFirstLines = 100;
constexpr size_t kFewestFirstLines = 10;
constexpr int64_t kFirstBytes = 1 << 20;

bool holds_outside_quotes(std::string_view line, char separator) {
  bool is_quoted = false;
  return std::ranges::any_of(trimmed(line), [&](char letter) {
    is_quoted ^= letter == '"';
    return !is_quoted && letter == separator;
  });
}

char separator_of(const std::vector<std::string>& lines, bool has_decimal_commas) {
  const bool has_quotes =
      std::ranges::any_of(lines, [](const std::string& line) { return line.find('"') < line.size(); });
  const auto support = [&](char separator) {
    if (separator == ',' && has_decimal_commas && !has_quotes) return int64_t{-1};
    return std::ranges::count_if(lines, [&](const std::string& line) { return holds_outside_quotes(line, separator); });
  };
  const char best = std::ranges::max(std::array{'\t', ';', ','}, {}, support);
  return support(best) > 0 ? best : has_decimal_commas ? ';' : ',';
}

}  // namespace

size_t CsvRecord::filled_width() const {
  size_t width = fields.size();
  while (width > 0 && fields[width - 1].empty()) --width;
  return width;
}

CsvRecords::CsvRecords(Lines lines, bool has_decimal_commas) : lines_(std::move(lines)) {
  // Whoever writes to a pipe may wait for results before sending more rows.
  const bool is_pipe = lines_.progress() < 0;
  for (int rows = 0;
       rows < 2 && first_lines_.size() < (lines_.offset() < kFirstBytes ? kFirstLines : kFewestFirstLines);) {
    const std::optional<std::string_view> line = lines_.next();
    if (!line) break;
    const bool names_separator = separator_ == 0 && line->size() == 5 && line->starts_with("sep=");
    if (names_separator) separator_ = line->back();
    first_lines_.emplace_back(names_separator ? "" : *line);
    if (is_pipe && std::ranges::any_of(words_of(*line, "\t;,"),
                                       [](std::string_view word) { return parse_number(word).has_value(); }))
      ++rows;
  }
  if (separator_ == 0) separator_ = separator_of(first_lines_, has_decimal_commas);
  for (CsvRecord record; (line_ < std::ssize(first_lines_) || first.size() < 2) && read(record);)
    first.push_back(record);
}

bool CsvRecords::next(CsvRecord& record) {
  if (first.empty()) return read(record);
  record = std::move(first.front());
  first.pop_front();
  return true;
}

std::optional<std::string_view> CsvRecords::next_line() {
  if (line_ < std::ssize(first_lines_)) return first_lines_[line_++];
  ++line_;
  return lines_.next();
}

bool CsvRecords::read(CsvRecord& record) {
  record.empty_before = 0;
  while (const auto line = next_line()) {
    if (trimmed(*line).empty() && line->find(separator_) == std::string_view::npos) continue;
    split(*line, record);
    if (record.filled_width() > 0) return true;
    ++record.empty_before;
  }
  return false;
}

void CsvRecords::split(std::string_view line, CsvRecord& record) {
  record.line = line_;
  std::vector<std::string>& fields = record.fields;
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
        const auto rest = next_line();
        if (!rest) fail("{}:{}: a quotation mark is never closed", lines_.name(), record.line);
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

std::string folded(std::string_view heading) {
  std::string text(trimmed(heading));
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
    if (letter == ' ' || letter == '-') letter = '_';
  }
  return text;
}

}  // namespace cntk::data
