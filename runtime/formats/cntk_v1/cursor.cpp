#include "formats/cntk_v1/cursor.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace cntk::v1 {

std::string_view Cursor::take(size_t count) {
  if (count > bytes_.size() - position_)
    fail("the file is truncated or damaged: it ends early, after {} bytes", bytes_.size());
  position_ += count;
  return bytes_.substr(position_ - count, count);
}

void Cursor::fail_damaged(std::string_view expected) const {
  fail("the file is damaged: expected {} near byte {}", expected, position_);
}

int64_t Cursor::count() {
  const auto value = number<uint64_t>();
  if (value > bytes_.size())
    fail("the file is truncated or damaged: a count of {} at byte {} exceeds its size", value, position_);
  return static_cast<int64_t>(value);
}

double Cursor::real(DType type) { return Tensor::copy_of(take(size_of(type)).data(), type, {}, DType::f64).at(0); }

std::string Cursor::text() {
  std::u16string units;
  for (auto unit = number<char16_t>(); unit != 0; unit = number<char16_t>()) units.push_back(unit);
  return to_utf8(units);
}

void Cursor::skip_narrow_text() {
  while (number<char>() != 0) continue;
}

bool Cursor::accept(std::string_view marker) {
  std::string wide;
  for (const char letter : marker) wide += {letter, '\0'};
  wide += {'\0', '\0'};
  if (!bytes_.substr(position_).starts_with(wide)) return false;
  position_ += wide.size();
  return true;
}

void Cursor::expect(std::string_view marker) {
  if (accept(marker)) return;
  take(2 * marker.size() + 2);
  fail_damaged(quote(marker));
}

Ints Cursor::shape(bool may_be_image) {
  constexpr uint32_t kMostAxes = 16;
  const auto rank = number<uint32_t>();
  if (rank == 0) return {};
  Ints sizes{number<uint32_t>()};
  if (may_be_image && sizes[0] == 0) {
    const int64_t height = size();
    const int64_t channels = size();
    // That was also how a plain vector was written.
    return channels == 1 && rank == 1 ? Ints{height} : Ints{channels, rank, height};
  }
  if (rank > kMostAxes) fail_damaged("a shape");
  while (sizes.size() < rank) sizes.push_back(number<uint32_t>());
  return sizes;
}

Ints Cursor::flags() {
  Ints values;
  for (const char byte : take(count())) values.push_back(byte != 0 ? 1 : 0);
  return values;
}

Tensor Cursor::matrix() {
  const char kind = number<char>();
  if (kind != 'd' && kind != 's') fail_damaged("a matrix");
  expect("BMAT");
  const int64_t element_size = size();
  if (element_size != 2 && element_size != 4 && element_size != 8) fail_damaged("the size of a number");
  const DType type = element_size == 2 ? DType::f16 : element_size == 4 ? DType::f32 : DType::f64;
  text();

  Tensor result;
  if (kind == 's') {
    result = sparse_elements(type);
  } else {
    integer();
    const int64_t rows = size();
    const Extents extents{size(), rows};
    result = Tensor::copy_of(take(element_count(extents) * element_size).data(), type, extents, computed_as(type));
  }
  expect("EMAT");
  return result;
}

Tensor Cursor::sparse_elements(DType type) {
  constexpr int64_t kRowMajor = 2;
  const bool by_rows = (integer() & kRowMajor) != 0;
  const int64_t entries = count();
  const int64_t columns = size();
  const int64_t rows = size();
  element_count(Extents{columns, rows});
  const auto read = [&](DType stored, int64_t length) {
    return Tensor::copy_of(take(length * size_of(stored)).data(), stored, {length}, stored);
  };
  const Tensor values = read(type, entries);
  const Ints indices = read(DType::i64, entries).to_ints();
  const Ints starts = read(DType::i64, entries == 0 ? 0 : (by_rows ? rows : columns) + 1).to_ints();

  const Tensor dense = Tensor::filled(DType::f64, {columns, rows}, 0);
  for (int64_t line = 0; line + 1 < std::ssize(starts); ++line) {
    if (starts[line] < 0 || starts[line + 1] > entries) fail_damaged("the start of a sparse column");
    for (int64_t entry = starts[line]; entry < starts[line + 1]; ++entry) {
      if (indices[entry] < 0 || indices[entry] >= (by_rows ? columns : rows)) fail_damaged("a sparse index");
      dense.data<double>()[by_rows ? indices[entry] * rows + line : line * rows + indices[entry]] = values.at(entry);
    }
  }
  return dense.converted(computed_as(type));
}

}  // namespace cntk::v1
