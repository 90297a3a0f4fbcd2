#include "ops/determinant.h"

#include <algorithm>
#include <cmath>

#include "graph/operation.h"
#include "ops/checks.h"

namespace cntk {
namespace {

Types infer_determinant(const Attributes& /*attributes*/, const Types& inputs) {
  expect_inputs(inputs, 1);
  expect_rank_at_least(inputs[0], 2, "the matrices");
  const Shape& shape = inputs[0].shape;
  const Shape batch = axes_of(shape, 0, shape.size() - 2);
  expect_shape(inputs[0], batch + Shape(2, shape.back()), "the matrices");
  return {{common_real_type(inputs), batch}};
}

/// Gaussian elimination with partial pivoting, in place.
double eliminate(double* matrix, int64_t size) {
  const auto row = [&](int64_t index) { return matrix + index * size; };
  double result = 1;
  for (int64_t column = 0; column < size && result != 0; ++column) {
    int64_t pivot = column;
    for (int64_t i = column; i < size; ++i) {
      if (std::abs(row(i)[column]) > std::abs(row(pivot)[column])) pivot = i;
    }
    if (pivot != column) std::swap_ranges(row(column), row(column + 1), row(pivot));
    result *= pivot == column ? row(column)[column] : -row(column)[column];
    for (int64_t i = column + 1; i < size; ++i) {
      const double factor = row(i)[column] / row(column)[column];
      for (int64_t j = column; j < size; ++j) row(i)[j] -= factor * row(column)[j];
    }
  }
  return result;
}

void run_determinant(const Call& call, const Buffers& buffers) {
  const Tensor matrices = Tensor::copy_of(buffers.in(0), call.input_type(0), call.in[0], DType::f64);
  const int64_t size = call.in[0].back();
  std::vector<double> results(element_count(call.out[0]));
  for (int64_t i = 0; i < std::ssize(results); ++i)
    results[i] = eliminate(matrices.data<double>() + i * size * size, size);
  convert(results.data(), DType::f64, 1, buffers.out(), call.output_type(), 1, std::ssize(results));
}

}  // namespace

const Operation op::determinant{.name = "Determinant",
                                .summary = "The determinants of square matrices",
                                .attributes = "",
                                .infer = infer_determinant,
                                .host = run_determinant};

}  // namespace cntk
