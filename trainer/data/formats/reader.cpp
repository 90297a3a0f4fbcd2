#include "data/formats/reader.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/text.h"
#include "data/formats/class_names.h"
#include "data/formats/lines.h"

namespace cntk::data {

int64_t StreamRequest::size() const { return std::ranges::count(sample, -1) == 0 ? element_count(sample) : -1; }

bool StreamRequest::is_called(std::string_view name) const { return std::ranges::find(names, name) != names.end(); }

double StreamRequest::class_of(const std::string& label) const {
  if (class_names) return static_cast<double>(class_names->number_of(label));
  if (const std::optional<double> number = parse_number(label)) return *number;
  fail("the label {} is not the number of a class, and no file lists their names", quote(label));
}

StreamData::StreamData(const StreamRequest& request) : sample(request.sample) {
  if (request.dtype == DType::f64) values.emplace<std::vector<double>>();
  if (!is_real(request.dtype)) values.emplace<Ints>();
  if (request.dtype == DType::u64) values.emplace<std::vector<uint64_t>>();
  if (request.storage == StreamRequest::Storage::sparse) row_starts = {0};
}

int64_t StreamData::value_count() const {
  return std::visit([](const auto& numbers) { return std::ssize(numbers); }, values);
}

DType StreamData::dtype() const { return std::array{DType::f32, DType::f64, DType::i64, DType::u64}[values.index()]; }

const void* StreamData::data() const {
  return std::visit([](const auto& numbers) -> const void* { return numbers.data(); }, values);
}

double StreamData::value_at(int64_t index) const {
  return std::visit([&](const auto& numbers) { return static_cast<double>(numbers[index]); }, values);
}

int64_t StreamData::best_of(int64_t row) const {
  const int64_t width = element_count(sample);
  const int64_t begin = is_sparse() ? row_starts[row] : row * width;
  const int64_t end = is_sparse() ? row_starts[row + 1] : begin + width;
  if (begin == end) return 0;
  const int64_t best = std::visit(
      [&](const auto& numbers) {
        return std::max_element(numbers.begin() + begin, numbers.begin() + end) - numbers.begin();
      },
      values);
  return is_sparse() ? columns[best] : best - begin;
}

void StreamData::add(double value) {
  std::visit([&]<class T>(std::vector<T>& numbers) { numbers.push_back(static_cast<T>(value)); }, values);
}

void StreamData::add_class(double number) {
  const int64_t width = element_count(sample);
  const int64_t last = std::max<int64_t>(width - 1, 1);
  if (!(number >= 0 && number <= static_cast<double>(last)) || number != std::floor(number))
    fail("the label {} is not a class from 0 to {}", number, last);
  const int64_t column = width == 1 ? 0 : static_cast<int64_t>(number);
  if (width > 1 && !is_sparse() && value_count() == 0) row_starts = {0};
  if (!is_sparse()) {
    for (int64_t i = 0; i < width; ++i) add(width == 1 ? number : i == column ? 1 : 0);
    return;
  }
  add(width == 1 ? number : 1);
  columns.push_back(column);
  row_starts.push_back(std::ssize(columns));
}

void StreamData::add_sequence(const StreamData& from, int64_t begin, int64_t end) {
  const int64_t width = element_count(sample);
  const int64_t first = is_sparse() ? from.row_starts[begin] : begin * width;
  const int64_t last = is_sparse() ? from.row_starts[end] : end * width;
  std::visit(
      [&]<class Numbers>(Numbers& numbers) {
        const auto& source = std::get<Numbers>(from.values);
        numbers.insert(numbers.end(), source.begin() + first, source.begin() + last);
      },
      values);
  sequence_starts.push_back(rows() + end - begin);
  if (!is_sparse()) return;
  for (int64_t row = begin; row < end; ++row)
    row_starts.push_back(row_starts.back() + from.row_starts[row + 1] - from.row_starts[row]);
  columns.insert(columns.end(), from.columns.begin() + first, from.columns.begin() + last);
}

void StreamData::keep_sequences(size_t count) {
  sequence_starts.resize(count + 1);
  if (is_sparse()) {
    row_starts.resize(rows() + 1);
    columns.resize(row_starts.back());
  }
  const int64_t kept = is_sparse() ? row_starts.back() : rows() * element_count(sample);
  std::visit([&](auto& numbers) { numbers.resize(kept); }, values);
}

void StreamData::settle_shape(int64_t count) {
  if (std::ranges::count(sample, -1) > 1)
    fail("the model leaves several sizes of {} open, so it needs an array or an image", to_string(sample));
  const auto open = std::ranges::find(sample, -1);
  if (open == sample.end()) return;
  *open = 1;
  const int64_t rest = element_count(sample);
  if (count == 0 || count % rest != 0) fail("expected a multiple of {} values, found {}", rest, count);
  *open = count / rest;
}

Batch Batch::select(std::span<const size_t> sequences) const {
  Batch part;
  for (const size_t i : sequences) {
    part.ids.push_back(ids[i]);
    part.lines.push_back(lines[i]);
  }
  for (const StreamData& from : streams) {
    StreamData& to = part.streams.emplace_back(StreamRequest{.sample = from.sample, .dtype = from.dtype()});
    if (from.is_sparse()) to.row_starts = {0};
    for (const size_t i : sequences) to.add_sequence(from, from.sequence_starts[i], from.sequence_starts[i + 1]);
  }
  return part;
}

bool BatchLimit::is_reached_by(const Batch& batch) const {
  int64_t total = 0;
  for (const StreamData& stream : batch.streams) {
    total += stream.value_count();
    if (stream.rows() >= rows) return true;
  }
  return std::ssize(batch.ids) >= sequences || total >= values;
}

}  // namespace cntk::data
