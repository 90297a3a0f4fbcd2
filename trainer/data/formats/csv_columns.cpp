#include "data/formats/csv_columns.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>
#include <set>
#include <unordered_map>

#include "base/text.h"
#include "data/formats/csv_numbers.h"

namespace cntk::data {
namespace {

constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kIndexMarks = "_.[](), ";
constexpr size_t kMany = SIZE_MAX;

/// The numbers of a suffix such as `_3` or `[1][2]`. Empty for any other text.
Ints indices_in(std::string_view suffix) {
  Ints indices;
  for (const std::string_view word : words_of(suffix, kIndexMarks)) {
    const auto [end, error] = std::from_chars(word.begin(), word.end(), indices.emplace_back());
    if (error != std::errc{} || end != word.end()) return {};
  }
  return indices;
}

/// Whether the heading is the name, alone or with indices.
bool extends(std::string_view heading, std::string_view name) {
  if (name.empty() || !heading.starts_with(name)) return false;
  const std::string_view rest = heading.substr(name.size());
  const auto is_digit = [](char letter) { return kDigits.find(letter) != std::string_view::npos; };
  return rest.empty() || (!indices_in(rest).empty() && !(is_digit(name.back()) && is_digit(rest[0])));
}

/// Where the digits and marks that end a heading begin.
size_t stem_size(std::string_view heading) { return heading.find_last_not_of("0123456789_.[](), ") + 1; }

class Assignment {
 public:
  Assignment(const CsvHeader& header, const CsvRecord& row, const std::vector<StreamRequest>& requests,
             const CsvOptions& options)
      : headings_(header.headings),
        width_(header.width),
        row_(row),
        requests_(requests),
        options_(options),
        is_taken_(width_) {
    for (size_t column = 0; column < headings_.size(); ++column) {
      folded_.push_back(folded(headings_[column]));
      if (const auto [entry, is_new] = by_heading_.emplace(headings_[column], column); !is_new) entry->second = kMany;
      if (const auto [entry, is_new] = by_folded_.emplace(folded_[column], column); !is_new) entry->second = kMany;
    }
  }

  CsvColumns make() {
    if (!options_.id_column.empty()) is_taken_[result_.id.emplace(column_called(options_.id_column))] = true;
    result_.of_streams = named_after_streams();
    for (size_t i = 0; i < requests_.size(); ++i) {
      if (!take_as_in_training(requests_[i], result_.of_streams[i])) settle_named(requests_[i], result_.of_streams[i]);
      for (const size_t column : result_.of_streams[i]) is_taken_[column] = true;
    }
    if (std::ranges::any_of(result_.of_streams, &Columns::empty)) share_out(free_columns());
    for (const Columns& columns : result_.of_streams) result_.headings.push_back(headings_of(columns));
    return std::move(result_);
  }

 private:
  std::string shown(size_t column) const {
    return headings_.empty() || headings_[column].empty() ? format("column {}", column + 1) : quote(headings_[column]);
  }

  std::string shown(const Columns& columns) const {
    constexpr size_t kMost = 6;
    std::vector<std::string> names;
    for (const size_t column : std::span(columns).first(std::min(columns.size(), kMost)))
      names.push_back(shown(column));
    if (columns.size() > kMost) names.back() = format("... {}", shown(columns.back()));
    return join(names);
  }

  std::string_view columns_option() const { return options_.spelled("--columns", "the key columns"); }

  std::optional<size_t> column_headed(const std::string& name) const {
    const bool is_exact = by_heading_.contains(name);
    if (!is_exact && !by_folded_.contains(folded(name))) return std::nullopt;
    const size_t column = is_exact ? by_heading_.at(name) : by_folded_.at(folded(name));
    if (column == kMany) fail("several columns are headed {}; give the number of one", quote(name));
    return column;
  }

  size_t column_called(const std::string& name) const {
    const std::optional<size_t> headed = column_headed(name);
    const std::string digits = name.substr(name.starts_with('@') ? 1 : 0);
    const Ints number = digits.find_first_not_of(kDigits) == std::string::npos ? indices_in(digits) : Ints{};
    if (!number.empty() && number[0] >= 1 && std::cmp_less_equal(number[0], width_)) {
      if (!headed || std::cmp_equal(*headed + 1, number[0])) return number[0] - 1;
      fail("{} is the number of one column and the heading of another; write @{} or @{}", name, number[0], *headed + 1);
    }
    if (headed) return *headed;
    fail("there is no column {}; give a number from 1 to {}{}", quote(name), width_,
         headings_.empty() ? "" : ", or a heading such as " + nearest_names(name, headings_));
  }

  Columns columns_called(const std::string& name) const {
    const size_t colon = name.find(':');
    if (colon == std::string::npos || column_headed(name)) return {column_called(name)};
    const size_t first = column_called(name.substr(0, colon));
    const size_t last = column_called(name.substr(colon + 1));
    if (last < first) fail("the range {} is empty: its last column comes before its first", quote(name));
    Columns range(last + 1 - first);
    std::iota(range.begin(), range.end(), first);
    return range;
  }

  /// A heading goes to the streams with the longest name that it extends, and then to those in its own letter case.
  std::vector<Columns> named_after_streams() const {
    std::unordered_map<std::string, std::set<size_t>> by_name;
    std::unordered_map<std::string, std::set<size_t>> by_folded_name;
    size_t longest = 0;
    for (size_t i = 0; i < requests_.size(); ++i) {
      if (!options_.columns.empty() && !requests_[i].is_label) continue;
      for (const std::string& name : requests_[i].names) {
        by_name[name].insert(i);
        by_folded_name[folded(name)].insert(i);
        longest = std::max(longest, name.size());
      }
    }
    std::vector<Columns> all(requests_.size());
    std::vector<Columns> exact(requests_.size());
    for (size_t column = 0; column < headings_.size(); ++column) {
      const std::string& heading = folded_[column];
      for (size_t size = std::min(heading.size(), longest); size > 0 && !is_taken_[column]; --size) {
        const auto alike = by_folded_name.find(heading.substr(0, size));
        if (alike == by_folded_name.end() || !extends(heading, alike->first)) continue;
        const auto same = by_name.find(headings_[column].substr(0, size));
        for (const size_t stream : (same != by_name.end() ? same : alike)->second) {
          all[stream].push_back(column);
          if (same != by_name.end()) exact[stream].push_back(column);
        }
        break;
      }
    }
    for (size_t i = 0; i < all.size(); ++i) {
      if (std::ssize(exact[i]) == requests_[i].size()) all[i] = exact[i];
    }
    return all;
  }

  std::string headings_of(const Columns& columns) const {
    std::vector<std::string> all;
    for (const size_t column : columns) {
      if (headings_.empty() || folded_[column].empty() || by_heading_.at(headings_[column]) == kMany ||
          headings_[column].find('\n') != std::string::npos)
        return {};
      all.push_back(headings_[column]);
    }
    return join(all, "\n");
  }

  /// `columns` are those that are named after the stream. They serve if the table has other headings than in training.
  bool take_as_in_training(const StreamRequest& request, Columns& columns) const {
    const std::vector<std::string_view> known = words_of(request.headings, "\n");
    if (headings_.empty() || known.empty() || !options_.columns.empty() ||
        std::ssize(known) != (request.is_label ? 1 : request.size()))
      return false;
    Columns found;
    for (const std::string_view heading : known) {
      const std::optional<size_t> column = column_headed(std::string(heading));
      if (!column && columns.size() == known.size()) return false;
      if (!column) {
        fail("the input {} was trained with a column {}, which is missing; to take others, list them with {}",
             quote(request.names[0]), quote(heading), columns_option());
      }
      found.push_back(*column);
    }
    columns = std::move(found);
    return true;
  }

  /// Leaves the stream without columns if it is to have its share of the others.
  void settle_named(const StreamRequest& request, Columns& columns) {
    const std::string& name = request.names[0];
    const int64_t size = request.size();
    const auto fits = [&] {
      return size < 0 || std::ssize(columns) == size || (request.is_label && columns.size() == 1);
    };
    // Beside `x` and `x_2`, an input of one value takes the one that is just its name.
    if (const auto own = fits() ? std::nullopt : column_headed(name); own && (size == 1 || request.is_label))
      columns = {*own};
    if (!columns.empty() && fits()) {
      if (!sort_by_numbers(columns)) fail("several columns for {} have the same number", quote(name));
    } else if (request.is_label && columns.empty() &&
               (!options_.is_from_config || name.find_first_not_of("0123456789:@") == std::string::npos)) {
      columns = columns_called(name);
      if (!fits()) fail("the labels need 1 column or {}, not {}", size, columns.size());
    } else if (columns.size() == 1 && folded_[columns[0]] == folded(name)) {
      first_of_several_.emplace_back(&request - requests_.data(), columns[0]);
      columns.clear();
    } else if (!columns.empty()) {
      fail("the input {} takes {} values, but {} columns are named after it: {}; to choose others, give {}",
           quote(name), size, columns.size(), shown(columns), columns_option());
    }
  }

  /// By the numbers that end their headings. False if two have the same.
  bool sort_by_numbers(std::span<size_t> columns) const {
    std::vector<std::pair<Ints, size_t>> keyed;
    for (const size_t column : columns)
      keyed.emplace_back(indices_in(std::string_view(folded_[column]).substr(stem_size(folded_[column]))), column);
    std::ranges::sort(keyed);
    const auto repeats = [](const auto& a, const auto& b) { return !a.first.empty() && a.first == b.first; };
    if (std::ranges::adjacent_find(keyed, repeats) != keyed.end()) return false;
    std::ranges::transform(keyed, columns.begin(), &std::pair<Ints, size_t>::second);
    return true;
  }

  /// Neighbours whose headings differ only in a number at the end go by that number.
  Columns free_columns() const {
    Columns free;
    for (const std::string& name : options_.columns) std::ranges::copy(columns_called(name), std::back_inserter(free));
    if (!options_.columns.empty()) return free;
    for (size_t column = 0; column < width_; ++column) {
      if (!is_taken_[column]) free.push_back(column);
    }
    const auto stem = [&](size_t column) {
      return std::string_view(headings_[column]).substr(0, headings_[column].find_last_not_of(kDigits) + 1);
    };
    for (auto run = free.begin(); !headings_.empty() && run != free.end();) {
      const std::string_view shared = stem(*run);
      const auto end = std::find_if(run + 1, free.end(), [&](size_t column) { return stem(column) != shared; });
      // The digits after a decimal mark or a minus sign don't count upwards.
      const bool is_index = shared.empty() || (!is_numeric(headings_[*run]) && !shared.ends_with('-'));
      if (is_index) sort_by_numbers({run, end});
      run = end;
    }
    return free;
  }

  [[noreturn]] void refuse_count(const Columns& free, int64_t needed) const {
    const std::string counts =
        format("the model takes {} values, but there are {} columns for them", needed, free.size());
    if (std::ssize(free) < needed) fail("{}; fields are separated by commas, semicolons or tabs", counts);
    std::string texts;
    for (const size_t column : std::span(free).first(std::min<size_t>(free.size(), 12))) {
      if (column < row_.fields.size() && !is_numeric(row_.fields[column]))
        texts += format(", {} in column {}", quote(row_.fields[column]), column + 1);
    }
    fail("{}; say which is which with {}{}", counts,
         options_.spelled("--labels, --id-column or --columns", "idColumn or columns"),
         texts.empty() ? "" : ". These are not numbers:" + texts.substr(1));
  }

  /// With a column missing, a row's number or its label would stand in for it.
  void refuse_stand_ins(const StreamRequest& request, const Columns& columns, bool is_only) const {
    constexpr std::array kKeys{"", "id", "index", "unnamed:_0"};
    constexpr std::array kLabels{"label", "labels", "target"};
    if (headings_.empty() || !options_.columns.empty() || width_ == 1) return;
    for (const size_t column : columns) {
      if (std::ranges::count(kKeys, folded_[column]) == 0 &&
          (!is_only || request.is_label || std::ranges::count(kLabels, folded_[column]) == 0))
        continue;
      fail(
          "{} would feed {}, but it seems to hold an index or a label, so a column may be missing; if none is, list "
          "them with {}",
          shown(column), quote(request.names[0]), columns_option());
    }
  }

  void share_out(const Columns& free) {
    std::vector<size_t> takers;
    int64_t needed = 0;
    const auto size_of = [&](size_t i) { return requests_[i].is_label ? 1 : requests_[i].size(); };
    for (size_t i = 0; i < requests_.size(); ++i) {
      if (!result_.of_streams[i].empty()) continue;
      takers.push_back(i);
      needed += std::max<int64_t>(size_of(i), 1);
    }
    if (free.empty()) fail("no column is headed {}, and none is left for it", quote(requests_[takers[0]].names[0]));
    const int64_t open = std::ranges::count(takers, -1, size_of);
    if (open > 1) fail("several inputs have open sizes, so their columns must be named after them");
    if (std::ssize(free) < needed || (std::ssize(free) > needed && open == 0)) refuse_count(free, needed);
    std::vector<std::string> shares;
    auto next = free.begin();
    for (const size_t i : takers) {
      Columns& columns = result_.of_streams[i];
      columns.assign(next, next + (size_of(i) < 0 ? std::ssize(free) - needed + 1 : size_of(i)));
      next += std::ssize(columns);
      refuse_stand_ins(requests_[i], columns, takers.size() == 1);
      shares.push_back(format("{} takes {}", quote(requests_[i].names[0]), shown(columns)));
    }
    for (const auto& [i, column] : first_of_several_) {
      if (std::ranges::count(result_.of_streams[i], column) != 0) continue;
      fail("the input {} takes {} values, but only one column is named after it{}", quote(requests_[i].names[0]),
           requests_[i].size(), options_.is_from_config ? "; if that holds classes, give the input a labelDim" : "");
    }
    const auto features = std::ranges::count(requests_, false, &StreamRequest::is_label);
    const bool ignores_headings = !headings_.empty() && options_.columns.empty() && free.size() > 1;
    if (features > 1 || requests_[takers.back()].is_label || ignores_headings)
      result_.report = "columns are taken in order: " + join(shares, "; ");
  }

  const std::vector<std::string>& headings_;
  size_t width_;
  const CsvRecord& row_;
  const std::vector<StreamRequest>& requests_;
  const CsvOptions& options_;
  std::vector<std::string> folded_;
  std::unordered_map<std::string, size_t> by_heading_, by_folded_;
  std::vector<bool> is_taken_;
  /// A stream, and a column with its name that holds only one of its values, as `x` may beside `y` and `z`.
  std::vector<std::pair<size_t, size_t>> first_of_several_;
  CsvColumns result_;
};

}  // namespace

CsvColumns assign_columns(const CsvHeader& header, const CsvRecord& row, const std::vector<StreamRequest>& requests,
                          const CsvOptions& options) {
  return Assignment(header, row, requests, options).make();
}

}  // namespace cntk::data
