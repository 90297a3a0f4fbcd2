// Attention is written out as products and a softmax, which the passes recognise as they do any exporter's.
#include <array>
#include <cmath>

#include "formats/onnx/import.h"
#include "ops/attention.h"
#include "ops/checks.h"
#include "ops/matmul.h"
#include "ops/reductions.h"
#include "ops/scan.h"

namespace cntk::onnx {
namespace {

/// [batch, length, heads * width] as [batch, length, heads, width].
Value split_heads(const Value& x, const Dim& heads) {
  expect_rank(x.type(), 3, "an operand");
  return reshape(x, {x.dim(0), x.dim(1), heads, floor_div(x.dim(2), heads)});
}

/// As [batch, heads, length, width].
Value by_heads(const ImportContext& context, size_t position, std::string_view heads) {
  const Value& x = context[position];
  return x.rank() == 4 ? x : move_axis(split_heads(x, context.attributes.integer(heads)), 2, 1);
}

Value scaled(const Value& queries, double scale) {
  const Dim& width = queries.dim(-1);
  if (scale != 0) return queries * scale;
  if (width.is_constant()) return queries * (1 / std::sqrt(static_cast<double>(width.constant())));
  return queries / call(Fn::sqrt, {size_like(queries, width)});
}

/// What is added to scores [batch, heads, queries, keys]. Null if there is no mask.
Value attention_bias(const ImportContext& context, const Value& scores) {
  const Dim& keys = scores.dim(3);
  Value bias;
  const auto allow = [&](const Value& condition) {
    bias = select(condition, bias ? bias : number(scores, 0), -HUGE_VAL);
  };
  if (context.given(3)) {
    context[3].dtype() == DType::boolean ? allow(context[3]) : void(bias = cast(context[3], scores.dtype()));
    const Dim& covered = bias.dim(-1);
    if (covered != keys && covered != 1 && (context.opset >= 24 || !may_equal(covered, keys)))
      bias = gather(bias, iota(keys), -1, -HUGE_VAL);
  }
  // The queries follow the keys of a cache, inside the operator or outside.
  const Value offset = context.given(4)   ? size_value(context[4].dim(2))
                       : context.given(6) ? along(as_index(context[6]), 0, 4) - size_value(scores.dim(2))
                                          : size_value(0);
  const Value own = unsqueeze(iota(scores.dim(2)), 1) + offset;
  const int64_t behind = context.integer("left_window_size", -1);
  const int64_t ahead = context.flag("is_causal") ? 0 : context.integer("right_window_size", -1);
  if (ahead >= 0) allow(call(Fn::less_equal, {iota(keys), ahead == 0 ? own : own + size_value(ahead)}));
  if (behind >= 0) allow(call(Fn::greater_equal, {iota(keys), own - size_value(behind)}));
  if (context.given(6)) allow(less(iota(keys), along(context[6], 0, 4)));
  return bias;
}

Values attention(const ImportContext& context) {
  const Value queries = by_heads(context, 0, "q_num_heads");
  const auto with_past = [&](size_t position, size_t past) {
    const Value given = by_heads(context, position, "kv_num_heads");
    return context.given(past) ? concat({context[past], given}, 2) : given;
  };
  const Value keys = with_past(1, 4);
  const Value values = with_past(2, 5);
  const Dim sharing = floor_div(queries.dim(1), keys.dim(1));

  Values stages{matmul(scaled(queries, context.real("scale", 0)), move_axis(repeat_each(keys, 1, sharing), 3, 2))};
  const double cap = context.real("softcap", 0);
  stages.push_back(cap > 0 ? call(Fn::tanh, {stages.back() / cap}) * cap : stages.back());
  const Value bias = attention_bias(context, stages.back());
  stages.push_back(bias ? stages.back() + bias : stages.back());
  // A query that may see no key gives zeros.
  const bool may_hide_all = context.given(3) || context.given(6) || context.integer("left_window_size", -1) >= 0;
  stages.push_back((may_hide_all ? masked_softmax : softmax)(stages.back()));
  const Value result = matmul(cast(stages.back(), values.dtype()), repeat_each(values, 1, sharing));
  const int64_t shown = context.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown >= std::ssize(stages))
    refuse("the attribute 'qk_matmul_output_mode' is {}, which is not supported", shown);
  return {context[0].rank() == 4 ? result : flatten_from(move_axis(result, 1, 2), 2), keys, values, stages[shown]};
}

Values rotary_embedding(const ImportContext& context) {
  const bool has_heads = context[0].rank() == 4;
  const Value x = has_heads ? context[0] : split_heads(context[0], context.attributes.integer("num_heads"));
  const Dim turned =
      context.integer("rotary_embedding_dim", 0) != 0 ? context.integer("rotary_embedding_dim", 0) : x.dim(3);
  const Dim half = floor_div(turned, 2);
  const auto table = [&](size_t position) {
    const Value& all = context[position];
    const Value rows = context.given(3) ? gather(all, checked_index(context[3], all.dim(0), false)) : all;
    return unsqueeze(slice(rows, -1, 0, half), has_heads ? 1 : 2);
  };
  const bool alternates = context.flag("interleaved");
  const Value first = slice(x, 3, 0, half, alternates ? 2 : 1);
  const Value second = slice(x, 3, alternates ? 1 : half, half, alternates ? 2 : 1);
  const Value cosines = table(1);
  const Value sines = table(2);
  Values parts{first * cosines - second * sines, first * sines + second * cosines};
  if (alternates) parts = {flatten_from(stack(parts, 4), 3)};
  if (turned != x.dim(3)) parts.push_back(slice(x, 3, turned, x.dim(3) - turned));
  return {reshape(concat(parts, 3), context[0].shape())};
}

/// A recurrence whose state is a matrix [keys' width, values' width] for each head.
Values linear_attention(const ImportContext& context) {
  const int64_t key_heads = context.attributes.integer("kv_num_heads");
  const Dim heads = context.flag("v_num_heads") ? context.integer("v_num_heads", 0) : key_heads;
  const Dim sharing = floor_div(heads, key_heads);
  const Dim key_width = floor_div(context[1].dim(2), key_heads);
  const std::string rule = context.choice("update_rule", {"gated_delta", "gated", "delta", "linear"});
  const Dim& batch = context[0].dim(0);
  const Dim& time = context[0].dim(1);
  Scan scan(uniform_axis(batch, time), false);
  const auto frames = [&](const Value& x, const Shape& sample) {
    return scan.add_scanned(reshape(x, Shape{batch * time} + sample));
  };
  const auto width_of = [&](size_t position) { return floor_div(context[position].dim(2), heads); };
  const auto shared = [&](const Value& x) { return repeat_each(split_heads(x, key_heads), 2, sharing); };
  const Value queries = frames(shared(context[0]), {heads, floor_div(context[0].dim(2), context[1].dim(2)), key_width});
  const Value key = frames(shared(context[1]), {heads, key_width, 1});
  Value written = frames(context[2], {heads, 1, width_of(2)});

  const Value initial = context.given(3) ? context[3] : number(key, 0);
  Value state = scan.add_state(expand(initial, {batch, heads, key_width, width_of(2)}));
  if (rule.starts_with("gated")) state = state * call(Fn::exp, {frames(context[4], {heads, width_of(4), 1})});
  if (rule.ends_with("delta"))
    written = (written - reduce(state * key, "sum", {2})) * frames(context[5], {context[5].dim(2), 1, 1});
  state = state + key * written;
  Values step{state, matmul(scaled(queries, context.real("scale", 0)), state)};
  if (context.wants(2)) step.push_back(state);
  scan.set_results(step);
  const Values results = scan.build();
  Values outputs{reshape(results[1], {batch, time, product(axes_of(results[1].shape(), 1))}), results[0]};
  if (context.wants(2)) outputs.push_back(reshape(results[2], Shape{batch, time} + axes_of(state.shape(), 1)));
  return outputs;
}

constexpr auto kImports = std::to_array<Import>({
    {"Attention", attention,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision left_window_size "
     "right_window_size"},
    {"LinearAttention", linear_attention, "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads"},
    {"RotaryEmbedding", rotary_embedding, "interleaved num_heads rotary_embedding_dim"},
});

}  // namespace

std::span<const Import> attention_imports() { return kImports; }

}  // namespace cntk::onnx
