#include "step/step.h"

#include <cmath>
#include <fstream>
#include <numbers>
#include <sstream>

#include "api/devices.h"
#include "formats/read.h"
#include "modules/lowering.h"
#include "modules/parameters.h"
#include "ops/elementwise.h"
#include "support/checks.h"
#include "support/late_device.h"

namespace cntk::test {
namespace {

Tensor tensor_of(Extents extents, const std::vector<double>& numbers, DType dtype = DType::f32) {
  return Tensor::copy_of(numbers.data(), DType::f64, std::move(extents), dtype);
}

struct TestNetwork : Network {
  int add(const std::string& operation, std::vector<int> inputs, Attributes attributes = {}) {
    nodes.push_back({operation, format("{}{}", operation, nodes.size()), "", std::move(inputs), std::move(attributes)});
    return static_cast<int>(nodes.size()) - 1;
  }
  int input(int64_t size) {
    return add("Input", {}, {{"shape", Ints{size}}, {"dtype", DType::f32}, {"batch", 1}, {"axis", "time"}});
  }
  int parameter(const Tensor& value, bool learnable = true) {
    return add("Parameter", {}, {{"value", value}, {"dtype", DType::f32}, {"learnable", learnable}});
  }
  const Tensor& value(int node) const { return nodes[node].attributes.tensor("value"); }
};

/// A fixture, with a criterion that depends on all of its result as the last node.
TestNetwork fixture(const std::string& name, DType dtype = DType::f32) {
  std::stringstream bytes;
  bytes << std::ifstream(format("{}/cases/{}/model.cntk", CNTK_FIXTURES, name), std::ios::binary).rdbuf();
  TestNetwork network{read_source(bytes.str()).network.value_or(Network{})};
  for (NetworkNode& node : network.nodes) {
    if (node.attributes.has("dtype")) node.attributes.set("dtype", dtype);
  }
  network.add("Sin", {default_outputs(network)[0]});
  return network;
}

/// Dense data for each input.
struct Minibatch {
  Minibatch(std::vector<Tensor> given, Ints sequence_starts)
      : tensors(std::move(given)), starts(std::move(sequence_starts)) {}
  /// Random, and for a sparse input mostly zero.
  Minibatch(const TrainStep& step, Ints sequence_starts, unsigned seed = 1) : starts(std::move(sequence_starts)) {
    std::mt19937 random(seed);
    for (const Port& port : step.inputs()) {
      const int64_t rows = port.layout == Layout::sequence ? starts.back() : std::ssize(starts) - 1;
      const Tensor& x =
          tensors.emplace_back(DType::f64, Extents{rows, product(axes_of(port.type.shape, 1)).constant()});
      for (double& number : std::span(x.data<double>(), x.size()))
        number = port.sparse && random() % 16 != 0 ? 0 : std::normal_distribution()(random);
    }
  }

  /// Returns the first criterion.
  double run(TrainStep& step, const StepSettings& settings = {}, const Ints& continues = {}) const {
    StepData data{.continues = continues};
    for (size_t i = 0; i < tensors.size(); ++i) {
      data.inputs.push_back({tensors[i].dtype(), tensors[i].data(), tensors[i].extents()});
      if (step.inputs()[i].layout == Layout::sequence) data.inputs.back().sequence_starts = starts;
    }
    step.reset_totals();
    step.run(data, settings);
    return step.totals()[0].sum;
  }

  std::vector<Tensor> tensors;
  Ints starts;
};

/// Descends with momentum, and keeps each gradient as state.
UpdateRule descent(double rate) {
  return [rate](Update& update, std::span<const Learnable> parameters) {
    for (const Learnable& parameter : parameters) {
      const Value velocity = update.add_state(parameter, "velocity");
      update.assign(update.add_state(parameter, "gradient"), parameter.gradient);
      update.assign(velocity, velocity * 0.5 + parameter.gradient);
      update.assign(parameter.value, parameter.value - (velocity * 0.5 + parameter.gradient) * rate);
    }
  };
}

int last_of(const Network& network) { return static_cast<int>(network.nodes.size()) - 1; }

TrainingModule module_of(const Network& network, std::vector<int> watched = {}, bool training = true) {
  return lower_to_module(network,
                         {.criteria = {last_of(network)}, .outputs = std::move(watched), .training = training});
}

StepOptions learning(double rate) { return {.rule = descent(rate)}; }

Tensor gradient_of(TrainStep& step, const Network& network, int node) {
  return step.state().at(network.nodes[node].uid + "/gradient");
}

class StepOn : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    static const std::string reason = why_no_gpu();
    if (std::string_view(GetParam()) == "gpu" && !reason.empty()) GTEST_SKIP() << reason;
    device = open_device(GetParam());
  }

  std::unique_ptr<Device> device;
};

TEST_P(StepOn, GradientsOfNetworksAreNumericallyRight) {
  constexpr double kStep = 1e-6;
  for (const char* name :
       {"tagger", "v1-tagger", "attention", "image-network", "looks-only-back", "crop-with-found-offsets"}) {
    SCOPED_TRACE(name);
    TestNetwork network = fixture(name, DType::f64);
    TrainStep step(module_of(network), *device, learning(0));
    const Minibatch data(step, {0, 4, 5, 11});
    data.run(step);
    const TrainStep::State state = step.state();
    EXPECT_FALSE(step.learnables().empty());
    for (const int node : step.learnables()) {
      const Tensor original = network.value(node).converted(DType::f64);
      const auto direction = [](int64_t i) { return std::cos(static_cast<double>(i * i)); };
      const auto loss_at = [&](double distance) {
        const Tensor moved(DType::f64, original.extents());
        for (int64_t i = 0; i < moved.size(); ++i) moved.data<double>()[i] = original.at(i) + distance * direction(i);
        network.nodes[node].attributes.set("value", moved);
        load_parameters(step, network);
        network.nodes[node].attributes.set("value", original);
        return data.run(step);
      };
      const Tensor& gradient = state.at(network.nodes[node].uid + "/gradient");
      double slope = 0;
      for (int64_t i = 0; i < gradient.size(); ++i) slope += gradient.at(i) * direction(i);
      EXPECT_NEAR(slope, (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep), 1e-6 * (1 + std::abs(slope)))
          << network.nodes[node].uid;
    }
  }
}

TEST_P(StepOn, SinglePrecisionFollowsDoubleThroughChangingShapes) {
  for (const char* name : {"tagger", "attention", "image-network"}) {
    SCOPED_TRACE(name);
    const TestNetwork network = fixture(name);
    const std::unique_ptr<Device> cpu = open_device("cpu");
    TrainStep exact(module_of(fixture(name, DType::f64)), *cpu, learning(0.002));
    TrainStep step(module_of(network), *device, learning(0.002));
    for (unsigned i = 0; i < 12; ++i) {
      const Minibatch data(step, i % 3 == 0 ? Ints{0, 4, 5, 11} : Ints{0, 1 + i % 2, 9, 12, 13}, i);
      const double expected = data.run(exact);
      ASSERT_NEAR(data.run(step), expected, 1e-4 * (1 + std::abs(expected))) << "step " << i;
    }
  }
}

TEST_P(StepOn, GatherAddsUpRepeatedRowsAndRejectsABadIndex) {
  TestNetwork network;
  const int table = network.parameter(Tensor::filled(DType::f32, {32, 1}, 1));
  const int rows = network.add("Gather", {network.input(1), table});
  network.add("ElementTimes", {rows, network.input(1)});
  for (const bool learns : {true, false}) {
    TrainStep step(module_of(network, {}, learns), *device, learns ? learning(0) : StepOptions{});
    const Tensor factors = tensor_of({2, 1}, {0.2, 0.3});
    EXPECT_NEAR(Minibatch({tensor_of({2, 1}, {0, 0}), factors}, {0, 2}).run(step), 0.5, 1e-7);
    if (learns) {
      EXPECT_NEAR(gradient_of(step, network, table).at(0), 0.5, 1e-7);
    }
    EXPECT_TRUE(fails_with("the index 40 is out of range: there are 32 rows",
                           [&] { Minibatch({tensor_of({2, 1}, {0, 40}), factors}, {0, 2}).run(step); }));
  }
}

TEST_P(StepOn, UpdatingTheUsedRowsOfATableIsUpdatingAllOfIt) {
  const auto adagrad = [](bool by_rows) -> UpdateRule {
    return [by_rows](Update& update, std::span<const Learnable> parameters) {
      for (const Learnable& whole : parameters) {
        const Learnable parameter = by_rows ? update.used_rows(whole) : whole;
        const Value before = update.add_state(parameter, "squares", 1);
        const Value squares = before + parameter.gradient * parameter.gradient;
        update.assign(before, squares);
        update.assign(parameter.value, parameter.value - parameter.gradient * 0.01 / call(Fn::sqrt, {squares}));
      }
    };
  };
  const TestNetwork network = fixture("tagger");
  TrainStep whole(module_of(network), *device, {.rule = adagrad(false)});
  TrainStep by_rows(module_of(network), *device, {.rule = adagrad(true)});
  by_rows.set_profiling(true);
  for (unsigned i = 0; i < 6; ++i) {
    const Minibatch data(whole, {0, 1, 2 + 6 * i}, i);
    ASSERT_NEAR(data.run(by_rows), data.run(whole), 1e-5);
  }
  EXPECT_EQ(std::ranges::count(by_rows.take_profile(), "PutRows", &TimedKernel::operation), 2 * 6);

  const Minibatch spoilt({Tensor::filled(DType::f32, {1, 40}, NAN)}, {0, 1});
  EXPECT_THROW(spoilt.run(by_rows), NotFinite);
  const TrainStep::State state = by_rows.state();
  for (const auto& [key, tensor] : whole.state()) {
    EXPECT_TRUE(key.starts_with("total") || is_close(state.at(key), tensor, 1e-6)) << key;
  }
}

TEST_P(StepOn, ANonFiniteLossNamesItsNodeAndChangesNothing) {
  TestNetwork network;
  const int weight = network.parameter(tensor_of({1}, {2}));
  const int huge = network.add("Exp", {network.add("ElementTimes", {network.input(1), weight})});
  network.nodes[huge].name = "huge";
  network.add("Sin", {huge});
  TrainStep step(module_of(network), *device, learning(0.1));
  Minibatch({tensor_of({1, 1}, {0.1})}, {0, 1}).run(step);
  store_parameters(step, network);
  const double before = network.value(weight).at(0);
  EXPECT_NE(before, 2);

  EXPECT_TRUE(fails_with("node 'huge' (Exp)", [&] { Minibatch({tensor_of({2, 1}, {1, 100})}, {0, 2}).run(step); }));
  EXPECT_TRUE(fails_with("the input", [&] { Minibatch({tensor_of({1, 1}, {NAN})}, {0, 1}).run(step); }));
  store_parameters(step, network);
  EXPECT_EQ(network.value(weight).at(0), before);
  EXPECT_EQ(step.state().at("steps").at(0), 1);
}

TEST_P(StepOn, TheLatestLossIsThatOfTheLastRunOrItsError) {
  TestNetwork network;
  network.add("Exp", {network.add("ElementTimes", {network.input(1), network.parameter(tensor_of({1}, {2}))})});
  TrainStep step(module_of(network), *device, learning(0));
  const Extents shape{1, 1};
  const auto loss_of = [&](float x) {
    step.run({{{DType::f32, &x, shape}}});
    return step.latest().at(0).sum;
  };
  // A GPU replays the later ones.
  for (const float x : {1.0F, 0.0F, 2.0F, -1.0F, 0.5F}) EXPECT_NEAR(loss_of(x), std::exp(2 * x), 1e-4);
  EXPECT_TRUE(fails_with("is not finite", [&] { loss_of(100); }));
  EXPECT_EQ(step.finish(), 5);
}

TEST_P(StepOn, DataOnAGpuIsFreeAgainWhenARunReturns) {
  TestNetwork network;
  network.add("ElementTimes", {network.input(1), network.parameter(tensor_of({1}, {2}))});
  TrainStep step(module_of(network), *device, learning(0));
  const std::unique_ptr<Stream> stream = device->open_stream(1);
  const std::shared_ptr<std::byte> memory = stream->allocate(4 * sizeof(float), Place::device);
  const auto set = [&](float x) {
    const std::array numbers{0.0F, x, x, x};
    stream->copy(memory.get(), numbers.data(), sizeof numbers);
    stream->synchronize();
  };
  const Extents shape{3, 1};
  const StepData data{{{.values = memory.get() + sizeof(float), .shape = shape, .on_gpu = true}}};
  if (device->shares_host_memory()) {
    EXPECT_TRUE(fails_with("said to be on a GPU", [&] { step.run(data); }));
    return;
  }
  for (const float x : {1.0F, 2.0F, 3.0F, 4.0F}) {
    set(x);
    step.run(data);
    set(-1);
    EXPECT_EQ(step.latest().at(0).sum, 6 * x);
  }
}

TEST_P(StepOn, RecomputingGivesTheSameGradients) {
  for (const char* name : {"tagger", "attention", "image-network"}) {
    const TestNetwork network = fixture(name);
    TrainStep keeping(module_of(network), *device, learning(0.002));
    TrainStep recomputing(module_of(network), *device, {.rule = descent(0.002), .recomputes = true});
    for (unsigned i = 0; i < 4; ++i) {
      const Minibatch data(keeping, {0, 4, 5, 11}, i);
      const double expected = data.run(keeping);
      ASSERT_NEAR(data.run(recomputing), expected, 1e-5 * (1 + std::abs(expected))) << name;
    }
  }
}

TEST_P(StepOn, BatchNormalizationKeepsRunningStatistics) {
  TestNetwork network;
  const auto number = [&](double value, bool learns) { return network.parameter(tensor_of({1}, {value}), learns); };
  const std::vector operands{network.input(1), number(2, true),  number(1, true),
                             number(0, false), number(0, false), number(0, false)};
  const int normalized =
      network.add("BatchNormalization", operands, {{"epsilon", 0.0}, {"normalizationTimeConstant", -1.0}});
  TrainStep step(module_of(network, {normalized}), *device, learning(0));
  Minibatch({tensor_of({2, 1}, {1, 3})}, {0, 2}).run(step);
  Minibatch({tensor_of({2, 1}, {8, 4})}, {0, 1, 2}).run(step);
  EXPECT_FLOAT_EQ(static_cast<const float*>(step.watched(0).values)[0], 3);
  store_parameters(step, network);
  EXPECT_NEAR(network.value(operands[3]).at(0), (2 + 6) / 2.0, 1e-6);
  EXPECT_NEAR(network.value(operands[4]).at(0), (2 + 8) / 2.0, 1e-6);
  EXPECT_EQ(network.value(operands[5]).at(0), 4);
}

TEST_P(StepOn, DropoutMasksValueAndGradientAlike) {
  constexpr int64_t kSize = 4000;
  TestNetwork network;
  const int weights = network.parameter(Tensor::filled(DType::f32, {kSize}, 1));
  network.add("Dropout", {network.add("ElementTimes", {network.input(kSize), weights})}, {{"dropoutRate", 0.5}});
  TrainStep step(module_of(network, {last_of(network)}), *device, learning(0));
  const Minibatch data({Tensor::filled(DType::f32, {1, kSize}, 1)}, {0, 1});
  const double first = data.run(step, {.dropout_rate = 0.25});
  const Tensor values = Tensor::copy_of(step.watched(0).values, DType::f32, {kSize}, DType::f32);
  EXPECT_TRUE(is_close(gradient_of(step, network, weights), values, 0));
  EXPECT_NEAR(std::ranges::count(values.to_doubles(), 0), kSize / 4.0, 100);
  EXPECT_NEAR(first, kSize, 150);
  EXPECT_NE(data.run(step, {.dropout_rate = 0.25}), first);
  EXPECT_EQ(data.run(step, {.dropout_rate = 0}), kSize);
}

TEST_P(StepOn, TruncatedSequencesGoOnFromTheirStateButPassNoGradientBack) {
  // h = 0.5 * h + x
  TestNetwork network;
  const int decay = network.parameter(tensor_of({1}, {0.5}));
  const int past = network.add("PastValue", {-1, network.parameter(tensor_of({1}, {0}), false)}, {{"offset", 1}});
  const int h = network.add("Plus", {network.add("ElementTimes", {decay, past}), network.input(1)});
  network.nodes[past].inputs[0] = h;
  StepOptions options = learning(0);
  options.carries_state = true;
  TrainStep step(module_of(network), *device, options);
  EXPECT_EQ(Minibatch({tensor_of({3, 1}, {1, 8, 4})}, {0, 1, 3}).run(step), 1 + 8 + 8);

  TrainStep resumed(module_of(network), *device, options);
  resumed.restore(step.state());
  for (TrainStep* each : {&step, &resumed}) {
    EXPECT_EQ(Minibatch({tensor_of({3, 1}, {2, 0, 7})}, {0, 2, 3}).run(*each, {}, {1, -1}), 6 + 3 + 7);
    EXPECT_EQ(gradient_of(*each, network, decay).at(0), 8 + (6 + 0.5 * 8));
  }
}

TEST_P(StepOn, ATraceGivesItsValueAndGradient) {
  TestNetwork network;
  const int scaled = network.add("ElementTimes", {network.input(1), network.parameter(tensor_of({1}, {3}))});
  const int trace = network.add("Trace", {scaled}, {{"logGradientToo", 1}});
  network.add("ElementTimes", {trace, trace});
  TrainStep step(module_of(network, {trace}), *device, learning(0));
  Minibatch({tensor_of({2, 1}, {1, 2})}, {0, 2}).run(step);
  EXPECT_EQ(static_cast<const float*>(step.watched(0).values)[1], 6);
  EXPECT_EQ(static_cast<const float*>(step.watched_gradient(0).values)[1], 12);
}

TEST_P(StepOn, LambdaRankPushesAMisrankedPairApart) {
  TestNetwork network;
  const int scores = network.parameter(tensor_of({2}, {0, 1}));
  const int score = network.add("Times", {scores, network.input(2)}, {{"outputRank", 0}});
  network.add("LambdaRank", {score, network.input(1), network.input(1)});
  TrainStep step(module_of(network), *device, learning(0));
  Minibatch({tensor_of({2, 2}, {1, 0, 0, 1}), tensor_of({2, 1}, {3, 0}), tensor_of({2, 1}, {0, 0})}, {0, 2}).run(step);
  const double push = (1 - std::numbers::ln2 / std::log(3)) / (1 + std::exp(-1));
  EXPECT_TRUE(is_close(gradient_of(step, network, scores), tensor_of({2}, {-push, push}), 1e-6));
}

TEST_P(StepOn, HalfPrecisionNeedsAGpuAndSkipsStepsThatOverflow) {
  TestNetwork network;
  const int weights = network.parameter(Tensor::filled(DType::f32, {8, 8}, 0.125));
  const int product = network.add("Times", {weights, network.add("Times", {weights, network.input(8)})});
  network.add("ElementTimes", {product, network.parameter(tensor_of({1}, {1000}), false)});
  StepOptions options = learning(1e-9);
  options.precision = DType::f16;
  if (!device->multiplies_in(DType::f16)) {
    EXPECT_TRUE(fails_with("needs a GPU", [&] { TrainStep(module_of(network), *device, options); }));
    return;
  }
  TrainStep step(module_of(network), *device, options);
  for (int i = 0; i < 4; ++i) Minibatch({Tensor::filled(DType::f32, {1, 8}, 1)}, {0, 1}).run(step);
  // 1000 times 128 is too much for float16.
  EXPECT_EQ(step.loss_scale().scale, 64);
  EXPECT_EQ(step.loss_scale().skipped, 2);
  EXPECT_TRUE(is_close(gradient_of(step, network, weights), Tensor::filled(DType::f32, {8, 8}, 2000), 2e-3));
  // Updates that float16 could not hold reach the weights.
  store_parameters(step, network);
  EXPECT_NEAR(network.value(weights).at(0), 0.125 - 2000e-9 * (1 + 1.5), 3e-8);
}

INSTANTIATE_TEST_SUITE_P(Devices, StepOn, testing::Values("cpu", "gpu"), [](const auto& test) { return test.param; });

TEST(TrainStep, ARestoredStepEndsWithTheSameBytesOnTheCpu) {
  const std::unique_ptr<Device> cpu = open_device("cpu");
  for (const char* name : {"tagger", "image-network"}) {
    TestNetwork network = fixture(name);
    network.add("Dropout", {static_cast<int>(network.nodes.size()) - 1}, {{"dropoutRate", 0.3}});
    const auto train = [](TrainStep& step, unsigned begin, unsigned end) {
      for (unsigned i = begin; i < end; ++i) Minibatch(step, {0, 3 + i, 20, 31}, i).run(step);
    };
    TrainStep unbroken(module_of(network), *cpu, learning(0.01));
    train(unbroken, 0, 3);
    store_parameters(unbroken, network);
    TrainStep resumed(module_of(network), *cpu, learning(0.01));
    resumed.restore(unbroken.state());
    train(unbroken, 3, 6);
    train(resumed, 3, 6);
    const TrainStep::State state = resumed.state();
    for (const auto& [key, tensor] : unbroken.state()) EXPECT_TRUE(is_close(state.at(key), tensor, 0)) << key;
  }
}

// The second step is recorded, and the images of the larger minibatch go to the device ahead of their step.
TEST(TrainStep, QueuedAndReplayedInSeveralStreamsItGivesWhatItDoesInOrder) {
  const std::unique_ptr<Device> cpu = open_device("cpu");
  const std::unique_ptr<Device> late = open_late_device();
  for (const char* name : {"tagger", "image-network"}) {
    const TestNetwork network = fixture(name);
    TrainStep in_order(module_of(network), *cpu, learning(1e-4));
    TrainStep in_streams(module_of(network), *late, learning(1e-4));
    for (TrainStep* step : {&in_order, &in_streams}) {
      for (unsigned i = 0; i < 8; ++i) {
        Ints starts(i < 4 ? 4 : 700);
        std::iota(starts.begin(), starts.end(), 0);
        Minibatch(*step, starts, i).run(*step);
      }
    }
    const TrainStep::State state = in_streams.state();
    for (const auto& [key, tensor] : in_order.state()) EXPECT_TRUE(is_close(state.at(key), tensor, 0)) << key;
  }
}

TEST(TrainStep, EachRecurrenceIsOneKernelInEitherDirection) {
  const std::unique_ptr<Device> cpu = open_device("cpu");
  const TestNetwork network = fixture("tagger");
  TrainStep step(module_of(network), *cpu, learning(0.01));
  step.set_profiling(true);
  Minibatch(step, {0, 4, 9}).run(step);
  const std::vector<TimedKernel> kernels = step.take_profile();
  EXPECT_EQ(std::ranges::count(kernels, "Scan", &TimedKernel::operation), 4);
  EXPECT_EQ(std::ranges::count(kernels, "StepLoop", &TimedKernel::operation), 0);
}

}  // namespace
}  // namespace cntk::test
