#include "data/formats/csv.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "data/formats/csv_records.h"

namespace cntk::data {
namespace {

using Columns = std::vector<size_t>;

constexpr std::string_view kChooseColumns = "say which is which with --labels, --id-column or --columns";

/// As 1,500 does, and 0,500 and 1,5 don't.
bool may_group_thousands(std::string_view number) {
  if (number.starts_with('-')) number.remove_prefix(1);
  const size_t comma = number.find(',');
  return comma >= 1 && comma <= 3 && number.size() == comma + 4 && number[0] != '0';
}

class CsvReader final : public Reader {
 public:
  CsvReader(Lines lines, std::vector<StreamRequest> requests, Shard shard, CsvOptions options)
      : records_(std::move(lines)),
        requests_(std::move(requests)),
        shard_(shard),
        options_(std::move(options)),
        columns_(requests_.size()) {
    has_record_ = records_.next();
    width_ = filled_width();
    const auto is_number = [&](const std::string& field) { return parse_number(with_point(field)).has_value(); };
    if (has_record_ && options_.header.value_or(std::ranges::none_of(records_.fields, is_number))) {
      headings_ = records_.fields;
      has_record_ = records_.next();
    }
    if (!has_record_) fail("{}: the file is empty: it holds no rows", records_.lines.name());
    records_.lines.located([&] { assign_columns(); });
  }

  Batch read(const BatchLimit& limit) override {
    Batch batch(requests_);
    for (; has_record_ && !limit.is_reached_by(batch); has_record_ = records_.next(), ++rows_) {
      if (shard_.holds(rows_)) records_.lines.located([&] { add_record(batch); });
    }
    return batch;
  }

  double progress() const override { return records_.lines.progress(); }

 private:
  /// Spreadsheets may end every record with empty fields.
  size_t filled_width() const {
    size_t width = records_.fields.size();
    while (width > 0 && records_.fields[width - 1].empty()) --width;
    return width;
  }

  /// Where commas don't separate fields, they may be decimal marks.
  std::string with_point(std::string field) const {
    if (records_.separator() != ',') std::ranges::replace(field, ',', '.');
    return field;
  }

  size_t column_called(const std::string& name) const {
    if (const auto found = std::ranges::find(headings_, name); found != headings_.end())
      return found - headings_.begin();
    const double number = parse_number(name).value_or(0);
    if (number >= 1 && number <= static_cast<double>(width_) && number == std::floor(number))
      return static_cast<size_t>(number) - 1;
    fail("there is no column {}; give a number from 1 to {}{}", quote(name), width_,
         headings_.empty() ? "" : ", or a heading such as " + nearest_names(name, headings_));
  }

  Columns columns_called(const std::string& name) const {
    const size_t colon = name.find(':');
    if (colon == std::string::npos || std::ranges::count(headings_, name) != 0) return {column_called(name)};
    const size_t first = column_called(name.substr(0, colon));
    Columns range(std::max(column_called(name.substr(colon + 1)) + 1, first) - first);
    std::iota(range.begin(), range.end(), first);
    return range;
  }

  /// Those with the stream's name, or that name and a number.
  Columns columns_named_after(const StreamRequest& request) const {
    Columns found;
    for (size_t column = 0; column < headings_.size(); ++column) {
      const std::string_view heading = headings_[column];
      const auto extends = [&](const std::string& name) {
        return heading.starts_with(name) &&
               heading.find_first_not_of("0123456789_.[] ", name.size()) == std::string_view::npos;
      };
      if (std::ranges::any_of(request.names, extends)) found.push_back(column);
    }
    return request.size() < 0 || std::ssize(found) == request.size() ? found : Columns{};
  }

  void assign_columns() {
    if (!headings_.empty() && filled_width() > width_) check_width();
    Columns free(width_);
    std::iota(free.begin(), free.end(), 0);
    if (!options_.id_column.empty()) std::erase(free, id_column_.emplace(column_called(options_.id_column)));
    int64_t needed = 0;
    for (size_t i = 0; i < requests_.size(); ++i) {
      const StreamRequest& request = requests_[i];
      if (options_.columns.empty() || request.is_label) columns_[i] = columns_named_after(request);
      if (request.is_label && columns_[i].empty()) columns_[i] = columns_called(request.names[0]);
      if (request.is_label && columns_[i].size() != 1 && std::ssize(columns_[i]) != request.size()) {
        fail("the labels need 1 column or {}, not {}", request.size(), columns_[i].size());
      }
      for (const size_t column : columns_[i]) std::erase(free, column);
      if (columns_[i].empty()) needed += request.size() < 0 ? std::ssize(free) : request.size();
    }
    if (!options_.columns.empty()) free.clear();
    for (const std::string& name : options_.columns) std::ranges::copy(columns_called(name), std::back_inserter(free));
    if (needed > 0) share_out(free, needed);
  }

  bool holds_text(size_t column) const {
    return column < records_.fields.size() && !parse_number(with_point(records_.fields[column]));
  }

  [[noreturn]] void refuse_count(const Columns& free, int64_t needed) const {
    const std::string counts =
        format("the model takes {} values, but there are {} columns for them", needed, free.size());
    if (std::ssize(free) < needed)
      fail("{}; fields are separated by commas, semicolons or tabs, from the first line on", counts);
    std::string texts;
    for (const size_t column : std::span(free).first(std::min<size_t>(free.size(), 12))) {
      if (holds_text(column)) texts += format(", {} in column {}", quote(records_.fields[column]), column + 1);
    }
    fail("{}; {}{}", counts, kChooseColumns, texts.empty() ? "" : ". These are not numbers:" + texts.substr(1));
  }

  void share_out(Columns free, int64_t needed) {
    const auto is_text = [&](size_t column) { return holds_text(column); };
    if (options_.columns.empty() && std::ssize(free) - std::ranges::count_if(free, is_text) == needed) {
      std::ranges::copy_if(free, std::back_inserter(left_out_), is_text);
      std::erase_if(free, is_text);
    }
    if (std::ssize(free) != needed) refuse_count(free, needed);
    auto next = free.begin();
    for (size_t i = 0; i < requests_.size(); ++i) {
      if (!columns_[i].empty()) continue;
      const auto end = requests_[i].size() < 0 ? free.end() : next + std::min(requests_[i].size(), free.end() - next);
      columns_[i].assign(std::exchange(next, end), end);
    }
  }

  void check_width() const {
    if (records_.fields.size() >= width_ && filled_width() <= width_) return;
    fail("expected {} fields, as on the first line, found {}{}", width_, filled_width(),
         rows_ == 0 && filled_width() > width_ ? "; remove any title above the headings" : "");
  }

  /// Spreadsheets separate with semicolons only where commas are decimal, but with tabs everywhere.
  bool has_decimal_commas() const {
    const auto shows_one = [&](const std::string& field) {
      return !parse_number(field) && parse_number(with_point(field)) && !may_group_thousands(field);
    };
    return records_.separator() != '\t' || std::ranges::any_of(records_.fields, shows_one);
  }

  double number_in(size_t column) {
    const std::string& field = records_.fields[column];
    std::optional<double> number = parse_number(field);
    const char mark = !number ? ',' : field.find('.') != std::string::npos ? '.' : decimal_mark_;
    if (!number) number = parse_number(with_point(field));
    if (!number) {
      fail("column {}: expected a number, found {}{}", column + 1, field.empty() ? "nothing" : quote(field),
           rows_ == 0 && headings_.empty() ? "; if this line is a header, give --header yes" : "");
    }
    if (decimal_mark_ != 0 && mark != decimal_mark_)
      fail("column {}: {} is ambiguous: the file has both decimal points and decimal commas", column + 1, quote(field));
    if (decimal_mark_ == 0 && mark == ',' && !has_decimal_commas()) {
      fail("column {}: {} is ambiguous: write thousands without commas, or separate decimal commas with semicolons",
           column + 1, quote(field));
    }
    decimal_mark_ = mark;
    return *number;
  }

  void add_record(Batch& batch) {
    check_width();
    for (const size_t column : left_out_) {
      // The text in its first row may have been a missing value, such as N/A.
      if (!holds_text(column))
        fail("column {} was left out for its text, but here it holds a number; {}", column + 1, kChooseColumns);
    }
    for (size_t i = 0; i < requests_.size(); ++i) {
      StreamData& stream = batch.streams[i];
      stream.settle_shape(std::ssize(columns_[i]));
      if (requests_[i].is_label && columns_[i].size() == 1) {
        stream.add_class(requests_[i].class_of(records_.fields[columns_[i][0]]));
      } else {
        for (const size_t column : columns_[i]) stream.add(number_in(column));
      }
      stream.sequence_starts.push_back(stream.rows() + 1);
    }
    batch.ids.push_back(id_column_ ? records_.fields[*id_column_] : std::to_string(rows_));
    batch.lines.push_back(records_.lines.number());
  }

  CsvRecords records_;
  std::vector<StreamRequest> requests_;
  Shard shard_;
  CsvOptions options_;
  std::vector<Columns> columns_;
  Columns left_out_;
  std::optional<size_t> id_column_;
  std::vector<std::string> headings_;
  size_t width_ = 0;
  bool has_record_ = false;
  char decimal_mark_ = 0;
  int64_t rows_ = 0;
};

}  // namespace

std::unique_ptr<Reader> open_csv(Lines lines, std::vector<StreamRequest> requests, Shard shard, CsvOptions options) {
  return std::make_unique<CsvReader>(std::move(lines), std::move(requests), shard, std::move(options));
}

}  // namespace cntk::data
