#include "ops/elementwise.h"
#include "ops/leaves.h"
#include "ops/random.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "support/cases.h"

namespace cntk::test {
namespace {

void add_scalar_functions(std::vector<Case>& cases) {
  for (auto number = static_cast<int>(Fn::neg); number <= static_cast<int>(Fn::clip); ++number) {
    const auto fn = static_cast<Fn>(number);
    if (fn >= Fn::bit_and && fn <= Fn::shift_right) continue;  // They are only for integers.
    cases.push_back({"function_" + std::string(info_of(fn).name), [fn](Builder& b) {
                       // The inputs hold zeros and negative numbers, so the edges of each domain are crossed.
                       Values operands;
                       for (int i = 0; i < info_of(fn).operands; ++i) operands.push_back(b.batch({67}));
                       if (fn == Fn::tan) operands[0] = operands[0] * 0.5;
                       return Values{call(fn, operands)};
                     }});
  }
}

void add_reductions(std::vector<Case>& cases) {
  cases.push_back({"reduce_long_inner_axes", [](Builder& b) {
                     const Value pixels = b.batch({2, 1500, 24}) + -5;
                     const Value wide = b.batch({37, 3, 101});
                     return Values{reduce(pixels, "mean", {2}), reduce(pixels, "max", {2}), reduce(wide, "sum", {1}),
                                   reduce(wide, "max", {1})};
                   }});
  for (const std::string kind : {"sum", "mean", "max", "min", "product", "log_sum_exp"}) {
    cases.push_back({"reduce_" + kind, [kind](Builder& b) {
                       const Value x = b.batch({5, 3, 19});
                       return Values{reduce(x, kind, {3}), reduce(x, kind, {1}), reduce(x, kind, {1, 2}),
                                     reduce(x, kind, {0})};
                     }});
  }
  for (const int64_t width : {1, 10, 129, 3000}) {
    cases.push_back({"rows_of_" + std::to_string(width), [width](Builder& b) {
                       const Value x = b.batch({2, width});
                       return Values{softmax(x * 30), log_softmax(x), hardmax(x), reduce(x, "mean", {2}),
                                     arg_best(x, 2, false)};
                     }});
  }
  cases.push_back({"top_k", [](Builder& b) { return top_k(b.batch({21, 3}), 1, 4); }});
}

void add_movements(std::vector<Case>& cases) {
  cases.push_back({"transposes", [](Builder& b) {
                     const Value x = b.batch({3, 40, 36});
                     return Values{transpose(x, {0, 2, 3, 1}), transpose(x, {0, 1, 3, 2}), transpose(x, {3, 1, 0, 2}),
                                   transpose(transpose(x, {1, 0, 2, 3}) * 2, {1, 0, 2, 3})};
                   }});
  cases.push_back({"planes_and_pixels", [](Builder& b) {
                     Values results;
                     for (const int64_t channels : {2, 3, 4, 7}) {
                       const Value x = b.batch({channels, 70});
                       for (const Value& planes : {x, cast(x * 64, DType::u8)}) {
                         results.push_back(move_axis(planes, 1, 2));
                         results.push_back(move_axis(reshape(planes, {x.dim(0), 70, channels}), 1, 2));
                       }
                       results.push_back(slice(x, 2, channels, 32, 2));
                     }
                     return results;
                   }});
  cases.push_back({"slices", [](Builder& b) {
                     const Value x = b.batch({9, 200});
                     return Values{slice(x, 2, 3, 96), slice(x, 2, 4, 96), slice(x, 1, 8, 4, -2), slice(x, 2, 1, 60, 3),
                                   slice(x, 0, x.dim(0) - 1, 1)};
                   }});
  cases.push_back({"concats", [](Builder& b) {
                     const Value x = b.batch({4, 130});
                     const Value y = b.batch({4, 130});
                     return Values{concat({x, y}, 0), concat({x, y, x}, 1), concat({x, slice(y, 2, 0, 1)}, 2)};
                   }});
  cases.push_back({"pads", [](Builder& b) {
                     const Value x = b.batch({5, 6});
                     return Values{pad(x, 1, 2, 1, "constant", 1.5), pad(x, 2, 3, 2, "reflect"),
                                   pad(x, 2, 1, 4, "symmetric"), pad(x, 1, -1, 2, "edge")};
                   }});
  cases.push_back({"gathers", [](Builder& b) {
                     const Value indices = cast(b.batch({3}) * 4, DType::i64);
                     return Values{gather(b.weights({8, 20}), checked_index(indices, 8, true)),
                                   gather(b.weights({2, 5, 3}), indices, 1, -2), one_hot(indices, 6, b.dtype)};
                   }});
}

}  // namespace

void add_arithmetic_cases(std::vector<Case>& cases) {
  add_scalar_functions(cases);
  add_reductions(cases);
  add_movements(cases);
  cases.push_back(
      {"pairs_of_steps",
       [](Builder& b) {
         const Value x = b.batch({75}), y = b.batch({75}), z = b.weights({75});
         const auto less = [](const Value& first, const Value& second) { return call(Fn::less, {first, second}); };
         const Value steps = cast(x * 4, DType::i64), others = cast(y * 4, DType::i64);
         return Values{
             z - (x * y + z - y) * z,
             z * (x + y) * (x - z),
             call(Fn::min, {call(Fn::max, {x, z}), y}),
             call(Fn::select, {less(x, z), x * y, x}),
             call(Fn::select, {less(z, y), y, x}),
             cast(less(y, x), DType::boolean),
             cast(less(steps, others), DType::boolean),
             cast(call(Fn::equal, {steps, others}), x.dtype()),
             cast(cast(call(Fn::floor, {z * 4}) * call(Fn::sign, {x}) * 0x1p30, DType::i64) + 0x1p30, x.dtype())};
       },
       true});
  cases.push_back({"short_rows",
                   [](Builder& b) {
                     const Value x = b.batch({70, 11});
                     const Value ties = call(Fn::floor, {b.batch({70, 40}) * 4});
                     return Values{softmax(x), log_softmax(x * 3), top_k(ties, -1, 1, false)[1],
                                   top_k(ties, -1, 5, true)[1]};
                   },
                   true});
  cases.push_back({"crops_and_tiles", [](Builder& b) {
                     const Value x = b.batch({3, 9, 20});
                     return Values{slice(slice(x, 2, 1, 7), 3, 2, 17),
                                   expand(unsqueeze(x, 3), {x.dim(0), 3, 9, 2, 20}) * 2};
                   }});
  cases.push_back({"fractional_powers", [](Builder& b) {
                     const Value x = call(Fn::exp, {b.batch({90}) * 4});
                     const auto ratio = [&](double power) {
                       return call(Fn::pow, {x, number(x, power)}) / call(Fn::exp, {call(Fn::log, {x}) * power});
                     };
                     return Values{ratio(0.75), ratio(-0.3)};
                   }});
  cases.push_back({"broadcasts", [](Builder& b) {
                     const Value x = b.batch({6, 5, 28});
                     return Values{x * b.weights({6, 1, 1}) + b.batch({1, 5, 1}), b.batch({1, 1, 28}) - x,
                                   expand(b.weights({5, 1}), x.shape())};
                   }});
  cases.push_back({"chain_with_shared_results", [](Builder& b) {
                     const Value x = b.batch({1500});
                     const Value shared = call(Fn::tanh, {x * 0.5 + b.weights({1500})});
                     return Values{shared, call(Fn::sigmoid, {slice(shared, 1, 0, 700)}) * slice(x, 1, 800, 700),
                                   shared * shared + (x * 0.5 + 1)};
                   }});
  cases.push_back({"scalars", [](Builder& b) {
                     const Value total = reshape(reduce(b.batch({3}), "sum", {0, 1}), {});
                     return Values{call(Fn::tanh, {total}) * 2};
                   }});
  cases.push_back({"free_sizes", [](Builder& b) {
                     const Value x = b.batch({Dim::symbol("height"), 4});
                     return Values{transpose(x + b.weights({4}), {0, 2, 1}), softmax(flatten_from(x, 1)),
                                   concat({x, x}, 1), reduce(x, "sum", {1})};
                   }});
  cases.push_back({"integers", [](Builder& b) {
                     const Value x = cast(b.batch({50}) * 100, DType::i32);
                     const Value bytes = cast(b.batch({50}) * 200, DType::u8);
                     return Values{x / cast(b.batch({50}) * 4, DType::i32), bytes, cast(bytes, DType::boolean),
                                   cast(x, DType::i8), reduce(x, "sum", {1})};
                   }});
  cases.push_back({"random", [](Builder& b) {
                     return Values{random_uniform(size_value(b.batch({1}).dim(0)), {b.dtype, {3, 50}}, 7)};
                   }});
}

}  // namespace cntk::test
