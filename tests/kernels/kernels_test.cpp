#include <thread>

#include "api/devices.h"
#include "ops/conv_pool.h"
#include "ops/elementwise.h"
#include "ops/evaluate.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/recurrent.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "ops/training.h"
#include "support/cases.h"
#include "support/checks.h"
#include "support/late_device.h"

namespace cntk::test {
namespace {

struct Setting {
  const char* device;
  DType precision;
  double tolerance;

  std::shared_ptr<const Model> compile(const ModelGraph& model) const {
    return std::make_shared<const Model>(model, open_device(device), precision);
  }
};

std::ostream& operator<<(std::ostream& stream, const Setting& setting) {
  return stream << setting.device << "_" << name_of(setting.precision);
}

constexpr std::array kSettings{Setting{"cpu", DType::f32, 2e-5},  Setting{"cpu", DType::f64, 1e-12},
                               Setting{"cpu", DType::bf16, 4e-2}, Setting{"gpu", DType::f32, 2e-5},
                               Setting{"gpu", DType::f64, 1e-12}, Setting{"gpu", DType::f16, 5e-3},
                               Setting{"gpu", DType::bf16, 4e-2}};

void skip_if_missing(const Setting& setting) {
  static const std::string reason = why_no_gpu();
  if (std::string_view(setting.device) == "gpu" && !reason.empty()) GTEST_SKIP() << reason;
  if (is_half(setting.precision) && !open_device(setting.device)->runs_layers_in(setting.precision))
    GTEST_SKIP() << "this processor has no AMX";
}

class OnEachDevice : public testing::TestWithParam<Setting> {
 protected:
  void SetUp() override { skip_if_missing(GetParam()); }
};

struct Trial {
  Setting setting;
  const Case* entry;
};

std::ostream& operator<<(std::ostream& stream, const Trial& trial) {
  return stream << trial.setting << "_" << *trial.entry;
}

std::vector<Trial> all_trials() {
  std::vector<Trial> trials;
  for (const Setting& setting : kSettings) {
    for (const Case& entry : all_cases()) {
      if (entry.is_spoilt && setting.precision == DType::f16) continue;
      if (!entry.is_quantized || !is_half(setting.precision)) trials.push_back({setting, &entry});
    }
  }
  return trials;
}

class EachCase : public testing::TestWithParam<Trial> {
 protected:
  void SetUp() override { skip_if_missing(GetParam().setting); }
};

Ints varied_lengths(int64_t count) {
  Ints lengths;
  for (int64_t i = 0; i < count; ++i) lengths.push_back(i * 7 % 5);
  return lengths;
}

void expect_reference_results(const ModelGraph& model, Session& session, const Feeds& feeds, double tolerance,
                              int repeats) {
  const std::vector<Tensor> expected = evaluate(model.graph, feeds.tensors, feeds.sizes);
  for (int repeat = 0; repeat < repeats; ++repeat) {
    const std::vector<Tensor> found = run(session, feeds);
    for (size_t i = 0; i < found.size(); ++i) {
      ASSERT_TRUE(is_close(found[i], expected[i], tolerance))
          << "output " << i << ", batch " << feeds.sizes.get(kBatch) << ", call " << repeat;
    }
  }
}

TEST_P(EachCase, MatchesTheReference) {
  const auto& [setting, entry] = GetParam();
  const ModelGraph model = entry->model(computed_as(setting.precision));
  Session session(setting.compile(model), 0, false);
  // The second call of a size records its work, and the third replays it. The last lengths change only the data.
  for (const Ints& lengths : {Ints{6}, Ints{3, 1, 9, 2}, varied_lengths(37), Ints{2, 9, 1, 3}})
    expect_reference_results(model, session, Feeds(model, lengths, 5 + std::ssize(lengths) % 8), setting.tolerance, 3);
}

TEST(LateDevice, GetsAllTheTransfersAndWaitsThatTheHostsStepsNeed) {
  for (const char* name : {"attention", "shifts", "per_sequence", "sizes_from_data", "measured_sizes", "branches",
                           "growing_loop", "gradient_of_attention"}) {
    SCOPED_TRACE(name);
    const ModelGraph model = case_called(name).model();
    Session session(std::make_shared<const Model>(model, open_late_device(), DType::f32), 1, false);
    for (const Ints& lengths : {Ints{3, 1, 9, 2}, varied_lengths(37), Ints{2, 9, 1, 3}})
      expect_reference_results(model, session, Feeds(model, lengths), 2e-5, 2);
  }
}

TEST_P(OnEachDevice, RecurrencesTakeLargeBatches) {
  for (const char* name : {"lstm_3", "gru", "projected_lstm", "stacked_layers"}) {
    SCOPED_TRACE(name);
    const ModelGraph model = case_called(name).model(computed_as(GetParam().precision));
    Session session(GetParam().compile(model), 0, false);
    expect_reference_results(model, session, Feeds(model, varied_lengths(1500)), GetParam().tolerance, 1);
  }
}

// On an H100 its blocks fill the card and wait for each other, and the larger batch goes in passes of 16 rows.
TEST_P(OnEachDevice, SessionsRunAWideRecurrenceAtOnce) {
  if (GetParam().precision == DType::f64) GTEST_SKIP() << "no device has cells in float64";
  constexpr int64_t kHidden = 1100;
  Builder b;
  const ModelGraph model = b.finish(recur(b.sequences({8}), {.cell = RecurrentLayer::Cell::lstm,
                                                             .input_weights = b.matrix(8, 4 * kHidden),
                                                             .state_weights = b.matrix(kHidden, 4 * kHidden),
                                                             .input_bias = b.weights({4 * kHidden}, 4),
                                                             .state_bias = b.weights({4 * kHidden}, 4)}));
  const auto shared = GetParam().compile(model);
  std::vector<std::jthread> threads;
  for (const int64_t batch : {3, 27}) {
    threads.emplace_back([&, batch] {
      Session session(shared, 1, false);
      expect_reference_results(model, session, Feeds(model, varied_lengths(batch)), GetParam().tolerance, 10);
    });
  }
}

TEST_P(OnEachDevice, MapsTakeMillionsOfElements) {
  Builder b(computed_as(GetParam().precision));
  const Value wide = call(Fn::sin, {matmul(b.batch({8}), b.matrix(8, 1024))}) * b.weights({1024});
  const ModelGraph model = b.finish({matmul(wide, b.matrix(1024, 8))});
  Session session(GetParam().compile(model), 0, false);
  expect_reference_results(model, session, Feeds(model, Ints(1031, 1)), GetParam().tolerance, 1);
}

TEST_P(OnEachDevice, ProductsTakeMoreMatricesThanAGridHasPlanes) {
  Builder b(computed_as(GetParam().precision));
  const Value left = b.batch({2, 3});
  const ModelGraph model = b.finish({matmul(left, b.batch({3, 2}))});
  Session session(GetParam().compile(model), 0, false);
  expect_reference_results(model, session, Feeds(model, Ints(70'000, 1)), GetParam().tolerance, 1);
}

TEST_P(OnEachDevice, LargeProductsTakeOddSizes) {
  Builder b(computed_as(GetParam().precision));
  const Value x = b.batch({150});
  const Value y = b.batch({301});
  const Value across = gemm(x, y, true, false) * (1.0 / 32);
  const ModelGraph model = b.finish({across, matmul(x, across), gemm(y, across, false, true)});
  Session session(GetParam().compile(model), 0, false);
  expect_reference_results(model, session, Feeds(model, Ints(1203, 1)), GetParam().tolerance, 3);
}

TEST_P(OnEachDevice, ThreadsShareAModelAndGetTheSerialResults) {
  for (const char* name : {"lstm_300", "residual_network", "attention"}) {
    const ModelGraph model = case_called(name).model(computed_as(GetParam().precision));
    const auto shared = GetParam().compile(model);
    std::vector<std::jthread> threads;
    for (int64_t i = 0; i < 3; ++i) {
      threads.emplace_back([&, i] {
        Session session(i == 2 ? GetParam().compile(model) : shared, static_cast<int>(i) + 1, false);
        for (const Ints& lengths : {Ints{20}, Ints{4, 2, i}})
          expect_reference_results(model, session, Feeds(model, lengths), GetParam().tolerance, 100);
      });
    }
  }
}

TEST_P(OnEachDevice, ABadIndexFailsTheRunAndSparesTheSession) {
  Builder b(computed_as(GetParam().precision));
  Session session(GetParam().compile(b.finish({gather(b.weights({32, 2}), checked_index(b.batch({}), 32, false))})), 1,
                  false);
  const auto run_with = [&](const float& index) {
    session.set_input(0, {DType::f32, &index, Extents{1}});
    session.run();
  };
  for (int repeat = 0; repeat < 3; ++repeat) {
    EXPECT_TRUE(fails_with("node y0: the index 40 is out of range: there are 32 rows", [&] { run_with(40); }));
    EXPECT_NO_THROW(run_with(31));
  }
}

TEST_P(OnEachDevice, NormalisationOfLargeValuesDoesNotOverflow) {
  Builder b(computed_as(GetParam().precision));
  const Value large = matmul(b.batch({16}), b.matrix(16, 32)) * 100 + 300;
  const Value normal = large / call(Fn::sqrt, {reduce(large * large, "mean", {1})});
  const ModelGraph model =
      b.finish({softmax(matmul(normal, b.matrix(32, 8)) + call(Fn::less, {b.batch({8}), number(large, -1)}) * -1e12)});
  Session session(GetParam().compile(model), 1, false);
  expect_reference_results(model, session, Feeds(model, {1, 1, 1}), GetParam().tolerance, 1);
}

TEST_P(OnEachDevice, LongSumsOfSimilarNumbersDoNotDrift) {
  Builder b(computed_as(GetParam().precision));
  const Value image = b.batch({3, 500, 600}) * (1.0 / 64) + 254.9;
  const Value pixels = b.batch({20'000, 70}) * (1.0 / 64) + 0.1;
  const Value pooled = pool(image, {{500, 600}, {1, 1}, {1, 1}, {0, 0}, {1, 1}}, Pooling::average);
  const ModelGraph model = b.finish({pooled, reduce(flatten_from(image, 1), "sum", {1}), reduce(pixels, "mean", {1})});
  Session session(GetParam().compile(model), 0, false);
  expect_reference_results(model, session, Feeds(model, {1}), 1e-6, 1);
}

TEST_P(OnEachDevice, NormalisationIgnoresALargeOffset) {
  for (const int64_t width : {7, 300, 3001, 400'000}) {
    Builder b(computed_as(GetParam().precision));
    const Value x = b.batch({width});
    const Value constant_rows = expand(b.batch({1}) + 1234.567, x.shape());
    // Multiples of 1/64 lose nothing to this offset, but their mean does.
    const auto as_one_group = [](const Value& rows) {
      const Value plain = normalize(unsqueeze(rows, 2), 1e-5, true);
      return squeeze(apply(op::normalize, plain.node->inputs(), plain.attributes().with("groups", 1)), 2);
    };
    const ModelGraph model = b.finish({normalize(x + 512, 1e-5, true), normalize(constant_rows, 1e-5, true),
                                       as_one_group(x + 512), as_one_group(constant_rows)});
    Session session(GetParam().compile(model), 0, false);
    const Feeds feeds(model, {1, 1, 1});
    const std::vector<Tensor> found = run(session, feeds);
    const Tensor expected = evaluate({model.graph.inputs, {normalize(x, 1e-5, true)}}, feeds.tensors, feeds.sizes)[0];
    for (const size_t first : {0, 2}) {
      EXPECT_TRUE(is_close(found[first], expected, 3e-5)) << width;
      for (const double value : found[first + 1].to_doubles()) ASSERT_NEAR(value, 0, 3e-5) << width;
    }
  }
}

TEST_P(OnEachDevice, WholePowersAreExact) {
  Builder b(computed_as(GetParam().precision));
  const auto table = [&](DType type) {
    const Value bases = cast(b.computed(cast(unsqueeze(iota(16), 1) + -3, b.dtype)), type);
    return call(Fn::pow, {bases, cast(iota(7), type)});
  };
  const ModelGraph model = b.finish({table(DType::f32), table(DType::f64)});
  Session session(GetParam().compile(model), 0, false);
  expect_reference_results(model, session, Feeds(model, {1}), 0, 1);
}

TEST_P(OnEachDevice, ACausalMaskOverALongTextIsComputedInParts) {
  constexpr int64_t kLength = 4200;
  Builder b(computed_as(GetParam().precision));
  const Value v = b.batch({1, Dim::symbol("length"), 8});
  const Value positions = iota(v.dim(2));
  const Value sees = cast(call(Fn::less_equal, {positions, unsqueeze(positions, 1)}), b.dtype);
  const Value scores = call(Fn::select, {sees, matmul(v * 0, move_axis(v, 2, 3)), number(v, -HUGE_VAL)});
  const ModelGraph model = b.finish({matmul(softmax(scores), v)});
  Session session(GetParam().compile(model), 0, false);
  const Feeds feeds(model, {1}, kLength);
  // With equal scores, each result is the mean of the values so far.
  const Value means = accumulate(v, "sum", 2, false, false) / unsqueeze(cast(positions + 1, b.dtype), 1);
  EXPECT_TRUE(
      is_close(run(session, feeds)[0], evaluate({{v}, {means}}, feeds.tensors, feeds.sizes)[0], GetParam().tolerance));
}

TEST_P(OnEachDevice, AnOverflowOfHalfPrecisionNamesItsNode) {
  Builder b(computed_as(GetParam().precision));
  const Value huge = call(Fn::exp, {b.batch({16}) * 20});
  label_new_nodes({huge}, "huge");
  const ModelGraph model = b.finish({matmul(huge, b.matrix(16, 8))});
  Session session(GetParam().compile(model), 1, false);
  const auto check = [&] { expect_reference_results(model, session, Feeds(model, {1, 1}), GetParam().tolerance, 1); };
  if (GetParam().precision != DType::f16) return check();
  EXPECT_TRUE(fails_with("node huge: a result is out of range for fp16", check));
}

INSTANTIATE_TEST_SUITE_P(Kernels, EachCase, testing::ValuesIn(all_trials()), testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Kernels, OnEachDevice, testing::ValuesIn(kSettings), testing::PrintToStringParamName());

}  // namespace
}  // namespace cntk::test
