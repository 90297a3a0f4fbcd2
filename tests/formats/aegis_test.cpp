#include "formats/plan/aegis.h"

#include <gtest/gtest.h>

#include <numeric>

namespace cntk::plan {
namespace {

TEST(Aegis, GivesTheSpecificationsTag) {
  std::string bytes(35, '\0');
  std::iota(bytes.begin(), bytes.end(), 0);
  const AesBlock expected{0xd3, 0xf0, 0x9b, 0x28, 0x42, 0xad, 0x30, 0x16,
                          0x87, 0xd6, 0x90, 0x2c, 0x92, 0x1d, 0x78, 0x18};
  EXPECT_EQ(aegis_mac({0x10, 0x01}, {0x10, 0x00, 0x02}, bytes), expected);
}

}  // namespace
}  // namespace cntk::plan
