// NaN and infinity go just where the definitions send them.

#include <cmath>

#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "support/cases.h"
#include "support/windows.h"

namespace cntk::test {
namespace {

/// About one pixel in 85 has NaN or an infinity, in a third of its channels.
Value spoilt(Builder& b, Value x) {
  Shape pixels = axes_of(x.shape(), 1);
  pixels[0] = 1;
  const Value draws = b.batch(pixels);
  const Value is_chosen = call(Fn::less, {x, number(x, -0.7)});
  for (const auto& [draw, special] : {std::pair(0.5, double{NAN}), {1.0, HUGE_VAL}, {1.5, -HUGE_VAL}})
    x = call(Fn::select, {call(Fn::equal, {draws, number(x, draw)}) * is_chosen, number(x, special), x});
  return x;
}

/// A weight of zero would only make NaN of an infinity.
Value nonzero(const Value& weights) { return weights + 1.0 / 4096; }

void add(std::vector<Case>& cases, const std::string& name, const std::function<Values(Builder&)>& build) {
  cases.push_back({.name = "spoilt_" + name, .build = build, .is_spoilt = true});
}

}  // namespace

void add_non_finite_cases(std::vector<Case>& cases) {
  for (const Convolution& c :
       std::vector<Convolution>{{"tiled", 16, 70, {13, 10}, {3, 3}, 1, 1, 1},
                                {"tiled_by_terms", 240, 16, {7, 9}, {3, 3}, 1, 1, 1},
                                {"tiled_dilated_line", 64, 64, {140}, {5}, 1, 4, 4, 2},
                                {"small_groups", 20, 20, {12, 14}, {3, 3}, 1, 1, 1, 1, 5},
                                {"thin", 21, 2, {12, 14}, {3, 3}, 1, 1, 1},
                                {"atrous", 32, 20, {9, 10}, {3, 3}, 1, 5, 5, 5},
                                {"of_colours", 3, 8, {12, 14}, {5, 5}, 2, 2, 2},
                                {"depthwise", 8, 8, {12, 14}, {3, 3}, 1, 1, 1, 1, 8},
                                {"transposed", 8, 8, {9, 8}, {3, 3}, 2, 1, 0, 1, 1, true},
                                {"transposed_in_single_steps", 16, 16, {9, 8}, {3, 3}, 1, 1, 1, 1, 1, true},
                                {"transposed_with_gaps", 4, 6, {30}, {2}, 3, 0, 0, 1, 1, true},
                                {"transposed_in_groups", 8, 4, {7, 8}, {3, 2}, 2, 0, 0, 2, 2, true}}) {
    add(cases, "convolution_" + c.name, [c](Builder& b) {
      const Value x = spoilt(b, image_for(b, c));
      const auto layer = [&](const Value& weights) {
        return conv(x, weights, window_over(x, c), c.groups, c.transposed);
      };
      const Value plain = layer(nonzero(weights_for(b, c)));
      const Value residual = move_axis(b.batch(axes_of(plain.shape(), 2) + Shape{c.outputs}), -1, 1);
      return Values{plain, layer(b.computed(nonzero(weights_for(b, c)))),
                    call(Fn::relu, {layer(nonzero(weights_for(b, c))) + 0.25 + residual})};
    });
  }
  add(cases, "pooling", [](Builder& b) {
    const Convolution c{"", 20, 0, {11, 12}, {3, 2}, 2, 1, 1};
    const Value x = spoilt(b, image_for(b, c));
    const Value lowest = call(Fn::select, {call(Fn::less, {x, number(x, 1.5)}), number(x, -HUGE_VAL), x});
    return Values{pool(x, window_over(x, c), Pooling::max),
                  pool(lowest, window_over(x, c), Pooling::max),
                  pool(x, window_over(x, c), Pooling::average),
                  global_pool(x, "max"),
                  global_pool(x, "mean"),
                  reduce(flatten_from(x, 2), "max", {2}),
                  reduce(x, "log_sum_exp", {3}),
                  reduce(lowest, "log_sum_exp", {3})};
  });
  add(cases, "short_rows", [](Builder& b) {
    const Value x = move_axis(spoilt(b, b.batch({6, 200})), 1, 2);
    return Values{softmax(x),          log_softmax(x),     top_k(x, -1, 5, true)[1], call(Fn::log_add_exp, {x, x * 2}),
                  call(Fn::tanh, {x}), call(Fn::elu, {x}), call(Fn::exp, {x * 60})};
  });
  add(cases, "dense", [](Builder& b) {
    const Value x = move_axis(spoilt(b, b.batch({24, 50})), 1, 2);
    const Value infinite = call(Fn::select, {b.batch({50, 1}), number(x, 1), number(x, HUGE_VAL)});
    const Value bounded = call(Fn::tanh, {matmul(concat({infinite, b.batch({50, 7})}, 2), nonzero(b.matrix(8, 13)))});
    return Values{call(Fn::relu, {matmul(x, nonzero(b.matrix(24, 40))) + b.weights({40})}),
                  matmul(bounded, b.matrix(13, 8))};
  });
  add(cases, "factors_of_layers", [](Builder& b) {
    // No sum is near 0, so rounding can't change its sign.
    const auto product = [&] {
      return matmul(call(Fn::abs, {b.batch({2})}) * 0.125 + 1,
                    constant(Tensor::of({3, 2, -3, -1, -1, 1}).reshaped({2, 3}).converted(b.dtype)));
    };
    const Value numbers = constant(Tensor::of({0, 1, 0}).converted(b.dtype));
    return Values{product() / numbers, call(Fn::tanh, {product() * (number(numbers, 1) / numbers)})};
  });
}

}  // namespace cntk::test
