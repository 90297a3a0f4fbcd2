#pragma once

// Measures that are serial by nature. They run on the host, and give float64.

#include "graph/operation.h"
#include "ops/sequences.h"

namespace cntk {

namespace op {
extern const Operation ctc_loss, edit_counts, mean_ndcg;
}  // namespace op

/// The connectionist temporal classification loss of each sequence. `labels` [frames] holds a label at the frame where
/// it begins, and -1 elsewhere. Unless `delay` is negative, a label must be passed within that many frames of the next.
Value ctc_loss(const Sequences& log_probabilities, const Value& labels, int64_t blank, int64_t delay);

/// The ways to spell the labels of one sequence, for a call of CtcLoss or of its gradient.
struct CtcLattice {
  CtcLattice(const Call& call, const Buffers& buffers, int64_t sequence);

  /// The earliest state from which a path may move to `state`.
  size_t first_before(size_t state) const;

  Ints labels;  ///< of each state: blanks alternate with the sequence's labels
  /// The log-probability of each state before the first frame, and then after each.
  std::vector<std::vector<double>> paths;
  double log_probability;
};

struct EditCosts {
  double substitution = 1;
  double deletion = 1;
  double insertion = 1;
  bool squash_repeats = false;
  Ints ignored;
};

/// For each pair of token sequences: the number of edits on the cheapest way from one to the other, and both lengths.
Value edit_counts(const Sequences& first, const Sequences& second, const EditCosts& costs);

/// The mean normalised discounted cumulative gain of the queries, each a run of rows with one id.
Value mean_ndcg(const Value& scores, const Value& gains, const Value& queries, bool top_only);

}  // namespace cntk
