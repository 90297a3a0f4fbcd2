// The ways in which attention's scores are masked, biased and capped.

#include <cmath>

#include "ops/attention.h"
#include "ops/attention_masks.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "ops/reductions.h"
#include "ops/shape_ops.h"
#include "support/cases.h"

namespace cntk::test {
namespace {

constexpr int64_t kHeads = 2;
constexpr int64_t kWidth = 8;

Value where(const Value& test, const Value& then, double otherwise) {
  return call(Fn::select, {test, then, number(then, otherwise)});
}

/// Operands with a mask of padding, in which the hidden keys are NaN.
struct Padded {
  Padded(Builder& b, const Dim& queries, const Dim& keys)
      : builder(b),
        q(b.batch({kHeads, queries, kWidth})),
        k(b.batch({kHeads, keys, kWidth})),
        v(b.batch({kHeads, keys, kWidth})),
        sees(call(Fn::greater, {b.batch({1, 1, keys}), number(q, -1)})),
        distance(cast(unsqueeze(iota(queries), 1) - iota(keys), q.dtype())) {}

  /// With new queries each time, since scores that are read twice must be kept.
  Value scores_for(const Value& keys) const {
    return matmul(q + builder.weights({kWidth}), move_axis(keys, -1, -2)) * 0.25;
  }
  Value scores() const { return scores_for(k); }
  Value scores_with_nan() const { return scores_for(where(move_axis(sees, -1, -2), k, NAN)); }
  Value causal() const { return call(Fn::greater_equal, {distance, number(q, 0)}); }
  Value attend(const Value& scores) const { return matmul(softmax(scores), v); }

  Builder& builder;
  Value q, k, v, sees, distance;
};

Values replaced_scores(Builder& b, const Dim& queries, const Dim& keys) {
  const Padded x(b, queries, keys);
  // Some queries see no key, and so take the mean of all the values.
  const Value is_blind = call(Fn::less, {b.batch({1, queries, 1}), number(x.q, -1.9)});
  return {x.attend(where(x.sees * (1 - is_blind), x.scores_with_nan(), std::numeric_limits<float>::lowest())),
          x.attend(where(x.causal(), where(x.sees, x.scores_with_nan(), -1e4), -1e9))};
}

Values other_spellings(Builder& b, const Dim& queries, const Dim& keys) {
  const Padded x(b, queries, keys);
  const Value slopes = b.positive({kHeads, 1, 1});
  return {x.attend(where(x.sees, x.scores() + b.batch({kHeads, queries, keys}), 0.5) * -0.5),
          x.attend(x.scores() * x.causal() - (1 - x.causal()) * 1e4),
          x.attend(where(x.causal(), call(Fn::tanh, {x.scores() * 0.5}) * 2, -HUGE_VAL)),
          x.attend(x.scores() / slopes - slopes * call(Fn::abs, {x.distance})),
          x.attend(call(Fn::max, {x.scores() + where(x.sees, number(x.q, 0), -HUGE_VAL), number(x.q, -1e35)}))};
}

/// A query that sees nothing gives zeros, but one that sees NaN gives NaN.
Values blind_and_spoilt_queries(Builder& b) {
  const Padded x(b, 12, 7);
  const Value is_awake = call(Fn::greater, {b.batch({1, 12, 1}), number(x.q, -1)});
  return {matmul(masked_softmax(where(is_awake * x.causal(), x.scores_with_nan(), -HUGE_VAL)), x.v)};
}

/// The node holds at most four rows of its mask.
Values mask_in_parts(Builder& b) {
  const Dim length = Dim::symbol("length");
  const Padded x(b, length, length);
  Expression code;
  const auto add = [&](Fn fn, std::array<int, 3> operands) { return code.append({fn, b.dtype, operands}); };
  const int distance = add(Fn::sub, {add(Fn::input, {0}), add(Fn::input, {1})});
  code.results = {add(Fn::neg, {add(Fn::abs, {distance})}), add(Fn::input, {2})};
  const Value positions = cast(iota(length), b.dtype);
  const Values operands{reshape(positions, {1, 1, length, 1}), reshape(positions, {1, 1, 1, length}), x.sees};
  Values inputs{x.q, x.k, x.v};
  for (const Values& more :
       {mask_rows(code, operands, {x.q.dim(0), kHeads, length, length}, 0, min(length, 4)), operands})
    inputs.insert(inputs.end(), more.begin(), more.end());
  return {apply(op::attention, inputs,
                {{"heads", kHeads},
                 {"key_heads", kHeads},
                 {"widths", Ints{kWidth, kWidth}},
                 {"columns", Ints{-1, -1, -1}},
                 {"scale", 0.25},
                 {"has_factors", 1},
                 {"mask_code", code}})};
}

}  // namespace

void add_mask_cases(std::vector<Case>& cases) {
  const Dim length = Dim::symbol("length");
  cases.push_back({"attention_replacing_scores", [=](Builder& b) { return replaced_scores(b, length, length); }});
  cases.push_back({"attention_replacing_scores_of_a_step", [](Builder& b) { return replaced_scores(b, 2, 70); }});
  cases.push_back({"long_replaced_scores", [](Builder& b) { return Values{replaced_scores(b, 384, 386)[0]}; }});
  cases.push_back({"attention_in_other_spellings", [=](Builder& b) { return other_spellings(b, length, length); }});
  cases.push_back({"attention_in_other_spellings_of_a_step", [](Builder& b) { return other_spellings(b, 1, 40); }});
  cases.push_back({.name = "spoilt_attention", .build = blind_and_spoilt_queries, .is_spoilt = true});
  cases.push_back({"attention_with_its_mask_in_parts", mask_in_parts});
}

}  // namespace cntk::test
