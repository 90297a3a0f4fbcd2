#pragma once

#include <limits>
#include <map>
#include <optional>
#include <string>

#include "data/loader/cursor.h"

namespace cntk {

/// Where a training run is: all that decides how it goes on, besides the step's own state.
struct Progress {
  struct Best {
    double value;
    int64_t epoch;

    bool operator==(const Best&) const = default;
  };

  // Of the epochs that are finished.
  int64_t epochs = 0;
  int64_t samples = 0;
  int64_t minibatches = 0;
  bool has_stopped = false;  ///< before maxEpochs, because the rate has nowhere left to go

  // Of the current epoch, or between epochs of the last.
  int64_t epoch_minibatches = 0;  ///< 0 between epochs
  int64_t end_sweep = INT64_MAX;
  int64_t end_sample = INT64_MAX;
  int64_t minibatch_size = 0;
  double rate = 0;  ///< for each sample
  loader::Cursor cursor;

  // For automatic adjustment.
  double previous_criterion = std::numeric_limits<double>::infinity();
  std::vector<double> recent_criteria;  ///< of the epochs since the rate was last reviewed
  std::vector<double> recent_rates;     ///< that searches have found
  bool rate_was_reduced = false;
  std::map<std::string, Best> best;  ///< in validation, for each criterion

  // For noticing that the config has changed; see sgd/origins.h.
  struct Fingerprints {
    std::optional<uint32_t> network;
    std::vector<uint32_t> data;

    bool operator==(const Fingerprints&) const = default;
  } fingerprints;

  bool operator==(const Progress&) const = default;
};

}  // namespace cntk
