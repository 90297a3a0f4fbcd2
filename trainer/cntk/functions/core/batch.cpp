#include "functions/batch.h"

#include <algorithm>

#include "base/error.h"

namespace cntk::functions {
namespace {

/// Makes one compressed row of all those that hold parts of the same sample.
void join_sparse_rows(Batch& batch, int64_t rows) {
  const int64_t given = std::ssize(batch.row_starts) - 1;
  if (given == rows) return;
  if (rows == 0 || given % rows != 0) fail("{} sparse rows can't hold {} samples", given, rows);
  const int64_t parts = given / rows;
  const int64_t width = element_count(batch.shape) / given;
  for (int64_t row = 0; row < given; ++row) {
    for (int64_t i = batch.row_starts[row]; i < batch.row_starts[row + 1]; ++i)
      batch.columns.at(i) += row % parts * width;
  }
  for (int64_t row = 0; row <= rows; ++row) batch.row_starts[row] = batch.row_starts[row * parts];
  batch.row_starts.resize(rows + 1);
}

}  // namespace

Batch Batch::copy_of(const TensorView& view) {
  const Extents shape(view.shape.begin(), view.shape.end());
  return {Tensor::copy_of(view.values, view.dtype, shape, view.dtype),
          shape,
          {view.sequence_starts.begin(), view.sequence_starts.end()}};
}

TensorView Batch::view() const {
  return {values.dtype(), values.data(), shape, sequence_starts, is_sparse() ? row_starts.data() : nullptr,
          columns.data(), on_gpu};
}

void fit(Batch& batch, const Variable& variable) {
  if (!variable.type.shape || !variable.type.axes) fail("the type of {} is not known yet", variable.shown());
  const Ints& sample = *variable.type.shape;
  const int axes = variable.type.axes->count();
  Extents& shape = batch.shape;
  const auto mismatch = [&] {
    fail("{} takes samples of the shape {} along {}, but the data has the shape {}", variable.shown(),
         to_string(sample),
         axes == 0   ? "no dynamic axis"
         : axes == 1 ? "a batch axis"
                     : "a batch and a sequence axis",
         to_string(shape));
  };
  const auto agrees = [](int64_t wanted, int64_t given) { return wanted < 0 || wanted == given; };
  const auto ends_with_sample = [&] {
    return shape.size() >= sample.size() && std::ranges::equal(sample, std::span(shape).last(sample.size()), agrees);
  };
  const bool is_packed = !batch.sequence_starts.empty();
  // Readers and sparse matrices have each sample as one row.
  if (!ends_with_sample() && shape.size() == 2 && (is_packed || batch.is_sparse()) &&
      std::ranges::all_of(sample, [](int64_t size) { return size > 0; }) && element_count(sample) == shape[1]) {
    shape.resize(1);
    shape.insert(shape.end(), sample.begin(), sample.end());
  }
  if (!ends_with_sample() && sample == Ints{1}) shape.push_back(1);
  if (!ends_with_sample()) mismatch();

  const std::span lead(shape.data(), shape.size() - sample.size());
  const int64_t rows = element_count(lead);
  const int64_t sequences = is_packed         ? std::ssize(batch.sequence_starts) - 1
                            : lead.size() > 1 ? lead[0]
                            : axes == 2       ? 1
                                              : rows;
  if (lead.size() > 2 && element_count(lead.subspan(2)) != 1) mismatch();
  if ((axes == 0 && rows != 1) || (axes == 1 && rows != sequences)) mismatch();
  if (batch.is_sparse()) join_sparse_rows(batch, rows);
  if (axes < 2) batch.sequence_starts.clear();
  for (int64_t i = 0; axes == 2 && !is_packed && i <= sequences; ++i)
    batch.sequence_starts.push_back(i == 0 ? 0 : i * (rows / sequences));
  if (!batch.begins.empty() && std::ssize(batch.begins) != sequences)
    fail("{} has {} sequences, but {} are said to begin or go on", variable.shown(), sequences, batch.begins.size());
  if (lead.size() == 1 && axes > 0) return;
  shape.erase(shape.begin(), shape.begin() + std::ssize(lead));
  if (axes > 0) shape.insert(shape.begin(), rows);
}

}  // namespace cntk::functions
