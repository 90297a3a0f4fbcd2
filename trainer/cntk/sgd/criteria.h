#pragma once

#include "formats/cntk/network.h"
#include "sgd/keys.h"
#include "step/step.h"

namespace cntk::sgd {

using Totals = std::vector<Total>;

inline double mean_of(const Total& total) {
  return total.samples > 0 ? total.sum / static_cast<double>(total.samples) : 0;
}

/// What has been added since `before`, which may be empty.
Totals since(Totals totals, const Totals& before);

/// So many decimals; or an exponent, for a number that is very large or small.
std::string decimal_text(double value, int decimals);

/// The nodes that a command adds up, and how CNTK's log shows them.
struct Criteria {
  /// A node that is listed twice counts once.
  Criteria(const Network& network, const std::vector<int>& first, const std::vector<int>& rest);

  /// "ce = 0.14306181 * 10984; errs = 2.922% * 10984". A name that ends in s is a percentage.
  std::string text(const Totals& totals, bool with_perplexity = false) const;

  std::vector<int> nodes;
  std::vector<std::string> names;
  std::vector<std::string> operations;
};

/// Which minibatches get a line in the log.
struct LogInterval {
  LogInterval() = default;
  LogInterval(const Keys& keys, int64_t usual)
      : is_on(keys.section.integer("traceLevel", 0) > 0),
        every(keys.integer("numMBsToShowResult", usual)),
        first(keys.integer("firstMBsToShowResult", 0)) {}

  /// Counted from 1.
  bool is_due(int64_t minibatch) const { return minibatch <= first || (every > 0 && minibatch % every == 0); }

  bool is_on = false;
  int64_t every = 0;
  int64_t first = 0;
};

}  // namespace cntk::sgd
