#include "api/feed.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "graph/open_size.h"

namespace cntk {
namespace {

void check_starts(std::span<const int64_t> starts, std::string_view role) {
  if (starts[0] != 0 || !std::ranges::is_sorted(starts)) fail("the {} must begin with 0 and never fall", role);
}

void check_sparse(const TensorView& data, int64_t rows, int64_t width) {
  check_starts({data.row_starts, static_cast<size_t>(rows + 1)}, "row starts");
  if (data.row_starts[rows] > 0 && data.columns == nullptr) fail("the columns are null");
  for (const int64_t column : std::span(data.columns, data.row_starts[rows])) {
    if (column < 0 || column >= width)
      fail("the sparse index {} is out of range: a sample has {} values", column, width);
  }
}

}  // namespace

void take_extents(const Port& port, std::span<const int64_t> given, Extents& extents) {
  const Shape& shape = port.type.shape;
  extents.assign(given.begin(), given.end());
  const auto fits = [](int64_t size, const Dim& dim) { return !dim.is_constant() || dim == size; };
  if (std::ranges::equal(given, shape, fits) || is_any_shape(shape)) return;
  if (port.layout == Layout::tensor || given.size() != 2 || product(axes_of(shape, 1)) != given[1]) {
    fail("expected the shape {}, found {}", to_string(shape), to_string(given));
  }
  extents.resize(1);
  for (const Dim& dim : std::span(shape).subspan(1)) extents.push_back(dim.constant());
}

void check_on_gpu(const void* address, const Device& device, const Stream& stream) {
  if (!stream.is_device_memory(address))
    fail("the buffer is said to be on a GPU, but {} {}",
         device.shares_host_memory() ? "the model runs on" : "is not on", device.name());
}

void DeviceCopy::assign(const void* from, size_t bytes, const Device& device, Stream& stream) {
  // Kernels add offsets even to the address of an empty tensor, so that is never null.
  static constexpr std::max_align_t kNothing{};
  address_ = from != nullptr ? from : &kNothing;
  misaligned_ = {};
  if (device.shares_host_memory()) return;
  arena_.reserve(bytes, Place::device, stream);
  stream.copy(arena_.data(), from, bytes);
  address_ = arena_.data();
}

void DeviceCopy::borrow(const void* from, size_t bytes, Stream& stream) {
  address_ = from;
  misaligned_ = {};
  if (is_aligned_for_gpu(from)) return;
  arena_.reserve(bytes, Place::device, stream);
  address_ = arena_.data();
  misaligned_ = {static_cast<const std::byte*>(from), bytes};
}

void DeviceCopy::refresh(Stream& stream) const {
  if (!misaligned_.empty()) stream.copy(arena_.data(), misaligned_.data(), misaligned_.size());
}

void Feed::assign_past(const Port& port, std::span<const int64_t> shape, std::shared_ptr<const CacheBlock> block) {
  is_set = false;
  take_extents(port, shape, extents);
  entries = element_count(extents);
  cache = std::move(block);
  is_set = true;
}

void Feed::take_sequences(std::span<const int64_t> given, Stream& stream) {
  const size_t count = given.empty() ? extents[0] + 1 : given.size();
  starts_.reserve(count * sizeof(int64_t), Place::host, stream);
  const std::span starts(reinterpret_cast<int64_t*>(starts_.data()), count);
  if (given.empty()) std::iota(starts.begin(), starts.end(), 0);
  std::ranges::copy(given, starts.begin());
  check_starts(starts, "sequence starts");
  if (starts.back() != extents[0]) fail("the sequences have {} frames, but the data has {}", starts.back(), extents[0]);
  sequence_starts = starts;
}

TensorView Feed::compressed(const TensorView& dense, int64_t rows, int64_t width) {
  std::vector<double> row(width);
  made_values_.clear();
  made_columns_.clear();
  made_starts_.assign(1, 0);
  for (int64_t r = 0; r < rows; ++r) {
    convert(static_cast<const std::byte*>(dense.values) + r * width * size_of(dense.dtype), dense.dtype, 1, row.data(),
            DType::f64, 1, width);
    for (int64_t column = 0; column < width; ++column) {
      if (row[column] == 0) continue;
      made_values_.push_back(row[column]);
      made_columns_.push_back(column);
    }
    made_starts_.push_back(std::ssize(made_columns_));
  }
  return {.dtype = DType::f64,
          .values = made_values_.data(),
          .row_starts = made_starts_.data(),
          .columns = made_columns_.data()};
}

TensorView Feed::expanded(const TensorView& sparse, int64_t rows, int64_t width) {
  const Tensor numbers = Tensor::copy_of(sparse.values, sparse.dtype, {sparse.row_starts[rows]}, DType::f64);
  made_values_.assign(rows * width, 0);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t entry = sparse.row_starts[row]; entry < sparse.row_starts[row + 1]; ++entry) {
      made_values_[row * width + sparse.columns[entry]] += numbers.data<double>()[entry];
    }
  }
  return {.dtype = DType::f64, .values = made_values_.data()};
}

TensorView Feed::stand_in(const Port& port, TensorView given) {
  if (given.values != nullptr) return given;
  int64_t count = element_count(given.shape);
  const int64_t rows = given.shape.empty() ? 1 : given.shape[0];
  if (port.sparse && given.row_starts == nullptr) {
    zero_starts_.resize(rows + 1);
    std::iota(zero_starts_.begin(), zero_starts_.end(), 0);
    given.row_starts = zero_starts_.data();
  }
  if (given.row_starts != nullptr) {
    count = std::max<int64_t>(given.row_starts[rows], 0);
    zero_columns_.assign(count, 0);
    given.columns = zero_columns_.data();
  }
  zeros_.assign(count * size_of(port.type.dtype), 0);
  given.dtype = port.type.dtype;
  given.values = zeros_.data();
  given.on_gpu = false;
  return given;
}

void Feed::assign(const Port& port, const TensorView& given, bool as_sparse, const Device& device, Stream& stream) {
  is_set = false;
  cache = nullptr;
  take_extents(port, given.shape, extents);
  const int64_t size = element_count(extents);
  const int64_t rows = extents.empty() ? 1 : extents[0];
  const int64_t width = extents.empty() ? 1 : element_count(std::span(extents).subspan(1));
  if (port.layout == Layout::sequence) {
    take_sequences(given.sequence_starts, stream);
  } else if (!given.sequence_starts.empty() && std::ssize(given.sequence_starts) != rows + 1) {
    fail("it has no sequence axis, so each sequence must be one sample");
  }
  const bool fed_sparse = given.row_starts != nullptr;
  if (given.on_gpu) {
    if (size > 0) check_on_gpu(given.values, device, stream);
    if (fed_sparse || as_sparse) refuse("a sparse input is checked on the host, and so must be in its memory");
    if (given.dtype != port.type.dtype)
      refuse("data on a GPU is not converted: expected {}, found {}", name_of(port.type.dtype), name_of(given.dtype));
  }
  if (fed_sparse) check_sparse(given, rows, width);
  if (given.values == nullptr && (fed_sparse ? given.row_starts[rows] : size) > 0) fail("the values are null");

  TensorView data = fed_sparse == as_sparse ? given
                    : as_sparse             ? compressed(given, rows, width)
                                            : expanded(given, rows, width);
  is_sparse = as_sparse;
  entries = as_sparse ? data.row_starts[rows] : size;
  const size_t bytes = entries * size_of(port.type.dtype);
  if (data.dtype != port.type.dtype) {
    converted_.resize(bytes);
    convert(data.values, data.dtype, 1, converted_.data(), port.type.dtype, 1, entries);
    data.values = converted_.data();
  }
  if (given.on_gpu) {
    values.borrow(data.values, bytes, stream);
  } else {
    values.assign(data.values, bytes, device, stream);
  }
  if (as_sparse) {
    row_starts.assign(data.row_starts, (rows + 1) * sizeof(int64_t), device, stream);
    columns.assign(data.columns, entries * sizeof(int64_t), device, stream);
  }
  is_set = true;
}

}  // namespace cntk
