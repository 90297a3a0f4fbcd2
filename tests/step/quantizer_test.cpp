#include "distributed/quantizer.h"

#include <cmath>

#include "ops/evaluate.h"
#include "ops/leaves.h"
#include "ops/shape_ops.h"
#include "support/checks.h"

namespace cntk::test {
namespace {

/// What is sent of a matrix as two stripes, what is lost, the matrix as it arrives, and the sum of the stripes.
std::vector<Tensor> round_trip(const Tensor& matrix, bool on_cpu) {
  const distributed::Quantizer quantizer(1, true, on_cpu);
  const Value x = input({DType::f32, {matrix.extents()[0], matrix.extents()[1]}});
  const auto [packed, error] = quantizer.quantize(x, 32);
  const distributed::Quantizer::Packed stripes{reshape(packed.words, {2, 2, x.dim(1)}),
                                               reshape(packed.levels, {2, 16, 2})};
  return evaluate(
      Graph{{x}, {packed.words, packed.levels, error, quantizer.restore(stripes), quantizer.restore_sum(stripes)}},
      {matrix}, {});
}

TEST(Quantizer, TheCpusKernelsGiveWhatElementwiseCodeDoes) {
  for (const int64_t width : {5, 64, 150}) {
    const Tensor matrix(DType::f32, {19, width});
    // The first three rows have one sign each, and the second only zeros.
    for (int64_t i = 0; i < matrix.size(); ++i) {
      const float x = std::sin(static_cast<float>(i * i + 1));
      const int64_t row = i / width;
      matrix.data<float>()[i] = row < 3 ? std::abs(x) * static_cast<float>(row - 1) : x;
    }
    const std::vector<Tensor> found = round_trip(matrix, true);
    const std::vector<Tensor> expected = round_trip(matrix, false);
    for (size_t i = 0; i < found.size(); ++i) EXPECT_TRUE(is_close(found[i], expected[i], 1e-5)) << width << ", " << i;
  }
}

}  // namespace
}  // namespace cntk::test
