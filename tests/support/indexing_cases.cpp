#include "ops/control.h"
#include "ops/determinant.h"
#include "ops/elementwise.h"
#include "ops/estimators.h"
#include "ops/indexing.h"
#include "ops/measuring.h"
#include "ops/reductions.h"
#include "ops/regions.h"
#include "ops/shape_ops.h"
#include "support/cases.h"

namespace cntk::test {
namespace {

/// Integers from 0 to count - 1, the same in any precision.
Value positions(const Dim& length, int64_t count) {
  const Value spread = iota(length) * 7;
  return spread - spread / size_value(count) * size_value(count);
}

Value total(const Value& x) { return reshape(reduce(flatten_from(x, 0), "sum", {0}), {}); }

Values integer_functions(Builder& b, DType type) {
  const Value x = b.batch({9});
  const Value a = cast(reshape(iota(product(x.shape())) * 37 + -50, x.shape()), type);
  const Value shifts = cast(positions(9, 6), type);
  Values results{x};
  for (const Fn fn : {Fn::bit_and, Fn::bit_or, Fn::bit_xor, Fn::shift_left, Fn::shift_right, Fn::div, Fn::max})
    results.push_back(call(fn, {a, shifts}));
  results.push_back(cast(cast(a, DType::f32) * 0.75, type));
  results.push_back(cast(cast(a, DType::boolean), DType::i32) * cast(shifts, DType::i32));
  results.push_back(reduce(a, "min", {1}));
  results.push_back(accumulate(shifts, "sum", 0, false, false));
  return results;
}

Values measured_sizes(Builder& b) {
  const Value x = flatten_from(b.batch({5}), 0);
  const Value places = non_zero(call(Fn::relu, {x}), "found");
  const Value half = measure(size_value(places.dim(0)) / size_value(2), "half");
  return {places, reshape(total(half), {1}), slice(gather(x, places), 0, 0, Dim::symbol("half"))};
}

Values branches(Builder& b) {
  const Value x = b.batch({4});
  const Value inner = input(x.type());
  const Graph twice{{inner}, {concat({inner, inner * 2}, 0)}};
  const Graph once{{inner}, {call(Fn::tanh, {inner})}};
  const Value is_large = cast(call(Fn::less, {size_value(2), size_value(x.dim(0))}), DType::boolean);
  return branch(is_large, {x}, twice, once, 1, "chosen");
}

Values growing_loop(Builder& b) {
  const Value x = b.batch({3});
  const Value rows = input({b.dtype, {varying_size("grown", 0, 0), 3}});
  const Value fixed = input(x.type());
  const Value goes_on = cast(call(Fn::less, {size_value(rows.dim(0)), size_value(20)}), DType::boolean);
  const Graph body{{rows, fixed}, {goes_on, concat({rows * 0.5, fixed}, 0), reduce(rows, "max", {0})}};
  return loop(size_value(6), scalar(DType::boolean, 1), {x, x}, body, 1, 1, "grown");
}

Values regions(Builder& b) {
  const Value x = b.batch({6, 7, 3});
  const Value boxes = b.positive({5, 4}) * 3;
  const Value images = zeros(DType::i64, {5});
  return {roi_align(x, boxes, images, {2, 3, 2, false}), roi_align(x, boxes, images, {3, 2, 0, true})};
}

/// Along the last axis and an inner one, tap by tap and as a sum over many. Some taps are out of range.
Values interpolation(Builder& b) {
  const Value x = b.batch({11, 19});
  Values results;
  for (const int axis : {1, 2}) {
    const Shape spread(2 - axis, 1);
    Value sum;
    for (int tap = 0; tap < 3; ++tap) {
      const Value term = gather(x, positions(23, 13 + 5 * tap), axis) * reshape(b.weights({23}), Shape{23} + spread);
      sum = sum ? sum + term : term;
    }
    const Value many = gather(x, reshape(positions(5 * 40, 12), {5, 40}), axis);
    results.insert(results.end(),
                   {sum, reduce(many * reshape(b.weights({5, 40}, 40), Shape{5, 40} + spread), "sum", {axis + 1})});
  }
  // Long rows, and a change of layout afterwards.
  const Value image = b.batch({4, 3, 23});
  const auto tap = [&](int count) { return gather(image, positions(9, count), 1) * b.weights({9, 1, 1}); };
  results.push_back(move_axis(tap(4) + tap(3), 3, 1));
  const Value whole = gather(cast(x * 8, DType::i64), reshape(positions(6, 11), {2, 3}), 2);
  results.push_back(reduce(whole * iota(3), "sum", {3}));
  return results;
}

/// Eleven trees of two branches, which share their leaves.
Values trees(Builder& b) {
  Forest forest{.outputs = 2, .leaves = 3, .votes = {{0, 0, 0.5}, {1, 0, -2}, {1, 1, 1}, {2, 1, 0.25}}};
  for (int64_t tree = 0; tree < 11; ++tree) {
    forest.roots.push_back(2 * tree);
    forest.branches.push_back({tree % 5, Forest::Test::less, 0.25, false, 2 * tree + 1, Forest::leaf(0)});
    forest.branches.push_back({tree % 3, Forest::Test::greater, -0.5, true, Forest::leaf(1), Forest::leaf(2)});
  }
  const Value x = b.batch({5});
  return {forest_scores(x, forest, "sum"), forest_scores(x, forest, "max")};
}

}  // namespace

void add_indexing_cases(std::vector<Case>& cases) {
  for (const DType type :
       {DType::i8, DType::u8, DType::i16, DType::u16, DType::i32, DType::u32, DType::i64, DType::u64})
    cases.push_back(
        {"functions_of_" + std::string(name_of(type)), [type](Builder& b) { return integer_functions(b, type); }});
  cases.push_back({"accumulate", [](Builder& b) {
                     const Value x = b.batch({6, 5});
                     return Values{accumulate(x, "sum", 0, false, false), accumulate(x, "sum", 2, true, true),
                                   accumulate(x, "product", 1, true, false)};
                   }});
  for (const std::string kind : {"replace", "sum", "product", "max"}) {
    cases.push_back({"scatter_" + kind, [kind](Builder& b) {
                       const Value updates = b.batch({3});
                       return Values{scatter(b.weights({4, 3}), positions(updates.dim(0), 3), updates, kind)};
                     }});
  }
  cases.push_back({"sort_order", [](Builder& b) {
                     const Value x = b.batch({30, 2});
                     return Values{sort_order(x, 30, false), sort_order(x, 7, true)};
                   }});
  cases.push_back({"selection", [](Builder& b) {
                     const Value x = b.batch({700, 1});
                     const Value ties = call(Fn::floor, {flatten_from(x, 1) * 4});
                     const Value planes = reshape(ties, {x.dim(0), 20, 35});
                     return Values{sort_order(x, 40, true),    sort_order(unsqueeze(ties, 2), 90, false),
                                   top_k(ties, 1, 5)[1],       top_k(ties, 1, 9, false)[1],
                                   arg_best(ties, 1),          arg_best(planes, 1),
                                   arg_best(planes, 1, false), reduce(planes, "min", {2})};
                   }});
  cases.push_back({"padding_of_two_axes", [](Builder& b) {
                     const Value x = b.batch({3, 9, 21});
                     const auto both = [](const Value& y, int axis, const char* mode) {
                       return pad(pad(y, axis, 2, 1, mode, 7), axis + 1, 1, 3, mode, 7);
                     };
                     return Values{both(x, 2, "constant"), both(x, 2, "edge"), both(x, 1, "reflect")};
                   }});
  cases.push_back({"interpolation", interpolation});
  cases.push_back({"determinant", [](Builder& b) { return apply_all(op::determinant, {b.batch({2, 4, 4})}); }});
  cases.push_back({"trees", trees});
  cases.push_back({"coupled_pairs", [](Builder& b) {
                     const Value x = b.batch({4, 4});
                     return Values{couple_pairs(call(Fn::sigmoid, {x - transpose(x, {0, 2, 1})}))};
                   }});
  cases.push_back({"measured_sizes", measured_sizes});
  cases.push_back({"branches", branches});
  cases.push_back({"growing_loop", growing_loop});
  cases.push_back({"roi_align", regions});
}

}  // namespace cntk::test
