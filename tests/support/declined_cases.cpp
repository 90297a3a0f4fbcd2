// Nodes that a device accepts, at sizes that its library or its tuned kernel then declines.

#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "ops/training.h"
#include "support/cases.h"
#include "support/windows.h"

namespace cntk::test {
namespace {

/// With a bias, a residual and an activation, all of which get fused into it.
Value whole_layer(Builder& b, const Value& x, const Value& weights, const Window& window, const Convolution& c) {
  const Value sum = conv(x, weights, window, c.groups, c.transposed) + b.weights({c.outputs, 1, 1});
  return call(Fn::tanh, {sum + move_axis(b.batch(window.output + Shape{c.outputs}), -1, 1)});
}

void add_convolutions(std::vector<Case>& cases) {
  for (const Convolution& c :
       std::vector<Convolution>{{"of_nothing", 16, 16, {0, 5}, {3, 3}, 1, 2, 4},
                                {"of_nothing_in_groups", 4, 6, {3, 0}, {2, 2}, 1, 2, 2, 1, 2},
                                {"of_nothing_depthwise", 8, 8, {0, 0}, {3, 3}, 1, 2, 2, 1, 8},
                                {"of_nothing_transposed", 4, 6, {0, 3}, {4, 4}, 1, 0, 0, 1, 1, true},
                                {"that_stops_short", 16, 16, {9, 8}, {3, 3}, 1, 1, -2},
                                {"that_stops_short_in_groups", 8, 6, {9, 10}, {2, 3}, 2, 0, -3, 1, 2},
                                {"transposed_beyond_its_reach", 6, 4, {3, 4}, {2, 2}, 2, 0, -3, 2, 2, true},
                                {"with_windows_in_the_padding", 6, 4, {2, 3}, {2, 2}, 2, 5, 4, 1, 2}}) {
    cases.push_back({"declined_convolution_" + c.name, [c](Builder& b) {
                       const Value x = image_for(b, c);
                       const Window window = window_over(x, c);
                       Values results{whole_layer(b, x, weights_for(b, c), window, c),
                                      whole_layer(b, x, b.computed(weights_for(b, c)), window, c)};
                       if (c.transposed) return results;
                       const Value gradient = b.batch(window.output + Shape{c.outputs});
                       results.push_back(apply(op::conv_weight_gradient, {move_axis(x, 1, -1), gradient},
                                               window.attributes().with("groups", c.groups).with("transposed", 0)));
                       return results;
                     }});
  }
}

void add_poolings(std::vector<Case>& cases) {
  for (const Convolution& c : std::vector<Convolution>{{"past_the_end", 16, 0, {6, 6}, {2, 2}, 3, 0, 2},
                                                       {"before_the_start", 3, 0, {7}, {2}, 2, 3, 0},
                                                       {"between_its_taps", 4, 0, {1, 1}, {4, 4}, 1, 3, 3, 2},
                                                       {"that_stops_short", 8, 0, {9, 8}, {2, 2}, 2, 0, -3},
                                                       {"of_nothing", 4, 0, {0, 4}, {2, 2}, 1, 1, 1}}) {
    cases.push_back({"declined_pooling_" + c.name, [c](Builder& b) {
                       const Value x = b.batch(to_shape(c.size) + Shape{c.inputs});
                       const Window window = window_over(move_axis(x, -1, 1), c);
                       const Value gradient = b.batch(window.output + Shape{c.inputs});
                       Values results;
                       for (const auto& [average, counts] : {std::pair(0, 0), {1, 0}, {1, 1}}) {
                         const Attributes kind =
                             window.attributes().with("average", average).with("count_padding", counts);
                         results.push_back(apply(op::pool_nhwc, {x}, kind));
                         results.push_back(apply(op::pool_gradient, {x, gradient}, kind));
                       }
                       return results;
                     }});
  }
}

}  // namespace

void add_declined_cases(std::vector<Case>& cases) {
  add_convolutions(cases);
  add_poolings(cases);
  cases.push_back({"declined_products_of_nothing", [](Builder& b) {
                     const Value none = b.batch({0});
                     const Value layer = dense(none, b.computed(b.weights({0, 5})), b.weights({5}));
                     return Values{call(Fn::tanh, {layer + b.batch({5})}), matmul(b.batch({3, 0}), b.batch({0, 4})),
                                   gemm(none, b.computed(b.weights({6, 0})), false, true)};
                   }});
  cases.push_back({"declined_reductions", [](Builder& b) {
                     const Value none = b.batch({0, 20});
                     const Value few = b.batch({3, 2});
                     return Values{reduce(none, "sum", {1}), reduce(none, "mean", {1}), reduce(few, "max", {1}),
                                   call(Fn::exp, {reduce(none, "max", {1})})};
                   }});
}

}  // namespace cntk::test
