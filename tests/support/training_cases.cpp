#include <algorithm>

#include "graph/rewrite.h"
#include "ops/conv_pool.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/shape_ops.h"
#include "ops/training.h"
#include "support/cases.h"
#include "support/learning.h"

namespace cntk::test {
namespace {

using Build = std::function<Values(Builder&)>;

/// The gradients of a model's weights. These depend on an input, as a step's do, so nothing can pack them ahead.
Case gradient_of(const std::string& name, const Build& build) {
  return {"gradient_of_" + name, [build](Builder& b) {
            const Learning learning(build(b));
            const Value factor = reshape(slice(b.batch({}), 0, 0, 1), {}) * (1.0 / 64) + 1;
            ValueMap<Value> computed;
            for (size_t i = 0; i < learning.weights.size(); ++i)
              computed[learning.weights[i]] = constant(learning.initial[i]) * factor;
            Values gradients = substitute(learning.gradients(learning.weights), computed);
            // One number may cancel to nothing, and then there is no scale to judge it by.
            std::erase_if(gradients, [](const Value& gradient) { return product(gradient.shape()) == 1; });
            return gradients;
          }};
}

// These are smooth: where rounding puts a number on the other side of a kink, gradients would differ by far more.

Value squash(const Value& x) { return call(Fn::tanh, {x}); }

Values convolutional_network(Builder& b) {
  const auto layer = [&](const Value& x, int64_t outputs, int64_t kernel, int64_t stride, int64_t groups = 1) {
    const int64_t inputs = x.dim(1).constant() / groups;
    const Dim size = floor_div(x.dim(2) - 1, stride) + 1;
    return conv(x, b.weights({outputs, inputs, kernel, kernel}, inputs * kernel * kernel),
                {{kernel, kernel}, {stride, stride}, {1, 1}, {kernel / 2, kernel / 2}, {size, size}}, groups);
  };
  const Value first = squash(layer(b.batch({3, 6, 6}), 16, 3, 1) + b.weights({16, 1, 1}, 4));
  const Value block = squash(layer(first, 16, 3, 1, 2) + layer(first, 16, 5, 1)) + first;
  const Value narrowed = squash(layer(block, 8, 3, 2) + layer(block, 8, 1, 2));
  const Value widened = conv(narrowed, b.weights({8, 4, 2, 2}, 8), {{2, 2}, {2, 2}, {1, 1}, {0, 0}, {6, 6}}, 1, true);
  return {pool(widened, {{3, 3}, {2, 2}, {1, 1}, {1, 1}, {3, 3}}, Pooling::average)};
}

Values wide_convolutions(Builder& b) {
  const Value first =
      squash(conv(b.batch({3, 9, 7}), b.weights({17, 3, 1, 1}, 3), {{1, 1}, {1, 1}, {1, 1}, {0, 0}, {9, 7}}));
  const Value padded = conv(first, b.weights({66, 17, 3, 3}, 153), {{3, 3}, {1, 1}, {1, 1}, {1, 2}, {9, 8}});
  const Value hidden = squash(padded + b.weights({66, 1, 1}, 4));
  return {conv(hidden, b.weights({16, 66, 3, 3}, 594), {{3, 3}, {1, 1}, {1, 1}, {0, 0}, {7, 6}})};
}

/// As CNTK pads a filter of even size, and TensorFlow one with steps of two; and with more before than after.
Values unevenly_padded_convolutions(Builder& b) {
  const Value x =
      squash(conv(b.batch({3, 8, 8}), b.weights({24, 3, 1, 1}, 3), {{1, 1}, {1, 1}, {1, 1}, {0, 0}, {8, 8}}));
  const auto layer = [&](const Value& from, const Window& window) {
    return conv(from, b.weights({24, 24, window.kernel[0], window.kernel[1]}, 200), window);
  };
  return {layer(x, {{3, 3}, {2, 2}, {1, 1}, {0, 0}, {4, 4}}), layer(x, {{4, 4}, {1, 1}, {1, 1}, {1, 2}, {8, 8}}),
          layer(x, {{3, 3}, {1, 1}, {1, 1}, {2, 2}, {9, 9}})};
}

Values perceptron(Builder& b) {
  const Value hidden = squash(matmul(b.sequences({330}).frames, b.matrix(330, 400)) + b.weights({400}, 4));
  return {matmul(hidden, transpose(b.weights({7, 400}, 400), {1, 0}))};
}

Values column_statistics(Builder& b, const Shape& sample) {
  const Value x = b.sequences(sample).frames * 0.25 + 40;
  const Value gradient = b.sequences(sample).frames;
  const Values statistics = moments(x);
  const Values sums = column_sums(gradient, x, b.weights({sample.back().constant()}) + 40);
  const Value mapped = squash(gradient) * b.sequences(sample).frames;
  const Values of_mapped = column_sums(mapped, x, statistics[0]);
  return {statistics[0], statistics[1], sums[0], sums[1], column_sums(gradient), of_mapped[0], of_mapped[1], mapped};
}

Values pooling_gradients(Builder& b) {
  const Value x = b.batch({9, 8, 16});
  const Value gradient = b.batch({5, 4, 16});
  const Attributes window = Window{{3, 3}, {2, 2}, {1, 1}, {1, 1}, {5, 4}}.attributes();
  const auto backward = [&](int average, int counts) {
    return apply(op::pool_gradient, {x, gradient}, window.with("average", average).with("count_padding", counts));
  };
  const Attributes vast = Window{{17, 16}, {1, 1}, {1, 1}, {5, 6}, {5, 4}}.attributes().with("count_padding", 0);
  return {backward(0, 0), backward(1, 0), backward(1, 1),
          apply(op::pool_gradient, {x, gradient}, vast.with("average", 0))};
}

}  // namespace

void add_training_cases(std::vector<Case>& cases) {
  for (const char* name : {"lstm_50", "gru", "gru_reset_first", "projected_lstm", "attention", "embedding_by_index"})
    cases.push_back(gradient_of(name, std::ranges::find(cases, name, &Case::name)->build));
  cases.push_back(gradient_of("convolutional_network", convolutional_network));
  cases.push_back(gradient_of("wide_convolutions", wide_convolutions));
  cases.push_back(gradient_of("unevenly_padded_convolutions", unevenly_padded_convolutions));
  cases.push_back(gradient_of("perceptron", perceptron));
  for (const Shape& sample : {Shape{150, 16}, Shape{7, 3}, Shape{1101}}) {
    cases.push_back(
        {"columns_" + sample.back().to_string(), [sample](Builder& b) { return column_statistics(b, sample); }});
  }
  cases.push_back({"pooling_gradients", pooling_gradients});
}

}  // namespace cntk::test
