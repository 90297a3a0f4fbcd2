#include "data/formats/csv.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "data/formats/csv_columns.h"
#include "data/formats/csv_numbers.h"

namespace cntk::data {
namespace {

/// Tells a row of totals by its name, or by the sums of a few columns.
class Totals {
 public:
  Totals() = default;
  explicit Totals(const Columns& columns) {
    constexpr size_t kMostWatched = 8;
    const size_t count = std::min(columns.size(), kMostWatched);
    for (size_t i = 0; i < count; ++i) sums_.push_back({columns[(2 * i + 1) * columns.size() / (2 * count)]});
  }

  void add(const CsvRecord& row, CsvNumbers& numbers) {
    ++rows_;
    for (Sum& sum : sums_) {
      const double value = numbers.value_of(row.fields[sum.column]);
      if (value == 0 || std::isnan(value)) continue;
      sum.total += value;
      ++sum.terms;
    }
  }

  bool are_in(const CsvRecord& row, CsvNumbers& numbers) const {
    constexpr std::array kNames{"total", "total:", "totals", "grand_total", "sum"};
    constexpr double kRounding = 1e-6;
    // Of fewer terms, a sum is too often a coincidence.
    constexpr int64_t kFewestTerms = 3;
    const auto names_them = [&](const std::string& field) { return std::ranges::count(kNames, folded(field)) != 0; };
    const auto matches = [&](const Sum& sum) {
      return sum.column < row.fields.size() &&
             std::abs(numbers.value_of(row.fields[sum.column]) - sum.total) <= kRounding * std::abs(sum.total);
    };
    const auto is_telling = [&](const Sum& sum) { return sum.terms >= kFewestTerms && sum.total != 0; };
    return (rows_ > 0 && std::ranges::any_of(row.fields, names_them)) ||
           (std::ranges::all_of(sums_, matches) && std::ranges::any_of(sums_, is_telling));
  }

 private:
  struct Sum {
    size_t column;
    double total = 0;
    int64_t terms = 0;
  };
  std::vector<Sum> sums_;
  int64_t rows_ = 0;
};

class CsvReader final : public Reader {
 public:
  CsvReader(Lines lines, std::vector<StreamRequest> requests, Shard shard, CsvOptions options, Warn warn, Warn tell)
      : records_(std::move(lines), options.decimal_mark == ','),
        requests_(std::move(requests)),
        shard_(shard),
        options_(std::move(options)),
        warn_(std::move(warn)),
        tell_(std::move(tell)),
        numbers_(records_.separator(), options_),
        header_(take_header(records_, requests_, options_)) {
    const CsvRecord& first = records_.first[0];
    located(first, [&] {
      if (first.filled_width() > header_.width) check_width(first);
      columns_ = assign_columns(header_, first, requests_, options_);
    });
    Columns values;
    for (size_t i = 0; i < requests_.size(); ++i) {
      if (!holds_classes(i)) std::ranges::copy(columns_.of_streams[i], std::back_inserter(values));
    }
    for (const CsvRecord& record : records_.first) {
      for (const size_t column : values) {
        if (column < record.fields.size()) numbers_.observe(record.fields[column]);
      }
    }
    totals_ = Totals(values);
    has_next_ = records_.next(next_);
  }

  Batch read(const BatchLimit& limit) override {
    Batch batch(requests_);
    while (has_next_ && !limit.is_reached_by(batch)) {
      std::swap(row_, next_);
      has_next_ = records_.next(next_);
      pass_empty_rows();
      located(row_, [&] {
        if (!has_next_ && holds_totals()) return;
        check_width(row_);
        if (shard_.holds(rows_)) add_row(batch);
        totals_.add(row_, numbers_);
      });
      ++rows_;
    }
    report();
    return batch;
  }

  double progress() const override { return records_.lines().progress(); }
  int64_t left_out() const override { return empty_rows_; }
  std::string headings_of(size_t stream) const override { return columns_.headings[stream]; }

 private:
  const std::string& name() const { return records_.lines().name(); }
  bool holds_classes(size_t stream) const {
    return requests_[stream].is_label && columns_.of_streams[stream].size() == 1;
  }

  template <class Work>
  void located(const CsvRecord& record, const Work& work) const {
    try {
      work();
    } catch (Error& error) {
      error.add_context(format("{}:{}", name(), record.line));
      throw;
    }
  }

  /// Once, and only after some rows have been read, so that a bad file gets just its error.
  void report() {
    if (const int64_t line = std::exchange(header_.lone_title, 0); line > 0)
      warn_(format("{}:{}: this line is taken for a title, and skipped", name(), line));
    if (!columns_.report.empty()) tell_(format("{}: {}", name(), std::exchange(columns_.report, {})));
  }

  /// They have nothing to score, but the rows after them keep their numbers.
  void pass_empty_rows() {
    constexpr int64_t kMostWarnings = 10;
    if (row_.empty_before == 0) return;
    if (++gaps_ <= kMostWarnings) {
      warn_(format("{}:{}: {} before this line, and left out{}", name(), row_.line,
                   row_.empty_before == 1 ? "a row is empty" : format("{} rows are empty", row_.empty_before),
                   gaps_ == kMostWarnings ? ", as are any more" : ""));
    }
    rows_ += row_.empty_before;
    empty_rows_ += row_.empty_before;
  }

  bool holds_totals() {
    if (options_.ends_in_totals || !totals_.are_in(row_, numbers_)) return options_.ends_in_totals.value_or(false);
    fail("the last row seems to hold totals; give {}",
         options_.spelled("--last-row totals to leave it out, or --last-row data",
                          "lastRow = totals to leave it out, or lastRow = data"));
  }

  void check_width(const CsvRecord& record) const {
    if (record.fields.size() >= header_.width && record.filled_width() <= header_.width) return;
    fail("expected {} fields, as in the {}, found {}", header_.width, header_.headings.empty() ? "first row" : "header",
         record.filled_width());
  }

  void add_row(Batch& batch) {
    for (size_t i = 0; i < requests_.size(); ++i) {
      StreamData& stream = batch.streams[i];
      stream.settle_shape(std::ssize(columns_.of_streams[i]));
      for (const size_t column : columns_.of_streams[i]) add_field(i, column, stream);
      stream.sequence_starts.push_back(stream.rows() + 1);
    }
    batch.ids.push_back(columns_.id ? row_.fields[*columns_.id] : std::to_string(rows_));
    batch.lines.push_back(row_.line);
  }

  void add_field(size_t index, size_t column, StreamData& stream) {
    const StreamRequest& request = requests_[index];
    const std::string& field = row_.fields[column];
    try {
      if (!holds_classes(index)) return numbers_.add(field, request.dtype, stream);
      const double number = request.class_names ? NAN : numbers_.value_of(field);
      stream.add_class(std::isnan(number) ? request.class_of(field) : number);
    } catch (const Error& error) {
      const bool may_be_header = rows_ == 0 && header_.headings.empty() && !options_.header && !is_numeric(field);
      fail("column {}: {}{}", column + 1, error.what(),
           may_be_header ? options_.spelled("; if this line is a header, give --header yes",
                                            "; if this line is a header, give header = true")
                         : "");
    }
  }

  CsvRecords records_;
  std::vector<StreamRequest> requests_;
  Shard shard_;
  CsvOptions options_;
  Warn warn_, tell_;
  CsvNumbers numbers_;
  CsvHeader header_;
  CsvColumns columns_;
  Totals totals_;
  CsvRecord row_, next_;
  bool has_next_ = false;
  int64_t rows_ = 0;
  int64_t empty_rows_ = 0;
  int64_t gaps_ = 0;
};

}  // namespace

std::unique_ptr<Reader> open_csv(Lines lines, std::vector<StreamRequest> requests, Shard shard, CsvOptions options,
                                 Warn warn, Warn tell) {
  return std::make_unique<CsvReader>(std::move(lines), std::move(requests), shard, std::move(options), std::move(warn),
                                     std::move(tell));
}

}  // namespace cntk::data
