#include "data/formats/integers.h"

#include <charconv>
#include <climits>
#include <cmath>

#include "base/text.h"
#include "data/formats/lines.h"

namespace cntk::data {

void check_integer(double number, DType dtype) {
  if (dtype == DType::boolean) return;
  const bool is_signed = dtype == DType::i8 || dtype == DType::i16 || dtype == DType::i32 || dtype == DType::i64;
  const double end = std::ldexp(1, static_cast<int>(size_of(dtype)) * CHAR_BIT - (is_signed ? 1 : 0));
  if (!(number >= (is_signed ? -end : 0) && number < end) || number != std::floor(number))
    fail("the input takes {}, which can't hold {}", name_of(dtype), number);
}

template <class T>
T parse_integer(std::string_view text, DType dtype) {
  const std::string_view digits = text.substr(text.starts_with('+') ? 1 : 0);
  T exact = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), exact);
  if (error == std::errc{} && end == digits.data() + digits.size()) {
    if (size_of(dtype) < sizeof exact) check_integer(static_cast<double>(exact), dtype);
    return exact;
  }
  const std::optional<double> number = parse_number(text);
  if (!number) fail("expected a number, found {}", quote(text));
  check_integer(*number, dtype);
  if (dtype == DType::boolean) return *number != 0 ? 1 : 0;
  if (std::abs(*number) >= 0x1p53)
    fail("{} may have been rounded; write a large integer with all its digits", quote(text));
  return static_cast<T>(*number);
}

template int64_t parse_integer(std::string_view, DType);
template uint64_t parse_integer(std::string_view, DType);

}  // namespace cntk::data
