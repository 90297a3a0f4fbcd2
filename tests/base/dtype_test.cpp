#include "base/dtype.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <numeric>
#include <vector>

namespace cntk {
namespace {

TEST(Convert, HalvesComeOutTheSameInBulkAsOneByOne) {
  std::vector<uint16_t> halves((1 << 16) + 3);
  std::iota(halves.begin(), halves.end(), uint16_t{0});
  const int64_t count = std::ssize(halves);
  std::vector<float> floats(count);
  convert(halves.data(), DType::f16, 1, floats.data(), DType::f32, 1, count);
  for (int64_t i = 0; i < count; ++i) {
    float alone = 0;
    convert(&halves[i], DType::f16, 1, &alone, DType::f32, 1, 1);
    ASSERT_EQ(std::bit_cast<uint32_t>(floats[i]), std::bit_cast<uint32_t>(alone)) << i;
    // Midway to the next half, to try ties and overflow.
    if (i % 3 != 0 && std::isfinite(alone)) floats[i] = std::bit_cast<float>(std::bit_cast<uint32_t>(alone) + 0x1000);
    if (i % 5 == 0) floats[i] *= 1.5F;
  }
  convert(floats.data(), DType::f32, 1, halves.data(), DType::f16, 1, count);
  for (int64_t i = 0; i < count; ++i) {
    uint16_t alone = 0;
    convert(&floats[i], DType::f32, 1, &alone, DType::f16, 1, 1);
    ASSERT_EQ(halves[i], alone) << floats[i];
  }
}

}  // namespace
}  // namespace cntk
