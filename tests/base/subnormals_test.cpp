#include "base/subnormals.h"

#include <gtest/gtest.h>

#include <limits>

namespace cntk {
namespace {

bool keeps_subnormals() {
  const volatile float smallest = std::numeric_limits<float>::min();
  const volatile float half = smallest / 2;
  return half > 0;
}

TEST(FloatMode, IsTheCallersInItsOwnCodeAndAfterwards) {
  {
    const WithoutSubnormals ours;
    {
      const CallersFloatMode theirs;
      EXPECT_TRUE(keeps_subnormals());
      const WithoutSubnormals ours_again;
      EXPECT_FALSE(keeps_subnormals());
    }
    EXPECT_FALSE(keeps_subnormals());
  }
  EXPECT_TRUE(keeps_subnormals());
}

}  // namespace
}  // namespace cntk
