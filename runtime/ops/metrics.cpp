#include "ops/metrics.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/offsets.h"

namespace cntk {
namespace {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

double log_add(double a, double b) {
  return a == kImpossible ? b : std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

Types infer_ctc(const Attributes& attributes, const Types& inputs) {
  expect_inputs(inputs, 3);
  expect_rank(inputs[1], 2, "the scores");
  expect_shape(inputs[2], {inputs[1].shape[0]}, "the labels");
  const int64_t blank = attributes.integer("blank");
  if (blank < 0 || blank >= inputs[1].shape[1].constant()) reject_index(blank, inputs[1].shape[1].constant());
  return {{DType::f64, {inputs[0].shape.at(0) - 1}}};
}

double ctc_of(const double* scores, int64_t classes, std::span<const int64_t> marks, int64_t blank, int64_t delay) {
  const int64_t length = std::ssize(marks);
  // Blanks alternate with labels. Each has the frame at which it is due.
  Ints states;
  Ints due;
  for (int64_t t = 0; t < length; ++t) {
    if (marks[t] < 0) continue;
    if (marks[t] >= classes) reject_index(marks[t], classes);
    states.insert(states.end(), {blank, marks[t]});
    due.insert(due.end(), 2, t);
  }
  states.push_back(blank);
  due.resize(states.size() + 2, length);

  std::vector<double> paths(states.size(), kImpossible);
  paths[0] = 0;
  for (int64_t t = 0; t < length; ++t) {
    for (size_t s = states.size(); s-- > 0;) {
      if (s >= 1) paths[s] = log_add(paths[s], paths[s - 1]);
      if (s >= 2 && states[s] != blank && states[s] != states[s - 2]) paths[s] = log_add(paths[s], paths[s - 2]);
      paths[s] += scores[t * classes + states[s]];
      if (delay >= 0 && t > 0 && t > due[s + 2] + delay - (states[s] == blank ? 1 : 0)) paths[s] = kImpossible;
    }
  }
  return -log_add(paths.back(), paths.size() > 1 ? paths.end()[-2] : kImpossible);
}

void run_ctc(const Call& call, const Buffers& buffers) {
  const Offsets offsets = Offsets::of(call, buffers);
  const int64_t classes = call.in[1][1];
  for (int64_t i = 0; i < offsets.count; ++i) {
    buffers.out<double>()[i] = ctc_of(buffers.in<double>(1) + offsets[i] * classes, classes,
                                      std::span(buffers.in<int64_t>(2) + offsets[i], offsets.length(i)),
                                      call.attributes().integer("blank"), call.attributes().integer("delay"));
  }
}

Types infer_edit_counts(const Attributes& /*attributes*/, const Types& inputs) {
  expect_inputs(inputs, 4);
  expect_shape(inputs[2], inputs[0].shape, "the offsets");
  return {{DType::f64, {inputs[0].shape.at(0) - 1, 3}}};
}

Ints tokens_of(const Call& call, const Buffers& buffers, size_t input, int64_t sequence) {
  const Offsets offsets = Offsets::of(call, buffers, input);
  Ints tokens(buffers.in<int64_t>(input + 1) + offsets[sequence],
              buffers.in<int64_t>(input + 1) + offsets[sequence + 1]);
  if (call.attributes().flag("squash")) tokens.erase(std::ranges::unique(tokens).begin(), tokens.end());
  std::erase_if(tokens,
                [&](int64_t token) { return std::ranges::count(call.attributes().ints("ignored"), token) != 0; });
  return tokens;
}

double count_edits(const Ints& first, const Ints& second, const Attributes& costs) {
  struct Way {
    double cost = 0;
    double edits = 0;
    Way with(double price) const { return {cost + price, edits + 1}; }
  };
  const double substitution = costs.real("substitution");
  const double deletion = costs.real("deletion");
  const double insertion = costs.real("insertion");
  std::vector<Way> row(1);
  for (size_t j = 0; j < second.size(); ++j) row.push_back(row[j].with(insertion));
  for (const int64_t token : first) {
    Way diagonal = std::exchange(row[0], row[0].with(deletion));
    for (size_t j = 1; j < row.size(); ++j) {
      // Among equal costs, CNTK takes a substitution, then an insertion.
      const Way best =
          token == second[j - 1]
              ? diagonal
              : std::ranges::min({diagonal.with(substitution), row[j - 1].with(insertion), row[j].with(deletion)}, {},
                                 &Way::cost);
      diagonal = std::exchange(row[j], best);
    }
  }
  return row.back().edits;
}

void run_edit_counts(const Call& call, const Buffers& buffers) {
  auto* result = buffers.out<double>();
  for (int64_t i = 0; i < call.out[0][0]; ++i) {
    const Ints first = tokens_of(call, buffers, 0, i);
    const Ints second = tokens_of(call, buffers, 2, i);
    *result++ = count_edits(first, second, call.attributes());
    *result++ = static_cast<double>(first.size());
    *result++ = static_cast<double>(second.size());
  }
}

Types infer_ndcg(const Attributes& /*attributes*/, const Types& inputs) {
  expect_inputs(inputs, 3);
  expect_rank(inputs[0], 1, "the scores");
  for (const Type& input : inputs) expect_shape(input, inputs[0].shape, "each operand");
  return {{DType::f64, {}}};
}

void run_ndcg(const Call& call, const Buffers& buffers) {
  const auto* scores = buffers.in<double>(0);
  const auto* gains = buffers.in<double>(1);
  const auto* queries = buffers.in<int64_t>(2);
  const auto discounted_gain = [&](const Ints& ranking) {
    double sum = 0;
    for (size_t rank = 0; rank < (call.attributes().flag("top_only") ? 1 : ranking.size()); ++rank) {
      sum += gains[ranking[rank]] / std::log(2 + static_cast<double>(rank));
    }
    return sum;
  };
  double total = 0;
  double count = 0;
  for (int64_t end = 0; end < call.in[0][0]; ++count) {
    Ints rows{end++};
    while (end < call.in[0][0] && queries[end] == queries[rows[0]]) rows.push_back(end++);
    std::ranges::stable_sort(rows, {}, [&](int64_t row) { return -gains[row]; });
    const double ideal = discounted_gain(rows);
    // A tie is resolved against the model.
    std::ranges::stable_sort(rows, {}, [&](int64_t row) { return std::pair(-scores[row], gains[row]); });
    if (ideal != 0) total += discounted_gain(rows) / ideal;
  }
  *buffers.out<double>() = total / count;
}

}  // namespace

const Operation op::ctc_loss{.name = "CtcLoss",
                             .summary = "Connectionist temporal classification",
                             .attributes = "blank delay",
                             .infer = infer_ctc,
                             .host = run_ctc};
const Operation op::edit_counts{.name = "EditCounts",
                                .summary = "The edit distance between sequences of tokens",
                                .attributes = "substitution deletion insertion squash ignored",
                                .infer = infer_edit_counts,
                                .host = run_edit_counts};
const Operation op::mean_ndcg{.name = "MeanNdcg",
                              .summary = "The quality of a ranking",
                              .attributes = "top_only",
                              .infer = infer_ndcg,
                              .host = run_ndcg};

Value ctc_loss(const Sequences& log_probabilities, const Value& labels, int64_t blank, int64_t delay) {
  return apply(op::ctc_loss,
               {log_probabilities.axis.offsets, cast(log_probabilities.frames, DType::f64), cast(labels, DType::i64)},
               {{"blank", blank}, {"delay", delay}});
}

Value edit_counts(const Sequences& first, const Sequences& second, const EditCosts& costs) {
  return apply(
      op::edit_counts,
      {first.axis.offsets, cast(first.frames, DType::i64), second.axis.offsets, cast(second.frames, DType::i64)},
      {{"substitution", costs.substitution},
       {"deletion", costs.deletion},
       {"insertion", costs.insertion},
       {"squash", costs.squash_repeats},
       {"ignored", costs.ignored}});
}

Value mean_ndcg(const Value& scores, const Value& gains, const Value& queries, bool top_only) {
  return apply(op::mean_ndcg, {cast(scores, DType::f64), cast(gains, DType::f64), cast(queries, DType::i64)},
               {{"top_only", top_only}});
}

}  // namespace cntk
