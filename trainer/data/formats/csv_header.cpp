#include "data/formats/csv_header.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/text.h"
#include "data/formats/csv_numbers.h"

namespace cntk::data {
namespace {

using Records = std::deque<CsvRecord>;

bool has_number(const CsvRecord& record) { return std::ranges::any_of(record.fields, is_numeric); }

/// It has no number, and is not a row of missing values either.
bool is_words(const CsvRecord& record) {
  constexpr std::array kMissing{"NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "?", "-"};
  const size_t missing = std::ranges::count_if(
      record.fields, [&](const std::string& field) { return std::ranges::count(kMissing, field) != 0; });
  return !has_number(record) && 2 * missing < record.filled_width();
}

bool follows_gap(const Records& records, size_t index) { return records[index].line > records[index - 1].line + 1; }

/// Where the header is, if what comes before it is comments, or text that is narrower than the table; otherwise 0.
size_t header_below_title(const Records& records) {
  size_t title_width = 0;
  for (size_t i = 0; i + 1 < records.size(); ++i) {
    const CsvRecord& record = records[i];
    const size_t width = record.filled_width();
    const bool is_wider = width > title_width || (width == 1 && title_width == 1 && follows_gap(records, i));
    if (is_wider && is_words(record) && has_number(records[i + 1]) && records[i + 1].filled_width() <= width) return i;
    if (record.fields[0].starts_with('#') && !is_numeric(record.fields[width - 1])) continue;
    if (is_numeric(record.fields[0]) || (width > 2 && has_number(record))) break;
    title_width = std::max(title_width, width);
  }
  return 0;
}

/// Whether the first record is one text above a wider table that has no words for headings.
bool has_lone_title(const Records& records, const CsvOptions& options) {
  return records.size() > 1 && records[0].filled_width() == 1 && is_words(records[0]) &&
         records.back().filled_width() > 1 && (!options.header || follows_gap(records, 1));
}

/// As the headings that pandas gives a bare array do, or years.
bool counts_up(const Records& records) {
  constexpr double kFirstYear = 1900;
  constexpr double kLastYear = 2100;
  std::vector<double> numbers;
  for (const std::string& field : records[0].fields) {
    if (!is_numeric(field)) continue;
    if (field.find_first_not_of("0123456789") != std::string::npos) return false;
    numbers.push_back(parse_number(field).value_or(-1));
  }
  std::ranges::sort(numbers);
  if (records.size() < 2 || numbers.empty() ||
      std::ranges::adjacent_find(numbers, [](double a, double b) { return b != a + 1; }) != numbers.end())
    return false;
  if (numbers.size() > 1) return (numbers[0] == 0 || (numbers[0] >= kFirstYear && numbers.back() <= kLastYear));
  // A single 0 stands out only above fractions, none of which is written without its mark.
  const size_t column = std::ranges::find(records[0].fields, "0") - records[0].fields.begin();
  return column + 1 == records[0].filled_width() &&
         std::all_of(records.begin() + 1, records.end(), [&](const CsvRecord& record) {
           return column < record.fields.size() && record.fields[column].find_first_of(".,") != std::string::npos;
         });
}

/// Whether the options name one of the record's fields.
bool is_named_in(const CsvRecord& record, const std::vector<StreamRequest>& requests, const CsvOptions& options) {
  std::set<std::string> names{folded(options.id_column)};
  for (const std::string& name : options.columns) names.insert(folded(name));
  for (const StreamRequest& request : requests) {
    if (request.is_label && !options.is_from_config) names.insert(folded(request.names[0]));
  }
  return std::ranges::any_of(record.fields, [&](const std::string& field) {
    return !field.empty() && !is_numeric(field) && names.contains(folded(field));
  });
}

}  // namespace

CsvHeader take_header(CsvRecords& records, const std::vector<StreamRequest>& requests, const CsvOptions& options) {
  Records& first = records.first;
  const auto need_rows = [&] {
    if (first.empty()) fail("{}: the file is empty: it holds no rows", records.lines().name());
  };
  need_rows();
  CsvHeader header;
  if (options.header != false) {
    first.erase(first.begin(), first.begin() + static_cast<ptrdiff_t>(header_below_title(first)));
    for (; has_lone_title(first, options); first.front().empty_before = 0) {
      header.lone_title = first.front().line;
      first.pop_front();
    }
  }
  const bool has_header = options.header.value_or(is_words(first[0]) || is_named_in(first[0], requests, options));
  if (!has_header && !options.header && counts_up(first)) {
    fail("{}:{}: this line may be a row, or headings that number the columns; give {}", records.lines().name(),
         first[0].line, options.spelled("--header yes or --header no", "header = true or header = false"));
  }
  if (!has_header) {
    header.width =
        std::min(first[0].fields.size(), std::ranges::max(first, {}, &CsvRecord::filled_width).filled_width());
    return header;
  }
  header = {first[0].fields, first[0].filled_width()};
  header.headings.resize(header.width);
  // NumPy writes a header as a comment.
  if (header.headings[0].starts_with("# ")) header.headings[0].erase(0, 2);
  first.pop_front();
  need_rows();
  return header;
}

}  // namespace cntk::data
