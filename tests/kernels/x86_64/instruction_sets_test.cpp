// A process runs only the best vector code that its processor has. So this program runs itself again for each other
// instruction set that the library is built for, with Highway and oneDNN held to that.

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <cstdlib>

#include "base/error.h"
#include "cpu/vector_ops.h"

namespace cntk::test {
namespace {

struct InstructionSet {
  int64_t target;
  const char* in_onednn;
};

std::ostream& operator<<(std::ostream& stream, const InstructionSet& set) {
  return stream << hwy::TargetName(set.target);
}

// AVX3 is AVX-512 without VNNI.
constexpr std::array kSets{InstructionSet{HWY_AVX3, "AVX512_CORE"}, InstructionSet{HWY_AVX2, "AVX2"},
                           InstructionSet{HWY_SSE2, "SSE41"}};

/// The best of Highway's targets that this process may use, or 0 for any. The better a target, the lower its bit.
const int64_t kCeiling = [] {
  const char* name = std::getenv("CNTK_TEST_TARGET");  // NOLINT(concurrency-mt-unsafe): there are no threads yet
  for (const InstructionSet& set : kSets) {
    if (name == nullptr || std::string_view(name) != hwy::TargetName(set.target)) continue;
    hwy::DisableTargets(set.target - 1);
    return set.target;
  }
  return int64_t{0};
}();

class OlderInstructionSet : public testing::TestWithParam<InstructionSet> {};

TEST_P(OlderInstructionSet, PassesTheTableOfCases) {
  const auto [target, in_onednn] = GetParam();
  if ((hwy::SupportedTargets() & target) == 0) GTEST_SKIP() << "this processor lacks it";
  if ((hwy::SupportedTargets() & (target - 1)) == 0) GTEST_SKIP() << "the other tests use it";
  const std::string command = format(
      "CNTK_TEST_TARGET={} ONEDNN_MAX_CPU_ISA={} GTEST_TOTAL_SHARDS=1 GTEST_SHARD_INDEX=0 '{}' --gtest_brief=1 "
      "--gtest_filter='Kernels/*/cpu_float32*:Tiles.Quantised*:InstructionSet.*'",
      hwy::TargetName(target), in_onednn, testing::internal::GetArgvs()[0]);
  EXPECT_EQ(std::system(command.c_str()), 0) << command;  // NOLINT(concurrency-mt-unsafe,bugprone-command-processor)
}

TEST(InstructionSet, IsTheOneThatWasAskedFor) {
  if (kCeiling == 0) GTEST_SKIP() << "none was";
  EXPECT_STREQ(cpu::vector_ops().instruction_set, hwy::TargetName(kCeiling));
}

INSTANTIATE_TEST_SUITE_P(Processors, OlderInstructionSet, testing::ValuesIn(kSets), testing::PrintToStringParamName());

}  // namespace
}  // namespace cntk::test
