// The kernels for a matrix unit, on one written in plain code, so that every machine checks them.
#include <bit>
#include <cstring>

#include "cpu/device.h"
#include "ops/elementwise.h"
#include "ops/evaluate.h"
#include "ops/matmul.h"
#include "support/cases.h"
#include "support/checks.h"

namespace cntk::test {
namespace {

using cpu::AmxUnit;

template <class T>
T read(const std::byte* place) {
  T value;
  std::memcpy(&value, place, sizeof value);
  return value;
}

template <class Sum>
void multiply_line(const AmxUnit::Block& block, const std::byte* line, Sum* sums) {
  const auto real = [](const std::byte* place) { return std::bit_cast<float>(uint32_t{read<uint16_t>(place)} << 16U); };
  constexpr int64_t kElement = std::is_integral_v<Sum> ? 1 : 2;
  std::fill_n(sums, 2 * AmxUnit::kLines, 0);
  const std::byte* tiles = block.weights;
  for (const int64_t step : block.steps) {
    for (int64_t byte = 0; byte < block.step_bytes; byte += kElement) {
      for (int64_t column = 0; column < (block.has_right_tile ? 32 : 16); ++column) {
        const std::byte* input = line + step + byte;
        const std::byte* weight =
            tiles + column / 16 * 16 * block.step_bytes + byte / 4 * 64 + column % 16 * 4 + byte % 4;
        sums[column] += static_cast<Sum>(kElement == 1 ? static_cast<float>(read<uint8_t>(input) * read<int8_t>(weight))
                                                       : real(input) * real(weight));
      }
    }
    tiles += 32 * block.step_bytes;
  }
}

void multiply_plainly(const AmxUnit::Block& block) {
  for (int64_t row = 0; row < (block.lower != nullptr ? 32 : 16); ++row) {
    const std::byte* line = (row < 16 ? block.upper : block.lower) + row % 16 * block.line_stride;
    block.is_bytes ? multiply_line(block, line, static_cast<int32_t*>(block.sums) + row * 32)
                   : multiply_line(block, line, static_cast<float*>(block.sums) + row * 32);
  }
}

constexpr AmxUnit kPlainUnit{[](int64_t) {}, [] {}, multiply_plainly};

void expect_reference_results(const Case& entry, const AmxUnit* unit, DType precision, double tolerance) {
  const ModelGraph model = entry.model(DType::f32);
  const auto compiled = std::make_shared<const Model>(model, cpu::open_device(unit), precision);
  ASSERT_EQ(compiled->precision(), precision);
  Session session(compiled, 0, false);
  for (const int64_t batch : {1, 19}) {
    const Feeds feeds(model, Ints(batch, 2));
    const std::vector<Tensor> expected = evaluate(model.graph, feeds.tensors, feeds.sizes);
    const std::vector<Tensor> found = run(session, feeds);
    for (size_t i = 0; i < found.size(); ++i)
      EXPECT_TRUE(is_close(found[i], expected[i], tolerance)) << entry.name << ", output " << i << ", batch " << batch;
  }
}

TEST(Tiles, LayersInBfloat16MatchTheReference) {
  for (const Case& entry : all_cases()) {
    for (const char* kind :
         {"convolution", "dense", "residual", "feed_forward", "coder", "attention", "head", "u_net"}) {
      if (!entry.is_quantized && entry.name.find(kind) != std::string::npos)
        expect_reference_results(entry, &kPlainUnit, DType::bf16, 4e-2);
    }
  }
}

TEST(Tiles, QuantisedLayersMatchTheReferenceWithAUnitAndWithout) {
  for (const Case& entry : all_cases()) {
    for (const AmxUnit* unit : {&kPlainUnit, static_cast<const AmxUnit*>(nullptr)}) {
      if (entry.is_quantized) expect_reference_results(entry, unit, DType::f32, 2e-5);
    }
  }
}

TEST(Tiles, NanStaysInItsOwnRow) {
  for (const int64_t width : {3, 33, 64}) {
    Builder b(DType::f32);
    const ModelGraph model = b.finish({matmul(b.batch({width}), b.matrix(width, 5))});
    Session session(std::make_shared<const Model>(model, cpu::open_device(&kPlainUnit), DType::bf16), 1, false);
    const Feeds feeds(model, Ints(3, 1));
    feeds.tensors[0].data<float>()[width] = NAN;
    const std::vector<double> found = run(session, feeds)[0].to_doubles();
    for (size_t i = 0; i < found.size(); ++i) EXPECT_EQ(std::isnan(found[i]), i / 5 == 1) << width;
  }
}

}  // namespace
}  // namespace cntk::test
