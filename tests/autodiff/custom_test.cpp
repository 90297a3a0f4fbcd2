// Custom operations in a training step, against built-in ones that compute the same.

#include "ops/custom.h"

#include <atomic>
#include <cmath>

#include "api/devices.h"
#include "modules/lowering.h"
#include "modules/parameters.h"
#include "ops/elementwise.h"
#include "support/checks.h"
#include "support/late_device.h"

namespace cntk::test {
namespace {

constexpr int64_t kWidth = 3;

std::span<float> floats(const CustomTensor& x) {
  return {static_cast<float*>(x.values), x.values == nullptr ? 0 : static_cast<size_t>(element_count(x.extents))};
}

/// x times a vector. backward() knows x only from the state.
class Scale final : public CustomOperation {
 public:
  std::vector<CustomResult> infer(std::span<const CustomOperand> operands) const override {
    return {{operands[0].sample}};
  }

  State forward(CustomTensors operands, CustomTensors results, bool for_gradient) const override {
    const std::span x = floats(operands[0]);
    for (size_t i = 0; i < x.size(); ++i) floats(results[0])[i] = x[i] * floats(operands[1])[i % kWidth];
    return for_gradient ? std::make_shared<std::vector<float>>(x.begin(), x.end()) : nullptr;
  }

  void backward(const State& state, CustomTensors operands, CustomTensors /*results*/, CustomTensors result_gradients,
                CustomTensors gradients) const override {
    const std::vector<float>& x = *std::static_pointer_cast<std::vector<float>>(state);
    const std::span g = floats(result_gradients[0]);
    ASSERT_EQ(x.size(), g.size());
    for (size_t i = 0; i < x.size(); ++i) {
      if (gradients[0].values != nullptr) floats(gradients[0])[i] = g[i] * floats(operands[1])[i % kWidth];
      if (gradients[1].values != nullptr) floats(gradients[1])[i % kWidth] += g[i] * x[i];
    }
  }
};

/// The sum of a sequence up to each frame, and its total.
class RunningSum final : public CustomOperation {
 public:
  std::vector<CustomResult> infer(std::span<const CustomOperand> operands) const override {
    return {{operands[0].sample}, {operands[0].sample, 0, true}};
  }

  State forward(CustomTensors operands, CustomTensors results, bool /*for_gradient*/) const override {
    ++calls;
    const std::span offsets = operands[0].offsets;
    for (size_t i = 0; i < floats(results[1]).size(); ++i) {
      float& sum = floats(results[1])[i] = 0;
      for (int64_t t = offsets[i / kWidth]; t < offsets[i / kWidth + 1]; ++t)
        floats(results[0])[t * kWidth + i % kWidth] = sum += floats(operands[0])[t * kWidth + i % kWidth];
    }
    return nullptr;
  }

  void backward(const State& /*state*/, CustomTensors /*operands*/, CustomTensors /*results*/,
                CustomTensors result_gradients, CustomTensors gradients) const override {
    const std::span offsets = result_gradients[0].offsets;
    for (size_t i = 0; i < floats(result_gradients[1]).size(); ++i) {
      float sum = floats(result_gradients[1])[i];
      for (int64_t t = offsets[i / kWidth + 1]; t-- > offsets[i / kWidth];)
        floats(gradients[0])[t * kWidth + i % kWidth] = sum += floats(result_gradients[0])[t * kWidth + i % kWidth];
    }
  }

  mutable std::atomic<int> calls = 0;
};

Tensor waves(Extents extents, double phase) {
  const Tensor x(DType::f32, std::move(extents));
  for (int64_t i = 0; i < x.size(); ++i) x.data<float>()[i] = static_cast<float>(std::sin(phase + 1.7 * i));
  return x;
}

/// Scale is used before a recurrence, and inside it.
Network network_with(const CustomOperationPtr& scale, const CustomOperationPtr& running_sum) {
  Network network;
  const auto add = [&](const std::string& operation, std::vector<int> inputs, Attributes attributes = {}) {
    const auto index = static_cast<int>(network.nodes.size());
    network.nodes.push_back({operation, std::to_string(index), "", std::move(inputs), std::move(attributes)});
    return index;
  };
  const auto scaled = [&](int x, double phase) {
    const int w = add("Parameter", {}, {{"value", waves({kWidth}, phase)}, {"dtype", DType::f32}, {"learnable", 1}});
    return scale ? add("Foreign", {x, w}, {{"code", scale}}) : add("ElementTimes", {x, w});
  };
  const int zero = network.add_constant("zero", DType::f32, {kWidth}, 0);
  const auto recur = [&](const std::function<int(int)>& next) {
    const int past = add("PastValue", {}, {{"offset", 1}});
    const int result = next(past);
    network.nodes[past].inputs = {result, zero};
    return result;
  };
  const int x = add("Input", {}, {{"shape", Ints{kWidth}}, {"dtype", DType::f32}, {"batch", 1}, {"axis", "time"}});
  const int h = recur([&](int past) { return add("Tanh", {add("Plus", {scaled(x, 1), scaled(past, 2)})}); });
  const int sums = running_sum ? add("Foreign", {h}, {{"code", running_sum}})
                               : recur([&](int past) { return add("Plus", {h, past}); });
  const int totals = running_sum
                         ? add("Foreign", {h}, {{"code", running_sum}, {"output", 1}})
                         : add("ReduceElements", {h}, {{"reductionOpName", "Sum"}, {"axis", special_axis::kSequence}});
  add("Sin", {add("ElementTimes", {sums, totals})});
  return network;
}

/// The criterion of each of some steps, and then the parameters.
Tensor train(const Network& network, const Device& device) {
  const UpdateRule descent = [](Update& update, std::span<const Learnable> parameters) {
    for (const Learnable& each : parameters) update.assign(each.value, each.value - each.gradient * 0.01);
  };
  TrainStep step(lower_to_module(network, {.criteria = {static_cast<int>(network.nodes.size()) - 1}}), device,
                 {.rule = descent});
  std::vector<double> numbers;
  for (const Ints& starts : {Ints{0, 4, 5, 11}, Ints{0, 2, 9}, Ints{0, 4, 5, 11}, Ints{0, 4, 5, 11}}) {
    const Tensor x = waves({starts.back(), kWidth}, 3);
    step.reset_totals();
    step.run({.inputs = {{x.dtype(), x.data(), x.extents(), starts}}});
    numbers.push_back(step.totals()[0].sum);
  }
  Network trained = network;
  store_parameters(step, trained);
  for (const int node : step.learnables())
    std::ranges::copy(trained.nodes[node].attributes.tensor("value").to_doubles(), std::back_inserter(numbers));
  return Tensor::copy_of(numbers.data(), DType::f64, {std::ssize(numbers)}, DType::f64);
}

void expect_as_built_in(const Device& device) {
  const auto running_sum = std::make_shared<RunningSum>();
  EXPECT_TRUE(is_close(train(network_with(std::make_shared<Scale>(), running_sum), device),
                       train(network_with(nullptr, nullptr), device), 1e-5));
  EXPECT_EQ(running_sum->calls, 4) << "once a step, for both results";
}

TEST(CustomOperation, TrainsAsBuiltInOnesDo) { expect_as_built_in(*open_device("cpu")); }

TEST(CustomOperation, TrainsOnADeviceWithAQueue) { expect_as_built_in(*open_late_device()); }

TEST(CustomOperation, TrainsOnAGpu) {
  if (const std::string reason = why_no_gpu(); !reason.empty()) GTEST_SKIP() << reason;
  expect_as_built_in(*open_device("gpu"));
}

}  // namespace
}  // namespace cntk::test
