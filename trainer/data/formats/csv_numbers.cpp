#include "data/formats/csv_numbers.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "data/formats/csv_records.h"
#include "data/formats/integers.h"

namespace cntk::data {
namespace {

constexpr size_t kNone = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";

struct Spelling {
  std::string plain;           // if its last mark is a decimal one
  char decimal = 0;            // the mark that it has, or that its thousands imply
  bool has_thousands = false;  // separated by the other mark
  bool may_be_thousands = false;
};

/// Whether these are the digits of a whole number, in threes.
bool is_grouped(std::string_view digits, char mark) {
  if (digits.size() < 5 || digits.size() % 4 == 0 || digits[0] == '0') return false;
  for (size_t i = 0; i < digits.size(); ++i) {
    if ((digits.size() - i) % 4 == 0 ? digits[i] != mark : kDigits.find(digits[i]) == kNone) return false;
  }
  return true;
}

std::optional<Spelling> spelling_of(std::string_view field) {
  std::string text(trimmed(field));
  if (const std::string word = folded(text); word == "true" || word == "false")
    return Spelling{word == "true" ? "1" : "0"};
  // The minus sign; and no-break spaces and the apostrophe, between thousands.
  for (const auto& [sign, ascii] :
       {std::pair<std::string_view, char>{"\u2212", '-'}, {"\u00A0", '\''}, {"\u202F", '\''}, {"\u2019", '\''}}) {
    for (size_t at = 0; (at = text.find(sign, at)) != kNone;) text.replace(at, sign.size(), 1, ascii);
  }
  Spelling spelling;
  const size_t begin = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  size_t point = text.find_last_of(".,");
  if (point != kNone && text.find(text[point]) != point) point = kNone;
  if (point != kNone) {
    spelling.may_be_thousands = is_grouped(std::string_view(text).substr(begin), text[point]);
    spelling.decimal = std::exchange(text[point], '.');
  }
  const std::string whole = text.substr(begin, point - begin);
  if (const size_t at = whole.find_first_of(".,'"); at != kNone) {
    if (!is_grouped(whole, whole[at])) return std::nullopt;
    spelling.has_thousands = whole[at] != '\'';
    if (spelling.has_thousands) spelling.decimal = whole[at] == '.' ? ',' : '.';
    const auto end = text.begin() + static_cast<ptrdiff_t>(begin + whole.size());
    text.erase(std::remove(text.begin(), end, whole[at]), end);
  }
  if (!parse_number(text)) return std::nullopt;
  spelling.plain = std::move(text);
  return spelling;
}

}  // namespace

bool is_numeric(std::string_view field) { return parse_number(field) || spelling_of(field); }

CsvNumbers::CsvNumbers(char separator, const CsvOptions& options)
    : separator_(separator),
      decimal_(options.decimal_mark.value_or(0)),
      has_thousands_(options.decimal_mark.has_value()),
      advice_(options.spelled("--decimal point or --decimal comma", "decimal = point or decimal = comma")) {}

void CsvNumbers::observe(std::string_view field) {
  if (is_plain(field) && field.find(',') == kNone) return;
  const std::optional<Spelling> spelling = spelling_of(field);
  if (!spelling || spelling->may_be_thousands) return;
  if (decimal_ == 0) decimal_ = spelling->decimal;
  has_thousands_ |= spelling->has_thousands;
}

std::string CsvNumbers::plain(std::string_view field) {
  std::optional<Spelling> spelling = spelling_of(field);
  if (!spelling) fail("expected a number, found {}", field.empty() ? "nothing" : quote(field));
  observe(field);
  // Spreadsheets separate with semicolons only where commas are decimal.
  if (decimal_ == 0 && spelling->decimal == (separator_ == ';' ? ',' : '.')) decimal_ = spelling->decimal;
  if (spelling->decimal == 0 || spelling->decimal == decimal_) return std::move(spelling->plain);
  if (!spelling->may_be_thousands)
    fail("{} is ambiguous: the file's decimal mark is a {}", quote(field), decimal_ == '.' ? "point" : "comma");
  if (decimal_ == 0 || (!has_thousands_ && separator_ != ','))
    fail("{} is ambiguous: its mark may be decimal, or separate thousands; give {}", quote(field), advice_);
  std::erase(spelling->plain, '.');
  return std::move(spelling->plain);
}

void CsvNumbers::add(std::string_view field, DType dtype, StreamData& stream) {
  std::string respelled;
  std::optional<double> number = is_plain(field) ? parse_number(field) : std::nullopt;
  if (!number) number = parse_number(respelled = plain(field));
  std::visit(
      [&]<class T>(std::vector<T>& values) {
        if constexpr (std::is_integral_v<T>) {
          values.push_back(parse_integer<T>(respelled.empty() ? field : respelled, dtype));
        } else if (std::isinf(values.emplace_back(*number)) && field.find_first_of(kDigits) != kNone) {
          fail("expected a number within the range of the input's type, found {}", quote(field));
        }
      },
      stream.values);
}

double CsvNumbers::value_of(std::string_view field) {
  if (const auto number = is_plain(field) ? parse_number(field) : std::nullopt) return *number;
  try {
    return parse_number(plain(field)).value_or(NAN);
  } catch (const Error&) {
    return NAN;
  }
}

}  // namespace cntk::data
