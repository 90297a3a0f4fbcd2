#include "ops/metrics.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/offsets.h"
#include "ops/shape_ops.h"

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

void run_ctc(const Call& call, const Buffers& buffers) {
  for (int64_t i = 0; i < call.out[0][0]; ++i) buffers.out<double>()[i] = -CtcLattice(call, buffers, i).log_probability;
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

CtcLattice::CtcLattice(const Call& call, const Buffers& buffers, int64_t sequence) {
  const Offsets offsets = Offsets::of(call, buffers);
  const int64_t classes = call.in[1][1];
  const int64_t blank = call.attributes().integer("blank");
  const int64_t delay = call.attributes().integer("delay");
  const int64_t length = offsets.length(sequence);
  const int64_t* marks = buffers.in<int64_t>(2) + offsets[sequence];
  const double* scores = buffers.in<double>(1) + offsets[sequence] * classes;

  Ints due;  // the frame at which each state is
  for (int64_t t = 0; t < length; ++t) {
    if (marks[t] < 0) continue;
    if (marks[t] >= classes) reject_index(marks[t], classes);
    labels.insert(labels.end(), {blank, marks[t]});
    due.insert(due.end(), 2, t);
  }
  labels.push_back(blank);
  due.resize(labels.size() + 2, length);

  paths.assign(length + 1, std::vector(labels.size(), kImpossible));
  paths[0][0] = 0;
  for (int64_t t = 0; t < length; ++t) {
    for (size_t s = 0; s < labels.size(); ++s) {
      if (delay >= 0 && t > 0 && t > due[s + 2] + delay - (labels[s] == blank ? 1 : 0)) continue;
      double sum = kImpossible;
      for (size_t from = first_before(s); from <= s; ++from) sum = log_add(sum, paths[t][from]);
      paths[t + 1][s] = sum + scores[t * classes + labels[s]];
    }
  }
  log_probability = log_add(paths.back().back(), labels.size() > 1 ? paths.back().end()[-2] : kImpossible);
}

size_t CtcLattice::first_before(size_t state) const {
  const bool skips = state >= 2 && labels[state] != labels[0] && labels[state] != labels[state - 2];
  return state - (skips ? 2 : std::min<size_t>(state, 1));
}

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
