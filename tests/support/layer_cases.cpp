#include "ops/conv_pool.h"
#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/matmul.h"
#include "ops/normalization.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "support/cases.h"
#include "support/windows.h"

namespace cntk::test {
namespace {

Value normalized(Builder& b, const Value& x) {
  Extents channels(x.rank() - 1, 1);
  channels[0] = x.dim(1).constant();
  return batch_normalize(x, b.positive(channels), b.weights(channels), b.weights(channels), b.positive(channels), 1e-5);
}

Value relu(const Value& x) { return call(Fn::relu, {x}); }

void add_convolutions(std::vector<Case>& cases) {
  for (const Convolution& c :
       std::vector<Convolution>{{"first_layer", 3, 16, {12, 10}, {3, 3}, 1, 1, 1},
                                {"large_first_layer", 3, 24, {11, 14}, {7, 5}, 2, 3, 2},
                                {"aligned", 16, 32, {8, 8}, {3, 3}, 1, 1, 1},
                                {"tiled_by_terms", 240, 16, {7, 5}, {3, 3}, 1, 1, 1},
                                {"tiled_with_edges", 19, 70, {13, 30}, {3, 3}, 1, 0, 1},
                                {"long_line", 20, 9, {450}, {7}, 1, 9, 9, 3},
                                {"long_runs", 200, 5, {3, 4}, {2, 3}, 1, 1, 1},
                                {"deep", 136, 72, {5, 7}, {3, 2}, 1, 1, 0},
                                {"aligned_line", 8, 16, {40}, {5}, 2, 3, 1, 2},
                                {"odd_channels", 5, 7, {9, 6}, {3, 2}},
                                {"strided", 16, 24, {10, 10}, {3, 3}, 2, 1, 1},
                                {"even_kernel", 8, 8, {7, 7}, {4, 4}, 1, 1, 2},
                                {"pointwise", 24, 40, {5, 5}, {1, 1}, 2},
                                {"dilated", 8, 8, {11, 9}, {3, 3}, 1, 2, 2, 2},
                                {"grouped", 16, 32, {6, 6}, {3, 3}, 1, 1, 1, 1, 2},
                                {"groups_of_4", 44, 44, {7, 5}, {3, 3}, 1, 1, 1, 1, 11},
                                {"groups_of_8", 24, 24, {9, 8}, {3, 3}, 2, 1, 1, 1, 3},
                                {"groups_of_16", 32, 32, {19}, {5}, 1, 4, 4, 2, 2},
                                {"wide_groups", 10, 140, {4, 5}, {1, 1}, 1, 0, 0, 1, 2},
                                {"thin", 37, 3, {6, 7}, {3, 3}, 2, 1, 1},
                                {"thin_groups", 120, 12, {9}, {4}, 2, 1, 1, 1, 2},
                                {"tiled_line", 50, 70, {45}, {7}, 1, 3, 3},
                                {"tiled_dilated_line", 64, 48, {47}, {3}, 1, 3, 3, 3},
                                {"tiled_columns", 64, 64, {11, 3}, {3, 1}, 1, 1, 1},
                                {"tiled_in_pieces", 20, 40, {8, 7}, {5, 6}, 1, 2, 2},
                                {"tiled_dilated", 32, 32, {7, 15}, {3, 3}, 1, 2, 2, 2},
                                {"tiled_volume", 17, 32, {3, 4, 7}, {2, 3, 3}, 1, 1, 1},
                                {"atrous", 33, 70, {5, 9}, {3, 3}, 1, 6, 6, 6},
                                {"depthwise", 24, 24, {7, 7}, {3, 3}, 2, 1, 1, 1, 24},
                                {"depthwise_mostly_padding", 75, 75, {2, 3}, {3, 5}, 1, 4, 5, 1, 75},
                                {"depthwise_volume", 9, 9, {5, 4, 19}, {3, 2, 3}, 2, -1, 3, 2, 9},
                                {"depthwise_large", 40, 40, {9, 21}, {7, 7}, 1, 3, 3, 1, 40},
                                {"skipping", 4, 4, {9, 9}, {1, 1}, 3, -1, 0},
                                {"line", 6, 10, {17}, {5}, 2, 2, 2},
                                {"volume", 4, 8, {5, 4, 6}, {3, 2, 3}, 1, 1, 0},
                                {"four_axes", 1, 2, {3, 3, 4, 3}, {2, 2, 3, 1}},
                                {"transposed", 16, 8, {5, 4}, {4, 4}, 2, 1, 1, 1, 1, true},
                                {"transposed_in_single_steps", 6, 20, {5, 7}, {3, 2}, 1, 1, 0, 2, 1, true},
                                {"transposed_even_kernel", 8, 8, {6, 6}, {4, 4}, 1, 2, 1, 1, 1, true},
                                {"transposed_with_unequal_phases", 8, 5, {4, 5}, {5, 4}, 3, 1, 2, 1, 1, true},
                                {"transposed_with_gaps", 5, 8, {3, 4, 2}, {1, 3, 2}, 2, 0, -1, 1, 1, true},
                                {"transposed_cropping", 17, 24, {9, 7}, {1, 1}, 1, 2, 1, 1, 1, true},
                                {"transposed_uneven", 6, 4, {4, 4}, {3, 3}, 2, 1, 0, 1, 2, true}}) {
    cases.push_back({"convolution_" + c.name,
                     [c](Builder& b) { return Values{relu(normalized(b, convolve(b, image_for(b, c), c)))}; }});
  }
  cases.push_back({"convolution_free_size", [](Builder& b) {
                     return Values{
                         call(Fn::tanh, {convolve(b, b.batch({8, Dim::symbol("height"), Dim::symbol("width")}),
                                                  {"", 8, 8, {}, {3, 3}, 2, 1, 1})})};
                   }});
  cases.push_back({"inverted_residual", [](Builder& b) {
                     const Convolution widen{"", 12, 40, {9, 10}, {1, 1}};
                     const Convolution halve{"", 40, 40, {}, {5, 5}, 2, 2, 2, 1, 40};
                     const Convolution spread{"", 40, 40, {}, {3, 3}, 1, 2, 2, 2, 40};
                     const Convolution line{"", 6, 6, {23}, {3}, 1, 1, 1, 1, 6};
                     const Value wide = call(Fn::relu6, {convolve(b, image_for(b, widen), widen)});
                     const Value x = call(Fn::hard_swish, {normalized(b, convolve(b, wide, halve))});
                     return Values{convolve(b, x, spread) + x, convolve(b, image_for(b, line), line)};
                   }});
  cases.push_back({"convolutions_with_group_norms", [](Builder& b) {
                     const auto in_groups = [&](const Value& x, int64_t groups) {
                       const int64_t channels = x.dim(1).constant();
                       const Value rows = reshape(x, {x.dim(0), groups, x.dim(2) * x.dim(3) * (channels / groups)});
                       return reshape(normalize(rows, 1e-5, true), x.shape()) * b.positive({channels, 1, 1}) +
                              b.weights({channels, 1, 1});
                     };
                     const Value image = b.batch({3, Dim::symbol("height"), 150});
                     const Value first = in_groups(convolve(b, image, {"", 3, 42, {}, {1, 1}}) + 3, 6);
                     return Values{in_groups(convolve(b, call(Fn::tanh, {first}), {"", 42, 5, {}, {1, 1}}), 5)};
                   }});
  cases.push_back({"densely_connected", [](Builder& b) {
                     Values features{convolve(b, b.batch({3, 5, 4}), {"", 3, 8, {}, {1, 1}})};
                     for (int64_t channels = 8; channels < 28; channels += 4)
                       features.push_back(
                           convolve(b, call(Fn::tanh, {concat(features, 1)}), {"", channels, 4, {}, {1, 1}}));
                     return Values{concat(features, 1), concat({features[0], features[2], features[3]}, 1)};
                   }});
  cases.push_back({"u_net", [](Builder& b) {
                     const Convolution first{"", 3, 18, {8, 10}, {3, 3}, 1, 1, 1};
                     const Convolution each{"", 18, 18, {}, {3, 3}, 1, 1, 1, 1, 18};
                     const Convolution back{"", 18, 6, {}, {2, 2}, 2, 0, 0, 1, 1, true};
                     const Value x = convolve(b, image_for(b, first), first);
                     const Value pooled = pool(x, window_over(x, {"", 0, 0, {}, {3, 3}, 2, 1, 1}), Pooling::max);
                     const Value inner = convolve(b, call(Fn::silu, {convolve(b, pooled, each)}), back);
                     return Values{
                         convolve(b, concat({x, inner, call(Fn::sin, {convolve(b, x, {"", 18, 2, {}, {1, 1}})})}, 1),
                                  {"", 26, 5, {}, {1, 1}})};
                   }});
  cases.push_back({"shuffles", [](Builder& b) {
                     const auto pointwise = [&](const Value& x, int64_t outputs) {
                       return convolve(b, x, {"", x.dim(1).constant(), outputs, {}, {1, 1}});
                     };
                     const Value image = b.batch({3, Dim::symbol("height"), 5});
                     const Dim &batch = image.dim(0), &height = image.dim(2);
                     const Value joined = relu(normalized(b, concat({pointwise(image, 20), pointwise(image, 16)}, 1)));
                     const Value halves = reshape(joined, {batch, 2, 18, height, 5});
                     const Value mixed = reshape(transpose(halves, {0, 2, 1, 3, 4}), joined.shape());
                     const Value cells = reshape(pointwise(slice(mixed, 1, 4, 30), 12), {batch, 3, 2, 2, height, 5});
                     const Value large = reshape(transpose(cells, {0, 1, 4, 2, 5, 3}), {batch, 3, height * 2, 10});
                     const Value tokens = flatten_from(pointwise(call(Fn::tanh, {large}), 7), 2);
                     return Values{move_axis(tokens, 1, 2)};
                   }});
  cases.push_back({"signal_with_instance_norm", [](Builder& b) {
                     const Value x = convolve(b, b.batch({2, 30}), {"", 2, 18, {}, {4}, 2});
                     const Value normal = normalize(x, 1e-5, true) * b.positive({18, 1});
                     const Value mish = normal * call(Fn::tanh, {call(Fn::log_add_exp, {normal * 9, number(x, 0)})});
                     return Values{convolve(b, mish, {"", 18, 4, {}, {1}})};
                   }});
  cases.push_back({"residual_network", [](Builder& b) {
                     const Convolution same{"", 16, 16, {8, 8}, {3, 3}, 1, 1, 1};
                     const Value x = relu(convolve(b, image_for(b, same), same));
                     const Value block =
                         relu(normalized(b, convolve(b, relu(normalized(b, convolve(b, x, same))), same)) + x);
                     const Value pooled = pool(block, window_over(block, {"", 0, 0, {}, {2, 2}, 2}), Pooling::max);
                     return Values{matmul(flatten_from(pooled, 1), b.matrix(256, 10)) + b.weights({10})};
                   }});
}

void add_poolings(std::vector<Case>& cases) {
  for (const Convolution& c : std::vector<Convolution>{{"padded", 16, 0, {9, 8}, {3, 3}, 2, 1, 1},
                                                       {"overhanging", 3, 0, {7, 7}, {2, 2}, 2, 0, 1},
                                                       {"of_lines", 3, 0, {9, 8}, {4, 1}},
                                                       {"line", 5, 0, {12}, {4}, 3},
                                                       {"past_the_end", 20, 0, {6, 6}, {2, 2}, 3, 0, 2},
                                                       {"dilated", 35, 0, {7, 12}, {2, 3}, 1, 1, 2, 2},
                                                       {"global", 7, 0, {9, 30}, {9, 30}},
                                                       {"volume", 2, 0, {4, 5, 4}, {2, 3, 2}}}) {
    cases.push_back({"pooling_" + c.name, [c](Builder& b) {
                       const Value x = image_for(b, c);
                       const Window window = window_over(x, c);
                       const Value largest = pool(x, window, Pooling::max);
                       return Values{largest, pool(x, window, Pooling::average),
                                     pool(x, window, Pooling::average_with_padding), max_unpool(largest, x, window)};
                     }});
  }
  cases.push_back({"pooling_regions", [](Builder& b) {
                     return Values{roi_pool(b.batch({3, 9, 11}), (b.batch({4, 4}) + 2) * 8, 2, 3, 0.25)};
                   }});
}

void add_products(std::vector<Case>& cases) {
  for (const auto& [inputs, outputs] :
       std::vector<std::pair<int, int>>{{1, 1}, {7, 3}, {64, 128}, {300, 129}, {333, 6}, {1100, 70}}) {
    cases.push_back({"dense_" + std::to_string(inputs), [inputs, outputs](Builder& b) {
                       return Values{matmul(b.batch({inputs}), b.matrix(inputs, outputs)) + b.weights({outputs})};
                     }});
  }
  for (const Fn fn : {Fn::relu, Fn::sigmoid, Fn::tanh, Fn::elu}) {
    cases.push_back({"dense_with_" + std::string(info_of(fn).name), [fn](Builder& b) {
                       const Value hidden =
                           call(fn, {normalized(b, matmul(b.batch({40}) * 0.5 + 1, b.matrix(40, 48)))});
                       return Values{matmul(call(fn, {matmul(hidden, b.matrix(48, 48)) + hidden}), b.matrix(48, 5))};
                     }});
  }
  cases.push_back({"feed_forward_block", [](Builder& b) {
                     const Value x = matmul(b.batch({29, 8}), b.matrix(8, 136));
                     const Value wide = call(Fn::gelu, {matmul(x, b.matrix(136, 264)) + b.weights({264}, 4)});
                     return Values{matmul(matmul(wide, b.matrix(264, 136)) + x, b.matrix(136, 3))};
                   }});
  cases.push_back({"sibling_layers", [](Builder& b) {
                     const Value x = b.batch({3, 32});
                     return Values{call(Fn::exp, {matmul(x, b.matrix(32, 20))}) *
                                   call(Fn::sin, {matmul(x, b.matrix(32, 20))})};
                   }});
  cases.push_back({"computed_operands", [](Builder& b) {
                     const Value x = b.batch({2, 12, 40});
                     const Value weights = softmax(matmul(x, transpose(b.batch({2, 12, 40}), {0, 1, 3, 2})) * 0.125);
                     return Values{matmul(weights, x), matmul(b.matrix(5, 12), x)};
                   }});
  cases.push_back({"joint_projection", [](Builder& b) {
                     const Value x = matmul(b.batch({7, 10}), b.matrix(10, 48));
                     const Value heads = transpose(reshape(x, {x.dim(0), 7, 3, 2, 8}), {2, 0, 3, 1, 4});
                     const auto part = [&](int i) { return squeeze(slice(heads, 0, i, 1), 0); };
                     const Value mixed = matmul(softmax(matmul(part(0), move_axis(part(1), 2, 3))), part(2));
                     return Values{flatten_from(move_axis(mixed, 1, 2), 2)};
                   }});
  cases.push_back({"embedding", [](Builder& b) {
                     const Value words = b.sequences({200}, true).frames;
                     return Values{matmul(matmul(words, b.matrix(200, 24)), b.matrix(24, 37)) + b.weights({37}),
                                   words * 2};
                   }});
  cases.push_back({"embedding_by_index", [](Builder& b) {
                     const Value rows = gather(b.weights({20, 6}), checked_index(b.batch({3}) * 8, 20, true));
                     const Value loose = gather(b.weights({9, 6}), cast(b.batch({}) * 8, DType::i64));
                     const auto layer = [&](const Value& x) { return matmul(x, b.matrix(6, 11)) + b.weights({11}); };
                     return Values{layer(reshape(transpose(rows, {1, 0, 2}), {rows.dim(0) * 3, 6})), layer(loose),
                                   gather(b.weights({9, 264}), cast(b.batch({}) * 8, DType::i64))};
                   }});
  cases.push_back({"one_hot_product", [](Builder& b) {
                     return Values{
                         matmul(one_hot(cast(b.batch({2}) * 8, DType::i64), 12, b.dtype), b.weights({12, 9}))};
                   }});
}

}  // namespace

void add_layer_cases(std::vector<Case>& cases) {
  add_convolutions(cases);
  add_poolings(cases);
  add_products(cases);
}

}  // namespace cntk::test
