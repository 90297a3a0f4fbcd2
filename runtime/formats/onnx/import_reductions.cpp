// Operations along axes.
#include <array>
#include <cmath>

#include "formats/onnx/axes.h"
#include "ops/indexing.h"
#include "ops/reductions.h"
#include "ops/scan.h"

namespace cntk::onnx {
namespace {

/// Before opset 13, these work on everything from the axis on.
template <Value (*Work)(const Value&)>
Values along_axis(const ImportContext& context) {
  const Value& x = context[0];
  if (context.opset < 13) return {reshape(Work(flatten_from(x, context.axis(x.rank() > 1 ? 1 : 0))), x.shape())};
  return {move_axis(Work(move_axis(x, context.axis(-1), -1)), -1, context.axis(-1))};
}

/// Each axis is split in two, of which one has size 1, and the second is reduced.
Value reduce_chosen(const ImportContext& context, Value x, const std::string& kind, const Axes& axes) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Value size = size_value(x.dim(axis));
    const Shape parts{context.size(select(1 - axes.has(axis), size, 1)), context.size(select(axes.has(axis), size, 1))};
    const Value split = reshape(x, axes_of(x.shape(), 0, axis) + parts + axes_of(x.shape(), axis + 1));
    x = squeeze(reduce(split, kind, {axis + 1}), axis + 1);
  }
  return x;
}

Value reduced(const ImportContext& context, const Value& x, const std::string& kind) {
  const Value list = context.operand_or(1, "axes");
  const bool is_listed = list && product(list.shape()) != 0;
  const Axes axes(context, is_listed ? list : Value{}, x.rank(), context.flag("noop_with_empty_axes") ? 0 : x.rank());
  const Value result = axes.are_fixed() ? reduce(x, kind, axes.fixed()) : reduce_chosen(context, x, kind, axes);
  return context.flag("keepdims", true) ? result : reshape(result, axes.removed_from(result.shape()));
}

Value sum(const ImportContext& context, const Value& x) { return reduced(context, x, "sum"); }

/// For what is computed on reals, even if the operand and result are integers.
template <Value (*Work)(const ImportContext&, const Value&)>
Values in_reals(const ImportContext& context) {
  return {cast(Work(context, as_real(context[0])), context[0].dtype())};
}

Value mean(const ImportContext& context, const Value& x) { return reduced(context, x, "mean"); }
Value euclidean_norm(const ImportContext& context, const Value& x) { return call(Fn::sqrt, {sum(context, x * x)}); }
Value log_sum(const ImportContext& context, const Value& x) { return call(Fn::log, {sum(context, x)}); }
Value log_sum_exp(const ImportContext& context, const Value& x) { return reduced(context, x, "log_sum_exp"); }

template <bool Largest>
Values arg_extreme(const ImportContext& context) {
  const Value& x = context[0];
  const int axis = context.axis(0);
  const Value best = context.flag("select_last_index")
                         ? size_value(x.dim(axis) - 1) - arg_best(flip(x, axis), axis, Largest)
                         : arg_best(x, axis, Largest);
  return {context.flag("keepdims", true) ? best : squeeze(best, axis)};
}

Values best_k(const ImportContext& context) {
  // TopK gives a whole line to one thread, which on a GPU is slow for a long heap.
  constexpr int64_t kLongestHeap = 16;
  const int axis = context.axis(-1);
  const Dim k = context.given(1) ? context.size(context[1]) : context.attributes.integer("k");
  const bool largest = context.flag("largest", true);
  if (k.is_constant() && k.constant() <= kLongestHeap) return top_k(context[0], axis, k.constant(), largest);
  const Value x = move_axis(context[0], axis, -1);
  const Shape outer = axes_of(x.shape(), 0, x.rank() - 1);
  const Value order = reshape(sort_order(reshape(x, {product(outer), x.dim(-1), 1}), k, largest), outer + Shape{k});
  return {move_axis(take_along(x, order, x.rank() - 1), -1, axis), move_axis(order, -1, axis)};
}

Value running(const ImportContext& context, const std::string& kind) {
  const Value& x = context[0];
  const Axes axis(context, context[1], x.rank());
  const auto along_axis = [&](const Value& operand, int64_t position) {
    return accumulate(operand, kind, static_cast<int>(position), context.flag("exclusive"), context.flag("reverse"));
  };
  if (axis.are_fixed() && axis.count() == 1) return along_axis(x, axis.fixed()[0]);
  return reshape(along_axis(reshape(x, axis.around(x.shape())), 1), x.shape());
}

/// A recurrence, because no one shift suits every prefix.
Values running_log_sum_exp(const ImportContext& context) {
  const Value x = move_axis(context[0], context.axis(0), 0);
  const Value rows = flatten_from(x, 1);
  Scan scan(uniform_axis(1, rows.dim(0)), false);
  const Value total = scan.add_state(expand(number(x, -HUGE_VAL), {1, rows.dim(1)}));
  const Value next = call(Fn::log_add_exp, {total, scan.add_scanned(rows)});
  scan.set_results({next, next});
  return {move_axis(reshape(scan.build()[1], x.shape()), 0, context.axis(0))};
}

/// The loss of logarithms of probabilities [N, classes, ...].
Value likelihood_loss(const ImportContext& context, const Value& logs) {
  const Value labels = as_index(context[1]);
  const Value counts = context.has("ignore_index") ? 1 - equal(labels, size_value(context.integer("ignore_index", 0)))
                                                   : expand(size_value(1), labels.shape());
  const Value classes = checked_index(labels * counts, logs.dim(1), false);
  const Value weights = select(counts, context.given(2) ? gather(context[2], classes) : number(logs, 1), 0);
  const Value losses = select(counts, -squeeze(take_along(logs, unsqueeze(classes, 1), 1), 1) * weights, 0);
  const std::string reduction = context.choice("reduction", {"mean", "sum", "none"});
  const auto total = [](const Value& x) { return reshape(reduce(flatten_from(x, 0), "sum", {0}), {}); };
  return reduction == "none" ? losses : reduction == "sum" ? total(losses) : total(losses) / total(weights);
}

Values cross_entropy(const ImportContext& context) {
  const Value logs = move_axis(log_softmax(move_axis(context[0], 1, -1)), -1, 1);
  return {likelihood_loss(context, logs), logs};
}

constexpr std::string_view kReduction = "axes keepdims noop_with_empty_axes";

constexpr auto kImports = std::to_array<Import>({
    {"ArgMax", arg_extreme<true>, "axis keepdims select_last_index"},
    {"ArgMin", arg_extreme<false>, "axis keepdims select_last_index"},
    {"CumProd", [](const ImportContext& s) { return Values{running(s, "product")}; }, "exclusive reverse"},
    {"CumSum", [](const ImportContext& s) { return Values{running(s, "sum")}; }, "exclusive reverse"},
    {"Hardmax", along_axis<hardmax>, "axis"},
    {"LogCumSumExp", running_log_sum_exp, "axis"},
    {"LogSoftmax", along_axis<log_softmax>, "axis"},
    {"NegativeLogLikelihoodLoss", [](const ImportContext& s) { return Values{likelihood_loss(s, s[0])}; },
     "ignore_index reduction"},
    {"ReduceL1", [](const ImportContext& s) { return Values{sum(s, call(Fn::abs, {s[0]}))}; }, kReduction},
    {"ReduceL2", in_reals<euclidean_norm>, kReduction},
    {"ReduceLogSum", in_reals<log_sum>, kReduction},
    {"ReduceLogSumExp", in_reals<log_sum_exp>, kReduction},
    {"ReduceMax", [](const ImportContext& s) { return Values{reduced(s, s[0], "max")}; }, kReduction},
    {"ReduceMean", in_reals<mean>, kReduction},
    {"ReduceMin", [](const ImportContext& s) { return Values{reduced(s, s[0], "min")}; }, kReduction},
    {"ReduceProd", [](const ImportContext& s) { return Values{reduced(s, s[0], "product")}; }, kReduction},
    {"ReduceSum", [](const ImportContext& s) { return Values{sum(s, s[0])}; }, kReduction},
    {"ReduceSumSquare", [](const ImportContext& s) { return Values{sum(s, s[0] * s[0])}; }, kReduction},
    {"Softmax", along_axis<softmax>, "axis"},
    {"SoftmaxCrossEntropyLoss", cross_entropy, "ignore_index reduction"},
    {"TopK", best_k, "axis k largest sorted"},
});

}  // namespace

std::span<const Import> reduction_imports() { return kImports; }

}  // namespace cntk::onnx
