// Operations along axes.
#include <array>

#include "formats/onnx/axes.h"
#include "ops/indexing.h"
#include "ops/reductions.h"

namespace cntk::onnx {
namespace {

/// Before opset 13, these work on everything from the axis on.
template <Value (*Work)(const Value&)>
Values along_axis(const Site& site) {
  const Value& x = site[0];
  if (site.opset < 13) return {reshape(Work(flatten_from(x, site.axis(x.rank() > 1 ? 1 : 0))), x.shape())};
  return {move_axis(Work(move_axis(x, site.axis(-1), -1)), -1, site.axis(-1))};
}

/// Each axis is split in two, of which one has size 1, and the second is reduced.
Value reduce_chosen(const Site& site, Value x, const std::string& kind, const Axes& axes) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Value size = size_value(x.dim(axis));
    const Shape parts{site.size(select(1 - axes.has(axis), size, 1)), site.size(select(axes.has(axis), size, 1))};
    const Value split = reshape(x, axes_of(x.shape(), 0, axis) + parts + axes_of(x.shape(), axis + 1));
    x = squeeze(reduce(split, kind, {axis + 1}), axis + 1);
  }
  return x;
}

Value reduced(const Site& site, const Value& x, const std::string& kind) {
  const Value list = site.operand_or(1, "axes");
  const bool is_listed = list && product(list.shape()) != 0;
  const Axes axes(site, is_listed ? list : Value{}, x.rank(), site.flag("noop_with_empty_axes") ? 0 : x.rank());
  const Value result = axes.are_fixed() ? reduce(x, kind, axes.fixed()) : reduce_chosen(site, x, kind, axes);
  return site.flag("keepdims", true) ? result : reshape(result, axes.removed_from(result.shape()));
}

Value sum(const Site& site, const Value& x) { return reduced(site, x, "sum"); }

/// For what is computed on reals, even if the operand and result are integers.
template <Value (*Work)(const Site&, const Value&)>
Values in_reals(const Site& site) {
  return {cast(Work(site, as_real(site[0])), site[0].dtype())};
}

Value mean(const Site& site, const Value& x) { return reduced(site, x, "mean"); }
Value euclidean_norm(const Site& site, const Value& x) { return call(Fn::sqrt, {sum(site, x * x)}); }
Value log_sum(const Site& site, const Value& x) { return call(Fn::log, {sum(site, x)}); }
Value log_sum_exp(const Site& site, const Value& x) { return reduced(site, x, "log_sum_exp"); }

template <bool Largest>
Values arg_extreme(const Site& site) {
  const Value& x = site[0];
  const int axis = site.axis(0);
  const Value best = site.flag("select_last_index")
                         ? size_value(x.dim(axis) - 1) - arg_best(flip(x, axis), axis, Largest)
                         : arg_best(x, axis, Largest);
  return {site.flag("keepdims", true) ? best : squeeze(best, axis)};
}

Values best_k(const Site& site) {
  // TopK gives a whole line to one thread, which on a GPU is slow for a long heap.
  constexpr int64_t kLongestHeap = 16;
  const int axis = site.axis(-1);
  const Dim k = site.given(1) ? site.size(site[1]) : site.attributes.integer("k");
  const bool largest = site.flag("largest", true);
  if (k.is_constant() && k.constant() <= kLongestHeap) return top_k(site[0], axis, k.constant(), largest);
  const Value x = move_axis(site[0], axis, -1);
  const Shape outer = axes_of(x.shape(), 0, x.rank() - 1);
  const Value order = reshape(sort_order(reshape(x, {product(outer), x.dim(-1), 1}), k, largest), outer + Shape{k});
  return {move_axis(take_along(x, order, x.rank() - 1), -1, axis), move_axis(order, -1, axis)};
}

Value running(const Site& site, const std::string& kind) {
  const Value& x = site[0];
  const Axes axis(site, site[1], x.rank());
  const auto along_axis = [&](const Value& operand, int64_t position) {
    return accumulate(operand, kind, static_cast<int>(position), site.flag("exclusive"), site.flag("reverse"));
  };
  if (axis.are_fixed() && axis.count() == 1) return along_axis(x, axis.fixed()[0]);
  return reshape(along_axis(reshape(x, axis.around(x.shape())), 1), x.shape());
}

/// The loss of logarithms of probabilities [N, classes, ...].
Value likelihood_loss(const Site& site, const Value& logs) {
  const Value labels = as_index(site[1]);
  const Value counts = site.has("ignore_index") ? 1 - equal(labels, size_value(site.integer("ignore_index", 0)))
                                                : expand(size_value(1), labels.shape());
  const Value classes = checked_index(labels * counts, logs.dim(1), false);
  const Value weights = select(counts, site.given(2) ? gather(site[2], classes) : number(logs, 1), 0);
  const Value losses = select(counts, -squeeze(take_along(logs, unsqueeze(classes, 1), 1), 1) * weights, 0);
  const std::string reduction = site.choice("reduction", {"mean", "sum", "none"});
  const auto total = [](const Value& x) { return reshape(reduce(flatten_from(x, 0), "sum", {0}), {}); };
  return reduction == "none" ? losses : reduction == "sum" ? total(losses) : total(losses) / total(weights);
}

Values cross_entropy(const Site& site) {
  const Value logs = move_axis(log_softmax(move_axis(site[0], 1, -1)), -1, 1);
  return {likelihood_loss(site, logs), logs};
}

constexpr std::string_view kReduction = "axes keepdims noop_with_empty_axes";

constexpr auto kImports = std::to_array<Import>({
    {"ArgMax", arg_extreme<true>, "axis keepdims select_last_index"},
    {"ArgMin", arg_extreme<false>, "axis keepdims select_last_index"},
    {"CumProd", [](const Site& s) { return Values{running(s, "product")}; }, "exclusive reverse"},
    {"CumSum", [](const Site& s) { return Values{running(s, "sum")}; }, "exclusive reverse"},
    {"Hardmax", along_axis<hardmax>, "axis"},
    {"LogSoftmax", along_axis<log_softmax>, "axis"},
    {"NegativeLogLikelihoodLoss", [](const Site& s) { return Values{likelihood_loss(s, s[0])}; },
     "ignore_index reduction"},
    {"ReduceL1", [](const Site& s) { return Values{sum(s, call(Fn::abs, {s[0]}))}; }, kReduction},
    {"ReduceL2", in_reals<euclidean_norm>, kReduction},
    {"ReduceLogSum", in_reals<log_sum>, kReduction},
    {"ReduceLogSumExp", in_reals<log_sum_exp>, kReduction},
    {"ReduceMax", [](const Site& s) { return Values{reduced(s, s[0], "max")}; }, kReduction},
    {"ReduceMean", in_reals<mean>, kReduction},
    {"ReduceMin", [](const Site& s) { return Values{reduced(s, s[0], "min")}; }, kReduction},
    {"ReduceProd", [](const Site& s) { return Values{reduced(s, s[0], "product")}; }, kReduction},
    {"ReduceSum", [](const Site& s) { return Values{sum(s, s[0])}; }, kReduction},
    {"ReduceSumSquare", [](const Site& s) { return Values{sum(s, s[0] * s[0])}; }, kReduction},
    {"Softmax", along_axis<softmax>, "axis"},
    {"SoftmaxCrossEntropyLoss", cross_entropy, "ignore_index reduction"},
    {"TopK", best_k, "axis k largest sorted"},
});

}  // namespace

std::span<const Import> reduction_imports() { return kImports; }

}  // namespace cntk::onnx
