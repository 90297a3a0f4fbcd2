// Every rule against central differences, in double precision and with the reference interpreter.

#include "autodiff/gradient.h"

#include <cmath>

#include "autodiff/markers.h"
#include "ops/elementwise.h"
#include "ops/evaluate.h"
#include "ops/matmul.h"
#include "ops/metrics.h"
#include "ops/recurrent.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "ops/training.h"
#include "support/cases.h"
#include "support/checks.h"
#include "support/learning.h"

namespace cntk::test {
namespace {

constexpr double kStep = 4e-7;

std::vector<double> random_numbers(int64_t count, double limit, std::mt19937& random) {
  std::vector<double> numbers(count);
  for (double& number : numbers) number = std::uniform_real_distribution(-limit, limit)(random);
  return numbers;
}

Tensor moved(const Tensor& x, const std::vector<double>& direction, double distance) {
  const Tensor result(DType::f64, x.extents());
  for (int64_t i = 0; i < x.size(); ++i) result.data<double>()[i] = x.data<double>()[i] + direction[i] * distance;
  return result;
}

/// Along a random direction for each weight and each real input.
void expect_numerical_gradients(const Case& entry) {
  SCOPED_TRACE(entry.name);
  const ModelGraph model = entry.model(DType::f64);
  const Learning learning(model.graph.outputs);
  if (!learning.loss) return;
  Feeds feeds(model, {4, 2, 5});
  Values inputs = model.graph.inputs;
  inputs.insert(inputs.end(), learning.weights.begin(), learning.weights.end());
  feeds.tensors.insert(feeds.tensors.end(), learning.initial.begin(), learning.initial.end());

  std::mt19937 random(1);  // NOLINT(cert-msc*,bugprone-random-generator-seed): the same every time
  for (size_t i = 0; i < inputs.size(); ++i) {
    // The table's numbers often tie, or lie on a kink.
    Tensor& x = feeds.tensors[i];
    if (x.dtype() == DType::f64) x = moved(x, random_numbers(x.size(), 1e-2, random), 1);
  }
  Values variables = inputs;
  std::erase_if(variables, [](const Value& input) { return input.dtype() != DType::f64; });
  const std::vector<Tensor> gradients = evaluate({inputs, learning.gradients(variables)}, feeds.tensors, feeds.sizes);

  for (size_t i = 0; i < variables.size(); ++i) {
    const size_t position = std::ranges::find(inputs, variables[i]) - inputs.begin();
    const std::vector<double> direction = random_numbers(gradients[i].size(), 1, random);
    const auto loss_at = [&](double distance) {
      std::vector<Tensor> tensors = feeds.tensors;
      tensors[position] = moved(tensors[position], direction, distance);
      return evaluate({inputs, {learning.loss}}, tensors, feeds.sizes)[0].at(0);
    };
    double slope = 0;
    for (int64_t k = 0; k < gradients[i].size(); ++k) slope += gradients[i].at(k) * direction[k];
    const double rounding = 1e-14 * (1 + std::abs(loss_at(0))) / kStep;
    EXPECT_NEAR(slope, (loss_at(kStep) - loss_at(-kStep)) / (2 * kStep), 1e-6 * (1 + std::abs(slope)) + rounding)
        << "input " << position << " of " << to_string(variables[i].type());
  }
}

TEST(Gradient, OfEveryScalarFunction) {
  constexpr int64_t kPoints = 200;
  std::mt19937 random(1);  // NOLINT(cert-msc*,bugprone-random-generator-seed): the same every time
  const Tensor origin = Tensor::filled(DType::f64, {kPoints}, 0);
  for (auto number = static_cast<int>(Fn::neg); number <= static_cast<int>(Fn::clip); ++number) {
    const auto fn = static_cast<Fn>(number);
    if (fn == Fn::shift_left || fn == Fn::shift_right) continue;  // They are only for integers.
    Values operands;
    std::vector<Tensor> points;
    for (int i = 0; i < info_of(fn).operands; ++i) {
      operands.push_back(input({DType::f64, {kPoints}}));
      points.push_back(moved(origin, random_numbers(kPoints, 3.5, random), 1));
    }
    const Graph graph = gradient({operands, {call(fn, operands)}}, operands);
    const std::vector<Tensor> exact = evaluate(graph, points, {});
    for (size_t i = 0; i < operands.size(); ++i) {
      const auto values_at = [&](double distance) {
        std::vector<Tensor> tensors = points;
        tensors[i] = moved(points[i], std::vector<double>(kPoints, 1), distance);
        return evaluate(graph, tensors, {})[0];
      };
      const Tensor after = values_at(kStep);
      const Tensor before = values_at(-kStep);
      int within_domain = 0;
      for (int64_t k = 0; k < kPoints; ++k) {
        if (!std::isfinite(exact[0].at(k))) continue;
        ++within_domain;
        const double slope = (after.at(k) - before.at(k)) / (2 * kStep);
        ASSERT_NEAR(exact[i + 1].at(k), slope, 1e-6 * (1 + std::abs(slope) + std::abs(exact[0].at(k))))
            << info_of(fn).name << ", operand " << i << " at " << points[i].at(k);
      }
      EXPECT_GT(within_domain, kPoints / 10) << info_of(fn).name;
    }
  }
}

TEST(Gradient, OfTheTablesLayersAndSequences) {
  std::vector<Case> cases;
  add_arithmetic_cases(cases);
  add_layer_cases(cases);
  add_sequence_cases(cases);
  for (const Case& entry : cases) {
    if (entry.name.starts_with("function_")) continue;  // They leave their domains.
    EXPECT_NO_THROW(expect_numerical_gradients(entry)) << entry.name;
  }
}

TEST(Gradient, OfStacksInCudnnsOrder) {
  for (const auto& [cell, gates] : {std::pair{"lstm", 4}, {"gru", 3}, {"rnnTanh", 1}, {"rnnReLU", 1}}) {
    expect_numerical_gradients({cell, [&](Builder& b) {
                                  // Two layers of two directions, with 5 inputs and 3 units.
                                  const int64_t size = int64_t{gates} * 3 * 2 * (5 + 3 + 6 + 3 + 4);
                                  return Values{cudnn_stack(b.sequences({5}), b.weights({size}, 5), cell, 2, 3, true)};
                                }});
  }
}

TEST(Gradient, OfBatchNormalization) {
  expect_numerical_gradients({"moments", [](Builder& b) {
                                const Value x = b.sequences({4, 3}).frames;
                                const Values statistics = moments(x);
                                const Value factors = b.weights({3}) / call(Fn::sqrt, {statistics[1] + 1e-5});
                                return Values{rescale(x, statistics[0], factors, b.weights({3}))};
                              }});
}

TEST(Gradient, OfConnectionistTemporalClassification) {
  for (const int64_t delay : {-1, 1}) {
    expect_numerical_gradients({"ctc", [&](Builder& b) {
                                  const Sequences x = b.sequences({4});
                                  // The sequences have 4, 2 and 5 frames. Two repeat a label.
                                  const Value labels = constant(Tensor::of({1, -1, 1, -1, 2, -1, 0, 2, -1, 2, -1}));
                                  const Value each = gather(labels, iota(x.axis.frames));
                                  return Values{ctc_loss({log_softmax(x.frames), x.axis}, each, 3, delay)};
                                }});
  }
}

TEST(Gradient, OfSparseRows) {
  expect_numerical_gradients({"lookup", [](Builder& b) {
                                const Value rows = densify(constant(Tensor::of({0, 2, 2, 5})),
                                                           constant(Tensor::of({4, 1, 1, 0, 1})), b.weights({5}), 6);
                                return Values{matmul(rows, b.matrix(6, 3)), rows};
                              }});
}

}  // namespace
}  // namespace cntk::test
