// ONNX Runtime's attentions, in terms of ONNX's own Attention and RotaryEmbedding.
#include <array>
#include <cmath>

#include "base/text.h"
#include "formats/onnx/domains.h"
#include "ops/checks.h"
#include "ops/kv_cache.h"
#include "ops/matmul.h"
#include "ops/normalization.h"

namespace cntk::onnx {
namespace {

/// Each is [batch, heads, length, width].
struct Heads {
  Value queries, keys, values;
};

Value by_heads(const Value& x, const Dim& heads) {
  expect_rank(x.type(), 3, "an operand");
  return move_axis(reshape(x, {x.dim(0), x.dim(1), heads, floor_div(x.dim(2), heads)}), 2, 1);
}

/// Of a projection in which queries, keys and values lie side by side.
Heads unpacked(const Value& x, const Shape& widths, const Dim& heads, const Dim& key_heads) {
  if (widths.size() != 3) fail("the attribute 'qkv_hidden_sizes' has {} sizes, not 3", widths.size());
  return {by_heads(slice(x, -1, 0, widths[0]), heads), by_heads(slice(x, -1, widths[0], widths[1]), key_heads),
          by_heads(slice(x, -1, widths[0] + widths[1], widths[2]), key_heads)};
}

void refuse_flags(const ImportContext& context, std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    if (context.flag(name)) refuse("the attribute {} is set, which is not supported", quote(name));
  }
}

void refuse_operands(const ImportContext& context, std::initializer_list<size_t> positions) {
  for (const size_t position : positions) {
    if (context.given(position)) refuse("input {} is not supported", position + 1);
  }
}

Value sum_of_given(const Value& a, const Value& b) { return a && b ? broadcasting(Fn::add, {a, b}) : a ? a : b; }

Value given_or_null(const ImportContext& context, size_t position) {
  return context.given(position) ? context[position] : Value{};
}

/// As [batch, queries, heads * width]. The bias may be null.
Value attend(const ImportContext& context, const Heads& heads, const Value& bias) {
  const Value result = context.apply("Attention", {heads.queries, heads.keys, heads.values, bias},
                                     {{"scale", context.real("scale", 0)}, {"softcap", context.real("softcap", 0)}})[0];
  return flatten_from(move_axis(result, 1, 2), 2);
}

/// Not zero where a key is no padding. A vector holds where each sample's keys end, and perhaps then where they begin.
Value unpadded_keys(const Value& mask, const Dim& batch, const Dim& keys) {
  if (mask.rank() == 2) return unsqueeze(unsqueeze(less(number(mask, 0), mask), 1), 1);
  if (mask.rank() == 3) return unsqueeze(less(number(mask, 0), mask), 1);
  if (mask.rank() != 1) refuse("a mask of {} axes is not supported", mask.rank());
  const auto bounds = [&](const Dim& first) {
    return along(gather(as_index(mask), iota(batch) + size_value(first)), 0, 4);
  };
  // A vector of another length has other things after the ends.
  const Value begins = bounds(batch) * equal(size_value(mask.dim(0)), size_value(batch * 2));
  return less(iota(keys), bounds(0)) * call(Fn::less_equal, {begins, iota(keys)});
}

/// What Attention and MultiHeadAttention add to their scores. Null if there is nothing.
Value score_bias(const ImportContext& context, const Heads& heads, size_t mask, const Value& added) {
  const Value zero = number(heads.queries, 0);
  const Dim& queries = heads.queries.dim(2);
  const Dim& keys = heads.keys.dim(2);
  Value bias = added;
  if (context.given(mask)) {
    constexpr double kUsualFilter = -10000;
    bias = sum_of_given(bias, select(unpadded_keys(context[mask], heads.queries.dim(0), keys), zero,
                                     context.real("mask_filter_value", kUsualFilter)));
  }
  if (!context.flag("unidirectional")) return bias;
  const Value latest = unsqueeze(iota(queries), 1) + size_value(keys - queries);
  return sum_of_given(bias, select(call(Fn::less_equal, {iota(keys), latest}), zero, -HUGE_VAL));
}

/// The rest of Attention or QAttention, whose cache is one tensor of keys and values.
Values attend_to_projection(const ImportContext& context, const Value& projection, size_t mask, size_t past,
                            const Value& added) {
  refuse_flags(context, {"do_rotary", "past_present_share_buffer"});
  const Dim count = context.attributes.integer("num_heads");
  const Shape widths = context.has("qkv_hidden_sizes") ? to_shape(context.ints("qkv_hidden_sizes"))
                                                       : Shape(3, floor_div(projection.dim(-1), 3));
  Heads heads = unpacked(projection, widths, count, count);
  if (context.given(past)) {
    heads.keys = concat({item(context[past], 0, 0), heads.keys}, 2);
    heads.values = concat({item(context[past], 0, 1), heads.values}, 2);
  }
  const Value result = attend(context, heads, score_bias(context, heads, mask, added));
  return context.wants(1) ? Values{result, stack({heads.keys, heads.values}, 0)} : Values{result};
}

Values self_attention(const ImportContext& context) {
  const Value projection = sum_of_given(matmul(context[0], context[1]), given_or_null(context, 2));
  return attend_to_projection(context, projection, 3, 4, given_or_null(context, 5));
}

Values quantized_attention(const ImportContext& context) {
  const Value projection = context.apply("com.microsoft.MatMulIntegerToFloat",
                                         {context[0], context[1], context[3], context[4], given_or_null(context, 6),
                                          given_or_null(context, 7), context[2]})[0];
  return attend_to_projection(context, projection, 5, 8, {});
}

Values multi_head_attention(const ImportContext& context) {
  refuse_operands(context, {8, 9});
  const Dim count = context.attributes.integer("num_heads");
  Dim biased = 0;
  // Five axes hold this operand and the later ones, and four a cache that has had its bias.
  const auto operand = [&](size_t role) {
    size_t position = role;
    while (position > 0 && !context.given(position)) --position;
    Value x = context[position];
    if (x.rank() == 4 && role > 0) return x;
    if (position < role) expect_rank(x.type(), 5, "packed operands");
    if (x.rank() == 5) x = flatten_from(item(x, 3, static_cast<int64_t>(role - position)), 2);
    if (context.given(3)) x = x + slice(context[3], 0, biased, x.dim(2));
    biased = biased + x.dim(2);
    return by_heads(x, count);
  };
  Heads heads{operand(0), operand(1), operand(2)};
  if (context.given(6)) {
    heads.keys = concat({context[6], heads.keys}, 2);
    heads.values = concat({context[7], heads.values}, 2);
  }
  return {attend(context, heads, score_bias(context, heads, 4, given_or_null(context, 5))), heads.keys, heads.values};
}

Heads grouped_heads(const ImportContext& context) {
  const Dim count = context.attributes.integer("num_heads");
  const Dim key_count = context.attributes.integer("kv_num_heads");
  const Dim width = floor_div(context[0].dim(-1), count + key_count * 2);
  Heads heads =
      context.given(1)
          ? Heads{by_heads(context[0], count), by_heads(context[1], key_count), by_heads(context[2], key_count)}
          : unpacked(context[0], {width * count, width * key_count, width * key_count}, count, key_count);
  if (context.given(14)) {
    const double epsilon = context.real("qk_norm_epsilon", 1e-6F);
    heads.queries = normalize(heads.queries, context.real("q_norm_epsilon", epsilon), false) * context[14];
    heads.keys = normalize(heads.keys, context.real("k_norm_epsilon", epsilon), false) * context[15];
  }
  return heads;
}

/// A sink is one more key and value of zeros, whose score is its bias alone.
Value attend_with_sinks(const ImportContext& context, Heads heads, const Value& bias, const Value& sinks) {
  const Shape scores = with_axis(heads.queries.shape(), 3, heads.keys.dim(2));
  for (Value* x : {&heads.keys, &heads.values})
    *x = concat({*x, expand(number(*x, 0), with_axis(x->shape(), 2, 1))}, 2);
  return attend(context, heads, concat({expand(bias, scores), expand(sinks, with_axis(scores, 3, 1))}, 3));
}

Values group_query_attention(const ImportContext& context) {
  refuse_flags(context, {"qk_output", "sliding_window_cache"});
  refuse_operands(context, {12, 13, 16});
  for (const std::string_view name : {"k_quant_type", "v_quant_type"}) context.choice(name, {"NONE"});
  Heads heads = grouped_heads(context);
  const Dim fresh = heads.queries.dim(2);
  const Dim total = context.size(context[6]);
  const Dim past = context.given(3) ? context[3].dim(2) : 0;
  const Value lengths = checked_index(flatten_from(context[5], 0), max(total, past), false) + 1;
  // A first prompt starts the cache, and may be padded at its end.
  const Value goes_on = 1 - equal(size_value(total), size_value(fresh));
  const Value kept = checked_index((lengths - size_value(fresh)) * goes_on, past + 1, false);
  const Value positions = unsqueeze(kept, 1) + iota(fresh);
  if (context.flag("do_rotary")) {
    for (Value* x : {&heads.queries, &heads.keys}) {
      *x = context.apply("com.microsoft.RotaryEmbedding",
                         {*x, context.given(9) ? context[9] : positions, context[7], context[8]},
                         {{"interleaved", context.integer("rotary_interleaved", 0)},
                          {"rotary_embedding_dim", context[7].dim(1).constant() * 2}})[0];
    }
  }
  if (context.given(3)) {
    const Attributes room{{"room", Shape{max(total, past)}}};
    heads.keys = apply(op::tensor_scatter, {context[3], heads.keys, kept}, room);
    heads.values = apply(op::tensor_scatter, {context[4], heads.values, kept}, room);
  }

  const Value places = iota(heads.keys.dim(2));
  const Value ages = unsqueeze(unsqueeze(positions, 1), 3) - places;
  Value is_seen = less(places, along(lengths, 0, 4));
  if (context.flag("causal", true)) is_seen = is_seen * less(size_value(-1), ages);
  if (const int64_t window = context.integer("local_window_size", -1); window >= 0)
    is_seen = is_seen * less(ages, size_value(window));
  Value bias = select(is_seen, number(heads.queries, 0), -HUGE_VAL);
  if (context.given(10)) bias = sum_of_given(bias, gather(context[10], places, -1));
  const Value sinks = context.given(11)                           ? along(context[11], 1, 4)
                      : context.integer("smooth_softmax", 0) == 1 ? number(bias, 0)
                                                                  : Value{};
  return {sinks ? attend_with_sinks(context, heads, bias, sinks) : attend(context, heads, bias), heads.keys,
          heads.values};
}

Values rotary_positions(const ImportContext& context) {
  refuse_flags(context, {"is_packed_batching"});
  const Value& x = context[0];
  Attributes settings = context.attributes;
  if (x.rank() == 3 && !context.flag("num_heads"))
    settings.set("num_heads", floor_div(x.dim(2), context[2].dim(1) * 2).constant());
  // A single position is that of the first token.
  const Value& given = context[1];
  const bool is_offset = given.rank() < 2 || product(given.shape()) == 1;
  const Value positions = is_offset ? reshape(as_index(given), {1, 1}) + iota(x.dim(-2)) : given;
  return context.apply("RotaryEmbedding", {x, context[2], context[3], positions}, settings);
}

constexpr std::string_view kAttention =
    "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim scale "
    "unidirectional";

constexpr auto kImports = std::to_array<Import>({
    {"com.microsoft.Attention", self_attention, kAttention},
    {"com.microsoft.GroupQueryAttention", group_query_attention,
     "causal do_rotary k_norm_epsilon k_quant_type kv_num_heads local_window_size num_heads q_norm_epsilon "
     "qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache smooth_softmax softcap v_quant_type"},
    {"com.microsoft.MultiHeadAttention", multi_head_attention, "mask_filter_value num_heads scale unidirectional"},
    {"com.microsoft.QAttention", quantized_attention, kAttention},
    {"com.microsoft.RotaryEmbedding", rotary_positions,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
});

}  // namespace

std::span<const Import> fused_attention_imports() { return kImports; }

}  // namespace cntk::onnx
