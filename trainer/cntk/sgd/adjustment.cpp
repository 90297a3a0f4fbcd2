#include "sgd/adjustment.h"

#include <array>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace cntk::sgd {
namespace {

constexpr double kGolden = 0.618;

/// To a multiple of 64, unless that would be 0.
int64_t rounded_size(double size) {
  constexpr int64_t kMultiple = 64;
  const auto whole = static_cast<int64_t>(size);
  return whole < kMultiple / 2 ? whole : (whole + kMultiple / 2) / kMultiple * kMultiple;
}

}  // namespace

Adjustment::Adjustment(const Keys& sgd_keys, const SgdSettings& sgd, Log& log) : sgd_(&sgd), log_(&log) {
  constexpr double kUsualSmallestRate = 1e-9;
  smallest_rate_ = sgd_keys.number("minLearningRatePerSample", kUsualSmallestRate);

  const Keys keys(sgd_keys.section.section_or_empty("AutoAdjust"), log);
  if (const auto given = keys.section.find("autoAdjustLR")) {
    constexpr std::array kModes{Mode::none,   Mode::search, Mode::review, Mode::none,
                                Mode::search, Mode::search, Mode::review, Mode::review};
    mode_ = kModes.at(given->choice(
        {"none", "searchBeforeEpoch", "adjustAfterEpoch", "false", "beforeEpoch", "before", "afterEpoch", "after"}));
  }
  if (sgd.rates.values.empty() && mode_ != Mode::search)
    fail("{}", sgd_keys.section.place().describe("SGD needs learningRatesPerSample or learningRatesPerMB"));
  follows_validation = keys.section.flag("UseCVSetControlLRIfCVExists", true);
  follows_evaluation = keys.section.flag("UseEvalCriterionControlLR", false);
  read_review(keys);
  read_searches(keys);
}

void Adjustment::read_review(const Keys& keys) {
  constexpr double kUsualIncrease = 1.382;
  keys.need(mode_ == Mode::review,
            {"reduceLearnRateIfImproveLessThan", "increaseLearnRateIfImproveMoreThan", "learnRateDecreaseFactor",
             "learnRateIncreaseFactor", "continueReduce", "loadBestModel"},
            "unless autoAdjustLR is adjustAfterEpoch");
  interval_ = std::max<int64_t>(keys.integer("learnRateAdjustInterval", 1), 1);
  reduce_below_ = keys.number("reduceLearnRateIfImproveLessThan", 0, Range::kAny);
  increase_above_ = keys.number("increaseLearnRateIfImproveMoreThan", Range::kInfinity, Range::kAny);
  decrease_ = keys.number("learnRateDecreaseFactor", kGolden, {0, 1, "a number from 0 to 1"});
  increase_ = keys.number("learnRateIncreaseFactor", kUsualIncrease, {.least = 1, .description = "at least 1"});
  keeps_reducing_ = keys.section.flag("continueReduce", false);
  rolls_back_ = keys.section.flag("loadBestModel", true);
}

void Adjustment::read_searches(const Keys& keys) {
  constexpr int64_t kUsualMinibatches = 500;
  constexpr int64_t kUsualRates = 5;
  constexpr int64_t kUsualLargestSize = 1 << 20;
  keys.need(mode_ == Mode::search, {"numPrevLearnRates", "numBestSearchEpoch"},
            "unless autoAdjustLR is searchBeforeEpoch");
  remembered_rates_ = keys.integer("numPrevLearnRates", kUsualRates, 1);
  refined_epochs_ = keys.integer("numBestSearchEpoch", 1);

  searches_size_ = keys.section.flag("autoAdjustMinibatch", false);
  keys.need(searches_size_,
            {"minibatchSizeTuningFrequency", "minibatchSizeTuningMax", "minibatchSearchCriterionErrorMargin"},
            "without autoAdjustMinibatch = true");
  size_frequency_ = keys.integer("minibatchSizeTuningFrequency", 1, 1);
  largest_size_ = keys.integer("minibatchSizeTuningMax", kUsualLargestSize, 1);
  size_margin_ = keys.number("minibatchSearchCriterionErrorMargin", 1) / 100;

  keys.need(mode_ == Mode::search || searches_size_, {"numSamples4Search", "numMiniBatch4LRSearch"},
            "without a search for the rate or the minibatch size");
  const Schedule<int64_t> minibatches = keys.sizes("numMiniBatch4LRSearch", {{kUsualMinibatches}});
  for (int64_t epoch = 0; minibatches.names(epoch) || sgd_->minibatch_sizes.names(epoch); ++epoch)
    search_samples_.values.push_back(minibatches.at(epoch) * sgd_->minibatch_sizes.at(epoch));
  if (keys.one_of({"numSamples4Search", "numMiniBatch4LRSearch"}) == "numSamples4Search")
    search_samples_ = keys.sizes("numSamples4Search", {});
}

int64_t Adjustment::search_samples(int64_t epoch) const {
  return std::min(search_samples_.at(epoch), sgd_->epoch_size > 0 ? sgd_->epoch_size : INT64_MAX);
}

bool Adjustment::plan(Progress& progress, const Trial& trial) const {
  const int64_t epoch = progress.epochs;
  const bool has_rates = !sgd_->rates.values.empty();
  double rate_change = has_rates && sgd_->rate_at(0) > 0 ? sgd_->rate_at(epoch) / sgd_->rate_at(0) : 1;
  // After a roll-back into the schedule, its rate would only repeat the epochs that were undone.
  if (mode_ == Mode::none || (sgd_->rates.names(epoch) && !progress.rate_was_reduced) ||
      (mode_ == Mode::review && progress.rate == 0)) {
    progress.rate = sgd_->rate_at(epoch);
  } else if (mode_ == Mode::search) {
    const double before = std::exchange(progress.rate, search_rate(progress, trial));
    if (before > 0) rate_change *= progress.rate / before;
    progress.recent_rates.push_back(progress.rate);
    if (std::ssize(progress.recent_rates) > remembered_rates_)
      progress.recent_rates.erase(progress.recent_rates.begin());
  }
  if (progress.rate < smallest_rate_) {
    log_->line(
        format("Learn Rate Per Sample for Epoch[{}] = {:.8g} is less than minLearningRatePerSample {:.8g}. "
               "Training complete.",
               epoch + 1, progress.rate, smallest_rate_));
    return false;
  }

  if (!searches_size_ || sgd_->minibatch_sizes.names(epoch)) {
    progress.minibatch_size = sgd_->minibatch_sizes.at(epoch);
  } else if (const int64_t size = search_size(progress, rate_change, trial); size != progress.minibatch_size) {
    log_->line(format("Minibatch size adapted to {}.", progress.minibatch_size = size));
  }
  return true;
}

/// The largest rate that does no harm; in the first epochs, the best one below that.
double Adjustment::search_rate(const Progress& progress, const Trial& trial) const {
  const int64_t epoch = progress.epochs;
  const int64_t size = sgd_->minibatch_sizes.at(epoch);
  const int64_t samples = search_samples(epoch);
  const auto criterion_at = [&](double rate) { return trial(rate, size, samples); };

  constexpr double kUsualShare = 0.3;
  const double untrained = criterion_at(0);
  const double previous = std::isinf(progress.previous_criterion) ? untrained : progress.previous_criterion;
  const double share = sgd_->epoch_size > 0
                           ? std::sqrt(static_cast<double>(samples) / static_cast<double>(sgd_->epoch_size))
                           : kUsualShare;
  const double bar = std::max(share * previous + (1 - share) * untrained, untrained);

  constexpr double kFirstRate = 1 / 8.0 / kGolden;
  constexpr double kBelowSmallest = 0.3;
  double high = progress.recent_rates.empty() ? kFirstRate / std::sqrt(size)
                                              : std::ranges::max(progress.recent_rates) / kGolden / kGolden;
  double at_high = 0;
  do {
    at_high = criterion_at(high *= kGolden);
  } while (at_high > bar && high > smallest_rate_ * kBelowSmallest);

  if (epoch < refined_epochs_) {
    constexpr double kLowestForMinibatch = 0.01;
    constexpr double kCloseEnough = 1.2;
    double low = kLowestForMinibatch / static_cast<double>(size);
    double at_low = criterion_at(low);
    while (high > low * kCloseEnough) {
      if (at_high > at_low) {
        at_high = criterion_at(high *= kGolden);
      } else {
        at_low = criterion_at(low /= kGolden);
      }
    }
    if (at_low < at_high) high = low;
  }
  log_->line(format(" SearchForBestLearnRate Epoch[{}]: Best learningRatePerSample = {:.10g}, baseCriterion={:.10g}",
                    epoch + 1, high, bar));
  return high;
}

/// The largest size whose criterion is within the margin of the smallest's.
int64_t Adjustment::search_size(const Progress& progress, double rate_change, const Trial& trial) const {
  const int64_t epoch = progress.epochs;
  const int64_t previous = epoch < 2 ? 0 : progress.minibatch_size;
  if (previous > 0 && epoch + 1 > size_frequency_ && (epoch + 1) % size_frequency_ != 0) return previous;

  const auto configured = static_cast<double>(sgd_->minibatch_sizes.at(epoch));
  const double smallest =
      std::max(configured / std::sqrt(std::min(rate_change, 1.0)), static_cast<double>(previous) / 2);
  const int64_t largest = previous > 0 ? std::min(largest_size_, 2 * previous) : largest_size_;
  if (smallest > static_cast<double>(largest)) return largest;
  log_->line(format(" AdaptiveMinibatchSearch Epoch[{}]: Evaluating minibatchSizes {}..{}", epoch + 1,
                    rounded_size(smallest), rounded_size(static_cast<double>(largest))));

  const auto criterion_at = [&](int64_t size) { return trial(progress.rate, size, search_samples(epoch)); };
  int64_t best = rounded_size(smallest);
  const double bar = criterion_at(best) * (1 + size_margin_);
  for (int step = 1;; ++step) {
    const double size = smallest * std::exp2(step / 2.0);
    if (size > static_cast<double>(largest)) return best;
    if (rounded_size(size) != best && criterion_at(rounded_size(size)) > bar) return best;
    best = rounded_size(size);
  }
}

Adjustment::Review Adjustment::review(Progress& progress, double criterion) const {
  progress.recent_criteria.push_back(criterion);
  if (progress.epochs % interval_ != 0) return {};
  const std::vector<double> recent = std::exchange(progress.recent_criteria, {});
  const double mean = std::reduce(recent.begin(), recent.end()) / static_cast<double>(recent.size());
  const double previous = std::exchange(progress.previous_criterion, mean);
  if (mode_ != Mode::review || sgd_->rates.names(progress.epochs - 1) || std::isinf(previous)) return {};

  const bool has_stalled = !(previous - mean > reduce_below_ * previous);
  // At the same rate, the same epochs would come out the same again.
  const bool undoes = rolls_back_ && has_stalled && !(mean <= previous) && decrease_ < 1;
  const Review review{undoes ? std::ssize(recent) : 0, has_stalled && keeps_reducing_ && progress.rate_was_reduced};
  if (undoes) progress.previous_criterion = previous;
  if (review.stops) return review;

  if (has_stalled || (keeps_reducing_ && progress.rate_was_reduced)) {
    progress.rate_was_reduced = true;
    log_->line(format("learnRatePerSample reduced to {:.8g}", progress.rate *= decrease_));
  } else if (!keeps_reducing_ && previous - mean > increase_above_ * previous) {
    log_->line(format("learnRatePerSample increased to {:.8g}", progress.rate *= increase_));
  }
  return review;
}

}  // namespace cntk::sgd
