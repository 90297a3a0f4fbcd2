// What exporters spell out, and quantised layers.

#include <cmath>
#include <numbers>

#include "ops/block_quantized.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/quantized.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "passes/rules.h"
#include "support/cases.h"

namespace cntk::test {
namespace {

Value linear(Builder& b, const Value& x, int64_t outputs) {
  return matmul(x, b.matrix(x.dim(-1).constant(), outputs)) + b.weights({outputs}, 4);
}

Value raised(const Value& x, double power) { return call(Fn::pow, {x, number(x, power)}); }
Value clipped(const Value& x, double low, double high) { return call(Fn::clip, {x, number(x, low), number(x, high)}); }

Value layer_norm(Builder& b, const Value& x, int axis = -1) {
  Extents channels(axis < 0 ? 1 : x.rank() - axis, 1);
  channels[0] = x.dim(axis).constant();
  const Value centered = x - reduce(x, "mean", {axis});
  return centered / call(Fn::sqrt, {reduce(raised(centered, 2), "mean", {axis}) + 1e-5}) * b.positive(channels) +
         b.weights(channels);
}

Value gelu(const Value& x) { return x * (call(Fn::erf, {x / number(x, std::numbers::sqrt2)}) + 1) * 0.5; }

void add_activations_and_normalizations(std::vector<Case>& cases) {
  cases.push_back({"spelled_activations", [](Builder& b) {
                     const auto next = [&] { return linear(b, b.batch({19}) * 2, 70); };
                     const Value cubed = next();
                     const Value gated = next();
                     const Value hard = next();
                     const Value slope = (cubed + raised(cubed, 3) * 0.044715) * std::sqrt(2 / std::numbers::pi);
                     return Values{gelu(next()), cubed * 0.5 * (call(Fn::tanh, {slope}) + 1),
                                   call(Fn::sigmoid, {gated}) * gated, hard * clipped(hard + 3, 0, 6) / number(hard, 6),
                                   clipped(next(), 0, 6)};
                   }});
  cases.push_back({"nearly_activations", [](Builder& b) {
                     const Value x = b.batch({40}) * 3;
                     return Values{x * call(Fn::sigmoid, {x * 1.702}), x * (call(Fn::erf, {x * 0.7}) + 1) * 0.5,
                                   b.batch({40}) * call(Fn::sigmoid, {x}), call(Fn::erf, {x})};
                   }});
  cases.push_back({"spelled_normalizations", [](Builder& b) {
                     const Value x = b.batch({Dim::symbol("length"), 37});
                     const Value root = call(Fn::sqrt, {reduce(x * x, "mean", {-1}) + 1e-6});
                     return Values{layer_norm(b, x), b.positive({37}) * (x * (number(x, 1) / root)),
                                   layer_norm(b, b.batch({1100})), layer_norm(b, b.batch({12, 5}), 1)};
                   }});
}

Value split_heads(const Value& x, int64_t heads) {
  return move_axis(reshape(x, {x.dim(0), x.dim(1), heads, floor_div(x.dim(2), heads)}), 2, 1);
}

Value joined_heads(const Value& x) { return flatten_from(move_axis(x, 1, 2), 2); }

Value scores_of(const Value& queries, const Value& keys) {
  return matmul(queries, move_axis(keys, -1, -2)) / number(keys, std::sqrt(keys.dim(-1).constant()));
}

/// 1 where a query may see a key, if the queries are the last of the keys.
Value causal(const Value& queries, const Value& keys) {
  const Value latest = iota(queries.dim(-2)) + size_value(keys.dim(-2) - queries.dim(-2));
  return cast(call(Fn::less_equal, {iota(keys.dim(-2)), unsqueeze(latest, 1)}), keys.dtype());
}

Value where(const Value& test, const Value& then, double otherwise) {
  return call(Fn::select, {test, then, number(then, otherwise)});
}

Values encoder(Builder& b, const Dim& length, int64_t heads, int64_t width) {
  const Value x = b.batch({length, 24});
  const auto project = [&] { return split_heads(linear(b, x, heads * width), heads); };
  const Value queries = project();
  const Value keys = project();
  // The first key is never padding.
  const Value is_padding =
      call(Fn::less, {b.batch({1, 1, length}), number(x, -1)}) * cast(cast(iota(length), DType::boolean), x.dtype());
  const Value weights = softmax(scores_of(queries, keys) + is_padding * std::numeric_limits<float>::lowest());
  const Value mixed = layer_norm(b, linear(b, joined_heads(matmul(weights, project())), 24) + x);
  return {layer_norm(b, linear(b, gelu(linear(b, mixed, 48)), 24) + mixed)};
}

/// Four heads share two of keys and values, which are appended to a cache.
Values decoder(Builder& b, const Dim& length, const Dim& past) {
  const Value x = b.batch({length, 16});
  const auto cached = [&] { return concat({b.batch({2, past, 24}), split_heads(linear(b, x, 48), 2)}, 2); };
  const auto repeated = [](const Value& heads) {
    return reshape(expand(unsqueeze(heads, 2), {heads.dim(0), 2, 2, heads.dim(2), 24}),
                   {heads.dim(0), 4, heads.dim(2), 24});
  };
  const Value queries = split_heads(linear(b, x, 96), 4);
  const Value keys = cached();
  const Value values = cached();
  const Value scores = where(causal(queries, keys), scores_of(queries, repeated(keys)), -HUGE_VAL);
  return {joined_heads(matmul(softmax(scores), repeated(values))), keys, values};
}

/// As PyTorch exports it: a query that may see nothing gives zeros.
Values guarded_attention(Builder& b, int64_t queries, int64_t keys) {
  const Value q = b.batch({2, queries, 16});
  const Value k = b.batch({2, keys, 16});
  const Value sees = call(Fn::greater, {b.batch({1, queries, 1}), number(q, -1)}) *
                     call(Fn::greater, {b.weights({queries, keys}), number(q, -0.5)});
  const Value weights = softmax(matmul(q * 0.5, move_axis(k, -1, -2) * 0.5) + where(sees, number(q, 0), -HUGE_VAL));
  const Value is_nan = cast(call(Fn::not_equal, {weights, weights}), DType::boolean);
  return {matmul(call(Fn::select, {cast(is_nan, q.dtype()), number(q, 0), weights}), b.batch({2, keys, 16}))};
}

/// By swapping halves, by pairs of neighbours, and on only a part of each head.
Values rotary_positions(Builder& b) {
  const Dim length = Dim::symbol("length");
  const Value x = split_heads(linear(b, b.batch({length, 10}), 48), 3);
  const auto turns = [&](int64_t count) {
    const Value angles = matmul(cast(unsqueeze(iota(length), 1), b.dtype), b.weights({1, count}));
    return std::pair{call(Fn::cos, {angles}), call(Fn::sin, {angles})};
  };
  const auto turned = [&](const Value& real, const Value& imaginary) {
    const auto [cosines, sines] = turns(real.dim(3).constant());
    return Values{real * cosines - imaginary * sines, real * sines + imaginary * cosines};
  };
  const auto [cosines, sines] = turns(16);
  const Values pairs = turned(slice(x, 3, 0, 8, 2), slice(x, 3, 1, 8, 2));
  const Values part = turned(slice(x, 3, 0, 3), slice(x, 3, 3, 3));
  return {x * cosines + concat({call(Fn::neg, {slice(x, 3, 8, 8)}), slice(x, 3, 0, 8)}, 3) * sines,
          concat({unsqueeze(pairs[0], 4), unsqueeze(pairs[1], 4)}, 4),
          concat({part[0], part[1], slice(x, 3, 6, 10)}, 3)};
}

/// A layer of a Llama, on one token after a past.
Values gated_decoder(Builder& b, int64_t width) {
  const auto normalized = [&](const Value& x) {
    return b.positive({width}) * (x * (number(x, 1) / call(Fn::sqrt, {reduce(x * x, "mean", {-1}) + 1e-6})));
  };
  Value x = b.batch({1, width});
  const Value y = normalized(x);
  const auto cached = [&] { return concat({b.batch({1, 40, 32}), split_heads(linear(b, y, 32), 1)}, 2); };
  const Value keys = cached();
  const Value values = cached();
  x = x + linear(b, joined_heads(matmul(softmax(scores_of(split_heads(linear(b, y, 32), 1), keys)), values)), width);
  const Value z = normalized(x);
  const Value gate = linear(b, z, 96);
  return {x + linear(b, gate * call(Fn::sigmoid, {gate}) * linear(b, z, 96), width), keys, values};
}

void add_attention(std::vector<Case>& cases) {
  cases.push_back({"rotary_positions", rotary_positions});
  cases.push_back({"gated_decoder", [](Builder& b) { return gated_decoder(b, 2080); }});
  cases.push_back({"encoder", [](Builder& b) { return encoder(b, Dim::symbol("length"), 3, 10); }});
  cases.push_back({"long_encoder", [](Builder& b) { return encoder(b, 133, 2, 16); }});
  cases.push_back({"decoder", [](Builder& b) { return decoder(b, Dim::symbol("length"), Dim::symbol("past")); }});
  cases.push_back({"decoder_step", [](Builder& b) { return decoder(b, 1, 90); }});
  cases.push_back({"decoder_prompt", [](Builder& b) { return decoder(b, 130, 3); }});
  cases.push_back({"guarded_attention", [](Builder& b) { return guarded_attention(b, 7, 5); }});
  cases.push_back({"guarded_attention_step", [](Builder& b) { return guarded_attention(b, 2, 21); }});
  cases.push_back({"long_guarded_attention", [](Builder& b) { return guarded_attention(b, 384, 392); }});
  cases.push_back({"wide_single_head", [](Builder& b) {
                     const Value keys = b.batch({70, 75});
                     return Values{matmul(softmax(scores_of(b.batch({18, 75}), keys)), b.batch({70, 90}))};
                   }});
}

// Scales are powers of two, so that sums are exact, and every device rounds them alike.

Value rounded(const Value& x, double scale, const Value& zero) {
  return dequantize(quantize(x, number(x, scale), zero), number(x, scale), zero);
}

/// With a scale for each position of the first axis.
Value quantized_weights(Builder& b, const Extents& extents, const Value& zero) {
  Extents outputs(extents.size(), 1);
  outputs[0] = extents[0];
  const Value scales = (call(Fn::less, {b.weights(outputs), scalar(b.dtype, 0)}) + 1) * (1.0 / 32);
  return dequantize(quantize(b.weights(extents), scalar(b.dtype, 1.0 / 4), zero), scales, zero);
}

Value exact_bias(Builder& b, const Extents& extents) {
  return rounded(b.weights(extents), 0.125, scalar(DType::i8, 0));
}

Window square_window(const Value& x, int64_t size, int64_t stride) {
  const auto output = [&](int axis) { return floor_div(x.dim(axis) - 1, stride) + 1; };
  return {{size, size}, {stride, stride}, {1, 1}, {size / 2, size / 2}, {output(2), output(3)}};
}

/// The weights are symmetric if the outputs are a multiple of three.
Value quantized_conv(Builder& b, const Value& x, int64_t outputs, int64_t size, int64_t stride = 1,
                     int64_t groups = 1) {
  const Value weights =
      quantized_weights(b, {outputs, x.dim(1).constant() / groups, size, size}, scalar(DType::i8, outputs % 3));
  return conv(x, weights, square_window(x, size, stride), groups) + exact_bias(b, {outputs, 1, 1});
}

Value seeded_codes(Builder& b, const Extents& shape, double highest, DType type = DType::u8) {
  const Value steps = call(Fn::floor, {call(Fn::sigmoid, {b.weights(shape) * 3}) * (highest + 0.9)});
  return rules::folded(cast(steps + (type == DType::i8 ? -8 : 0), type));
}

/// Each form of weights, in blocks of more than 32, on an operand that int8 holds exactly.
Values block_quantized_int8(Builder& b) {
  const Value is_small = call(Fn::fmod, {cast(iota(80), b.dtype), scalar(b.dtype, 8)});
  const Value steps =
      call(Fn::round, {call(Fn::clip, {b.batch({7, 80}) * 64, scalar(b.dtype, -127), scalar(b.dtype, 127)})});
  const Value x = call(Fn::select, {is_small, steps, scalar(b.dtype, 127)});
  Values results;
  for (const double highest : {15, 255}) {
    for (const Value& zero : {seeded_codes(b, {70, 2, 1}, highest), scalar(DType::u8, 8)}) {
      const Value weights =
          apply(op::dequantize, {seeded_codes(b, {70, 2, 40}, highest), b.weights({70, 2, 1}, 1000000), zero},
                {{"int8_operand", true}});
      results.push_back(matmul(x, transpose(reshape(weights, {70, 80}), {1, 0})));
    }
  }
  return results;
}

/// A table that is also a product's weights, with indices beyond both its ends; and tables in blocks along either axis.
Values block_quantized_look_ups(Builder& b) {
  const Value x = b.batch({32});
  const Value any = cast(call(Fn::round, {slice(x, 1, 0, 20) * 64 + 32}), DType::i64);
  const Value packed = seeded_codes(b, {70, 2, 8}, 255);
  const Value scales = b.weights({70, 2, 1}, 100);
  const Value middle = scalar(DType::u8, 8);
  const Value tied =
      dequantize(reshape(unpack_bits(gather(reshape(packed, {70, 16}), any), 4), any.shape() + Shape{2, 16}),
                 unsqueeze(gather(reshape(scales, {70, 2}), any), -1), middle);
  const Value head = transpose(reshape(dequantize(unpack_bits(packed, 4), scales, middle), {70, 32}), {1, 0});
  const Value rows = checked_index(call(Fn::clip, {any, number(any, 0), number(any, 63)}), 64, false);
  const Value across =
      dequantize(seeded_codes(b, {64, 3, 4}, 15, DType::i8), b.weights({64, 3, 1}), scalar(DType::i8, 1));
  const Value down =
      dequantize(seeded_codes(b, {4, 16, 5}, 255), b.weights({4, 1, 5}, 100), seeded_codes(b, {4, 1, 5}, 255));
  return {tied, matmul(x, head), gather(slice(reshape(across, {64, 12}), 1, 0, 11), rows),
          gather(reshape(down, {64, 5}), rows)};
}

/// Three layers: 4 bits by columns with one zero, 8 bits by rows with many, and a scale for each column.
Values block_quantized_layers(Builder& b, const Value& x) {
  const auto weights = [&](const Extents& extents, const Extents& settings, double highest, bool has_zeros) {
    const auto codes = [&](const Extents& shape) { return seeded_codes(b, shape, highest); };
    return dequantize(codes(extents), b.weights(settings, 10000), has_zeros ? codes(settings) : scalar(DType::u8, 8));
  };
  const Value first = transpose(reshape(weights({80, 11, 24}, {80, 11, 1}, 15, false), {80, 264}), {1, 0});
  const Value hidden = call(Fn::relu, {matmul(x, first) + b.weights({80})});
  const Value second = reshape(weights({4, 20, 264}, {4, 1, 264}, 255, true), {80, 264});
  return {gelu(matmul(hidden, second) + x), matmul(x, weights({264, 5}, {5}, 15, true))};
}

void add_quantized(std::vector<Case>& cases) {
  cases.push_back({"block_quantized_int8", block_quantized_int8, true});
  cases.push_back({"block_quantized_look_ups", block_quantized_look_ups, true});
  cases.push_back({"block_quantized", [](Builder& b) { return block_quantized_layers(b, b.batch({264})); }, true});
  cases.push_back(
      {"block_quantized_by_five", [](Builder& b) { return block_quantized_layers(b, b.batch({5, 264})); }, true});
  cases.push_back({"spoilt_block_quantized",
                   [](Builder& b) {
                     const Value x = b.batch({264});
                     const Value spoilt = call(Fn::select, {call(Fn::equal, {cast(iota(264), x.dtype()), number(x, 7)}),
                                                            number(x, HUGE_VAL), x});
                     return Values{block_quantized_layers(b, spoilt)[1]};
                   },
                   true, true});
  cases.push_back({"quantized_dense",
                   [](Builder& b) {
                     const auto layer = [&](const Value& x, int64_t outputs, const Value& zero) {
                       const Value weights = quantized_weights(b, {outputs, x.dim(-1).constant()}, zero);
                       return matmul(x, transpose(weights, {1, 0})) + exact_bias(b, {outputs});
                     };
                     const Value x = rounded(b.batch({3, 37}), 1.0 / 16, scalar(DType::i8, -3));
                     const Value first = call(Fn::relu6, {layer(x, 84, scalar(DType::u8, 120))});
                     const Value hidden = rounded(first, 1.0 / 8, scalar(DType::u8, 7));
                     return Values{gelu(layer(hidden, 37, scalar(DType::i8, 0)) + x)};
                   },
                   true});
  const auto stored = [](const Value& x) { return rounded(x, 1.0 / 8, scalar(DType::u8, 100)); };
  cases.push_back({"quantized_convolutions",
                   [stored](Builder& b) {
                     const Value x = stored(call(Fn::relu, {quantized_conv(b, stored(b.batch({3, 11, 9})), 24, 3, 2)}));
                     const Value branch = stored(quantized_conv(b, stored(quantized_conv(b, x, 8, 1)), 24, 3));
                     return Values{quantized_conv(b, stored(branch + x), 24, 3, 1, 24)};
                   },
                   true});
  cases.push_back({"quantized_depthwise",
                   [stored](Builder& b) {
                     const auto layer = [&](const Value& x, int64_t size, int64_t stride) {
                       return quantized_conv(b, stored(x), 19, size, stride, 19);
                     };
                     const Value x = call(Fn::relu, {layer(layer(b.batch({19, 5, 33}), 5, 2), 1, 1)});
                     return Values{stored(layer(x, 3, 1) + x), layer(x, 9, 1)};
                   },
                   true});
  cases.push_back({"quantized_groups",
                   [stored](Builder& b) {
                     const Value x = stored(quantized_conv(b, stored(b.batch({14, 5, 6})), 64, 3, 1, 2));
                     return Values{quantized_conv(b, x, 192, 1, 1, 4)};
                   },
                   true});
  cases.push_back({"quantized_joins_and_pooling",
                   [stored](Builder& b) {
                     const Value x = stored(b.batch({5, 21, 23}));
                     const Value coarse = rounded(quantized_conv(b, x, 12, 1), 0.25, scalar(DType::u8, 77));
                     const Value joined = stored(concat({x, coarse}, 1));
                     const Value own = stored(quantized_conv(b, joined, 9, 1));
                     return Values{quantized_conv(b, stored(pool(own, square_window(own, 3, 2), Pooling::max)), 3, 1)};
                   },
                   true});
  cases.push_back({"quantized_real_residual",
                   [stored](Builder& b) {
                     const Value x = call(Fn::relu, {quantized_conv(b, stored(b.batch({64, 5, 7})), 72, 1)});
                     return Values{quantized_conv(b, stored(x), 72, 3) + x};
                   },
                   true});
  // A few pairs of these weights could saturate a product without VNNI, and many of the second layer's.
  cases.push_back({"quantized_large_weights",
                   [stored](Builder& b) {
                     const auto layer = [&](const Value& x, double power) {
                       const Value drawn = b.weights({40, 22, 3, 3}) * 0.625;
                       const Value steps = drawn * raised(call(Fn::abs, {drawn}), power) * 128;
                       const Value zero = scalar(DType::i8, 0);
                       const Value weights =
                           dequantize(quantize(steps, number(x, 1), zero), number(x, 1.0 / 256), zero);
                       return conv(x, weights, square_window(x, 3, 1));
                     };
                     const Value x = stored(b.batch({22, 5, 6}) * 10);
                     return Values{layer(x, 12), layer(x, 0)};
                   },
                   true});
  cases.push_back({"quantized_activations",
                   [](Builder& b) {
                     const Value zero = scalar(DType::i8, -3);
                     const Value bytes = quantize(b.batch({9, 500}), scalar(b.dtype, 1.0 / 64), zero);
                     const Value x = dequantize(reshape(bytes, {bytes.dim(0), 4500}), scalar(b.dtype, 1.0 / 16), zero);
                     const Value y = dequantize(transpose(bytes, {1, 0, 2}), scalar(b.dtype, 1.0 / 16), zero);
                     return Values{call(Fn::tanh, {x}) * x + 1,
                                   quantize(y * y * 0.5, number(y, 0.25), scalar(DType::u8, 9))};
                   },
                   true});
  cases.push_back({"dynamically_quantized",
                   [](Builder& b) {
                     // The range is then -2 to 5.96875, in steps of 1/32.
                     const Value ends = constant(Tensor::of({-64, 191}).converted(b.dtype)) * (1.0 / 32);
                     const Value x = b.batch({38});
                     const Values q = quantize_dynamically(concat({x, expand(ends, {x.dim(0), 2})}, 1));
                     const Value zero = scalar(DType::i8, 0);
                     const Value weights = quantize(b.weights({40, 70}), number(x, 1.0 / 4), zero);
                     const Value sums = cast(integer_matmul(q[0], q[2], weights, zero), b.dtype);
                     return Values{sums * (q[1] * exact_bias(b, {70})) + b.weights({70})};
                   },
                   true});
}

}  // namespace

void add_transformer_cases(std::vector<Case>& cases) {
  add_activations_and_normalizations(cases);
  add_attention(cases);
  add_quantized(cases);
}

}  // namespace cntk::test
