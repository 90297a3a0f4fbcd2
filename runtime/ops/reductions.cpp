#include "ops/reductions.h"

#include <algorithm>

#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/portable/reductions.h"
#include "ops/shape_ops.h"

namespace cntk {
namespace {

portable::Reduction reduction_of(const Attributes& attributes) {
  constexpr std::array<std::string_view, 6> kNames{"sum", "mean", "max", "min", "product", "log_sum_exp"};
  const auto* found = std::ranges::find(kNames, attributes.text("kind"));
  if (found == kNames.end()) refuse("the reduction '{}' is not supported", attributes.text("kind"));
  return static_cast<portable::Reduction>(found - kNames.begin());
}

Types infer_reduce(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 1);
  Shape shape = inputs[0].shape;
  shape[normalized_axis(attributes.integer("axis"), shape.size())] = 1;
  const bool needs_reals = reduction_of(attributes) == portable::Reduction::log_sum_exp;
  return {{needs_reals ? common_real_type(inputs) : common_type(inputs), shape}};
}

PortableKernel portable_reduce(const Call& call) {
  const AxisSplit x(call.in[0], call.attributes().integer("axis"));
  const portable::Reduction kind = reduction_of(call.attributes());
  const bool is_boolean = call.input_type(0) == DType::boolean;
  const portable::Reduce kernel{is_boolean ? 0 : -HUGE_VAL, is_boolean ? 1 : HUGE_VAL, x.extent, x.inner, kind};
  return for_any_type(call.input_type(0), [&]<class T>(T) {
    return make_portable<T, T>("Reduce", kernel, x.outer * x.inner, x.extent * 8);
  });
}

Types infer_segment_reduce(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 2);
  expect_rank_at_least(inputs[0], 1, "the operand");
  expect_rank(inputs[1], 1, "the offsets");
  reduction_of(attributes);
  return {{computed_as(inputs[0].dtype), Shape{inputs[1].shape[0] - 1} + axes_of(inputs[0].shape, 1)}};
}

PortableKernel portable_segment_reduce(const Call& call) {
  const portable::SegmentReduce kernel{AxisSplit(call.in[0], 0).inner, reduction_of(call.attributes())};
  const int64_t work = 8 * (call.in[0][0] / call.in[1][0] + 1);
  return for_any_type(call.input_type(0), [&]<class T>(T) {
    return make_portable<T, int64_t, T>("SegmentReduce", kernel, element_count(call.out[0]), work);
  });
}

Types infer_accumulate(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 1);
  normalized_axis(attributes.integer("axis"), inputs[0].shape.size());
  return {{common_type(inputs), inputs[0].shape}};
}

PortableKernel portable_accumulate(const Call& call) {
  const Attributes& attributes = call.attributes();
  const AxisSplit x(call.in[0], attributes.integer("axis"));
  const portable::Accumulate kernel{x.extent, x.inner, attributes.integer("exclusive"), attributes.integer("reverse"),
                                    reduction_of(attributes)};
  return for_any_type(call.input_type(0), [&]<class T>(T) {
    return make_portable<T, T>("Accumulate", kernel, x.outer * x.inner, x.extent * 8);
  });
}

Types infer_top_k(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 1);
  Shape shape = inputs[0].shape;
  Dim& extent = shape[normalized_axis(attributes.integer("axis"), shape.size())];
  const int64_t k = attributes.integer("k");
  if (extent.is_constant() && extent.constant() < k) fail("can't take the best {} of {}", k, extent.constant());
  extent = k;
  return {{computed_as(inputs[0].dtype), shape}, {DType::i64, shape}};
}

PortableKernel portable_top_k(const Call& call) {
  const AxisSplit x(call.in[0], call.attributes().integer("axis"));
  const portable::TopK kernel{x.extent, x.inner, call.attributes().integer("k"),
                              call.attributes().flag("largest") ? 1 : -1};
  return for_any_type(call.input_type(0), [&]<class T>(T) {
    return make_portable<T, T, int64_t>("TopK", kernel, x.outer * x.inner, (x.extent + kernel.k * 32) * 8);
  });
}

Types infer_softmax(const Attributes& /*attributes*/, const Types& inputs) {
  expect_inputs(inputs, 1);
  expect_rank_at_least(inputs[0], 1, "the operand");
  return {{common_real_type(inputs), inputs[0].shape}};
}

Values decompose_softmax(const Node& node) {
  const Value shifted = node.input(0) - reduce(node.input(0), "max", {-1});
  const Value powers = call(Fn::exp, {shifted});
  const Value total = reduce(powers, "sum", {-1});
  return {node.attributes().flag("log") ? shifted - call(Fn::log, {total}) : powers / total};
}

}  // namespace

const Operation op::reduce{.name = "Reduce",
                           .summary = "Sum, mean, maximum, minimum, product or log-sum-exp over an axis",
                           .attributes = "axis kind first_of_ties",
                           .infer = infer_reduce,
                           .portable = portable_reduce};

const Operation op::segment_reduce{.name = "SegmentReduce",
                                   .summary = "A reduction over the frames of each sequence",
                                   .attributes = "kind",
                                   .infer = infer_segment_reduce,
                                   .portable = portable_segment_reduce};

const Operation op::accumulate{.name = "Accumulate",
                               .summary = "Running sums or products along an axis",
                               .attributes = "axis kind exclusive reverse",
                               .infer = infer_accumulate,
                               .portable = portable_accumulate};

const Operation op::top_k{.name = "TopK",
                          .summary = "The best k along an axis, and their positions",
                          .attributes = "axis k largest",
                          .infer = infer_top_k,
                          .portable = portable_top_k};

const Operation op::softmax{.name = "Softmax",
                            .summary = "Softmax, or its logarithm, along the last axis",
                            .attributes = "log",
                            .infer = infer_softmax,
                            .decompose = decompose_softmax};

Value reduce(const Value& x, const std::string& kind, Ints axes) {
  for (int64_t& axis : axes) axis = normalized_axis(axis, x.rank());
  std::ranges::sort(axes);
  Value result = x;
  for (const int64_t axis : axes) {
    if (result.shape()[axis] != 1) result = apply(op::reduce, {result}, {{"axis", axis}, {"kind", kind}});
  }
  return result;
}

Value segment_reduce(const Value& x, const Value& offsets, const std::string& kind) {
  return apply(op::segment_reduce, {x, offsets}, {{"kind", kind}});
}

Value accumulate(const Value& x, const std::string& kind, int axis, bool exclusive, bool reverse) {
  return apply(
      op::accumulate, {x},
      {{"axis", normalized_axis(axis, x.rank())}, {"kind", kind}, {"exclusive", exclusive}, {"reverse", reverse}});
}

Values top_k(const Value& x, int axis, int64_t k, bool largest) {
  return apply_all(op::top_k, {x}, {{"axis", normalized_axis(axis, x.rank())}, {"k", k}, {"largest", largest}});
}

Value softmax(const Value& x) { return apply(op::softmax, {x}, {{"log", 0}}); }

Value log_softmax(const Value& x) { return apply(op::softmax, {x}, {{"log", 1}}); }

Value hardmax(const Value& x) { return cast(call(Fn::equal, {arg_best(x, -1), iota(x.dim(-1))}), x.dtype()); }

}  // namespace cntk
